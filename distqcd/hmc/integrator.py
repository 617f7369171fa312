"""Nested symmetric integrators for dU/dt = P U and dP/dt = 2 G, with the energy -tr(P^2) / 4."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from distqcd.comm.groups import cancellation_point
from distqcd.gauge.algebra import AlgebraField
from distqcd.gauge.field import GaugeField
from distqcd.gauge.pullback import Gradient
from distqcd.hmc.terms import GaugeTerm, Term

# The kinetic energy grows by this factor only if the integrator is unstable.
_RUNAWAY = 100


class Scheme(NamedTuple):
    """Kicks alternate with drifts, as fractions of a step. dH goes as the step to the `order`.

    With a `lookahead`, the middle kick takes its force from links moved along that force by this
    many squared steps, which adds the force-gradient term (Yin and Mawhinney's method).
    """

    order: int
    kicks: tuple[float, ...]
    drifts: tuple[float, ...]
    lookahead: float = 0


def _symmetric(order: int, kicks: tuple[float, ...], drifts: tuple[float, ...]) -> Scheme:
    """From the free coefficients, which come first."""

    def completed(first: tuple[float, ...], count: int) -> tuple[float, ...]:
        middle = count - 2 * len(first)
        return *first, *[(1 - 2 * sum(first)) / middle] * middle, *first[::-1]

    stages = len(kicks) + len(drifts) + 1
    return Scheme(order, completed(kicks, stages + 1), completed(drifts, stages))


# The coefficients are those of Omelyan, Mryglod and Folk.
SCHEMES = {
    "leapfrog": _symmetric(2, (), ()),
    "omelyan": _symmetric(2, (0.1931833275037836,), ()),
    "fourth-order": _symmetric(
        4, (0.08398315262876693, 0.6822365335719091), (0.2539785108410595, -0.03230286765269967)
    ),
    "force-gradient": _symmetric(4, (1 / 6,), ())._replace(lookahead=1 / 24),
}


class Level(NamedTuple):
    """`steps` are taken per drift of the level above, or per trajectory."""

    scheme: Scheme
    steps: int
    terms: Sequence[Term]


class UnstableError(ArithmeticError):
    """The momenta ran away."""


@dataclass
class Cost:
    """One term's share of a trajectory. `force` is the rms of its first gradient."""

    force: float | None = None
    forces: int = 0
    iterations: int = 0
    seconds: float = 0.0


class Costs(defaultdict[str, Cost]):
    def __init__(self, links: GaugeField) -> None:
        super().__init__(Cost)
        self._device = links.lattice.device

    @contextmanager
    def of(self, name: str, term: Term | None = None) -> Iterator[Cost]:
        cost, started = self[name], time.perf_counter()
        cost.iterations -= term.iterations if term else 0
        try:
            yield cost
        finally:
            self._device.synchronize()
            cost.iterations += term.iterations if term else 0
            cost.seconds += time.perf_counter() - started


class Dynamics:
    """Moves links and momenta in place. Kicks wait for the next drift, so neighbours merge."""

    def __init__(
        self, links: GaugeField, momenta: AlgebraField, levels: Sequence[Level], costs: Costs
    ) -> None:
        self._links, self._momenta, self._levels, self._costs = links, momenta, levels, costs
        self._pending = [0.0] * len(levels)
        self._most_energy = _RUNAWAY * momenta.energy()

    def run(self, length: float) -> None:
        self._evolve(0, length)
        self._kick()

    def _evolve(self, depth: int, length: float) -> None:
        if depth == len(self._levels):
            self._kick()
            with self._costs.of("links"):
                self._momenta.rotate(self._links, length)
            return
        scheme, steps, terms = self._levels[depth]
        size = length / steps
        for _ in range(steps):
            cancellation_point()
            for stage, kick in enumerate(scheme.kicks):
                if scheme.lookahead and stage == 1:
                    self._kick_from_ahead(terms, kick * size, scheme.lookahead * size**2)
                else:
                    self._pending[depth] += kick * size
                if stage < len(scheme.drifts):
                    self._evolve(depth + 1, scheme.drifts[stage] * size)

    def _kick(self) -> None:
        levels = zip(self._levels, self._pending, strict=True)
        due = [(term, span) for level, span in levels if span for term in level.terms]
        self._pending = [0.0] * len(self._levels)
        self._add_forces(due, self._momenta)

    def _kick_from_ahead(self, terms: Sequence[Term], span: float, lookahead: float) -> None:
        force, before = AlgebraField.zeros(self._links), self._links.copy()
        self._add_forces([(term, lookahead) for term in terms], force)
        force.rotate(self._links, 1.0)
        self._add_forces([(term, span) for term in terms], self._momenta)
        self._links.assign(before)

    def _add_forces(self, due: Sequence[tuple[Term, float]], into: AlgebraField) -> None:
        gradient = Gradient(into)
        for term, span in due:
            with self._costs.of(term.name, term) as cost:
                cost.forces += 1
                if cost.force is None:
                    term.add_gradient(alone := Gradient(AlgebraField.zeros(into)), 1.0)
                    cost.force = alone.finish().rms()
                    into.add(alone.total, 2 * span)
                else:
                    term.add_gradient(gradient, 2 * span)
        # The gauge force is bounded, and leaves nothing to pull back.
        if not all(isinstance(term, GaugeTerm) for term, _ in due):
            with self._costs.of("pullback"):
                energy = gradient.finish().energy()
            if not energy < self._most_energy:
                raise UnstableError
