"""The traced site that a site function works on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.fields.storage import SiteArray
from distqcd.kernels.integers import Divisor, Index, Int, RuntimeInt, integer
from distqcd.kernels.memory import Array, Pointer, swap_lanes
from distqcd.kernels.numbers import Mask, has_complex, reals, tensor, where
from distqcd.kernels.program import Thread
from distqcd.kernels.tape import tape


@dataclass(frozen=True)
class Geometry:
    """One parity of a sub-lattice. All of it is passed at run time, so kernels serve any size."""

    parity: RuntimeInt
    extents: tuple[RuntimeInt, ...]
    strides: tuple[RuntimeInt, ...]
    lane_bits: tuple[RuntimeInt, ...]
    divisors: tuple[Divisor, ...]


@dataclass(frozen=True)
class Location:
    """A site index, on the site's parity or the other. Lane l finds its data in lane l ^ swap."""

    index: Int
    swap: Index = 0
    other_parity: int = 0


class Site:
    def __init__(self, thread: Thread, geometry: Geometry, index: Int | None) -> None:
        self.thread, self.geometry, self.column = thread, geometry, thread.column
        if index is None:
            t, in_slice = thread.row, thread.item
            self.index = thread.row * geometry.strides[3] + thread.item
        else:
            t, in_slice = geometry.divisors[2].divide(index)
            self.index = index
        rest, half_x = geometry.divisors[0].divide(in_slice)
        z, y = geometry.divisors[1].divide(rest)
        x = 2 * half_x + ((y + z + t + geometry.parity) & 1)
        # Within the sub-lattice. Modulo 2 they equal the global coordinates.
        self.coordinates = x, y, z, t

    def wraps(self, mu: int, steps: int) -> Int:
        """How often `steps` along mu pass the sub-lattice's edge, which is at least 2 long."""
        c, extent = self.coordinates[mu], self.geometry.extents[mu]
        reached = c + steps if steps > 0 else extent - 1 - c - steps
        wraps: Int = reached >= extent
        for lap in range(2, (abs(steps) + 3) // 2):
            wraps = wraps + (reached >= extent * lap)
        return wraps

    def neighbour(self, mu: int, steps: int) -> Location:
        """The site `steps` along mu, wrapping around the rank's lattice."""
        wraps, c = self.wraps(mu, steps), self.coordinates[mu]
        moved = steps - wraps * self.geometry.extents[mu] * (1 if steps > 0 else -1)
        offset = ((c + moved) >> 1) - (c >> 1) if mu == 0 else moved * self.geometry.strides[mu]
        swap = (wraps & 1) * self.geometry.lane_bits[mu] if tape().lanes > 1 else 0
        return Location(self.index + offset, swap, steps % 2)

    def leaves_rank(self, mu: int, steps: int) -> Mask | Int:
        """Whether `steps` along mu lead off the rank's lattice."""
        wraps = self.wraps(mu, steps)
        if tape().lanes == 1:
            return wraps >= 1
        bit = self.geometry.lane_bits[mu]
        # The lanes on the far side need one wrap to leave, and the others two.
        tested = integer(f"{wraps} == 1 ? {bit} : 0")
        wanted = integer(f"{wraps} == 0 ? -1 : {tested if steps > 0 else 0}")
        return Mask(f"(lane_numbers_from({self.thread.first_lane}) & {tested}) == {wanted}")

    def by_ranks_crossed(self, mu: int, steps: int, values: Sequence[Any]) -> Any:
        """values[k], where `steps` along mu pass k edges of ranks."""
        value = where(self.leaves_rank(mu, steps), values[1], values[0])
        if abs(steps) <= 2:
            return value
        twice = (self.wraps(mu, steps) >= 2) & self.geometry.lane_bits[mu].equals(0)
        return where(twice, values[2], value)

    def address(self, array: SiteArray, at: Location | None, column: Index | None) -> Pointer:
        at = at or Location(self.index)
        first_lane: Index = 0
        if tape().lanes > tape().width:
            first_lane = self.thread.first_lane ^ (at.swap & -tape().width)
        parity = self.geometry.parity ^ at.other_parity if array.whole else 0
        return array.address(
            at.index, self.column if column is None else column, first_lane, parity
        )

    def load(
        self,
        array: SiteArray,
        at: Location | None = None,
        *,
        column: Index | None = None,
        part: int | None = None,
        once: bool = False,
    ) -> Any:
        """A record, by default of this site and column. One from `at` must be `aligned`."""
        return array.read(self.address(array, at, column), part, once=once)

    def aligned(self, values: Any, at: Location) -> Any:
        """Move values loaded from `at` into the lanes that want them."""
        if isinstance(at.swap, int) or tape().width == 1:
            return values
        bits, as_complex = at.swap & (tape().width - 1), has_complex(values)
        moved = [swap_lanes(part, bits) for part in reals(values, as_complex=as_complex)]
        return tensor(moved, np.shape(values), as_complex=as_complex)

    def store(
        self,
        array: SiteArray,
        values: Any,
        at: Location | None = None,
        *,
        column: Index | None = None,
        part: int | None = None,
    ) -> None:
        array.write(self.address(array, at, column), values, part)

    def add(self, *values: Any) -> None:
        """Contribute to the kernel's sums. A complex number counts as two."""
        for value in values:
            self.thread.add(reals(value, as_complex=has_complex(value)))


def on_sites(
    thread: Thread,
    function: Callable[..., None],
    geometry: Geometry,
    sites: Array,
    *arguments: object,
) -> None:
    """The kernel behind `Lattice.bind`."""
    function(Site(thread, geometry, None if sites is None else sites[thread.item]), *arguments)
