"""Answer clients on a thread of its own, which makes no MPI call."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from distqcd.errors import InputError
from distqcd.service.board import Board, Entry, Request

_LARGEST_MESSAGE_BYTES, _POLL_SECONDS = 1 << 20, 20


def _remove_if_abandoned(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise InputError(f"{path} exists and is no socket")
    with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
        probe.connect(str(path))
        raise InputError(f"a service is already running at {path}")
    path.unlink()


def _private_socket(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_abandoned(path)
        # Linux gives the file this mode as it makes it, so nobody else ever gets in.
        os.fchmod(listener.fileno(), 0o600)
        listener.bind(str(path))
    except (OSError, InputError) as error:
        listener.close()
        raise InputError(f"cannot listen at {path}: {error}") from None
    return listener


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (ValueError, LookupError, RecursionError) as error:
        raise web.HTTPBadRequest(text=str(error)) from None


class _Handlers:
    def __init__(self, board: Board) -> None:
        self._board, self._news = board, asyncio.Event()

    def wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _entry(self, request: web.Request) -> Entry:
        return self._board.entry(int(request.match_info["number"]))

    async def submit(self, request: web.Request) -> web.Response:
        return web.json_response({"number": self._board.add(Request.checked(await request.json()))})

    async def listing(self, _request: web.Request) -> web.Response:
        return web.json_response({"jobs": self._board.listing()})

    async def status(self, request: web.Request) -> web.Response:
        """Given `after`, this waits a while for the job to end or to have more lines than that."""
        entry, after = self._entry(request), int(request.query.get("after", -1))
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                while not entry.finished and entry.lines <= after:
                    await self._news.wait()
        return web.json_response(self._board.status(entry, after))

    async def cancel(self, request: web.Request) -> web.Response:
        self._board.cancel(self._entry(request))
        return web.json_response({})

    async def shutdown(self, _request: web.Request) -> web.Response:
        self._board.close()
        return web.json_response({})


@contextmanager
def listening(path: Path, board: Board) -> Iterator[None]:
    listener, handlers = _private_socket(path), _Handlers(board)
    application = web.Application(client_max_size=_LARGEST_MESSAGE_BYTES, middlewares=[_refusals])
    application.add_routes(
        [
            web.post("/jobs", handlers.submit),
            web.get("/jobs", handlers.listing),
            web.get("/jobs/{number}", handlers.status),
            web.delete("/jobs/{number}", handlers.cancel),
            web.post("/shutdown", handlers.shutdown),
        ]
    )
    loop, runner = asyncio.new_event_loop(), web.AppRunner(application, shutdown_timeout=1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    board.changed = lambda: loop.call_soon_threadsafe(handlers.wake)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
