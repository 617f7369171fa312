"""Collective operations on a private duplicate of the user's communicator."""

from __future__ import annotations

import atexit
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np
import numpy.typing as npt

from distqcd.comm.library import mpi, running_mpi
from distqcd.errors import DistqcdError, InputError

T = TypeVar("T")
# Tags below these belong to halo messages.
_GOODBYE_TAG, FAILURE_TAG = 32000, 32001
_WATCH_SECONDS = 0.5
live: list[Communicator] = []
# The ranks that stand in for all of them; see groups.py.
current_group: ContextVar[Communicator | None] = ContextVar("group", default=None)


class Communicator:
    """Every method is collective, and every rank gets the same result."""

    def __init__(self, parent: Any) -> None:
        self.handle = parent.Dup()
        self.rank: int = self.handle.rank
        self.size: int = self.handle.size
        node = self.handle.Split_type(mpi().COMM_TYPE_SHARED)
        self.node_rank: int = node.rank
        self.node_leader: int = node.bcast(self.rank)
        node.Free()
        self.windows: dict[Hashable, Any] = {}
        self.sharing_devices: set[object] = set()
        self.farewell, self.between_jobs = parent.Dup(), parent.Dup()
        self.splits: dict[int, Any] = {}
        self._waits = 0
        self._predecessor_waits: int | None = None

    def wait(self, requests: Sequence[Any], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Complete `requests`. A rank that has exited without its share of them ends the job."""
        self._waits += 1
        test_all, check_at = mpi().Request.Testall, time.monotonic() + _WATCH_SECONDS
        while not test_all(requests):
            meanwhile()
            if time.monotonic() > check_at:
                check_at += _WATCH_SECONDS
                self.predecessor_has_left()

    def say_goodbye(self) -> Any:
        """On exit: tell the next rank how many waits this one took part in. Not collective."""
        return self.handle.isend(self._waits, (self.rank + 1) % self.size, _GOODBYE_TAG)

    def predecessor_has_left(self) -> bool:
        """Whether the previous rank has exited; ends the job if too early. Not collective."""
        previous = (self.rank - 1) % self.size
        if self._predecessor_waits is None:
            if not self.handle.Iprobe(previous, _GOODBYE_TAG):
                return False
            self._predecessor_waits = int(self.handle.recv(source=previous, tag=_GOODBYE_TAG))
        if self._predecessor_waits < self._waits:
            abort(f"rank {previous} exited while other ranks still needed it")
        return True

    def progress(self) -> None:
        """Serve the user's own pending messages during a wait outside MPI. Not collective."""
        self.handle.Iprobe(self.rank, FAILURE_TAG)

    def barrier(self) -> None:
        self.wait([self.handle.Ibarrier()])

    def _reduce(self, values: npt.ArrayLike, operation: Any) -> npt.NDArray[Any]:
        result = np.array(values, order="C")
        if self.size > 1:
            self.wait([self.handle.Iallreduce(mpi().IN_PLACE, result, operation)])
        return result

    def sum(self, values: npt.ArrayLike) -> npt.NDArray[Any]:
        return self._reduce(values, mpi().SUM)

    def max(self, values: npt.ArrayLike) -> npt.NDArray[Any]:
        return self._reduce(values, mpi().MAX)

    def xor(self, values: npt.ArrayLike) -> npt.NDArray[Any]:
        return self._reduce(values, mpi().BXOR)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in rank order."""
        self.barrier()
        return list(self.handle.allgather(value))

    def gather_arrays(self, local: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """Every rank's array, stacked along a new first axis."""
        stacked = np.empty((self.size, *local.shape), local.dtype)
        row = mpi().BYTE.Create_contiguous(local[0].nbytes).Commit()
        parts = [np.ascontiguousarray(local), len(local), row], [stacked, len(local), row]
        self.wait([self.handle.Iallgather(*parts)])
        row.Free()
        return stacked

    @contextmanager
    def agreed(self) -> Iterator[None]:
        """If the block raises a DistqcdError on any rank, raise the first one on all of them."""
        error = None
        try:
            yield
        except DistqcdError as raised:
            error = type(raised), str(raised)
        if self.max(int(error is not None)):
            kind, message = next(filter(None, self.gather(error)))
            raise kind(message) from None

    def require_same(self, **values: object) -> None:
        """Refuse values that differ between the ranks. Numbers of any type compare by value."""
        if self.size == 1:
            return
        texts = {name: _spelt(value) for name, value in sorted(values.items())}
        digest = zlib.crc32(repr(texts).encode())
        if self.max([digest, -digest]).sum():
            first, *others = self.gather(texts)
            rank, other = next((k, each) for k, each in enumerate(others, 1) if each != first)
            name = next(name for name in first | other if first.get(name) != other.get(name))
            raise InputError(
                f"the ranks were given different values of {name}: {first.get(name)} on rank 0,"
                f" and {other.get(name)} on rank {rank}"
            )

    def on_root(self, function: Callable[[], T]) -> T:
        """Run `function` on rank 0 and share its result, or its error as a DistqcdError."""
        if self.size == 1:
            return function()
        with self.agreed():
            try:
                result = function() if self.rank == 0 else None
            except DistqcdError:
                raise
            except Exception:
                raise DistqcdError(traceback.format_exc()) from None
        shared: T = self.handle.bcast(result)
        return shared


def _spelt(value: object) -> str:
    if isinstance(value, tuple | list | np.ndarray) and np.iterable(value):
        return f"({', '.join(map(_spelt, value))})"
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def abort(message: str = "") -> NoReturn:
    """End every rank of the job."""
    if message:
        print(f"Error: {message}", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # Launchers drop output that is still in their pipes.
    mpi().COMM_WORLD.Abort(1)
    raise SystemExit(1)


def _say_goodbye() -> None:
    if running_mpi() is None:
        return
    requests = [r for comm in live for r in (comm.say_goodbye(), comm.farewell.Ibarrier())]
    while not mpi().Request.Testall(requests):
        for comm in live:
            comm.predecessor_has_left()
            if any(window.is_awaited() for window in comm.windows.values()):
                abort(f"rank {comm.rank} exited while other ranks still needed it")
        time.sleep(0.005)
    for comm in live:
        while not comm.predecessor_has_left():
            time.sleep(0.001)


@cache
def _attribute_key() -> int:
    def release(_parent: Any, _key: int, communicator: Communicator) -> None:
        for window in communicator.windows.values():
            window.close(communicator)
        live.remove(communicator)
        own = communicator.handle, communicator.farewell, communicator.between_jobs
        for handle in (*communicator.splits.values(), *own):
            handle.Free()

    atexit.register(_say_goodbye)
    return int(mpi().Comm.Create_keyval(delete_fn=release))


def communicator(parent: Any = None) -> Communicator:
    """The wrapper of an mpi4py communicator (by default all ranks), which lives as long as it."""
    parent = current_group.get() if parent is None else parent
    if isinstance(parent, Communicator):
        return parent
    parent = mpi().COMM_WORLD if parent is None else parent
    wrapper: Communicator | None = parent.Get_attr(_attribute_key())
    if wrapper is None:
        wrapper = Communicator(parent)
        parent.Set_attr(_attribute_key(), wrapper)
        live.append(wrapper)
    return wrapper
