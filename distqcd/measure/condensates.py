"""Quark condensates from noise."""

from __future__ import annotations

from typing import Unpack

import numpy as np

from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.mixing import TWIST
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.twisted import TwistedMass
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.sums import Floats
from distqcd.inversion.solve import solve
from distqcd.inversion.strategy import Settings
from distqcd.measure.two_color import two_color_observables


def condensates(
    operator: DiracOperator, noise: QuarkField, **settings: Unpack[Settings]
) -> dict[str, Floats]:
    """One estimate per column of `noise`. For a Gorkov operator, see `two_color_observables`.

    pbp = Re tr(M^-1) / V, and for twisted quarks pbg5p = Re tr(i g5 tau3 M^-1) / V. Collective.
    """
    if isinstance(operator, Gorkov):
        return two_color_observables(operator, noise, **settings)
    fields: dict[str, QuarkField] = {"pbp": solve(operator, noise, **settings)}
    if isinstance(operator, TwistedMass):
        fields["pbg5p"] = operator.apply_locally(TWIST.apply, fields["pbp"])
    volume = operator.lattice.volume
    return {name: np.array(noise.dot(x).real / volume, ndmin=1) for name, x in fields.items()}
