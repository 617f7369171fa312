"""Refinement of M x = b: a round eliminates the even sites and corrects the odd ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.normal import StaggeredBlock
from distqcd.dirac.operator import DiracOperator, Local
from distqcd.dirac.staggered import Staggered
from distqcd.fields.blas import bind_norm2, combine, flags, norms, scale_slices
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import LinearOperator, Product, Residual, Scratch, Store
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total_by_time
from distqcd.inversion.refinement import Refinement
from distqcd.inversion.strategy import Strategy
from distqcd.solvers.krylov import Bools, Outcome

# A heavy quark's solution falls below any global tolerance far from the source. So each time
# slice's residual must also be below this many tolerances times the solution on that slice.
SLICE_FACTOR = 1e3
_ROUNDING, _UNDERFLOW = 1e-13, 1e-140


def _allowed_by_slice(sizes: Floats, tolerance: float) -> Floats:
    nearby = np.max([np.roll(sizes, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
    floor = np.maximum(_ROUNDING * nearby, _UNDERFLOW * sizes.max(1, keepdims=True))
    return np.asarray(np.maximum(SLICE_FACTOR * tolerance * sizes, floor))


class EvenOddRefinement(Refinement):
    """Improves `solution` in place. If that is a guess, its good columns are left as they are."""

    def __init__(
        self,
        operator: DiracOperator,
        source: QuarkField,
        solution: QuarkField,
        strategy: Strategy,
        *,
        guessed: bool,
    ) -> None:
        super().__init__(norms(source.lattice, *source.halves), strategy)
        self._operator, self._lattice = operator, operator.lattice
        self._source, self._solution, self._guessed = source.halves, solution.halves, guessed
        self._scratch = Scratch(self._lattice)
        self._odd_residual = self._lattice.like(source.halves[ODD])
        self._spare = self._scratch.like(self._odd_residual, "between")

    def _residual(self, parity: int, out: SiteArray) -> None:
        self._operator.bind_rows(parity, self._solution, Residual(self._source[parity], out))()

    def _eliminate_even(self, columns: Bools) -> None:
        operator, even = self._operator, self._solution[EVEN]
        self._residual(EVEN, self._spare)
        inverse = operator.site_matrix(EVEN, Precision.DOUBLE, inverse=True)
        terms = Local(even), Local(self._spare, inverse, 1 / operator.normalisation)
        operator.bind_local(EVEN, Store(even), *terms, active=flags(self._lattice, columns))()

    def _by_time(self, *arrays: SiteArray) -> Floats:
        steps = (bind_norm2(self._lattice, array) for array in arrays)
        return np.sqrt(total_by_time(self._lattice, *steps)[:, 0])

    def _measure(self) -> tuple[Bools, Floats, Floats]:
        """Set `residuals`. Returns, by [column, t]: what is wanting, its residual and its bound."""
        self._residual(EVEN, self._spare)
        self._residual(ODD, self._odd_residual)
        even, odd = self._by_time(self._spare), self._by_time(self._odd_residual)
        self.residuals = np.sqrt((even**2 + odd**2).sum(1)) / self.scales
        sizes = self._by_time(*self._solution) * abs(self._operator.normalisation)
        allowed = _allowed_by_slice(sizes, self.strategy.tolerance)
        slices = np.hypot(even, odd) if self._guessed else odd
        return (
            ~(self.residuals <= self.strategy.tolerance)[:, None] | (slices > allowed),
            odd,
            allowed,
        )

    def assess(self, corrected: Bools) -> tuple[Bools, Floats]:
        if self._guessed:
            corrected, self._guessed = np.asarray(self._measure()[0].any(1)), False
            if not corrected.any():
                return corrected, self.residuals
        self._eliminate_even(corrected)
        wanting, slices, allowed = self._measure()
        pending = np.asarray(wanting.any(1))
        # Slices that are done are left out, or their rounding errors would swamp the others.
        self._norms = np.sqrt(((slices * wanting) ** 2).sum(1))
        self._norms[self._norms == 0] = 1
        if pending.any():
            scale_slices(self._lattice, self._odd_residual, wanting / self._norms[:, None])
        tolerance = self.strategy.tolerance
        by_slice = np.maximum(np.where(wanting, allowed, np.inf).min(1) / self._norms, tolerance)
        overall = tolerance * self.scales / self._norms
        return pending, np.where(self.residuals <= tolerance, by_slice, overall)

    def correct(
        self, method: str, solve: Callable[[LinearOperator, SiteArray], Outcome]
    ) -> Outcome:
        operator, residual = self._operator, self._odd_residual
        weights = self._norms / operator.normalisation
        if isinstance(operator, Staggered):
            outcome = solve(StaggeredBlock(operator, ODD, self._scratch), residual)
            correction, weights = outcome.solution, weights * 2 * operator.mass
        elif method == "cg":
            # Mh Mh^+ y = r with x = Mh^+ y, whose residual is that of the original system.
            schur = EvenOdd(operator, ODD).with_scratch(self._scratch)
            outcome, correction = solve(Product(schur, schur.dagger), residual), residual
            schur.dagger.bind(outcome.solution, Store(correction))()
        else:
            inverse = operator.site_matrix(ODD, Precision.DOUBLE, inverse=True)
            operator.bind_local(ODD, Store(residual), Local(residual, inverse))()
            outcome = solve(
                EvenOdd(operator, ODD, symmetric=True).with_scratch(self._scratch), residual
            )
            correction = outcome.solution
        odd = self._solution[ODD]
        combine(self._lattice, odd, (1, odd), (weights, correction), columns=outcome.helped)
        return outcome
