"""The set-up: near-null vectors and coarse operators, which serve all nearby masses."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.wilson_type import WilsonType
from distqcd.fields.basis import orthonormalise
from distqcd.fields.blas import combine, converted
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import Store
from distqcd.fields.precision import Precision
from distqcd.fields.random import gaussian_noise, random_stream
from distqcd.fields.storage import SiteArray
from distqcd.gauge.derived import Derived
from distqcd.multigrid.aggregates import Blocks, Parts, Prolongator
from distqcd.multigrid.coarsest import DenseInverse
from distqcd.multigrid.cycle import Correction, Cycle
from distqcd.multigrid.levels import CoarseLevel, Couplings, FineLevel, Level, Mass
from distqcd.multigrid.settings import Multigrid, Plan, plan_for
from distqcd.solvers.gcr import GCR
from distqcd.solvers.polynomial import approximate_inverse, bind_polynomial, least_residual

_KEPT_DIRECTIONS = 4
# A set-up serves any heavier quark, and lighter ones up to this ratio of kappas and fall in twist.
NEARBY_KAPPA, _NEARBY_TWIST = 1.02, 0.01
# The degrees of the smoothers' residual polynomials, by level, and of the filter.
_DEGREES, _FILTER_DEGREE = (10, 3, 5), 10
# Applications of the filter, and then of the cycle that the vectors so far give.
_FILTERS, _COARSE_FILTERS, _REFRESHING_FILTERS, _BOOTSTRAPS = 8, 2, 1, 2
_MU_FACTOR = 6.0


def _twist(operator: WilsonType) -> float:
    return float(sum(weight for weight, _ in operator.mixing())) * (-1 if operator.daggered else 1)


def _filter(level: Level, vectors: SiteArray, rounds: int) -> None:
    """Towards orthonormal low modes of B, in place, by restarted GMRES for B v = 0."""
    lattice = level.lattice
    spares = [lattice.like(vectors, level.smoothing) for _ in range(2)]
    filtered = lattice.like(vectors)
    for _ in range(rounds):
        cancellation_point()
        polynomial = least_residual(level, vectors, _FILTER_DEGREE)
        combine(lattice, filtered, (16, vectors))
        low = converted(lattice, filtered, level.smoothing)
        bind_polynomial(level, polynomial, low, spares, Store(filtered))()
        orthonormalise(lattice, vectors, filtered)


def _extended(level: Level, vectors: SiteArray) -> Parts:
    parts = {ODD: vectors}
    if EVEN in level.sites.spaces:
        parts[EVEN] = level.sites.empty(EVEN, vectors.columns)
        level.bind_extension(vectors, Store(parts[EVEN]))()
    return parts


def peak_bytes(plan: Plan, operator: DiracOperator) -> float:
    """Per site: 14 copies of the vectors, 5 of the couplings, and 8 of a dense coarsest level."""
    lattice, sites = operator.lattice, np.cumprod(np.prod(plan.blocks, axis=1))
    total = 14 * plan.vectors[0] * operator.record.nbytes / 4
    total += 5 * 9 * 8 * (4 * np.square(plan.vectors) / sites).sum()
    rows = 2 * plan.vectors[-1] * lattice.volume / sites[-1] * plan.dense
    return float(total + 8 * 8 * rows**2 * np.prod(lattice.grid) / lattice.volume)


class Hierarchy:
    """For the links of `operator` as they are now. It refers to neither."""

    def __init__(
        self, operator: WilsonType, settings: Multigrid, old: Hierarchy | None = None
    ) -> None:
        lattice, started = operator.lattice, time.perf_counter()
        self.plan = plan_for(settings, lattice, operator.gauge_field.colors)
        self.version, self.kappa = operator.gauge_field.version, operator.kappa
        self.fails_below = 0.0  # A kappa for which it proved useless.
        self._made, self._daggered = _twist(operator), operator.daggered
        self._mu_factor = settings.mu_factor or (1.0 if self.plan.dense else _MU_FACTOR)
        fine, count = FineLevel(operator), self.plan.vectors[0]
        needed = peak_bytes(self.plan, operator) * lattice.local_volume
        lattice.placement.require_memory(int(needed), "the multigrid set-up")
        self.blocks: list[Blocks] = old.blocks if old else []
        for block, n in zip(self.plan.blocks, self.plan.vectors, strict=True) if not old else ():
            self.blocks.append(
                Blocks(self.blocks[-1].coarse if self.blocks else fine.sites, block, n)
            )

        noise = fine.sites.empty(ODD, 1 if old else count)
        random = random_stream(lattice, 0, "near-null vectors")
        lattice.bind(gaussian_noise, ODD, noise.columns, Precision.DOUBLE, noise, random)()
        probe = converted(lattice, noise[:1], Precision.SINGLE)
        vectors = old._vectors if old and old._vectors else noise
        _filter(fine, vectors, _REFRESHING_FILTERS if old else _FILTERS)
        self._coarsen(fine, vectors, probe)
        for _ in range(0 if old else _BOOTSTRAPS):
            self._invert_roughly(operator, vectors)
            self._coarsen(fine, vectors, probe)
        self.follows = settings.follow
        self._vectors: SiteArray | None = vectors if settings.follow else None
        lattice.device.synchronize()
        self.seconds = time.perf_counter() - started

    def _coarsen(self, level: Level, vectors: SiteArray, probe: SiteArray) -> None:
        self.prolongators: list[Prolongator] = []
        self.couplings: list[Couplings] = []
        self._corrections = Derived(limit=4)
        self._smoothers = [approximate_inverse(least_residual(level, probe, _DEGREES[0]))]
        for blocks, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
            cancellation_point()
            parts = _extended(level, vectors)
            self.prolongators.append(prolongator := Prolongator(blocks, parts))
            self.couplings.append(prolongator.galerkin(level))
            if following or not self.plan.dense:
                level, degree = (
                    CoarseLevel(blocks.coarse, self.couplings[-1]),
                    _DEGREES[len(self.couplings)],
                )
                probe = prolongator.restricted({ODD: probe})[ODD]
                self._smoothers.append(approximate_inverse(least_residual(level, probe, degree)))
            if following:
                vectors = prolongator.restricted(parts)[ODD][: following.coarse.vectors]
                _filter(level, vectors, _COARSE_FILTERS)

    def _invert_roughly(self, operator: WilsonType, vectors: SiteArray) -> None:
        lattice, out = operator.lattice, operator.lattice.like(vectors)
        ones = lattice.device.upload(np.ones(vectors.columns))
        self._cycle(operator).bind(vectors, out, ones, ones)()
        orthonormalise(lattice, vectors, out)

    def _correction(self, mass: Mass, k: int = 0) -> Correction:
        sites, last = self.blocks[k].coarse, k + 1 == len(self.blocks)
        scaled = replace(mass, twist=mass.twist * self._mu_factor) if last else mass
        couplings = scaled.applied(sites, self.couplings[k])
        if last and self.plan.dense:
            return Correction(self.prolongators[k], DenseInverse(sites, couplings))
        below = None if last else self._correction(mass, k + 1)
        return Correction(
            self.prolongators[k],
            Cycle(CoarseLevel(sites, couplings), self._smoothers[k + 1], below),
        )

    def serves(self, operator: DiracOperator) -> bool:
        twist = _twist(operator) if isinstance(operator, WilsonType) else 0
        return (
            operator.kappa <= NEARBY_KAPPA * self.kappa
            and abs(twist) > abs(self._made) - _NEARBY_TWIST
        )

    def mass_of(self, operator: WilsonType) -> Mass:
        mirrored = operator.daggered != self._daggered
        return Mass(operator.kappa / self.kappa, self._made, _twist(operator), mirrored)

    def _cycle(self, operator: WilsonType) -> Cycle:
        assert operator.gauge_field.version == self.version, "the links have changed"
        mass = self.mass_of(operator)
        correction = self._corrections.get(0, mass, partial(self._correction, mass))
        return Cycle(FineLevel(operator), self._smoothers[0], correction)

    def solver(self, operator: WilsonType, source: SiteArray) -> GCR:
        """For the symmetric Schur complement on the odd sites."""
        cycle = self._cycle(operator)
        return GCR(cycle.level, cycle.bind, source, _KEPT_DIRECTIONS)
