"""Answer clients on a thread of its own, which makes no MPI call."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from filelock import FileLock, Timeout

from distqcd.errors import InputError
from distqcd.service.board import Board, Entry, Request

_LARGEST_MESSAGE_BYTES, _POLL_SECONDS = 1 << 20, 20


@contextmanager
def _private_socket(path: Path) -> Iterator[socket.socket]:
    """A lock shows that it is in use, since another node cannot connect to it to find out."""
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as stack:
        try:
            if os.path.lexists(path) and not path.is_socket():
                raise InputError("it exists and is no socket")
            stack.enter_context(FileLock(f"{path}.lock", timeout=0, mode=0o600))
            with socket.socket(socket.AF_UNIX) as probe:
                if not probe.connect_ex(str(path)):
                    raise InputError("another program is listening there")
            path.unlink(missing_ok=True)
            # Linux gives the file this mode as it makes it, so nobody else ever gets in.
            os.fchmod(listener.fileno(), 0o600)
            listener.bind(str(path))
        except Timeout:
            raise InputError(f"a service is already running at {path}") from None
        except (OSError, InputError) as error:
            raise InputError(f"cannot listen at {path}: {error}") from None
        stack.callback(path.unlink, missing_ok=True)
        yield listener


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
def _answering(listener: socket.socket, board: Board) -> Iterator[None]:
    handlers = _Handlers(board)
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
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def listening(path: Path, board: Board) -> Iterator[None]:
    with _private_socket(path) as listener, _answering(listener, board):
        yield
