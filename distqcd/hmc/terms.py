"""The terms of the action. Each draws its own fields, and has a value and a gradient."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.wilson_type import WilsonType
from distqcd.fields.layout import EVEN
from distqcd.fields.quark_field import QuarkField
from distqcd.gauge.action import GaugeAction
from distqcd.gauge.field import GaugeField
from distqcd.gauge.pullback import Gradient
from distqcd.hmc.quarks import Factor, Quarks
from distqcd.hmc.rational import Rational, inverse_power
from distqcd.hmc.system import Range, System

# A force only steers, so its rational approximation need not be finer than this.
_FORCE_ACCURACY = 1e-6
# Partial fractions in fp64 cannot do better than this.
_FINEST_ACCURACY = 1e-12


class Tolerances(NamedTuple):
    """Of the solves. The first is also that of the action's rational approximations."""

    action: float
    force: float


class Term(ABC):
    def __init__(self, name: str, level: int) -> None:
        self.name, self.level = name, level

    @property
    def iterations(self) -> int:
        """A running count."""
        return 0

    def refresh(self, seed: int, trajectory: int) -> float:
        """Draw any fields of this term, and return its value."""
        return self.value()

    @abstractmethod
    def value(self) -> float: ...

    @abstractmethod
    def add_gradient(self, gradient: Gradient, weight: float) -> None: ...


class GaugeTerm(Term):
    def __init__(self, action: GaugeAction, links: GaugeField, level: int) -> None:
        super().__init__("gauge", level)
        self._action, self._links = action, links

    def value(self) -> float:
        return self._action.value(self._links)

    def add_gradient(self, gradient: Gradient, weight: float) -> None:
        self._action.add_gradient(self._links, weight, gradient.total)


class LogDeterminant(Term):
    """-2 power ln |det T| on the even sites, which even-odd preconditioning leaves behind."""

    def __init__(self, name: str, level: int, operator: WilsonType, power: float) -> None:
        super().__init__(name, level)
        self._operator, self._weight = operator, -2 * power

    def value(self) -> float:
        return self._weight * self._operator.site_log_determinant(EVEN)

    def add_gradient(self, gradient: Gradient, weight: float) -> None:
        self._operator.add_log_determinant_gradient(gradient, EVEN, self._weight * weight)


class Pseudofermion(Term):
    """phi^+ f(A) phi, where f is 1 over the operator whose determinant `factor` describes."""

    field: QuarkField
    _force: Rational

    def __init__(self, name: str, system: System, factor: Factor, tolerances: Tolerances) -> None:
        super().__init__(name, factor.level)
        self._system, self._factor, self._tolerances = system, factor, tolerances

    @property
    def iterations(self) -> int:
        return self._system.iterations

    def _noise(self, seed: int, trajectory: int, number: int = 0) -> QuarkField:
        return self._system.noise(seed, f"{self.name} {number}", trajectory)

    def add_gradient(self, gradient: Gradient, weight: float) -> None:
        poles, weights = self._force.poles, weight * self._force.residues
        self._system.add_gradient(gradient, self.field, poles, weights, self._tolerances.force)


class WholePower(Pseudofermion):
    """f = 1 / (A + light), or the Hasenbusch ratio (A + heavy) / (A + light)."""

    def refresh(self, seed: int, trajectory: int) -> float:
        system, (_, light, heavy, _) = self._system, self._factor
        self._force = Rational(1.0, (), (0.0,)).of_ratio(light, heavy)
        self.field = system.with_covariance(
            light, *(self._noise(seed, trajectory, k) for k in (0, 1))
        )
        if heavy is not None:
            # (A + heavy)^-1 times a field with the covariance (A + light) (A + heavy).
            gap, plain = heavy - light, system.restricted(self._noise(seed, trajectory, 2))
            source = self.field * math.sqrt(gap) - plain * gap
            self.field = plain + system.solve(source, [heavy], self._tolerances.action)
        return self.value()

    def value(self) -> float:
        """Without the ratio's phi^+ phi, which the links do not change."""
        form = self._system.inverse_form(self.field, self._factor.light, self._tolerances.action)
        return float(self._force.residues[0] * form)


class RationalPower(Pseudofermion):
    """f = r^2 for a rational r. The heatbath applies exactly 1 / r, so the two always agree."""

    def _approximation(self, power: float, within: Range, accuracy: float) -> Rational:
        _, light, heavy, _ = self._factor
        low, high = ((x + light) / (1 if heavy is None else x + heavy) for x in within)
        return inverse_power(power, low, high, accuracy).of_ratio(light, heavy)

    def _root(self) -> Rational:
        accuracy = max(self._tolerances.action, _FINEST_ACCURACY)
        return self._approximation(self._factor.power / 2, self._system.covering_range(), accuracy)

    def _applied(self, function: Rational, field: QuarkField) -> QuarkField:
        solutions = self._system.solve(field, function.poles, self._tolerances.action)
        terms = (solutions[k] * residue for k, residue in enumerate(function.residues))
        return sum(terms, field * function.constant)

    def refresh(self, seed: int, trajectory: int) -> float:
        noise = self._system.restricted(self._noise(seed, trajectory))
        self.field = self._applied(self._root().inverse, noise)
        within = self._system.covering_range()
        self._force = self._approximation(self._factor.power, within, _FORCE_ACCURACY)
        return float(noise.norm() ** 2)

    def value(self) -> float:
        return float(self._applied(self._root(), self.field).norm() ** 2)


def quark_terms(name: str, quarks: Quarks, system: System, tolerances: Tolerances) -> list[Term]:
    terms: list[Term] = []
    for number, factor in enumerate(quarks.factors, 1):
        label = f"{name}.{'det' if factor.heavy is None else 'ratio'}{number}"
        make = WholePower if factor.power == 1 else RationalPower
        terms.append(make(label, system, factor, tolerances))
    operator, even_odd = quarks.operator, isinstance(system.normal.operator, EvenOdd)
    if even_odd and isinstance(operator, WilsonType) and operator.csw:
        terms.append(LogDeterminant(f"{name}.logdet", terms[-1].level, operator, quarks.power))
    return terms
