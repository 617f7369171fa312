"""Solve (M^+ M + shift) x = b for many shifts at about the cost of the smallest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from distqcd.dirac.normal import Normal
from distqcd.errors import InputError
from distqcd.fields.blas import combine, norms, repeated
from distqcd.fields.linear import LinearOperator, Residual, Shifted
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.inversion.batches import WORK_VECTORS, Solution, cut_to_fit, safe_scales, solving
from distqcd.inversion.refinement import MARGIN, Refinement, Report
from distqcd.inversion.strategy import Rung, Settings, Strategy, strategy_for
from distqcd.parameters import real_number
from distqcd.solvers.krylov import Bools, Goal, Krylov, Outcome
from distqcd.solvers.multishift import MultiShift

_WIDEST_BATCH = 12


class _ShiftedRefinement(Refinement):
    """Column k * width + c of `solution` belongs to shifts[k] and column c of the source."""

    def __init__(
        self, product: LinearOperator, shifts: Floats, source: SiteArray, strategy: Strategy
    ) -> None:
        self._lattice = lattice = product.lattice
        self._product, self._shifts, self._width = product, shifts, source.columns
        self._operator = Shifted(product, np.repeat(shifts, source.columns))
        self._source = repeated(lattice, source, len(shifts))
        self.solution, self._residual = (
            lattice.like(self._source).zeroed(),
            lattice.like(self._source),
        )
        super().__init__(norms(lattice, self._source), strategy)

    def start_with_multishift(self, report: Report) -> None:
        """The shifts ascend. Half precision would leave the larger ones nearly all to do."""
        lattice, strategy, first = self._lattice, self.strategy, slice(self._width)
        rung = next(r for r in strategy.ladder if r.precision is not Precision.HALF)
        source, ones = self._residual[first], np.ones(self._width)
        combine(lattice, source, (1 / self.scales[first], self._source[first]))
        method = MultiShift(
            source, self._shifts[1:] - self._shifts[0], self.solution[self._width :]
        )
        goal = rung.goal(
            ones > 0, MARGIN * strategy.tolerance * ones, strategy.max_iterations * ones
        )
        base = Shifted(self._product, self._shifts[0])
        outcome = Krylov(method, base, source, rung.precision).solve(goal, report)
        lattice.device.copy(self.solution[first].data, outcome.solution.data)
        combine(lattice, self.solution, (self.scales, self.solution))
        for column in np.flatnonzero(~np.tile(outcome.helped, len(self._shifts))):
            self.solution[column : column + 1].zeroed()
        self.iterations += np.tile(outcome.iterations, len(self._shifts))

    def assess(self, corrected: Bools) -> tuple[Bools, Floats]:
        self._operator.bind(self.solution, Residual(self._source, self._residual))()
        self._norms = norms(self._lattice, self._residual)
        self.residuals, tolerance = self._norms / self.scales, self.strategy.tolerance
        self._norms[self._norms == 0] = 1
        return ~(self.residuals <= tolerance), tolerance * self.scales / self._norms

    def correct(self, rung: Rung, goal: Goal, report: Report) -> Outcome:
        lattice, x = self._lattice, self.solution
        combine(lattice, self._residual, (1 / self._norms, self._residual))
        outcome = Krylov(rung.iteration, self._operator, self._residual, rung.precision).solve(
            goal, report
        )
        combine(lattice, x, (1, x), (self._norms, outcome.solution), columns=outcome.helped)
        return outcome


def solve_shifted(
    operator: Normal, source: QuarkField, shifts: Sequence[float], **settings: Unpack[Settings]
) -> list[Solution]:
    """One solution of (operator + shift) x = source per shift, each checked in fp64. Collective."""
    if not isinstance(operator, Normal):
        raise InputError(f"solve_shifted takes a Normal operator, not {type(operator).__name__}")
    operator.quarks.require_field(source)
    if np.ndim(shifts) != 1 or not len(shifts):
        raise InputError(f"the shifts must be a list of one or more numbers, not {shifts!r}")
    values = np.array([real_number(shift, "a shift") for shift in shifts]) + operator.shift
    order, parities = np.argsort(values, kind="stable"), operator.parities
    if (method := settings.get("method", "cg")) not in ("auto", "krylov", "cg"):
        raise InputError(f"multi-shift and Normal solves use CG, not {method}")
    strategy, scales = (
        strategy_for(operator.lattice, False, Settings(**settings)),
        safe_scales(source),
    )
    source = source if scales is None else source * scales
    solutions = [Solution(source.zeros_like()) for _ in values]
    vectors = (WORK_VECTORS + 2) * len(parities) * len(values)

    with solving(solutions, scales, strategy.tolerance) as reporter:
        for batch in cut_to_fit(operator.quarks, source.columns, vectors, _WIDEST_BATCH):
            vector = source[batch].as_vector(parities)
            refinement = _ShiftedRefinement(operator.unshifted(), values[order], vector, strategy)
            if len(values) > 1:
                refinement.start_with_multishift(reporter(batch))
            refinement.run(reporter(batch))
            for place, solution in enumerate(solutions[k] for k in order):
                own = slice(place * vector.columns, (place + 1) * vector.columns)
                solution[batch].set_from_vector(refinement.solution[own], parities)
                solution.note(batch, refinement, own)
            del refinement  # Its vectors make room for the next batch's.
    return solutions
