"""Stout smearing, V = exp(TA(C U^+)) U with C = rho times the staples, and its pullback."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distqcd.comm.grid import AXES
from distqcd.errors import InputError
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.algebra import (
    AlgebraField,
    coefficients,
    from_coefficients,
    traceless_anti_hermitian,
)
from distqcd.gauge.exponential import exponential, exponential_pullback
from distqcd.gauge.field import Census, GaugeField, require_special
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import LinkField, Sum
from distqcd.gauge.paths import other_direction, staple_pair, zero_matrix
from distqcd.gauge.pullback import SIDEWAYS, add_to_algebra, pull_back_sides
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Tensor, settled
from distqcd.parameters import real_number, whole_number

# Beyond this a step roughens the links, and at 0.6 it leaves the range of `exponential`.
_LARGEST_RHO, _MOST_STEPS = 0.5, 1000


def _staples(site: Site, links: Surroundings, rho: Pointer, middle: Surroundings | None) -> Tensor:
    mu = site.column
    options = {"special": True} if middle is None else {"replaced": {1: (middle, mu)}}

    def weighted(n: Int) -> Tensor:
        pair: Tensor = (
            staple_pair(site, links, mu, other_direction(mu, n), **options) * rho[3 * mu + n]
        )
        return pair

    return summed(3, zero_matrix(links), weighted)


def _smear(site: Site, out: SiteArray, links: Surroundings, rho: Pointer) -> None:
    staples, link = _staples(site, links, rho, None), links.load(site, site.column)
    site.store(out, exponential(traceless_anti_hermitian(staples @ adjoint(link))) @ link)


def _pull_back_locally(
    site: Site, total: Sum, staples_bar: SiteArray, links: Surroundings, rho: Pointer, g: SiteArray
) -> None:
    staples, link = _staples(site, links, rho, None), links.load(site, site.column)
    loops = settled(staples @ adjoint(link))
    x = traceless_anti_hermitian(loops)
    turn = exponential(x)
    outer = settled(adjoint(turn) @ from_coefficients(site.load(g)))
    z = traceless_anti_hermitian(exponential_pullback(x, outer))
    site.store(staples_bar, -z @ link)
    total.add(site, coefficients(outer @ turn - adjoint(loops) @ z))


def _middles(
    site: Site, out: SiteArray, links: Surroundings, rho: Pointer, bar: Surroundings
) -> None:
    site.store(out, _staples(site, links, rho, bar))


def require_smearing(steps: int, directions: str) -> None:
    whole_number(steps, "the number of smearing steps", _MOST_STEPS + 1, least=1)
    if not isinstance(directions, str) or set(directions) - set(AXES):
        raise InputError(f"directions takes letters of {AXES}, not {directions!r}")


@dataclass(frozen=True)
class Stout:
    """`steps` of smearing among `directions`. Call it on a field, or give it to an operator."""

    rho: float
    steps: int = 1
    directions: str = AXES

    def __post_init__(self) -> None:
        if not 0 <= real_number(self.rho, "rho") <= _LARGEST_RHO:
            raise InputError(f"stout smearing takes rho from 0 to {_LARGEST_RHO}, not {self.rho}")
        require_smearing(self.steps, self.directions)

    def _weights(self) -> list[float]:
        """By `SIDEWAYS`."""
        planes = [{AXES[mu], AXES[other_direction(mu, n)]} for mu, n in SIDEWAYS]
        return [float(self.rho) * (plane <= set(self.directions)) for plane in planes]

    def _step(self, links: GaugeField) -> GaugeField:
        rho, out = (
            links.lattice.device.upload(np.array(self._weights())),
            GaugeField(links.lattice, links.colors),
        )
        out.fill(_smear, lambda p: (links.around(p), rho), tuned=True)
        out.version = links.version  # So that an operator can tell when its smeared links change.
        out.census(Census())
        return out

    def __call__(self, links: GaugeField) -> GaugeField:
        """A smeared copy. Collective."""
        require_special(links, "stout smearing")
        for _ in range(self.steps):
            links = self._step(links)
        return links

    def levels(self, links: GaugeField) -> list[GaugeField]:
        """The links after each step."""
        require_special(links, "stout smearing")
        return [links := self._step(links) for _ in range(self.steps)]

    def _pull_back_step(
        self, links: GaugeField, gradient: AlgebraField, into: AlgebraField
    ) -> None:
        weights = self._weights()
        rho = links.lattice.device.upload(np.array(weights))
        staples_bar, bar = (LinkField(links.lattice, links.colors) for _ in range(2))
        into.accumulate(
            _pull_back_locally,
            lambda p: (staples_bar.halves[p], links.around(p), rho, gradient.halves[p]),
        )
        bar.fill(_middles, lambda p: (links.around(p), rho, staples_bar.around(p)), tuned=True)
        terms = [(mu, n, mu, mu, w) for (mu, n), w in zip(SIDEWAYS, weights, strict=True)]
        pull_back_sides(links, staples_bar, links, terms, bar)
        add_to_algebra(links, bar, into)

    def pull_back(
        self, inputs: list[GaugeField], gradient: AlgebraField, into: AlgebraField
    ) -> None:
        """From the gradient in the smeared links, given the links before each step."""
        for links in inputs[::-1]:
            earlier = into if links is inputs[0] else AlgebraField.zeros(links)
            self._pull_back_step(links, gradient, earlier)
            gradient = earlier
