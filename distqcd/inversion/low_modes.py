"""The eigensolver, and CG deflated with its modes."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.normal import Normal
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.basis import Matrix, mix, overlaps
from distqcd.fields.blas import combine, converted, norms
from distqcd.fields.linear import LinearOperator, Residual, Store
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import random_stream
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.gauge.derived import Derived
from distqcd.multigrid.hierarchy import NEARBY_KAPPA
from distqcd.parameters import real_number, whole_number
from distqcd.solvers.cg import cg
from distqcd.solvers.eigen import BLOCK, Modes, lowest_modes, most_modes
from distqcd.solvers.krylov import Goal, Krylov, Outcome

_SITES_PER_MODE, _FEWEST_MODES, _MOST_MODES = 2600, 16, 512
# Modes this accurate keep the residual clear of them while it falls by `_REDUCTION`.
_TOLERANCE, _REDUCTION, _APPLIED_AT_ONCE = 2e-6, 1e-4, 16


def _modes(operator: Normal, count: int, tolerance: float, precision: Precision) -> Modes:
    lattice, quarks = operator.lattice, operator.quarks

    def noise(step: int) -> SiteArray:
        field = QuarkField.gaussian(
            lattice, quarks.record, random_stream(lattice, 0, "modes", step), BLOCK
        )
        quarks.require_field(field)
        return converted(lattice, field.as_vector(operator.parities), precision)

    noises, confirm = map(noise, itertools.count()), precision is Precision.DOUBLE
    return lowest_modes(operator.unshifted(), noises, count, tolerance, confirm=confirm)


def eigenmodes(
    operator: Normal, count: int, *, tolerance: float = 1e-10
) -> tuple[Floats, QuarkField]:
    """The lowest eigenvalues, ascending, and a batch of their orthonormal vectors. Collective.

    Each |A v - value v| is at most `tolerance` times the largest eigenvalue.
    """
    if not isinstance(operator, Normal):
        raise InputError(f"eigenmodes takes a Normal operator, not {type(operator).__name__}")
    if not 1e-14 <= real_number(tolerance, "the tolerance") < 1:
        raise InputError(f"the tolerance must be from 1e-14 to below 1, not {tolerance}")
    count = whole_number(count, "the number of modes")
    operator.lattice.comm.require_same(count=count, tolerance=tolerance)
    values, vectors, residuals = _modes(operator, count, tolerance, Precision.DOUBLE)
    if not residuals.max() <= tolerance:
        raise ConvergenceError(
            f"the modes reached a residual of {residuals.max():.2e}, not {tolerance:g}"
        )
    field = QuarkField.zeros(operator.lattice, operator.quarks.record, count)
    field.set_from_vector(vectors, operator.parities)
    # Rounding may leave degenerate values out of order.
    return np.sort(values) + operator.shift, field


@dataclass(frozen=True)
class Deflation:
    """A solver's `method`. By default there is a mode for every 2600 sites, from 16 to 512."""

    modes: int | None = None

    def __post_init__(self) -> None:
        if self.modes is not None:
            whole_number(self.modes, "the number of modes", least=1)

    def count(self, operator: DiracOperator) -> int:
        volume = operator.lattice.volume
        room = most_modes(volume * math.prod(operator.record.shape) // 2)
        if room < (self.modes or 1):
            raise InputError(f"this lattice has room for {room} low modes, not {self.modes or 1}")
        return self.modes or min(max(_FEWEST_MODES, volume // _SITES_PER_MODE), _MOST_MODES, room)


def _normal(operator: DiracOperator, parity: int) -> Normal:
    """The matrix that CG iterates."""
    if isinstance(operator, Staggered):
        return Normal(operator, parity=parity)
    return Normal(EvenOdd(operator, parity).dagger)


class _DeflatedCG:
    """Solves in the modes' space first. It consumes its source."""

    def __init__(
        self, system: LinearOperator, source: SiteArray, vectors: SiteArray, inverse: Matrix
    ) -> None:
        self._lattice, self._source, self._vectors, self._inverse = (
            system.lattice,
            source,
            vectors,
            inverse,
        )
        self._low, self._rest = (system.lattice.like(source).zeroed() for _ in range(2))
        self._subtract = system.bind(self._low, Residual(source, self._rest))
        self._krylov = Krylov(cg, system, source, Precision.SINGLE)

    def solve(self, goal: Goal, report: Callable[[Floats], None]) -> Outcome:
        lattice, source, low = self._lattice, self._source, self._low
        mix(lattice, low, self._vectors, self._inverse @ overlaps(lattice, self._vectors, source))
        self._subtract()
        sizes = np.maximum(norms(lattice, self._rest), 1e-30)
        combine(lattice, source, (1 / sizes, self._rest))
        reduction = np.maximum(
            np.minimum(goal.reduction / sizes, 0.5), _REDUCTION / np.maximum(sizes, 1)
        )
        outcome = self._krylov.solve(
            goal._replace(reduction=reduction), lambda r: report(r * sizes)
        )
        combine(lattice, low, (1, low), (sizes, outcome.solution))
        return outcome._replace(
            solution=low, reduction=np.where(goal.wanted, outcome.reduction * sizes, 1)
        )


class LowModes:
    """In fp32, for the links of `operator` as they are now. It refers to neither."""

    follows, fails_below = False, -math.inf

    def __init__(self, operator: DiracOperator, parity: int, settings: Deflation) -> None:
        started = time.perf_counter()
        count, self._kappa = settings.count(operator), operator.kappa
        if isinstance(operator, Staggered):  # A mass would only hide the low modes in rounding.
            operator = operator.massless()
        self.values, self._vectors, _ = _modes(
            _normal(operator, parity), count, _TOLERANCE, Precision.SINGLE
        )
        self.version, self._parity = operator.gauge_field.version, parity
        self._inverses = Derived(limit=8)
        self.seconds = time.perf_counter() - started

    def serves(self, operator: DiracOperator) -> bool:
        return abs(operator.kappa - self._kappa) <= (NEARBY_KAPPA - 1) * abs(self._kappa)

    def _inverse(self, operator: DiracOperator) -> Matrix:
        """Of the operator between the modes. A staggered mass only shifts their values."""
        if isinstance(operator, Staggered):
            return np.diag(1 / (abs(self.values) + 4 * operator.mass**2)).astype(complex)
        lattice, vectors, columns = operator.lattice, self._vectors, []
        system = _normal(operator, self._parity).unshifted()
        for first in range(0, vectors.columns, _APPLIED_AT_ONCE):
            some = vectors[first : first + _APPLIED_AT_ONCE]
            system.bind(some, Store(images := lattice.like(some)))()
            columns.append(overlaps(lattice, vectors, images))
        return np.linalg.inv(np.hstack(columns)).astype(complex)

    def solver(
        self, operator: DiracOperator, system: LinearOperator, source: SiteArray
    ) -> _DeflatedCG:
        assert operator.gauge_field.version == self.version, "the links have changed"
        inverse = self._inverses.get(
            0, repr(operator.description()), partial(self._inverse, operator)
        )
        return _DeflatedCG(system, source, self._vectors, inverse)
