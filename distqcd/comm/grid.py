"""How a lattice is split over ranks. Extents and directions are in the order x, y, z, t."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from distqcd.errors import InputError

AXES = "xyzt"
Extents = tuple[int, ...]
ExtentsLike = str | Sequence[int]
_MAX_EXTENT = 1 << 16
_COUNTS_SHOWN = 12


def show(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents))


def parse_extents(given: ExtentsLike, what: str) -> Extents:
    """Four positive integers, from a sequence or from text such as "8x8x8x16"."""
    parts = (
        re.split(r"[xX\u00d7,\s]+", given.strip()) if isinstance(given, str) else np.ravel(given)
    )
    whole = all(isinstance(n, Integral) or (isinstance(n, str) and n.isdecimal()) for n in parts)
    if len(parts) != 4 or not whole or not all(0 < int(n) <= _MAX_EXTENT for n in parts):
        raise InputError(
            f"the {what} must be four whole numbers from 1 to {_MAX_EXTENT}, in the order"
            f" x, y, z, t and written like 2x2x2x4, not {given!r}"
        )
    return tuple(int(n) for n in parts)


def local_extents(lattice: Extents, grid: Extents) -> Extents:
    return tuple(n // ranks for n, ranks in zip(lattice, grid, strict=True))


def cut_axes(grid: Extents) -> str:
    return "".join(axis for axis, ranks in zip(AXES, grid, strict=True) if ranks > 1)


def partitioned_axes(grid: Extents, self_exchange: str) -> tuple[bool, ...]:
    if not isinstance(self_exchange, str) or set(self_exchange) - set(AXES):
        raise InputError(f"self_exchange takes letters of {AXES}, not {self_exchange!r}")
    return tuple(axis in cut_axes(grid) + self_exchange for axis in AXES)


def _cuts(extent: int) -> list[int]:
    """The rank counts that leave an even local extent."""
    return [count for count in range(1, extent // 2 + 1) if extent % (2 * count) == 0]


def _working_counts(lattice: Extents, near: int) -> str:
    counts = {1}
    for extent in lattice:
        counts = {count * cut for count in counts for cut in _cuts(extent)}
    nearest = sorted(counts, key=lambda count: abs(math.log(count / near)))[:_COUNTS_SHOWN]
    return ", ".join(map(str, sorted(nearest)))


def choose_grid(lattice: Extents, ranks: int, wanted: ExtentsLike | None = None) -> Extents:
    """`wanted` if it fits, or else the grid of least surface. Ties cut t first, x last."""
    for axis, extent in zip(AXES, lattice, strict=True):
        if extent % 2:
            raise InputError(
                f"the lattice {show(lattice)} has the odd extent {extent} in {axis}:"
                " even-odd ordering needs even extents"
            )
    cuts = [[cut for cut in _cuts(extent) if ranks % cut == 0] for extent in lattice]
    grids = [grid for grid in itertools.product(*cuts) if math.prod(grid) == ranks]
    if not grids:
        raise InputError(
            f"{ranks} ranks fit no grid on the lattice {show(lattice)}, since every local extent"
            f" must be even. Rank counts that work: {_working_counts(lattice, ranks)}"
        )

    def cost(grid: Extents) -> tuple[int, int, Extents]:
        faces = [
            math.prod(lattice) // n * cut for n, cut in zip(lattice, grid, strict=True) if cut > 1
        ]
        return sum(faces), len(faces), grid

    best = min(grids, key=cost)
    if wanted is None:
        return best
    grid = parse_extents(wanted, "grid")
    if grid not in grids:
        fault = (
            f"holds {math.prod(grid)} ranks, but the job has {ranks}"
            if math.prod(grid) != ranks
            else f"does not leave even local extents on the lattice {show(lattice)}"
        )
        raise InputError(f"the grid {show(grid)} {fault}. A grid that works: {show(best)}")
    return grid


def position_of(rank: int, grid: Extents) -> Extents:
    """A rank's place in the grid; x runs fastest."""
    return tuple(int(n) for n in np.unravel_index(rank, grid, order="F"))


def rank_at(position: Sequence[int], grid: Extents) -> int:
    return int(np.ravel_multi_index(tuple(position), grid, mode="wrap", order="F"))
