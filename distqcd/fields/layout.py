"""Where each site of a rank's lattice lies in memory.

Each parity is stored apart, in blocks of `slots` sites. Without lanes (the GPU, or a CPU lattice
that cannot be halved) a block is 32 consecutive sites. With lanes, the local lattice is halved in
some directions into equal sub-lattices, and a block holds the same site of each. Either way, a
kernel's `index` counts the sites of one parity of a sub-lattice, x fastest.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import numpy.typing as npt

from distqcd.comm.grid import Extents
from distqcd.errors import InputError

Ints = npt.NDArray[np.int64]
EVEN, ODD = 0, 1
PARITIES = (EVEN, ODD)
ParityLike = int | str
SLOTS_WITHOUT_LANES = 32


def parity_named(parity: ParityLike) -> int:
    if parity not in (EVEN, ODD, "even", "odd"):
        raise InputError(f"the parity must be even or odd, not {parity!r}")
    return ODD if parity in (ODD, "odd") else EVEN


def grid_points(extents: Extents) -> Ints:
    """Coordinates [direction, site] of a box, x fastest."""
    return np.indices(extents[::-1], np.int64).reshape(4, -1)[::-1]


def strides(extents: Extents) -> Ints:
    return np.cumprod((1, *extents[:3]), dtype=np.int64)


def lexicographic(coordinates: Ints, extents: Extents) -> Ints:
    x, y, z, t = coordinates
    position: Ints = x + extents[0] * (y + extents[1] * (z + extents[2] * t))
    return position


class Layout:
    def __init__(self, local: Extents, partitioned: tuple[bool, ...], most_lanes: int) -> None:
        # Sub-lattices need even extents. Halving a partitioned direction doubles its messages.
        halvable = [mu for mu in range(4) if local[mu] % 4 == 0]
        halvable.sort(key=lambda mu: (partitioned[mu], -local[mu], -mu))
        halved = sorted(halvable[: max(1, most_lanes).bit_length() - 1])
        self.local = local
        self.lanes = 1 << len(halved)
        self.lane_bits = tuple(1 << halved.index(mu) if mu in halved else 0 for mu in range(4))
        self.extents = tuple(n // 2 if mu in halved else n for mu, n in enumerate(local))
        self.indices = math.prod(self.extents) // 2
        self.slots = self.lanes if self.lanes > 1 else SLOTS_WITHOUT_LANES
        self.indices_per_block = self.slots // self.lanes

    def blocks(self, indices: int) -> int:
        return -(-indices // self.indices_per_block)

    @cached_property
    def lane_origins(self) -> Ints:
        """Local coordinates [direction, lane] of each sub-lattice's first site."""
        upper = np.arange(self.lanes) & np.array(self.lane_bits)[:, None] != 0
        origins: Ints = upper * np.array(self.extents)[:, None]
        return origins

    def coordinates(self, parity: int) -> Ints:
        """Coordinates [direction, index] within a sub-lattice."""
        points = grid_points((self.extents[0] // 2, *self.extents[1:]))
        points[0] = 2 * points[0] + (points[1:].sum(0) + parity) % 2
        return points

    def index(self, coordinates: Ints) -> Ints:
        """The index of coordinates in a sub-lattice, which wrap around."""
        wrapped = coordinates % np.array(self.extents).reshape(4, *[1] * (coordinates.ndim - 1))
        return lexicographic(wrapped, self.extents) // 2

    def lane(self, coordinates: Ints) -> Ints:
        """The lane of local coordinates, which wrap around."""
        lane: Ints = np.zeros_like(coordinates[0])
        for c, extent, bit in zip(coordinates, self.extents, self.lane_bits, strict=True):
            if bit:
                lane += c // extent % 2 * bit
        return lane

    def place(self, coordinates: Ints) -> Ints:
        """block * slots + slot, for local coordinates."""
        return np.asarray(self.index(coordinates) * self.lanes + self.lane(coordinates))
