"""Condensates, density and energy of two-colour quarks, in su2hmc's normalisation."""

from __future__ import annotations

from typing import Unpack

import numpy as np

from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.mixing import DIQUARK
from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.sums import Floats
from distqcd.inversion.solve import solve
from distqcd.inversion.strategy import Settings


def two_color_observables(
    operator: Gorkov, noise: QuarkField, **settings: Unpack[Settings]
) -> dict[str, Floats]:
    """One estimate per column of `noise`, such as that from `gaussian_source`. Collective.

    pbp = tr(K^-1) / 4V, and qq, density and energy are tr(X K^-1) / 2V for X = dK/d(diquark),
    dK/d(chemical potential) and K's hops in time. The density is per flavour.
    """
    if not isinstance(operator, Gorkov):
        raise InputError(f"these observables need a Gorkov operator, not {type(operator).__name__}")
    x = solve(operator, noise, **settings)
    mixed = operator.apply_locally(DIQUARK.apply, x)

    def trace(field: QuarkField) -> Floats:
        return np.array(noise.dot(field).real / (2 * operator.lattice.volume), ndmin=1)

    return {
        "pbp": trace(x) / 2,
        "qq": trace(mixed) * operator.kappa,
        "density": trace(operator.time_hop(x, derivative=1)),
        "energy": trace(operator.time_hop(x, derivative=0)),
    }
