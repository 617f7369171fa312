"""Cabibbo-Marinari heatbath and overrelaxation for the Wilson gauge action."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.random import Random, random_stream, unit_phase
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import Census, GaugeField, require_special
from distqcd.gauge.group import adjoint, completed, turned_in_subgroups
from distqcd.gauge.paths import staple_sum
from distqcd.kernels.control import Variable, break_if, loop, when
from distqcd.kernels.integers import Int
from distqcd.kernels.numbers import Complex, Real, Tensor, maximum, settled, where
from distqcd.parameters import real_number, whole_number

# Both methods accept at least two tries in three on their side of this, so the tries never run out.
_CREUTZ_BELOW = 1.7
_TRIES = 63


def _real_part(site: Site, random: Random, first_draw: Int, alpha: Real) -> Real:
    """A number x in [-1, 1] with density sqrt(1 - x^2) exp(alpha x)."""
    result, found = Variable(1.0), Variable(0.0)
    small = alpha < _CREUTZ_BELOW
    with loop(_TRIES) as attempt:
        a, b, c, judge = random.uniforms(site, first_draw + attempt)
        # Kennedy and Pendleton
        cosine = (b * (2 * np.pi)).cos()
        depth = -(a.log() + cosine * cosine * c.log()) / alpha
        proposal = Variable(np.array([1 - depth, 1 - depth * 0.5]))
        with when(small.any()):
            x = 1 + (a * (alpha * -2).expm1()).log1p() / alpha
            proposal.set(where(small, np.array([x, 1 - x * x]), proposal.get()))
        x, odds = proposal.get()
        accepted = (judge * judge < odds) & (found.get() < 0.5)
        result.set(where(accepted, x, result.get()))
        found.set(where(accepted, 1, found.get()))
        break_if((found.get() < 0.5).any().equals(0))
    drawn: Real = result.get()
    return drawn


def _boltzmann(site: Site, random: Random, stream: Int, alpha: Real) -> Tensor:
    """An SU(2) matrix X with density exp(alpha Re tr X / 2)."""
    first_draw = stream * (_TRIES + 1)
    x = _real_part(site, random, first_draw + 1, maximum(alpha, 1e-100))
    height, angle, *_ = random.uniforms(site, first_draw)
    radius, cosine = maximum(1 - x * x, 0).sqrt(), 2 * height - 1
    across = unit_phase(angle) * (radius * (1 - cosine * cosine).sqrt())
    return completed(settled(np.array([[Complex(x, radius * cosine), across]])))


def _update(
    site: Site, out: SiteArray, links: Surroundings, mu: Int, rotation: Callable[..., Tensor]
) -> None:
    staples, link = adjoint(staple_sum(site, links, mu)), completed(links.load(site, mu)[:-1])
    site.store(out, turned_in_subgroups(link, staples, rotation))


def _heatbath(
    site: Site, out: SiteArray, links: Surroundings, mu: Int, random: Random, coupling: Real
) -> None:
    def rotation(subgroup: int, k: Real, v: Tensor) -> Tensor:
        return _boltzmann(site, random, 3 * mu + subgroup, coupling * k) @ adjoint(v)

    _update(site, out, links, mu, rotation)


def _overrelax(site: Site, out: SiteArray, links: Surroundings, mu: Int) -> None:
    _update(site, out, links, mu, lambda _subgroup, _k, v: adjoint(v) @ adjoint(v))


def _sweeps(links: GaugeField, count: int, function: Callable[..., None], *arguments: Any) -> None:
    lattice = links.lattice

    def bind(out: SiteArray, parity: int, mu: int) -> Step:
        given = out, links.around(parity), np.int32(mu), *arguments
        return lattice.bind(function, parity, 1, Precision.DOUBLE, *given, tuned=True)

    if count:  # Any tuning happens here, where it cannot touch the links.
        bind(lattice.like(links.halves[0], columns=1), 0, 0)
    updates: dict[tuple[int, int], Step] = {}
    for _ in range(count):
        cancellation_point()
        for mu, parity in itertools.product(range(4), PARITIES):
            if (parity, mu) not in updates:
                updates[parity, mu] = bind(links.halves[parity][mu : mu + 1], parity, mu)
            updates[parity, mu]()
            links.changed(parity, mu)
        links.census(Census())


def overrelax(links: GaugeField, sweeps: int = 1) -> None:
    """Reflect every link, in place, leaving the action unchanged. Collective."""
    require_special(links, "overrelaxation")
    _sweeps(links, whole_number(sweeps, "the number of overrelaxation sweeps"), _overrelax)


def heatbath(
    links: GaugeField, beta: float, *, seed: int, sweep: int, overrelaxation: int = 4
) -> None:
    """One heatbath sweep in place, then `overrelaxation` reflecting ones. Collective.

    The random numbers follow from `seed` and `sweep` alone, so number a chain's sweeps apart.
    """
    if real_number(beta, "beta") < 0:
        raise InputError(f"beta must not be negative, not {beta}")
    whole_number(overrelaxation, "the number of overrelaxation sweeps")
    require_special(links, "the heatbath")
    links.lattice.comm.require_same(beta=beta, overrelaxation=overrelaxation)
    random = random_stream(links.lattice, seed, "heatbath", sweep)
    _sweeps(links, 1, _heatbath, random, 2 * float(beta) / links.colors)
    overrelax(links, overrelaxation)
