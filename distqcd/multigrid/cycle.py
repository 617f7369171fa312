"""The K-cycle: a coarse correction, itself by a few GCR iterations, and then a smoother."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import Store
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Tensor
from distqcd.multigrid.aggregates import Parts, Prolongator
from distqcd.multigrid.coarsest import DenseInverse
from distqcd.multigrid.levels import CoarseLevel, Level
from distqcd.solvers.gcr import GCR
from distqcd.solvers.polynomial import bind_polynomial

# The smoother's source has about this norm, which leaves room in fp16 on both sides.
_SMOOTHED_NORM = 16.0
_COARSE_REDUCTION, _COARSE_DIRECTIONS = 0.12, 8
_ITERATIONS_WITH_CYCLE, _ITERATIONS_WITHOUT = 8, 40


@dataclass(frozen=True)
class _ScaledResidual:
    source: SiteArray
    out: SiteArray
    scales: Array

    def __call__(self, site: Site, product: Tensor) -> None:
        scale = self.scales[site.column] * _SMOOTHED_NORM
        site.store(self.out, (site.load(self.source) - product) * scale)


@dataclass(frozen=True)
class _AddUnscaled:
    out: SiteArray
    scales: Array

    def __call__(self, site: Site, value: Tensor) -> None:
        scale = 1 / (self.scales[site.column] * _SMOOTHED_NORM)
        site.store(self.out, site.load(self.out) + value * scale)


class Correction(NamedTuple):
    prolongator: Prolongator
    solver: Cycle | DenseInverse


@dataclass(frozen=True)
class Cycle:
    """A level's preconditioner. The coarsest has no `correction`."""

    level: Level
    smoother: Floats
    correction: Correction | None

    def bind(self, residual: SiteArray, out: SiteArray, active: Array, scales: Array) -> Step:
        level, lattice = self.level, self.level.lattice
        if not self.correction:
            spares = [lattice.like(out) for _ in range(2)]
            return bind_polynomial(level, self.smoother, residual, spares, Store(out), active)
        (prolongator, solver), coarse = self.correction, self.correction.prolongator.blocks.coarse
        sources = {p: coarse.empty(p, out.columns) for p in coarse.spaces}
        solve, solutions = solver.bind_solve(sources, active)
        down, up = prolongator.bind_transfers(out, sources, solutions, active, rough=True)
        rest, *spares = (lattice.like(out, level.smoothing).zeroed() for _ in range(3))
        return (
            level.bind_diagonal(ODD, residual, Store(out), active)
            + down
            + solve
            + up
            + level.bind(out, _ScaledResidual(residual, rest, scales), active)
            + bind_polynomial(level, self.smoother, rest, spares, _AddUnscaled(out, scales), active)
        )

    def bind_solve(self, sources: Parts, active: Array) -> tuple[Step, Parts]:
        """A rough solution on a whole coarse level. The sources are overwritten."""
        level, step = self.level, Step()
        assert isinstance(level, CoarseLevel)
        for p, source in sources.items():
            step += level.bind_diagonal(p, source, Store(source), active, inverted=True)
        gcr = GCR(level, self.bind, sources[ODD], _COARSE_DIRECTIONS, active)
        gcr.aim_at(np.full(sources[ODD].columns, _COARSE_REDUCTION))
        limit = _ITERATIONS_WITH_CYCLE if self.correction else _ITERATIONS_WITHOUT
        solve = Step((partial(gcr.run, limit),), needs_host=True)
        if EVEN in sources:
            even, odd = sources[EVEN], sources[ODD]
            solve = level.bind_divided(ODD, even, Store(odd), active, odd) + solve
            solve += level.bind_divided(EVEN, gcr.solution, Store(even), active, even)
        return step + solve, sources | {ODD: gcr.solution}
