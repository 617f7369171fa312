"""Gauge fields and operators that the service keeps between jobs. Elsewhere nothing is kept."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distqcd.comm.communicator import communicator
from distqcd.comm.grid import parse_extents
from distqcd.dirac.operator import DiracOperator
from distqcd.gauge.field import GaugeField
from distqcd.io.header import Header
from distqcd.io.read_ahead import ReadAhead
from distqcd.io.reading import load_with_header

_OPERATORS_PER_FIELD = 4


class _Recent(OrderedDict[Hashable, Any]):
    def kept(self, key: Hashable, build: Callable[[], Any], limit: int) -> Any:
        """Room is made before a new value is built."""
        if key not in self:
            while len(self) >= limit:
                self.popitem(last=False)
            self[key] = build()
        self.move_to_end(key)
        return self[key]


class Loaded(NamedTuple):
    """Its links are shared between jobs, so they must not be changed."""

    links: GaugeField
    header: Header
    operators: _Recent

    def operator(self, make: partial[DiracOperator], parameters: dict[str, float]) -> DiracOperator:
        key, build = (repr(make), *parameters.items()), partial(make, self.links, **parameters)
        found: DiracOperator = self.operators.kept(key, build, _OPERATORS_PER_FIELD)
        return found


_store: ContextVar[tuple[_Recent, int] | None] = ContextVar("store", default=None)


@contextmanager
def keeping(fields: int) -> Iterator[Callable[[], None]]:
    """Yields a function that drops all that is kept."""
    token = _store.set((recent := _Recent(), fields))
    try:
        yield recent.clear
    finally:
        _store.reset(token)


def _identity(path: Path) -> Hashable:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


class GaugeFiles:
    """Reads files, or finds them among those kept. A file that has changed is read again."""

    def __init__(self, lattice: str | None, verify: bool, placement: dict[str, Any]) -> None:
        self._lattice = None if lattice is None else parse_extents(lattice, "lattice")
        self._verify, self._placement = verify, placement
        self._ahead: dict[Path, ReadAhead] = {}

    def _key(self, path: Path) -> Hashable:
        identity = _store.get() and communicator().on_root(lambda: _identity(path))
        return identity and (identity, self._lattice, self._verify, *self._placement.items())

    def _load(self, path: Path) -> Loaded:
        options = {"verify": self._verify, "ahead": self._ahead.pop(path, None), **self._placement}
        return Loaded(*load_with_header(path, self._lattice, **options), _Recent())

    def read(self, path: Path, following: Path | None = None) -> Loaded:
        """The `following` file is then read in the background. Collective."""
        store, key, load = _store.get(), self._key(path), partial(self._load, path)
        found: Loaded = store[0].kept(key, load, store[1]) if store and key else load()
        self._ahead = {}
        if following and not (store and self._key(following) in store[0]):
            self._ahead[following] = ReadAhead(following, self._lattice, self._placement)
        return found
