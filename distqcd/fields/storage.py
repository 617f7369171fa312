"""Arrays of per-site records, and how a kernel reads and writes them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distqcd.fields.precision import Precision
from distqcd.kernels.integers import Index, Int, RuntimeInt
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.numbers import Real, reals, tensor
from distqcd.kernels.tape import tape

_WIDEST_LOAD_BYTES, _CACHE_LINE = 16, 64


class Record(NamedTuple):
    """What one site of one column holds."""

    shape: tuple[int, ...]
    precision: Precision = Precision.DOUBLE
    is_complex: bool = True

    @property
    def reals(self) -> int:
        return math.prod(self.shape) * (2 if self.is_complex else 1)

    @property
    def nbytes(self) -> int:
        return self.reals * self.precision.storage.itemsize

    @property
    def packet(self) -> int:
        """The reals that one GPU thread loads at once."""
        return math.gcd(self.reals, _WIDEST_LOAD_BYTES // self.precision.storage.itemsize)

    def at(self, precision: Precision) -> Record:
        return self._replace(precision=precision)


@dataclass(frozen=True)
class SiteArray:
    """Blocks [packet, slot, real in packet] of records; see layout.py.

    Block b of column c is number c * column_step + b * block_step. `data` has the column first,
    except in message buffers, where the block comes first so that a message is contiguous.
    Slots are stored in runs, so that a SIMD kernel that takes half the lanes reads whole lines.
    An array holds one parity, unless it has a `parity_step`: the blocks from even sites to odd.
    """

    data: Array
    record: Record
    slots: int
    run: int
    packet: int
    column_step: RuntimeInt
    block_step: RuntimeInt = 1
    parity_step: RuntimeInt = None

    @property
    def columns(self) -> int:
        return len(self.data)

    @property
    def whole(self) -> bool:
        return self.parity_step is not None

    def __getitem__(self, columns: slice) -> SiteArray:
        return replace(self, data=self.data[columns])

    def zeroed(self) -> SiteArray:
        self.data.fill(0)
        return self

    def column_offset(self, column: Index) -> Int:
        offset: Int = (self.column_step.widened() * column) * (self.record.reals * self.slots)
        return offset

    def address(
        self, place: Int, column: Index, first_lane: Index = 0, parity: Index = 0
    ) -> Pointer:
        """Traced. `place` is an index in a site kernel, and block * slots + slot in any other."""
        block: Int = place
        slot: Index = first_lane
        if tape().lanes == 1:
            block, slot = place >> (self.slots.bit_length() - 1), place & (self.slots - 1)
        if self.whole:
            block += self.parity_step * parity
        size = self.record.reals * self.slots
        start: Pointer = self.data + self.column_offset(column)
        block_start: Int = (block * self.block_step).widened() * size
        assert tape().width <= self.run, "a kernel computes in the precision of its widest array"
        if self.run < self.slots:
            slot = slot // self.run * (self.record.reals * self.run) + slot % self.run
        return start + block_start + slot * self.packet

    def _prefetch(self, address: Pointer, offset: int, use: str) -> None:
        """A CPU's own prefetcher cannot follow a stencil's many short streams."""
        if tape().streams and offset * address.dtype.itemsize % _CACHE_LINE == 0:
            tape().emit(
                f"PREFETCH_{use}({address.name} + {offset}, {self.record.reals * self.slots});"
            )

    def read(self, address: Pointer, part: int | None = None, *, once: bool = False) -> Any:
        """Traced: the record at `address`, or the `part` of it with that first index."""
        shape = self.record.shape if part is None else self.record.shape[1:]
        count = self.record._replace(shape=shape).reals
        first, skipped = divmod(count * (part or 0), self.packet)
        values: list[Real] = []
        while len(values) < skipped + count:
            offset = (first * self.packet + len(values)) * self.run
            self._prefetch(address, offset, "ONCE" if once else "READ")
            values += address.load(offset, self.packet, once=once)
        return tensor(values[skipped : skipped + count], shape, as_complex=self.record.is_complex)

    def write(self, address: Pointer, record: Any, part: int | None = None) -> None:
        """Traced: store a record at `address`, or a `part` that is a whole number of packets."""
        shape = self.record.shape if part is None else self.record.shape[1:]
        shaped = np.broadcast_to(np.array(record, object), shape)
        values = reals(shaped, as_complex=self.record.is_complex)
        start = len(values) * (part or 0)
        for first in range(0, len(values), self.packet):
            address.store((start + first) * self.run, values[first : first + self.packet])


def dense(data: Array, record: Record, *, column_first: bool) -> SiteArray:
    """A plain array [column, site, ...] or [site, column, ...], for copying to or from."""
    outer, inner = np.int32(data.shape[1]), np.int32(1)
    steps = (outer, inner) if column_first else (inner, outer)
    return SiteArray(data, record, 1, 1, 1, *steps)
