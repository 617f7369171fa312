"""The gradient flow dU/dt = Z U, by Luscher's third-order Runge-Kutta method (arXiv:1006.4518)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.profile import Profiles
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.action import GaugeAction, links_for_shapes, loops_from_link
from distqcd.gauge.algebra import AlgebraField, coefficients, rotated
from distqcd.gauge.field import GaugeField, require_special
from distqcd.gauge.group import completed
from distqcd.kernels.integers import Int
from distqcd.kernels.numbers import Real, norm2, settled, where
from distqcd.parameters import real_number

FLOW_ACTIONS = "wilson", "symanzik"
STEP = 0.02
# Beyond these steps, the method amplifies the roughest modes.
_STABLE_BELOW = {"wilson": 0.15, "symanzik": 0.11}
_SMALLEST_STEP, _TIGHTEST_TOLERANCE = 1e-6, 1e-12
# Each stage rotates by X = a * step * Z + b * (the last stage's X).
_STAGES = (1 / 4, 0.0), (8 / 9, -17 / 9), (3 / 4, -1.0)


def _plane_weight(ends: Profiles, site: Site, nu: Int) -> Real:
    """On an open boundary, loops in space count half and links in space flow twice as fast."""
    weight: Real = 1 + where(nu.equals(3), ends.factor(site, 3).real, 0)
    return weight


def _stage(
    site: Site,
    out: SiteArray,
    links: Surroundings,
    weights: tuple[Real, ...],
    ends: Profiles | None,
    past: tuple[SiteArray, Real] | None,
    kept: SiteArray | None,
) -> None:
    by_plane = partial(_plane_weight, ends, site) if ends else None
    x = coefficients(loops_from_link(site, links, weights, by_plane))
    x = settled(x + site.load(past[0], once=True) * past[1] if past else x)
    if kept:
        site.store(kept, x)
    site.store(out, rotated(x, completed(links.load(site, site.column)[:-1])))


def _error(site: Site, new: SiteArray, old: SiteArray, first: SiteArray, second: SiteArray) -> None:
    """Against the embedded second-order step. The 16th powers stand in for a maximum."""
    x = settled(site.load(first) * 0.25 + site.load(second) * 2.25)
    power = norm2(settled(site.load(new) - rotated(x, site.load(old))))
    for _ in range(3):
        power = (power * power).settled()
    site.add(power)


@dataclass(frozen=True)
class Integration:
    """With a `tolerance`, the step adapts so that each one's error in any link stays below it."""

    action: str = "wilson"
    step: float = STEP
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.action not in FLOW_ACTIONS:
            raise InputError(f"the flow's action is wilson or symanzik, not {self.action!r}")
        if not _SMALLEST_STEP <= real_number(self.step, "the step") <= _STABLE_BELOW[self.action]:
            raise InputError(
                f"the {self.action} flow takes steps from {_SMALLEST_STEP:g} to"
                f" {_STABLE_BELOW[self.action]}, beyond which it is unstable; not {self.step}"
            )
        tolerance = 1e-5 if self.tolerance is None else real_number(self.tolerance, "the tolerance")
        if not _TIGHTEST_TOLERANCE <= tolerance < 1:
            raise InputError(f"the flow's tolerance is from 1e-12 to below 1, not {tolerance}")


class Flow:
    """`links` is a reunitarised copy of the field, at the flow `time`. Collective."""

    def __init__(
        self,
        links: GaugeField,
        action: str = "wilson",
        *,
        step: float = STEP,
        tolerance: float | None = None,
    ) -> None:
        require_special(links, "the flow", allow_open=True)
        self._method, lattice = Integration(action, step, tolerance), links.lattice
        lattice.comm.require_same(**vars(self._method))
        self.time, self.steps, self._step, self._census = 0.0, 0, float(step), links.census()
        self.links = links.copy()
        self.links.reunitarise()
        self._spares = [GaugeField(lattice, links.colors) for _ in range(2)]
        self._turns = [AlgebraField(lattice, links.colors) for _ in range(2)]
        self._weights, self._ends = GaugeAction(action, beta=0).weights, None
        if links.open_in_time:
            extent = lattice.shape[3]
            self._ends = Profiles.in_time(lattice, np.isin(range(extent), (0, extent - 1)))

    def _arguments(self, stage: int, step: float, parity: int) -> tuple[object, ...]:
        (a, b), turns = _STAGES[stage], [each.halves[parity] for each in self._turns]
        source = [self.links, *self._spares][stage]
        return (
            links_for_shapes(source, len(self._weights), parity),
            tuple(-a * step * weight for weight in self._weights),
            self._ends,
            (turns[stage - 1], b) if stage else None,
            turns[stage] if stage < 2 else None,
        )

    def _attempt(self, step: float) -> float:
        """Leave the result in the first spare field, and return its error over the tolerance."""
        for stage in range(len(_STAGES)):
            self._spares[stage % 2].fill(_stage, partial(self._arguments, stage, step), tuned=True)
        if self._method.tolerance is None:
            return 0
        lattice, fields = self.links.lattice, (self._spares[0], self.links, *self._turns)
        steps = [
            lattice.bind(_error, p, 4, Precision.DOUBLE, *(each.halves[p] for each in fields))
            for p in PARITIES
        ]
        error = total(lattice, *steps).sum() ** (1 / 16) / self.links.colors**2
        return float(error / self._method.tolerance)

    def advance_to(self, time: float) -> GaugeField:
        """Returns `links`, which later calls overwrite."""
        if real_number(time, "the flow time") < self.time:
            raise InputError(f"the flow is at {self.time:g} and cannot go back to {time:g}")
        while (left := time - self.time) > 1e-12 * time:
            cancellation_point(cheap=True)
            step = left / np.ceil(left / self._step - 1e-9).clip(1)
            if (error := self._attempt(step)) <= 1:
                self.links.exchange_with(self._spares[0])
                self.time, self.steps = self.time + step, self.steps + 1
            if self._method.tolerance is not None:
                proposed = step * min(0.9 * max(error, 1e-9) ** (-1 / 3), 2 * self._step / step)
                if not proposed > _SMALLEST_STEP * min(1, step / self._step):
                    raise ConvergenceError(
                        f"no step of the flow meets its tolerance at {self.time:g}"
                    )
                self._step = min(proposed, _STABLE_BELOW[self._method.action])
        self.time = float(time)
        self.links.census(self._census)
        return self.links
