"""A client of `distqcd serve`. It needs neither MPI nor a GPU."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any

from distqcd import errors
from distqcd.errors import DistqcdError, SetupError
from distqcd.service.board import UNFINISHED

Document = dict[str, Any]


def _as_json(value: Any) -> Any:
    if isinstance(value, Iterator | Set | range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Job:
    def __init__(self, client: Client, number: int) -> None:
        self._client, self.number = client, number

    def status(self) -> Document:
        """`state` is queued, running, done, failed or cancelled."""
        return self._client.request("GET", f"/jobs/{self.number}")

    def cancel(self) -> None:
        self._client.request("DELETE", f"/jobs/{self.number}")

    def wait(self, progress: Callable[[str], object] | None = None) -> Document:
        """The final status. Each line of progress goes to `progress`, or to standard error."""
        seen = 0
        while True:
            status = self._client.request("GET", f"/jobs/{self.number}?after={seen}")
            for line in status["progress"]:
                progress(line) if progress else print(line, file=sys.stderr)
            seen = status["lines"]
            if status["state"] not in UNFINISHED:
                return status

    def result(self, progress: Callable[[str], object] | None = None) -> Any:
        """What the command prints with --json. A job that failed raises its error.

        What it printed before that, such as the results for other files, is in `status()`.
        """
        status = self.wait(progress)
        raise_failure(status)
        return json.loads(status["output"])


def raise_failure(status: Document) -> None:
    if status["state"] != "done":
        raise getattr(errors, status["error_kind"], DistqcdError)(status["error"])


class Client:
    """Relative paths in a job start from this process's working directory."""

    def __init__(self, socket: str | os.PathLike[str]) -> None:
        import httpx

        self._socket = Path(socket).absolute()
        transport = httpx.HTTPTransport(uds=str(self._socket), verify=False)
        self._http = httpx.Client(
            transport=transport, base_url="http://distqcd", timeout=120, trust_env=False
        )

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_error: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: Document | None = None) -> Document:
        import httpx

        try:
            if self._socket.stat().st_uid != os.geteuid():
                raise SetupError(f"the socket {self._socket} belongs to another user")
            reply = self._http.request(method, path, content=json.dumps(body, default=_as_json))
        except (OSError, httpx.TransportError) as error:
            raise SetupError(f"no service answers at {self._socket}: {error}") from None
        if reply.is_error:
            raise errors.InputError(f"the service refuses this: {reply.text}")
        return dict(reply.json())

    def submit_arguments(self, arguments: Sequence[str], options: Document | None = None) -> Job:
        """A command line, with `options` in place of a job file."""
        body = {"arguments": list(arguments), "options": options or {}, "folder": Path.cwd()}
        return Job(self, self.request("POST", "/jobs", body)["number"])

    def submit(self, command: str, **options: Any) -> Job:
        """The options are the keys of the command's job file."""
        given = {name: value for name, value in options.items() if value is not None}
        job_file = [f"--job={given.pop('job')}"] if "job" in given else []
        return self.submit_arguments([command, "--json", *job_file], given)

    def run(self, command: str, **options: Any) -> Any:
        return self.submit(command, **options).result()

    def job(self, number: int) -> Job:
        return Job(self, number)

    def jobs(self) -> list[Document]:
        return list(self.request("GET", "/jobs")["jobs"])

    def shutdown(self) -> None:
        """Cancel all jobs and end the service."""
        self.request("POST", "/shutdown")
