"""Local mesons at zero momentum. For Wilson quarks, C(t) = sum_x tr[(g5 S g5)^+ Gamma S Gamma]."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from distqcd.dirac.gamma import GAMMA, GAMMA5
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total_by_time
from distqcd.kernels.numbers import dot, norm2, where

# Number n has Gamma = g_x^n0 g_y^n1 g_z^n2 g_t^n3, where n0 is the lowest bit of n.
MESONS = (
    *("a0", "rho_x", "rho_y", "b1_z", "rho_z", "b1_y", "b1_x", "pion_2"),
    *("a0_2", "rho_2_x", "rho_2_y", "a1_z", "rho_2_z", "a1_y", "a1_x", "pion"),
)
_GAMMAS = np.array(
    [reduce(np.matmul, [GAMMA[mu] for mu in range(4) if n >> mu & 1], np.eye(4)) for n in range(16)]
)


# Number n has the sign (-1)^(n0 x + n1 y + n2 z) at the sink.
STAGGERED_MESONS = ("pion", "rho_x", "rho_y", "rho_2_z", "rho_z", "rho_2_y", "rho_2_x", "pion_2")


def _overlaps(site: Site, propagator: SiteArray) -> None:
    """For source spin b: conj(S[a, b]) S[a ^ k, b ^ k] over sink colour and block, for all k and a.

    Every Gamma maps spin a to a ^ k for some k, so these are all that the mesons need.
    """
    colors = propagator.record.shape[-1]
    spin, color = site.column // colors, site.column % colors
    own = site.load(propagator)
    for k in range(4):
        partner = site.load(propagator, column=(spin ^ k) * colors + color) if k else own
        site.add(*(dot(own[..., a, :], partner[..., a ^ k, :]).real for a in range(4)))


def _signed_squares(site: Site, propagator: SiteArray) -> None:
    square, (x, y, z, _) = norm2(site.load(propagator)).settled(), site.coordinates
    for n in range(len(STAGGERED_MESONS)):
        site.add(where((x * (n & 1) + y * (n >> 1 & 1) + z * (n >> 2)) & 1, -square, square))


def _sums(function: Callable[..., None], propagator: QuarkField) -> Floats:
    steps = [
        propagator.lattice.bind(function, parity, propagator.columns, Precision.DOUBLE, half)
        for parity, half in enumerate(propagator.halves)
    ]
    return total_by_time(propagator.lattice, *steps)


def mesons(propagator: QuarkField) -> dict[str, Floats]:
    """Every local correlator over t, from the solution for all components of a point source."""
    if not isinstance(propagator, QuarkField):
        raise InputError(f"a meson takes a propagator from solve, not {type(propagator).__name__}")
    shape = propagator.record.shape
    if propagator.columns != math.prod(shape):
        raise InputError(f"a meson needs all {math.prod(shape)} columns, not {propagator.columns}")
    if len(shape) == 1:
        return dict(zip(STAGGERED_MESONS, _sums(_signed_squares, propagator).sum(0), strict=True))
    extent = propagator.lattice.shape[3]
    overlaps = _sums(_overlaps, propagator).reshape(-1, 4, shape[-1], 4, 4, extent).sum((0, 2))
    spins = np.arange(4)
    partners = spins ^ spins[:, None]
    sink, source = (GAMMA5 @ _GAMMAS)[:, spins, partners], (_GAMMAS @ GAMMA5)[:, partners, spins]
    weights = np.einsum("nka,nkb->nbka", sink, source).real
    return dict(zip(MESONS, np.einsum("nbka,bkat->nt", weights, overlaps), strict=True))


def meson(propagator: QuarkField, name: str = "pion") -> Floats:
    """One correlator over t. "rho", "a1" and so on are the means over their three directions."""
    correlators = mesons(propagator)
    names = [name] if name in correlators else [f"{name}_{axis}" for axis in "xyz"]
    if names[0] not in correlators:
        raise InputError(f"there is no meson {name!r}: choose from {', '.join(correlators)}")
    mean: Floats = np.mean([correlators[each] for each in names], axis=0)
    return mean
