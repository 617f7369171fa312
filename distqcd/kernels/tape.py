"""The list of C statements that a site function leaves behind while it runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_recording: ContextVar[Tape] = ContextVar("tape")


class Scope:
    """A pair of braces, and the expressions already named inside it."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.open = True


class Tape:
    """The body of one kernel. Equal expressions are emitted once.

    A site holds `lanes` sub-lattices, and one pass through the body computes `width` of them.
    If it `packs`, hops compute in pairs of fp16; see packed.py. If it `streams`, it is a CPU
    stencil whose fields exceed the cache.
    """

    def __init__(self, lanes: int, width: int, packs: bool, streams: bool) -> None:
        self.lanes, self.width, self.packs, self.streams = lanes, width, packs, streams
        self.halves: dict[str, tuple[str, str]] = {}
        self.lines: list[str] = []
        self.scopes = [Scope()]
        self._stores = 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def emit(self, statement: str) -> None:
        self.lines.append("  " * len(self.scopes) + statement)

    def declare(self, ctype: str, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.emit(f"{ctype} {name} = {expression};")
        return name

    def let(self, ctype: str, expression: str, *, reads_memory: bool = False) -> str:
        """The name of `expression`. One that reads memory is evaluated anew after a store."""
        key = f"{expression}@{self._stores}" if reads_memory else expression
        for scope in self.scopes:
            if key in scope.names:
                return scope.names[key]
        name = self.scopes[-1].names[key] = self.declare(f"{ctype} const", expression)
        return name

    def store(self, statement: str) -> None:
        self._stores += 1
        self.emit(statement)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.emit(header + " {")
        self.scopes.append(Scope())
        yield
        self.scopes.pop().open = False
        self.emit("}")


def tape() -> Tape:
    """The tape that is being recorded."""
    return _recording.get()
