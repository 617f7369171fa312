"""Refinement of M x = b: a round eliminates the sites of one parity and corrects the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.normal import StaggeredBlock
from distqcd.dirac.operator import DiracOperator, Local
from distqcd.dirac.staggered import Staggered
from distqcd.dirac.wilson_type import WilsonType
from distqcd.fields.blas import bind_norm2, combine, scale_slices
from distqcd.fields.layout import PARITIES
from distqcd.fields.linear import LinearOperator, Product, Residual, Scratch, Store
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total_by_time
from distqcd.inversion.low_modes import LowModes
from distqcd.inversion.refinement import Refinement, Report, Trial
from distqcd.inversion.setups import SetUp
from distqcd.inversion.strategy import Rung, Strategy
from distqcd.kernels.cpu import one_blas_thread
from distqcd.multigrid.hierarchy import Hierarchy
from distqcd.solvers.krylov import Bools, Goal, Krylov, Outcome, Solver

# A heavy quark's solution falls below any global tolerance far from the source. So each time
# slice's residual must also be below this many tolerances times the solution on that slice.
SLICE_FACTOR = 1e3
_ROUNDING, _UNDERFLOW = 1e-13, 1e-140
# The eliminated sites' residual counts as zero below this share of a bound.
_NEGLIGIBLE = 0.1
# Binding a solver takes milliseconds, so one is kept if its vectors are this small.
_KEPT_BYTES = 1 << 26


def _allowed_by_slice(sizes: Floats, tolerance: float) -> Floats:
    nearby = np.max([np.roll(sizes, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
    floor = np.maximum(_ROUNDING * nearby, _UNDERFLOW * sizes.max(1, keepdims=True))
    return np.asarray(np.maximum(SLICE_FACTOR * tolerance * sizes, floor))


class _Shortfall(NamedTuple):
    """By [column, t]: what is wanting, the kept sites' residual and its bound."""

    wanting: Bools
    residuals: Floats
    allowed: Floats
    # By column: whether the other sites' residual matters.
    to_eliminate: Bools


class _Workspace:
    """A round's vectors and steps, and the solver last used. It does not refer to its operator."""

    def __init__(
        self,
        operator: DiracOperator,
        kept: int,
        source: tuple[SiteArray, ...],
        solution: tuple[SiteArray, ...],
    ) -> None:
        lattice, other = operator.lattice, 1 - kept
        self.source, self.solution = source, solution
        self.scratch, self.residual = Scratch(lattice), lattice.like(source[0])
        spare = self.scratch.like(source[0], "between")
        self.eliminating = lattice.device.zeros((spare.columns,), np.float64)
        residuals = [
            operator.bind_rows(parity, solution, Residual(source[parity], out))
            for parity, out in ((other, spare), (kept, self.residual))
        ]
        inverse = operator.site_matrix(other, Precision.DOUBLE, inverse=True)
        terms = Local(solution[other]), Local(spare, inverse, 1 / operator.normalisation)
        self.eliminate = residuals[0] + operator.bind_local(
            other, Store(solution[other]), *terms, active=self.eliminating
        )
        self.measure = (
            residuals[0] + residuals[1] + bind_norm2(lattice, spare, self.residual, *solution)
        )
        self.solvers: dict[Hashable, Solver] = {}

    @classmethod
    def apart(cls, operator: DiracOperator, kept: int, like: SiteArray) -> _Workspace:
        """With a source and a solution of its own, so that it can serve later solves."""
        source, solution = (tuple(operator.lattice.like(like) for _ in PARITIES) for _ in range(2))
        return cls(operator, kept, source, solution)

    def solver(self, key: Hashable, build: Callable[[], Solver]) -> Solver:
        if key not in self.solvers:
            self.solvers.clear()
            self.solvers[key] = build()
        return self.solvers[key]


class EvenOddRefinement(Refinement):
    """Improves `solution` in place, by iterating on `parity`.

    It starts as zero or, if `guessed`, as a guess whose good columns are left as they are.
    """

    def __init__(
        self,
        operator: DiracOperator,
        source: QuarkField,
        solution: QuarkField,
        strategy: Strategy,
        *,
        parity: int,
        guessed: bool,
    ) -> None:
        super().__init__(np.atleast_1d(source.norm()), strategy)
        self._operator, self._lattice = operator, operator.lattice
        self._setup: SetUp | None = None
        self._solution, self._kept, self._guessed = solution.halves, parity, guessed
        self._both_corrected = False
        if source.halves[0].data.nbytes <= _KEPT_BYTES:
            build = partial(_Workspace.apart, operator, parity, source.halves[0])
            self._work = operator.kept((parity, source.columns), build)
        else:
            self._work = _Workspace(operator, parity, source.halves, solution.halves)
        self._copy(self._work.source + self._work.solution, source.halves + solution.halves)

    def _copy(self, outs: tuple[SiteArray, ...], arrays: tuple[SiteArray, ...]) -> None:
        for out, array in zip(outs, arrays, strict=True):
            if out is not array:
                self._lattice.device.copy(out.data, array.data)

    def run(self, report: Report, trial: Trial | None = None) -> bool:
        with one_blas_thread() if self._setup else nullcontext():
            finished = super().run(report, trial)
        self._copy(self._solution, self._work.solution)
        if self._setup:  # A kept workspace must not keep a set-up alive.
            self.release_solver()
        return finished

    def release_solver(self) -> None:
        self._work.solvers.clear()

    def accelerate(self, setup: SetUp) -> None:
        """Put every column on a new lowest rung."""
        self._setup, self.rungs = setup, 0 * self.rungs
        method = "multigrid" if isinstance(setup, Hierarchy) else "deflation"
        self.ladder = [Rung(method, Precision.SINGLE), *self.strategy.ladder]

    def _solver(self, rung: Rung, system: LinearOperator) -> Solver:
        setup, residual = self._setup if rung is self.ladder[0] else None, self._work.residual
        if isinstance(setup, LowModes):
            return setup.solver(self._operator, system, residual)
        if setup and isinstance(self._operator, WilsonType):
            return setup.solver(self._operator, residual)
        return Krylov(rung.iteration, system, residual, rung.precision)

    def _measure(self) -> _Shortfall:
        """It also sets `residuals`."""
        tolerance = self.strategy.tolerance
        other, own, *parts = np.sqrt(total_by_time(self._lattice, self._work.measure)).swapaxes(
            0, 1
        )
        self.residuals = np.sqrt((other**2 + own**2).sum(1)) / self.scales
        allowed = _allowed_by_slice(np.hypot(*parts) * abs(self._operator.normalisation), tolerance)
        slices = np.hypot(other, own) if self._guessed else own
        wanting = ~(self.residuals <= tolerance)[:, None] | (slices > allowed)
        matters = np.linalg.norm(other, axis=1) > _NEGLIGIBLE * tolerance * self.scales
        return _Shortfall(wanting, own, allowed, matters | (other > _NEGLIGIBLE * allowed).any(1))

    def _eliminated(self, columns: Bools) -> _Shortfall:
        # Eliminating divides rounding errors by a staggered mass, so it is done only if needed.
        if self._both_corrected:
            shortfall = self._measure()
            if not (columns := columns & shortfall.to_eliminate).any():
                return shortfall
        self._lattice.device.copy(self._work.eliminating, columns.astype(np.float64))
        self._work.eliminate()
        return self._measure()

    def assess(self, corrected: Bools) -> tuple[Bools, Floats]:
        if self._guessed:
            corrected, self._guessed = np.asarray(self._measure().wanting.any(1)), False
            if not corrected.any():
                return corrected, self.residuals
        wanting, slices, allowed, _ = self._eliminated(corrected)
        pending = np.asarray(wanting.any(1))
        # Slices that are done are left out, or their rounding errors would swamp the others.
        self._norms = np.sqrt(((slices * wanting) ** 2).sum(1))
        self._norms[self._norms == 0] = 1
        if pending.any():
            scale_slices(self._lattice, self._work.residual, wanting / self._norms[:, None])
        tolerance = self.strategy.tolerance
        by_slice = np.maximum(np.where(wanting, allowed, np.inf).min(1) / self._norms, tolerance)
        overall = tolerance * self.scales / self._norms
        return pending, np.where(self.residuals <= tolerance, by_slice, overall)

    def correct(self, rung: Rung, goal: Goal, report: Report) -> Outcome:
        operator, work, parity = self._operator, self._work, self._kept
        weights, residual = self._norms / operator.normalisation, work.residual

        def solve(system: LinearOperator) -> Outcome:
            return work.solver(rung, partial(self._solver, rung, system)).solve(goal, report)

        def add(x: SiteArray, correction: SiteArray) -> None:
            combine(self._lattice, x, (1, x), (weights, correction), columns=outcome.helped)

        if isinstance(operator, Staggered):
            # M M^+ y = r with x = (2 mass - D) y.
            outcome = solve(StaggeredBlock(operator, parity, work.scratch))
            operator.bind_hop(1 - parity, outcome.solution, Store(residual), factor=-1.0)()
            add(work.solution[1 - parity], residual)
            self._both_corrected = True
            correction, weights = outcome.solution, weights * 2 * operator.mass
        elif rung.method in ("cg", "deflation"):
            # Mh Mh^+ y = r with x = Mh^+ y, whose residual is that of the original system.
            schur = EvenOdd(operator, parity).with_scratch(work.scratch)
            outcome, correction = solve(Product(schur, schur.dagger)), residual
            schur.dagger.bind(outcome.solution, Store(correction))()
        else:
            inverse = operator.site_matrix(parity, Precision.DOUBLE, inverse=True)
            operator.bind_local(parity, Store(residual), Local(residual, inverse))()
            outcome = solve(EvenOdd(operator, parity, symmetric=True).with_scratch(work.scratch))
            correction = outcome.solution
        add(work.solution[parity], correction)
        return outcome
