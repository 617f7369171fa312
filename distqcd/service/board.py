"""The service's jobs, shared by the thread that talks to clients and the one that computes."""

from __future__ import annotations

import io
import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distqcd.errors import InputError

UNFINISHED = "queued", "running"
_MOST_WAITING, _FINISHED_KEPT, _LINES_KEPT = 1000, 100, 1000


class Request(NamedTuple):
    arguments: list[str]
    options: dict[str, Any]
    folder: str

    @staticmethod
    def checked(body: Any) -> Request:
        kinds = {"arguments": list, "options": dict, "folder": str}
        if not isinstance(body, dict) or {key: type(each) for key, each in body.items()} != kinds:
            raise InputError(
                "a job holds the list arguments, the object options and the text folder"
            )
        if not all(isinstance(word, str) for word in body["arguments"]):
            raise InputError("a job's arguments must be text")
        return Request(**body)


class Outcome(NamedTuple):
    """What a command printed, and why it failed if it did."""

    output: str = ""
    error: str = ""
    error_kind: str = ""

    @property
    def state(self) -> str:
        return {"": "done", "CancelledError": "cancelled"}.get(self.error_kind, "failed")


@dataclass
class Entry:
    number: int
    request: Request
    state: str = "queued"
    cancelled: bool = False
    outcome: Outcome = field(default_factory=Outcome)
    lines: int = 0
    progress: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED


class Board:
    """`changed` is called, on any thread, whenever a job has news."""

    def __init__(self) -> None:
        self.changed: Callable[[], object] = lambda: None
        self._entries: dict[int, Entry] = {}
        self._numbers, self._lock, self._closed = itertools.count(1), threading.Condition(), False

    def _in_state(self, state: str) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.state == state]

    def add(self, request: Request) -> int:
        with self._lock:
            if self._closed or len(self._in_state("queued")) >= _MOST_WAITING:
                raise InputError(
                    "it is ending" if self._closed else f"{_MOST_WAITING} jobs are waiting"
                )
            number = next(self._numbers)
            self._entries[number] = Entry(number, request)
            self._lock.notify()
        return number

    def entry(self, number: int) -> Entry:
        if not (found := self._entries.get(number)):
            raise InputError(f"there is no job {number}; the last {_FINISHED_KEPT} to end are kept")
        return found

    def status(self, entry: Entry, after: int = 0) -> dict[str, Any]:
        with self._lock:
            unseen = list(entry.progress)[max(0, len(entry.progress) - entry.lines + after) :]
            return {
                "state": entry.state,
                "progress": unseen,
                "lines": entry.lines,
                **entry.outcome._asdict(),
            }

    def listing(self) -> list[dict[str, Any]]:
        with self._lock:
            return [
                {"number": entry.number, "state": entry.state, "arguments": entry.request.arguments}
                for entry in self._entries.values()
            ]

    def cancel(self, entry: Entry) -> None:
        with self._lock:
            entry.cancelled = True
            if entry.state == "queued":
                self.finish(entry, Outcome("", "the job was cancelled", "CancelledError"))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for entry in list(self._entries.values()):
                self.cancel(entry)
            self._lock.notify()

    def take(self) -> Entry | None:
        """Wait for the next job. None once the board is closed."""
        with self._lock:
            self._lock.wait_for(lambda: self._closed or self._in_state("queued"))
            if self._closed:
                return None
            entry = self._in_state("queued")[0]
            entry.state = "running"
            return entry

    def note(self, entry: Entry, line: str) -> None:
        with self._lock:
            entry.progress.append(line)
            entry.lines += 1
        self.changed()

    def finish(self, entry: Entry, outcome: Outcome) -> None:
        with self._lock:
            entry.outcome, entry.state = outcome, outcome.state
            finished = [
                each for each in self._entries.values() if each.finished and each is not entry
            ]
            for old in finished[: 1 - _FINISHED_KEPT]:
                del self._entries[old.number]
        self.changed()


class ProgressLines(io.StringIO):
    """Stands in for standard error while a job runs."""

    def __init__(self, board: Board, entry: Entry) -> None:
        super().__init__()
        self._board, self._entry = board, entry

    def write(self, text: str) -> int:
        for line in text.strip().splitlines():
            self._board.note(self._entry, line)
        return len(text)
