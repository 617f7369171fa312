"""Every operator with its NumPy reference. One that is listed here inherits all shared tests."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import reference

import distqcd as dq


class Quarks(NamedTuple):
    """`conjugation` is the involution C with M^+ = C M C."""

    make: Callable
    apply: Callable
    conjugation: Callable
    colors: int = 3


def gamma5(psi):
    return reference.GAMMA5 @ psi


def clover_by_mass(links, psi, **options):
    return reference.clover(links, psi, 1 / 8.2, 1.1, **options) * 4.1


QUARKS = {
    "wilson": Quarks(partial(dq.Wilson, kappa=0.12), partial(reference.clover, kappa=0.12), gamma5),
    "clover": Quarks(partial(dq.Clover, mass=0.1, csw=1.1), clover_by_mass, gamma5),
    "clover-su2": Quarks(partial(dq.Clover, mass=0.1, csw=1.1), clover_by_mass, gamma5, colors=2),
}
