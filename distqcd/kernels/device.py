"""What the rest of the package needs from a CPU or a GPU."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.kernels.arguments import Arguments, address_of
from distqcd.kernels.memory import Array
from distqcd.kernels.program import Domain, Program, Variant

Call = Callable[[], object]
Record = npt.NDArray[np.void]
_STREAMED_SITES = 1 << 16
_CALLBACK = ctypes.CFUNCTYPE(None)
_DOMAIN = np.dtype(
    [
        ("partials", np.uintp, 4),
        ("active", np.uintp),
        ("poll", np.uintp),
        ("slots", np.int32, 4),
        ("extents", np.int32, 3),
    ],
    align=True,
)


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments packed, ready to be called any number of times.

    `partials[column, sum, row, slot, number]` receives what its threads add up.
    """

    call: Call
    partials: Array = None
    keep_alive: object = field(default=None, repr=False)

    def __call__(self) -> None:
        self.call()


class Device(ABC):
    """Memory, streams and kernel launches. Work is queued in order; `to_host` waits for it."""

    kind: str
    description: str
    # Equal for the ranks of a node that draw on the same memory.
    memory_id: str
    array_type: type
    # The width of a SIMD register, or 0 if sites are not grouped into lanes.
    vector_bytes: int
    # Whether fp16 hops compute in fp16. Everything else on fp16 data computes in fp32.
    packs_halves = False
    # Whether rebuilding a link from eight numbers costs less than reading twelve.
    shrinks_links = False
    # NumPy's or CuPy's.
    linalg: Any

    def __init__(self) -> None:
        self.programs: dict[Hashable, Program] = {}

    def bind(
        self,
        function: Callable[..., None],
        domain: Domain,
        arithmetic: npt.DTypeLike,
        *arguments: object,
        lanes: int = 1,
        vector_bytes: int = 0,
        numbers: int = 1,
        active: Array = None,
        poll: Call | None = None,
    ) -> Launch:
        """Prepare `function(thread, *arguments)` for every thread of `domain`.

        Columns whose float in `active` is zero at the launch are skipped, and their sums undefined.
        A domain with a `plane` may be tuned here, by launches that overwrite the kernel's output.
        A CPU calls `poll` now and then while the kernel runs.
        """
        dtype = np.promote_types(arithmetic, np.float32)
        width = min(lanes, max(1, vector_bytes // dtype.itemsize))
        streams = (
            width > 1 and domain.plane > 0 and domain.rows * domain.items * lanes >= _STREAMED_SITES
        )
        packs = arithmetic == np.float16 and lanes == 1 and self.packs_halves
        program, record = self._pack(
            Variant(function, dtype, lanes, width, packs=packs, streams=streams, numbers=numbers),
            arguments,
        )
        partials = None
        if program.sums:
            slots = self._slots_per_row(domain, lanes)
            partials = self.empty(
                (domain.columns, program.sums, domain.rows, slots, numbers), np.float64
            )
        if not domain.rows * domain.items * domain.columns:
            return Launch(lambda: None, partials)
        outputs = [partials] * (program.sums > 0)
        return self._launch(program, record, domain, outputs, arguments, active, poll)

    def bind_fold(
        self,
        function: Callable[..., None],
        partials: Sequence[Array],
        *arguments: object,
        poll: Call | None = None,
    ) -> Launch:
        """Prepare `function` once per column, with `thread.totals` from up to four arrays."""
        columns, sums, *_, numbers = partials[0].shape
        variant = Variant(function, np.dtype(np.float64), folds=sums, numbers=numbers)
        program, record = self._pack(variant, arguments)
        return self._launch(program, record, Domain(1, 1, columns), partials, arguments, poll=poll)

    def _pack(self, variant: Variant, tree: tuple[object, ...]) -> tuple[Program, Record]:
        arguments = Arguments(tree, self.array_type)
        key = variant, arguments.signature
        if (program := self.programs.get(key)) is None:
            program = self.programs[key] = Program(variant, tree)
        with np.errstate(over="ignore"):
            return program, np.array([tuple(arguments.values)], program.record)

    def _launch(
        self,
        program: Program,
        record: Record,
        domain: Domain,
        partials: Sequence[Array],
        arguments: object,
        active: Array = None,
        poll: Call | None = None,
    ) -> Launch:
        unused = [0] * (4 - len(partials))
        callback = _CALLBACK(poll) if poll and self.kind == "cpu" else None
        fields = (
            [address_of(array) for array in partials] + unused,
            0 if active is None else address_of(active),
            ctypes.c_size_t.from_address(ctypes.addressof(callback)).value if callback else 0,
            [math.prod(array.shape[2:-1]) for array in partials] + unused,
            (domain.rows, domain.items, domain.columns),
        )
        call = self._call(program, record, np.array([fields], _DOMAIN), domain)
        return Launch(
            call, partials[0] if partials else None, (arguments, partials, active, callback)
        )

    def zeros(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def upload(self, host: npt.NDArray[Any]) -> Array:
        array = self.empty(host.shape, host.dtype)
        self.copy(array, np.ascontiguousarray(host))
        return array

    def shared(self, host: Array) -> Array:
        """The array on the device, with no copy if it is there already."""
        return host if isinstance(host, self.array_type) else self.upload(host)

    @abstractmethod
    def _slots_per_row(self, domain: Domain, lanes: int) -> int: ...

    @abstractmethod
    def _call(self, program: Program, record: Record, extents: Record, domain: Domain) -> Call: ...

    @abstractmethod
    def bind_product(self, out: Array, a: Array, b: Array, *, adjoint: bool, rough: bool) -> Call:
        """out[i] = a[i] @ b[i] or its `adjoint`, in complex fp32; if `rough`, on tensor cores."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array: ...

    @abstractmethod
    def pinned(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """Host memory that the device can copy to and from while it computes."""

    @abstractmethod
    def copy(self, destination: Array, source: Array) -> None:
        """Queue a copy between contiguous arrays, either of which may be on the host."""

    @abstractmethod
    def to_host(self, array: Array) -> npt.NDArray[Any]:
        """The array as NumPy sees it: a copy unless it is on the host already."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def mark(self) -> Call:
        """A function that waits for the work queued on the current stream so far."""

    @abstractmethod
    def shareable(self, size: int) -> tuple[Array, object]:
        """Zeroed bytes, and a handle with which other processes on the node can open them."""

    @abstractmethod
    def open_shared(self, handle: Any, size: int) -> Array: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def held_bytes(self, *, trim: bool = False) -> int:
        """The memory in use. A GPU holds freed arrays until `trim`, so this shows its peak."""

    @abstractmethod
    def side_stream(self, *, after_main: bool) -> AbstractContextManager[object]:
        """Queue work on a high-priority stream, optionally behind all that the main one holds."""

    @abstractmethod
    def join_side_stream(self) -> None:
        """Make later work on the main stream wait for the side stream."""

    @abstractmethod
    def replayed(self, call: Call) -> Call:
        """A cheaper equivalent of `call`, which does nothing but launch kernels."""
