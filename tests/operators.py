"""Every operator with its NumPy reference. One that is listed here inherits all shared tests."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import reference

import distqcd as dq


class Quarks(NamedTuple):
    """M^+ = C M' C, for C = `conjugation` and M' made with the parameters `mirrored`."""

    make: Callable
    apply: Callable
    conjugation: Callable
    colors: int
    mirrored: dict


def quarks(kind, apply, conjugation, colors=3, mirrored=(), **parameters):
    make, apply = partial(kind, **parameters), partial(apply, **parameters)
    return Quarks(make, apply, conjugation, colors, dict(mirrored))


def gamma5(psi):
    return reference.GAMMA5 @ psi


def gamma5_tau1(psi):
    return gamma5(psi[..., ::-1, :, :])


def site_sign(v):
    return v * (1 - 2 * reference.odd_sites(v))


def clover_by_mass(links, psi, mass, csw, **boundary):
    return reference.clover(links, psi, 1 / (8 + 2 * mass), csw, **boundary) * (4 + mass)


TWISTED = {"kappa": 0.12, "mu": 0.3}
DENSE = {"kappa": 0.12, "chemical_potential": 0.4, "diquark": 0.3}
QUARKS = {
    "wilson": quarks(dq.Wilson, reference.clover, gamma5, kappa=0.12),
    "clover": quarks(dq.Clover, clover_by_mass, gamma5, mass=0.1, csw=1.1),
    "clover-su2": quarks(dq.Clover, clover_by_mass, gamma5, 2, mass=0.1, csw=1.1),
    "twisted": quarks(dq.TwistedMass, reference.twisted, gamma5, 3, {"mu": -0.3}, **TWISTED),
    "twisted-clover": quarks(
        dq.TwistedMass, reference.twisted, gamma5, 3, {"mu": -0.3}, **TWISTED, csw=1.1
    ),
    "doublet": quarks(dq.TwistedDoublet, reference.twisted, gamma5_tau1, **TWISTED, epsilon=0.2),
    "doublet-clover": quarks(
        dq.TwistedDoublet, reference.twisted, gamma5_tau1, **TWISTED, epsilon=0.2, csw=1.1
    ),
    "gorkov": quarks(dq.Gorkov, reference.gorkov, gamma5_tau1, 2, **DENSE),
    "gorkov-clover": quarks(dq.Gorkov, reference.gorkov, gamma5_tau1, 2, **DENSE, csw=1.1),
    "staggered": quarks(dq.Staggered, reference.staggered, site_sign, mass=0.4),
    "asqtad": quarks(dq.Asqtad, reference.asqtad, site_sign, mass=0.4, u0=0.9),
    "hisq": quarks(dq.HISQ, reference.hisq, site_sign, mass=0.4, naik_epsilon=-0.1),
}
