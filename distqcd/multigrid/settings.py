"""What users may choose about multigrid, and what follows from the lattice otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from distqcd.comm.grid import Extents, ExtentsLike, local_extents, parse_extents, show
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.parameters import real_number, whole_number

_MOST_VECTORS, _MOST_DENSE_ROWS, _REPRODUCIBLE_DENSE_ROWS = 64, 6144, 3072
# With these, inverting takes about a tenth of the set-up.
_CUBED_ROWS_PER_SITE = {"gpu": 3e6, "cpu": 2e5}


@dataclass(frozen=True)
class Multigrid:
    """A solver's `method`. `blocks` and `vectors` have an entry per coarse level, or the first's.

    `mu_factor` multiplies a twisted mass on the coarsest level. If the links change, a set-up that
    may `follow` them is refreshed from its old vectors, and any other is made anew.
    """

    levels: int | None = None
    blocks: Sequence[ExtentsLike] | ExtentsLike = ()
    vectors: Sequence[int] | int = ()
    mu_factor: float | None = None
    follow: bool = False

    def __post_init__(self) -> None:
        single = not isinstance(self.blocks, list | tuple) or any(
            isinstance(n, Integral) for n in self.blocks
        )
        given = [self.blocks] if single else self.blocks
        if isinstance(self.blocks, str) and "x" in self.blocks.lower():
            given = self.blocks.split(",")
        blocks = tuple(parse_extents(each, "multigrid block") for each in given)  # type: ignore[arg-type]
        vectors = tuple(
            whole_number(n, "the vectors", _MOST_VECTORS + 1, least=1)
            for n in np.ravel(self.vectors).tolist()
        )
        vars(self).update(blocks=blocks, vectors=vectors)
        if self.levels not in (None, 2, 3) or max(len(blocks), len(vectors)) >= (self.levels or 3):
            raise InputError("multigrid has 2 or 3 levels, and blocks and vectors for all but one")
        if list(vectors) != sorted(vectors, reverse=True):
            raise InputError(f"each level takes no more vectors than the one above: {vectors}")
        if self.mu_factor is not None and not real_number(self.mu_factor, "mu_factor") >= 1:
            raise InputError(f"mu_factor must be at least 1, not {self.mu_factor}")


class Plan(NamedTuple):
    """By coarse level. If `dense`, the coarsest is inverted."""

    blocks: list[Extents]
    vectors: list[int]
    dense: bool


def _first_block(extent: int, ranks: int) -> int:
    """Near 4. An odd number of blocks would leave the coarse level without an even-odd form."""

    def cost(size: int) -> float:
        count = extent // size * ranks
        return abs(math.log(size / 4)) + 0.3 * (count % 2) + 0.5 * (count == 1)

    return min((size for size in range(2, extent + 1) if extent % size == 0), key=cost)


def _second_block(local: Extents, most_sites: float) -> Extents:
    """Of 3 or 2, or of 4 if that lets the coarsest level have at most `most_sites` per rank."""
    choices = [
        [size for size in ((2, 4) if n % 3 else (3,)) if n % size == 0] or [n if n <= 7 else 1]
        for n in local
    ]
    smallest = tuple(each[0] for each in choices)
    while math.prod(n // each[0] for n, each in zip(local, choices, strict=True)) > most_sites:
        if not (growing := [each for each in choices[::-1] if len(each) > 1]):
            return smallest
        min(growing, key=lambda each: each[1]).pop(0)
    return tuple(each[0] for each in choices)


def plan_for(settings: Multigrid, lattice: Lattice, colors: int) -> Plan:
    """On a reproducible lattice, as if there were one rank."""
    grid = (1,) * 4 if lattice.reproducible else lattice.grid
    extents, ranks = local_extents(lattice.shape, grid), math.prod(grid)
    rows = min(
        _MOST_DENSE_ROWS,
        (_CUBED_ROWS_PER_SITE[lattice.device.kind] * math.prod(extents)) ** (1 / 3),
    )
    rows = min(rows, _REPRODUCIBLE_DENSE_ROWS) if lattice.reproducible else rows
    blocks: list[Extents] = list(settings.blocks)  # type: ignore[arg-type]
    vectors, local, components = (
        np.ravel(settings.vectors).astype(int).tolist(),
        local_extents(lattice.shape, lattice.grid),
        2 * colors,
    )
    levels = settings.levels or (3 if max(len(blocks), len(vectors)) == 2 else None)
    for k in range(2):
        if k == len(blocks):
            room = rows / ranks / (2 * vectors[-1]) if k else 0
            block = _second_block(extents, room) if k else tuple(map(_first_block, extents, grid))
            if k and not levels and math.prod(block) == 1:
                break
            blocks.append(block)
        if any(n % size for n, size in zip(local, blocks[k], strict=True)):
            raise InputError(
                f"the multigrid block {show(blocks[k])} does not divide the local lattice"
                f" {show(local)} of level {k + 1}: choose other blocks, fewer levels, or a"
                " grid that cuts between blocks"
            )
        available = components * math.prod(blocks[k])
        if k == len(vectors):
            vectors.append(
                min(vectors[0], available) if k else max(1, min(8 * colors, available // 8))
            )
        if vectors[k] > available:
            raise InputError(
                f"the block {show(blocks[k])} has room for {available} vectors, not {vectors[k]}"
            )
        extents, local, components = (
            local_extents(extents, blocks[k]),
            local_extents(local, blocks[k]),
            vectors[k],
        )
        dense = 2 * vectors[k] * math.prod(extents) * ranks <= max(rows, 2 * vectors[k])
        if levels == 2 or (dense and not levels) or math.prod(extents) * ranks == 1:
            break
    count = min(len(blocks), k + 1)
    if settings.levels == 3 and count == 1:
        raise InputError(f"the block {show(blocks[0])} leaves one site, and no third level")
    return Plan(blocks[:count], vectors[:count], dense)
