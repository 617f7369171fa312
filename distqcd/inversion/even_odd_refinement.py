"""Refinement of M x = b: a round eliminates the sites of one parity and corrects the others."""

from __future__ import annotations

from functools import partial

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.normal import StaggeredBlock
from distqcd.dirac.operator import DiracOperator, Local
from distqcd.dirac.staggered import Staggered
from distqcd.fields.blas import bind_norm2, combine, flags, scale_slices
from distqcd.fields.linear import LinearOperator, Product, Residual, Scratch, Store
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total_by_time
from distqcd.inversion.refinement import Refinement, Report
from distqcd.inversion.strategy import Rung, Strategy
from distqcd.solvers.krylov import Bools, Goal, Krylov, Outcome

# A heavy quark's solution falls below any global tolerance far from the source. So each time
# slice's residual must also be below this many tolerances times the solution on that slice.
SLICE_FACTOR = 1e3
_ROUNDING, _UNDERFLOW = 1e-13, 1e-140
# Binding a solver takes milliseconds, so an operator keeps one whose vectors are this small.
_KEPT_BYTES = 1 << 25


def _allowed_by_slice(sizes: Floats, tolerance: float) -> Floats:
    nearby = np.max([np.roll(sizes, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
    floor = np.maximum(_ROUNDING * nearby, _UNDERFLOW * sizes.max(1, keepdims=True))
    return np.asarray(np.maximum(SLICE_FACTOR * tolerance * sizes, floor))


class _Workspace:
    """Vectors, and the solver last bound to them. It holds no reference to its operator."""

    def __init__(self, operator: DiracOperator, like: SiteArray) -> None:
        self.scratch, self.residual = Scratch(operator.lattice), operator.lattice.like(like)
        self.spare = self.scratch.like(like, "between")
        self._solvers: dict[Rung, Krylov] = {}

    def solver(self, rung: Rung, system: LinearOperator) -> Krylov:
        if rung not in self._solvers:
            self._solvers = {}
            self._solvers[rung] = Krylov(rung.iteration, system, self.residual, rung.precision)
        return self._solvers[rung]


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
        self._source, self._solution = source.halves, solution.halves
        self._kept, self._eliminated = parity, 1 - parity
        self._guessed, self._is_zero = guessed, not guessed
        build = partial(_Workspace, operator, source.halves[0])
        small = source.halves[0].data.nbytes <= _KEPT_BYTES
        self._work = operator.kept((parity, source.columns), build) if small else build()

    def _residual(self, parity: int, out: SiteArray) -> None:
        self._operator.bind_rows(parity, self._solution, Residual(self._source[parity], out))()

    def _eliminate(self, columns: Bools) -> None:
        operator, parity = self._operator, self._eliminated
        x, residual = self._solution[parity], self._source[parity]
        if not self._is_zero:
            self._residual(parity, residual := self._work.spare)
        inverse = operator.site_matrix(parity, Precision.DOUBLE, inverse=True)
        terms = Local(x), Local(residual, inverse, 1 / operator.normalisation)
        operator.bind_local(parity, Store(x), *terms, active=flags(self._lattice, columns))()

    def _measure(self) -> tuple[Bools, Floats, Floats]:
        """Set `residuals`. Returns, by [column, t]: what is wanting, its residual and its bound."""
        work, tolerance = self._work, self.strategy.tolerance
        self._residual(self._eliminated, work.spare)
        self._residual(self._kept, work.residual)
        step = bind_norm2(self._lattice, work.spare, work.residual, *self._solution)
        other, own, *parts = np.sqrt(total_by_time(self._lattice, step)).swapaxes(0, 1)
        self.residuals = np.sqrt((other**2 + own**2).sum(1)) / self.scales
        allowed = _allowed_by_slice(np.hypot(*parts) * abs(self._operator.normalisation), tolerance)
        slices = np.hypot(other, own) if self._guessed else own
        return ~(self.residuals <= tolerance)[:, None] | (slices > allowed), own, allowed

    def assess(self, corrected: Bools) -> tuple[Bools, Floats]:
        if self._guessed:
            corrected, self._guessed = np.asarray(self._measure()[0].any(1)), False
            if not corrected.any():
                return corrected, self.residuals
        self._eliminate(corrected)
        self._is_zero = False
        wanting, slices, allowed = self._measure()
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
            return work.solver(rung, system).solve(goal, report)

        if isinstance(operator, Staggered):
            outcome = solve(StaggeredBlock(operator, parity, work.scratch))
            correction, weights = outcome.solution, weights * 2 * operator.mass
        elif rung.method == "cg":
            # Mh Mh^+ y = r with x = Mh^+ y, whose residual is that of the original system.
            schur = EvenOdd(operator, parity).with_scratch(work.scratch)
            outcome, correction = solve(Product(schur, schur.dagger)), residual
            schur.dagger.bind(outcome.solution, Store(correction))()
        else:
            inverse = operator.site_matrix(parity, Precision.DOUBLE, inverse=True)
            operator.bind_local(parity, Store(residual), Local(residual, inverse))()
            outcome = solve(EvenOdd(operator, parity, symmetric=True).with_scratch(work.scratch))
            correction = outcome.solution
        x = self._solution[parity]
        combine(self._lattice, x, (1, x), (weights, correction), columns=outcome.helped)
        return outcome
