"""The 16 local mesons at zero momentum: C(t) = sum_x tr[(g5 S g5)^+ Gamma S Gamma]."""

from __future__ import annotations

from functools import reduce

import numpy as np

from distqcd.dirac.gamma import GAMMA, GAMMA5
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total_by_time
from distqcd.kernels.numbers import dot

# Number n has Gamma = g_x^n0 g_y^n1 g_z^n2 g_t^n3, where n0 is the lowest bit of n.
MESONS = (
    *("a0", "rho_x", "rho_y", "b1_z", "rho_z", "b1_y", "b1_x", "pion_2"),
    *("a0_2", "rho_2_x", "rho_2_y", "a1_z", "rho_2_z", "a1_y", "a1_x", "pion"),
)
_GAMMAS = np.array(
    [reduce(np.matmul, [GAMMA[mu] for mu in range(4) if n >> mu & 1], np.eye(4)) for n in range(16)]
)


def _overlaps(site: Site, propagator: SiteArray) -> None:
    """For source column (b, c): conj(S[a, b]) S[a ^ k, b ^ k] over sink colour, for all k and a.

    Every Gamma maps spin a to a ^ k for some k, so these are all that the mesons need.
    """
    colors = propagator.record.shape[-1]
    spin, color = site.column // colors, site.column % colors
    own = site.load(propagator)
    for k in range(4):
        partner = site.load(propagator, column=(spin ^ k) * colors + color) if k else own
        site.add(*(dot(own[a], partner[a ^ k]).real for a in range(4)))


def mesons(propagator: QuarkField) -> dict[str, Floats]:
    """Every correlator of `MESONS` over t, from the solution for all spin-colour sources."""
    if not isinstance(propagator, QuarkField):
        raise InputError(f"a meson takes a propagator from solve, not {type(propagator).__name__}")
    lattice, colors = propagator.lattice, propagator.record.shape[-1]
    if propagator.columns != 4 * colors:
        raise InputError(f"a meson needs all {4 * colors} columns, not {propagator.columns}")
    steps = [
        lattice.bind(_overlaps, parity, propagator.columns, Precision.DOUBLE, half)
        for parity, half in enumerate(propagator.halves)
    ]
    overlaps = total_by_time(lattice, *steps).reshape(4, colors, 4, 4, -1).sum(1)
    spins = np.arange(4)
    partners = spins ^ spins[:, None]
    sink, source = (GAMMA5 @ _GAMMAS)[:, spins, partners], (_GAMMAS @ GAMMA5)[:, partners, spins]
    weights = np.einsum("nka,nkb->nbka", sink, source).real
    return dict(zip(MESONS, np.einsum("nbka,bkat->nt", weights, overlaps), strict=True))


def meson(propagator: QuarkField, name: str = "pion") -> Floats:
    """One correlator over t. "rho", "a1" and so on are the means over their three directions."""
    names = [name] if name in MESONS else [f"{name}_{axis}" for axis in "xyz"]
    if names[0] not in MESONS:
        raise InputError(f"there is no meson {name!r}: choose from {', '.join(MESONS)}")
    correlators = mesons(propagator)
    mean: Floats = np.mean([correlators[each] for each in names], axis=0)
    return mean
