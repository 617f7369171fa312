"""Solve one batch by correcting it until its true residual on the whole lattice is small.

A round eliminates the even sites, measures b - M x in fp64, and solves the even-odd system for a
correction on the odd ones. A column whose solve stalls or breaks down moves up the ladder.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.operator import DiracOperator, Local
from distqcd.errors import ConvergenceError
from distqcd.fields.blas import bind_norm2, combine, scale_slices
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import LinearOperator, Product, Store
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total, total_by_time
from distqcd.inversion.strategy import Rung
from distqcd.kernels.numbers import Tensor
from distqcd.solvers.bicgstab import bicgstab
from distqcd.solvers.cg import cg
from distqcd.solvers.krylov import Bools, Goal, krylov_solve

# A heavy quark's solution falls below any global tolerance far from the source. So each time
# slice's residual must also be below this many tolerances times the solution on that slice.
SLICE_FACTOR = 1e3
_ROUNDING, _UNDERFLOW = 1e-13, 1e-140
_MARGIN, _LEAST_GAIN, _MOST_ROUNDS = 0.9, 0.5, 100


@dataclass(frozen=True)
class _Residual:
    source: SiteArray
    out: SiteArray

    def __call__(self, site: Site, product: Tensor) -> None:
        site.store(self.out, site.load(self.source) - product)


class Refinement:
    """`run` fills `solution`, which starts as zero. `report` gets estimates of the residuals."""

    def __init__(
        self,
        operator: DiracOperator,
        source: QuarkField,
        solution: QuarkField,
        report: Callable[[Floats], None],
    ) -> None:
        self._operator, self._lattice, self._report = operator, operator.lattice, report
        self._source, self._solution = source.halves, solution.halves
        self._source_norm: Floats = np.atleast_1d(source.norm())
        self._symmetric = EvenOdd(operator, ODD, symmetric=True)
        self._odd_residual = self._lattice.empty(source.record, source.columns)
        self._spare = self._symmetric.scratch.like(self._odd_residual, "between")
        self.iterations = np.zeros(source.columns)
        self.residuals = np.ones(source.columns)
        self.rungs = np.zeros(source.columns, int)

    def _residual(self, parity: int, out: SiteArray) -> None:
        self._operator.bind_rows(parity, self._solution, _Residual(self._source[parity], out))()

    def _eliminate_even(self, columns: Bools) -> None:
        operator, even = self._operator, self._solution[EVEN]
        self._residual(EVEN, self._spare)
        inverse = operator.site_matrix(EVEN, Precision.DOUBLE, inverse=True)
        terms = Local(even), Local(self._spare, inverse, 1 / operator.normalisation)
        operator.bind_local(EVEN, Store(even), *terms, active=self._flags(columns))()

    def _flags(self, columns: Bools) -> object:
        return self._lattice.device.upload(columns.astype(np.float64))

    def _measure(self) -> tuple[Floats, Floats]:
        """Set `residuals`. Returns the odd residual and the solution as norms[column, t]."""
        lattice = self._lattice
        self._residual(EVEN, self._spare)
        self._residual(ODD, self._odd_residual)
        even = total(lattice, bind_norm2(lattice, self._spare))[:, 0]
        odd = total_by_time(lattice, bind_norm2(lattice, self._odd_residual))[:, 0]
        sizes = total_by_time(lattice, *(bind_norm2(lattice, half) for half in self._solution))[
            :, 0
        ]
        scale = np.where(self._source_norm > 0, self._source_norm, 1)
        self.residuals = np.sqrt(even + odd.sum(1)) / scale
        return np.sqrt(odd), np.sqrt(sizes) * abs(self._operator.normalisation)

    def run(self, ladder: list[Rung], tolerance: float, max_iterations: int) -> None:
        pending: Bools = np.ones(len(self.rungs), bool)
        stalled, previous = ~pending, np.full(len(pending), np.inf)
        for _ in range(_MOST_ROUNDS):
            self._eliminate_even(pending)
            slices, sizes = self._measure()
            overall = ~(self.residuals <= tolerance)
            allowed = _allowed_by_slice(sizes, tolerance)
            wanting = overall[:, None] | (slices > allowed)
            pending = np.asarray(wanting.any(1))
            if not pending.any():
                return
            self.rungs += pending & (stalled | (overall & ~(self.residuals < _MARGIN * previous)))
            failed = pending & ((self.rungs >= len(ladder)) | (self.iterations >= max_iterations))
            if failed.any():
                raise self._failure(failed, ladder, tolerance, max_iterations)

            # Slices that are done are left out, or their rounding errors would swamp the others.
            norms = np.sqrt(((slices * wanting) ** 2).sum(1))
            norms[norms == 0] = 1
            scale_slices(self._lattice, self._odd_residual, wanting / norms[:, None])
            by_slice = np.maximum(np.where(wanting, allowed, np.inf).min(1) / norms, tolerance)
            needed = np.where(overall, tolerance * self._source_norm / norms, by_slice)
            reduction = np.minimum(_MARGIN * needed, _LEAST_GAIN)
            # One rung per round, since it consumes the residual. The others wait unchanged.
            lowest = self.rungs[pending].min()
            pending &= self.rungs == lowest
            previous = np.where(pending, self.residuals, np.inf)
            rung = ladder[lowest]
            goal = Goal(pending, reduction, max_iterations - self.iterations, rung.patience)
            stalled = self._correct(rung, goal, norms)
        raise self._failure(pending, ladder, tolerance, max_iterations)

    def _correct(self, rung: Rung, goal: Goal, norms: Floats) -> Bools:
        """Add a correction to the odd sites. Returns the columns that fell short of the goal."""
        operator, source = self._operator, self._odd_residual
        system: LinearOperator = self._symmetric
        if rung.method == "cg":
            # Mh Mh^+ y = r with x = Mh^+ y, whose residual is that of the original system.
            schur = EvenOdd(operator, ODD)
            schur.scratch = self._symmetric.scratch
            system = Product(schur, schur.dagger)
        else:
            inverse = operator.site_matrix(ODD, Precision.DOUBLE, inverse=True)
            operator.bind_local(ODD, Store(source), Local(source, inverse))()

        def report(reduction: Floats) -> None:
            self._report(np.where(goal.wanted, reduction, 1) * self.residuals)

        method = cg if rung.method == "cg" else bicgstab
        outcome = krylov_solve(method, system, source, rung.precision, goal, report)
        correction = outcome.solution
        if rung.method == "cg":
            schur.dagger.bind(correction, Store(source))()
            correction = source
        odd, helped = self._solution[ODD], self._flags(goal.wanted & (outcome.reduction < 1))
        combine(
            self._lattice,
            odd,
            (1, odd),
            (norms / operator.normalisation, correction),
            active=helped,
        )
        self.iterations += outcome.iterations
        return goal.wanted & ~outcome.converged

    def _failure(
        self, failed: Bools, ladder: list[Rung], tolerance: float, max_iterations: int
    ) -> ConvergenceError:
        column = int(np.flatnonzero(failed)[0])
        tried = ", ".join(map(str, ladder[: self.rungs[column] + 1]))
        exhausted = self.iterations[column] >= max_iterations
        cause = "it reached the iteration limit" if exhausted else "it stopped making progress"
        short = "the far time slices fell short" if self.residuals[column] <= tolerance else cause
        return ConvergenceError(
            f"the solve did not converge: {short}. After {self.iterations[column]:.0f} iterations"
            f" ({tried}) the true residual is {self.residuals[column]:.2e}, and the tolerance is"
            f" {tolerance:g}"
        )


def _allowed_by_slice(sizes: Floats, tolerance: float) -> Floats:
    nearby = np.max([np.roll(sizes, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
    floor = np.maximum(_ROUNDING * nearby, _UNDERFLOW * sizes.max(1, keepdims=True))
    return np.asarray(np.maximum(SLICE_FACTOR * tolerance * sizes, floor))
