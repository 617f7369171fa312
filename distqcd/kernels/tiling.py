"""The order in which GPU blocks visit a domain.

A row is cut into warps of 32 items, and those into planes of `pitch` warps: to a stencil, the warps
of a plane follow y, the planes z and the rows t. A block is a small box in y, z, t and column.
Blocks sweep a slab of planes through all rows before the next, so that neighbours in t stay in L2.
"""

from __future__ import annotations

import itertools
from dataclasses import astuple
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distqcd.kernels.device import Record
from distqcd.kernels.integers import Divisor
from distqcd.kernels.program import Domain

WARP = 32
_REGISTERS_PER_BLOCK = 65536
_MAX_GRID_YZ = 65535
_UNTILED_PITCH = 4096
_TILING = np.dtype([("words", np.uint32, 13)])
Triple = tuple[int, int, int]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Tile(NamedTuple):
    """A block's extents in warps (powers of two) and columns, the planes in a slab, and
    the rows that each warp marches through.
    """

    y: int = 4
    z: int = 1
    t: int = 1
    columns: int = 1
    slab: int = 8
    march: int = 1

    @property
    def threads(self) -> int:
        return WARP * self.y * self.z * self.t * self.columns

    @lru_cache(maxsize=256)  # noqa: B019
    def shape(self, domain: Domain) -> tuple[Triple, Triple, Record]:
        """Grid, block and the kernel's `tiling` argument."""
        warps = ceil_div(domain.items, WARP)
        pitch = max(1, round(domain.plane / WARP)) if domain.plane else min(warps, _UNTILED_PITCH)
        z_tiles = ceil_div(ceil_div(warps, pitch), self.z)
        slabs = ceil_div(z_tiles, ceil_div(self.slab, self.z))
        slab_tiles = ceil_div(z_tiles, slabs)
        y_tiles, t_tiles = ceil_div(pitch, self.y), ceil_div(domain.rows, self.t * self.march)
        words = [
            *astuple(Divisor.of(y_tiles)),
            *astuple(Divisor.of(t_tiles)),
            *(extent.bit_length() - 1 for extent in (self.y, self.z, self.t)),
            *(self.march, slab_tiles, pitch, warps),
        ]
        grid = ceil_div(domain.columns, self.columns), y_tiles * slab_tiles, t_tiles * slabs
        block = WARP, self.y * self.z * self.t, self.columns
        return grid, block, np.array([(words,)], _TILING)


def default_tile(domain: Domain) -> Tile:
    """A small domain is spread over as many multiprocessors as it has warps."""
    return Tile(1 if domain.rows * domain.items * domain.columns < 1024 * WARP else 4)


def candidate_tiles(domain: Domain, registers: int, march: int = 1) -> list[Tile]:
    """The tiles worth timing for a stencil kernel that uses `registers` per thread."""
    boxes = [(1, 1, 1), (1, 2, 1), (2, 1, 1), (2, 2, 1), (1, 2, 2), (4, 1, 1), (1, 4, 1)]
    boxes += [(2, 2, 2), (1, 4, 2), (2, 4, 1), (4, 2, 1), (2, 4, 2)]
    columns = [count for count in (1, 2, 3, 4, 6) if domain.columns % count == 0]
    slab = 8 if domain.columns > 1 else 32
    tiles = [
        Tile(*box, count, slab, march)
        for box, count in itertools.product(boxes, columns)
        if march == 1 or box[2] == 1
    ]
    most = min(1024, _REGISTERS_PER_BLOCK // (8 * ceil_div(registers, 8)) // 128 * 128)
    return [
        tile
        for tile in tiles
        if 64 <= tile.threads <= most and max(tile.shape(domain)[0][1:]) <= _MAX_GRID_YZ
    ]
