"""The positive operator A that pseudofermions see: its solves, its gradient and its spectrum."""

from __future__ import annotations

import math
from collections.abc import Sequence

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.normal import Normal
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.fields.layout import EVEN, ODD, PARITIES
from distqcd.fields.linear import Shifted
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import random_stream
from distqcd.fields.sums import Floats
from distqcd.gauge.pullback import Gradient
from distqcd.inversion.batches import Solution
from distqcd.inversion.shifted import solve_shifted
from distqcd.inversion.solve import solve
from distqcd.inversion.strategy import MethodLike, Settings
from distqcd.solvers.lanczos import spectral_bounds

Range = tuple[float, float]
_MARGIN_BELOW, _MARGIN_ABOVE = 2.0, 1.1


class System:
    """A = R^+ R + shift, for R the odd Schur complement, the staggered M from even sites, or M(mu).

    It keeps count of its `solves`, their `iterations` and their `seconds`.
    """

    def __init__(
        self, operator: DiracOperator, max_iterations: int, solver: MethodLike = "krylov"
    ) -> None:
        if isinstance(operator, Gorkov):
            self.normal = operator.upper_block
        elif isinstance(operator, Staggered):
            self.normal = Normal(operator, parity=EVEN)
        else:
            self.normal = Normal(EvenOdd(operator, ODD))
        self.operator, self._root = self.normal.quarks, self.normal.operator
        self.floor = 4 * operator.mass**2 if isinstance(operator, Staggered) else self.normal.shift
        self._max_iterations, self._solver, self._key = max_iterations, solver, object()
        self.solves, self.iterations, self.seconds = 0, 0, 0.0
        # Where the rational approximations hold.
        self.range: Range | None = None

    def restricted(self, field: QuarkField) -> QuarkField:
        """Zero, in place, on a parity that A ignores."""
        for parity in set(PARITIES) - set(self.normal.parities):
            field.halves[parity].zeroed()
        return field

    def noise(self, seed: int, purpose: str, step: int) -> QuarkField:
        lattice, record = self.operator.lattice, self.operator.record
        return QuarkField.gaussian(lattice, record, random_stream(lattice, seed, purpose, step))

    def with_covariance(self, shift: float, noise: QuarkField, more: QuarkField) -> QuarkField:
        """A field with the covariance A + shift."""
        return self.restricted(
            self._root.dagger @ noise + more * math.sqrt(self.normal.shift + shift)
        )

    def _has_root_inverse(self, shifts: Sequence[float]) -> bool:
        """Two solves with M cost less than one with M^+ M wherever BiCGstab or multigrid works."""
        even_odd = isinstance(self._root, EvenOdd)
        return (
            even_odd
            and (self.operator.suits_bicgstab or self._solver != "krylov")
            and tuple(shifts) == (0,)
        )

    def _settings(self, tolerance: float) -> Settings:
        return Settings(tolerance=tolerance, max_iterations=self._max_iterations)

    def _count(self, solutions: list[Solution]) -> None:
        self.solves += 1
        self.iterations += max(int(solution.iterations[0]) for solution in solutions)
        self.seconds += solutions[0].seconds

    def _root_inverse(
        self, operator: DiracOperator, source: QuarkField, tolerance: float
    ) -> QuarkField:
        """R^-1 source, continued to the even sites."""
        solution = solve(operator, source, **self._settings(tolerance) | {"method": self._solver})
        self._count([solution])
        return solution if operator.normalisation == 1 else solution * operator.normalisation

    def solve(self, source: QuarkField, shifts: Sequence[float], tolerance: float) -> QuarkField:
        """(A + shift)^-1 source, one column per shift."""
        solutions = solve_shifted(self.normal, source, shifts, **self._settings(tolerance))
        self._count(solutions)
        return solutions[0] if len(shifts) == 1 else QuarkField.joined(solutions)

    def inverse_form(self, source: QuarkField, shift: float, tolerance: float) -> float:
        """source^+ (A + shift)^-1 source"""
        if self._has_root_inverse([shift]):
            y = self._root_inverse(self.operator.dagger, source, tolerance)
            return float(self.restricted(y).norm() ** 2)
        return float(source.dot(self.solve(source, [shift], tolerance)).real)

    def add_gradient(
        self,
        gradient: Gradient,
        source: QuarkField,
        shifts: Sequence[float],
        weights: Floats,
        tolerance: float,
    ) -> None:
        """Add that of the sum of weight * source^+ (A + shift)^-1 source."""
        operator, root = self.operator, self._root
        if self._has_root_inverse(shifts):
            y = self._root_inverse(operator.dagger, source, tolerance)
            x = self._root_inverse(operator, self.restricted(QuarkField.joined([y])), tolerance)
        else:
            x = self.solve(source, shifts, tolerance)
            y = root @ x
            if isinstance(root, EvenOdd):
                root.extend(x)
                root.dagger.extend(y)
        scale = -2 / operator.normalisation if isinstance(root, EvenOdd) else -2
        operator.add_gradient(gradient, y, x, scale * weights)

    def _measure_spectrum(self) -> Range:
        noise = self.noise(0, "lanczos", 0).as_vector(self.normal.parities)
        operator = Shifted(self.normal.unshifted(), self.normal.shift)
        return spectral_bounds(operator, noise, self.floor, self._max_iterations)

    def spectrum(self) -> Range:
        """Bounds on the eigenvalues of A, for the links as they are."""
        links = self.operator.gauge_field
        return links.derived.get(links.version, self._key, self._measure_spectrum)

    def covering_range(self) -> Range:
        """`range`, widened with a margin on any side where the spectrum has left it."""
        low, high = self.spectrum()
        below, above = self.range or (math.inf, 0)
        if low < below:
            below = max(2.0 ** math.floor(math.log2(low / _MARGIN_BELOW)), self.floor)
        if high > above:
            above = 2.0 ** math.ceil(math.log2(high * _MARGIN_ABOVE))
        return below, above
