"""The Markov step: draw momenta and pseudofermions, integrate, and accept or reject."""

from __future__ import annotations

import json
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.comm.console import announce, without_progress
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.blas import bind_distance
from distqcd.fields.random import random_stream, uniform
from distqcd.fields.sums import total
from distqcd.gauge.action import GaugeAction
from distqcd.gauge.algebra import AlgebraField
from distqcd.gauge.field import GaugeField, require_special
from distqcd.hmc.integrator import SCHEMES, Cost, Costs, Dynamics, Level, Scheme, UnstableError
from distqcd.hmc.quarks import MOST_LEVELS, Quarks
from distqcd.hmc.system import Range, System
from distqcd.hmc.terms import GaugeTerm, Term, Tolerances, quark_terms
from distqcd.hmc.tuning import Thermalisation
from distqcd.inversion.strategy import MAX_ITERATIONS, Strategy
from distqcd.parameters import real_number, whole_number

THERMALIZE, ACTION_TOLERANCE, FORCE_TOLERANCE = 50, 1e-10, 1e-8
# Above this many sites a fourth-order scheme needs fewer forces.
_SMALL_VOLUME = 6**4
_MOST_STEPS, _LONGEST = 100_000, 100


@dataclass(frozen=True)
class Trajectory:
    """`spectra` holds bounds by quark number, and `reversal` the errors of integrating back."""

    number: int
    dH: float
    accepted: bool
    thermalizing: bool
    steps: int
    seconds: float
    costs: dict[str, Cost]
    spectra: dict[int, Range]
    reversal: dict[str, float]


def _per_level(given: Any, defaults: list[Any], name: str) -> list[Any]:
    values = [] if given is None else np.ravel(given).tolist()
    if len(values) > len(defaults):
        raise InputError(f"{name} has {len(values)} entries, but takes at most {len(defaults)}")
    return values + defaults[len(values) :]


def _count(value: object, name: str) -> int:
    return whole_number(value, name, _MOST_STEPS + 1, least=1)


def _scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise InputError(f"the integrator must be one of {', '.join(SCHEMES)}, not {name!r}")
    return SCHEMES[name]


class HMC:
    """A chain on `links`, which change in place. The random numbers follow from `seed` alone.

    `integrator` and `substeps` go from the outermost level inwards. The gauge action has a level
    inside the quarks', unless `gauge_level` is given. Without `steps`, the first `thermalize`
    trajectories tune them. The first fifth of those skip the Metropolis test. Collective.
    """

    def __init__(
        self,
        links: GaugeField,
        gauge: GaugeAction,
        quarks: Sequence[Quarks] = (),
        *,
        seed: int,
        length: float = 1.0,
        steps: int | None = None,
        integrator: str | Sequence[str] | None = None,
        substeps: int | Sequence[int] | None = None,
        gauge_level: int | None = None,
        thermalize: int = THERMALIZE,
        action_tolerance: float = ACTION_TOLERANCE,
        force_tolerance: float = FORCE_TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
    ) -> None:
        require_special(links, "HMC")
        if not isinstance(gauge, GaugeAction):
            raise InputError(f"HMC takes a GaugeAction, not {type(gauge).__name__}")
        if not isinstance(quarks, Sequence) or not all(isinstance(q, Quarks) for q in quarks):
            raise InputError("HMC takes a list of Quarks, such as [Quarks(M, flavors=2)]")
        if any(each.operator.gauge_field is not links for each in quarks):
            raise InputError("the quark operators must be made on the gauge field of the HMC")
        if not 0 < real_number(length, "the trajectory length") <= _LONGEST:
            raise InputError(f"the trajectory length must be above 0 and at most {_LONGEST}")
        tolerances = Tolerances(action_tolerance, force_tolerance)
        for tolerance in tolerances:
            Strategy(False, 0, tolerance, max_iterations=max_iterations)
        self.links, self.gauge, self.quarks, self.length = links, gauge, list(quarks), float(length)
        self.seed = whole_number(seed, "the seed", 1 << 64)
        self.thermalize, self.trajectories = whole_number(thermalize, "thermalize"), 0

        self.max_iterations, self._tolerances = max_iterations, tolerances
        self._approaching = True  # Until the first Metropolis test.
        self.systems = [System(each.operator, max_iterations, each.solver) for each in quarks]
        self.terms: list[Term] = []
        for number, (each, system) in enumerate(zip(quarks, self.systems, strict=True), 1):
            self.terms += quark_terms(f"quarks{number}", each, system, tolerances)
        if gauge_level is None:
            gauge_level = 1 + max((term.level for term in self.terms), default=-1)
        self.terms.append(
            GaugeTerm(gauge, links, whole_number(gauge_level, "a level", MOST_LEVELS + 1))
        )
        self._levels = self._nested(integrator, substeps)
        outer, self._tunes = self._levels[0].scheme, steps is None
        shape = self.length, links.lattice.volume, links.colors
        self._tuning = Thermalisation(outer.order, len(outer.drifts), *shape)
        self.steps = self._tuning.first_guess if steps is None else _count(steps, "steps")
        links.lattice.comm.require_same(gauge=vars(gauge), thermalize=thermalize, **self.settings)
        links.reunitarise()

    def _nested(self, integrator: Any, substeps: Any) -> list[Level]:
        count = 1 + max(term.level for term in self.terms)
        terms = [[term for term in self.terms if term.level == k] for k in range(count)]
        if not all(terms):
            raise InputError(f"no term is on level {terms.index([])}, but one is on {count - 1}")
        default = "omelyan" if self.links.lattice.volume <= _SMALL_VOLUME else "force-gradient"
        outer = _per_level(integrator, [default] * count, "integrator")[0]
        defaults = [outer] + ["fourth-order" if t == self.terms[-1:] else outer for t in terms[1:]]
        names = _per_level(integrator, defaults, "integrator")
        counts = [1, *_per_level(substeps, [1] * (count - 1), "substeps")]
        return [
            Level(_scheme(name), _count(steps, "substeps"), each)
            for name, steps, each in zip(names, counts, terms, strict=True)
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """The integration, for the record."""
        names = {scheme: name for name, scheme in SCHEMES.items()}
        levels = [
            {"integrator": names[scheme], "steps": steps, "terms": [term.name for term in terms]}
            for scheme, steps, terms in self._current_levels()
        ]
        factors = [[factor._asdict() for factor in each.factors] for each in self.quarks]
        tolerances = self._tolerances._asdict()
        return {
            "length": self.length,
            "levels": levels,
            "factors": factors,
            "tolerances": tolerances,
        }

    def _fingerprint(self) -> str:
        """All that a tuned step size depends on, besides the physics."""
        levels = [(level.scheme, level.steps, len(level.terms)) for level in self._levels]
        return f"{zlib.crc32(json.dumps([levels, [q.factors for q in self.quarks]]).encode()):08x}"

    def _current_levels(self) -> list[Level]:
        return [self._levels[0]._replace(steps=self.steps), *self._levels[1:]]

    @property
    def state(self) -> dict[str, Any]:
        """With the links, all that the next trajectory depends on. It can be stored as JSON."""
        return {
            "trajectories": self.trajectories,
            "step_size": self.length / self.steps,
            "tuned_for": self._fingerprint(),
            "approaching": self._approaching,
            "tuning": list(self._tuning.samples),
            "ranges": [system.range for system in self.systems],
        }

    def resume(self, links: GaugeField, state: dict[str, Any]) -> None:
        done = state["trajectories"]
        if self._tunes and state["tuned_for"] == self._fingerprint():
            self.steps = max(1, round(self.length / state["step_size"]))
            self._tuning.samples = list(state["tuning"])
        elif self._tunes and 0 < done >= self.thermalize:
            raise InputError(
                "the step size was tuned for another integrator or other Hasenbusch masses: give"
                f" steps, or tune again with thermalize above {done}, such as {done + 30}"
            )
        self.links.assign(links)
        self.trajectories, self._approaching = done, state["approaching"]
        for system, bounds in zip(self.systems, state["ranges"], strict=True):
            system.range = bounds and (bounds[0], bounds[1])

    def _update_ranges(self, *, thermalizing: bool) -> dict[int, Range]:
        spectra = {}
        for number, (quarks, system) in enumerate(zip(self.quarks, self.systems, strict=True), 1):
            if any(factor.power != 1 for factor in quarks.factors):
                system.range = old = None if thermalizing else system.range
                system.range, spectra[number] = system.covering_range(), system.spectrum()
                if old not in (None, system.range):
                    announce(
                        f"the spectrum of quarks {number} left the range of its rational"
                        " approximations, which is now {:.3g} to {:.3g}".format(*system.range)
                    )
        return spectra

    def _values(self, costs: Costs, refresh: int | None = None) -> list[float]:
        values = []
        for term in self.terms:
            with costs.of(term.name, term):
                values.append(term.value() if refresh is None else term.refresh(self.seed, refresh))
        return values

    def _integrate(self, momenta: AlgebraField, before: list[float], costs: Costs) -> float:
        """dH, given the energy and each term's value at the start."""
        try:
            Dynamics(self.links, momenta, self._current_levels(), costs).run(self.length)
        except UnstableError:
            return math.inf
        return math.fsum([momenta.energy(), *self._values(costs), *(-each for each in before)])

    def _reversal(
        self, start: GaugeField, momenta: AlgebraField, before: list[float]
    ) -> dict[str, float]:
        end, lattice = self.links.copy(), self.links.lattice
        momenta.add(momenta, 0, own=-1)
        error = self._integrate(momenta, before, Costs(self.links))
        steps = [
            bind_distance(lattice, *pair)
            for pair in zip(start.halves, self.links.halves, strict=True)
        ]
        distance = math.sqrt(total(lattice, *steps).sum() / (4 * lattice.volume))
        self.links.assign(end)
        return {"reversal_dH": error, "reversal_dU": distance}

    def _accepts(self, number: int, dh: float) -> bool:
        """Decide, and during thermalisation set the steps of the next trajectory."""
        self._approaching &= number <= math.ceil(self.thermalize / 5)
        if self._approaching:
            if self._tunes:
                self.steps = self._tuning.after_approach(self.steps, dh)
            return self._tuning.is_stable(dh)
        if self._tunes and number <= self.thermalize:
            self.steps = self._tuning.after_test(self.steps, dh)
        return dh <= 0 or uniform(self.seed, "metropolis", number) < math.exp(-dh)

    def trajectory(self, *, check_reversibility: bool = False) -> Trajectory:
        """Run the next one. If it is rejected or raises, the links are as they were."""
        number, steps, started = self.trajectories + 1, self.steps, time.perf_counter()
        links, start, costs, accepted = self.links, self.links.copy(), Costs(self.links), False
        thermalizing = number <= self.thermalize
        links.setups.clear()  # A resumed chain would not have them.
        try:
            with without_progress():
                spectra = self._update_ranges(thermalizing=thermalizing)
                random = random_stream(links.lattice, self.seed, "momenta", number)
                momenta = AlgebraField.gaussian(links, random)
                before = [momenta.energy(), *self._values(costs, refresh=number)]
                dh = self._integrate(momenta, before, costs)
                checked = check_reversibility and math.isfinite(dh)
                reversal = self._reversal(start, momenta, before) if checked else {}
            accepted = self._accepts(number, dh)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"in trajectory {number}, {error}. Resuming would repeat this, unless"
                " action_tolerance, force_tolerance, max_iterations or steps is changed"
            ) from None
        finally:
            if not accepted:
                links.assign(start)
        self.trajectories, seconds = number, time.perf_counter() - started
        return Trajectory(
            number, dh, accepted, thermalizing, steps, seconds, dict(costs), spectra, reversal
        )
