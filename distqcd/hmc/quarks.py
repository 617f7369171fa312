"""Dynamical quarks: which power of which determinant they weigh, and how that is split."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.dirac.twisted import TwistedDoublet, TwistedMass
from distqcd.errors import InputError
from distqcd.inversion.setups import set_up_bytes
from distqcd.inversion.strategy import MethodLike, method_named
from distqcd.multigrid.settings import Multigrid
from distqcd.parameters import real_number, whole_number

_MOST_FLAVORS, MOST_LEVELS = 64, 8


class Factor(NamedTuple):
    """det(A + light)^power / det(A + heavy)^power, for the positive operator A of the quarks."""

    power: float
    light: float
    heavy: float | None
    level: int


class Quarks:
    """`flavors` of the quarks of an operator; a twisted doublet and a Gorkov operator count as two.

    `hasenbusch` lists rising masses at which to split the determinant: twisted masses for
    Wilson-type quarks, masses for staggered ones, and diquark sources for two colours. `level` is
    the integrator's level for all factors or for each, lightest first. Each factor is shared
    equally by `pseudofermions` fields; by default whole powers are exact and the rest is rational.
    A multigrid `solver` serves the lightest factor, if that is a whole power.
    """

    def __init__(
        self,
        operator: DiracOperator,
        *,
        flavors: int | None = None,
        hasenbusch: Sequence[float] = (),
        level: int | Sequence[int] = 0,
        pseudofermions: int | None = None,
        solver: MethodLike = "krylov",
    ) -> None:
        if not isinstance(operator, DiracOperator):
            raise InputError(f"Quarks takes a quark operator, not {type(operator).__name__}")
        self.operator, kind = operator, type(operator).__name__
        self.solver = method_named(solver)
        if isinstance(self.solver, Multigrid):
            self.solver = replace(self.solver, follow=True)
        elif solver != "krylov":
            raise InputError(
                f"the solver of dynamical quarks is krylov or multigrid, not {solver!r}"
            )
        if isinstance(operator, Staggered) and flavors is None:
            raise InputError("staggered quarks need their number of flavors: 4 takes no root")
        if isinstance(operator, Staggered) and not operator.mass:
            raise InputError("dynamical staggered quarks need a mass")
        self.flavors = whole_number(
            2 if flavors is None else flavors, "flavors", _MOST_FLAVORS + 1, least=1
        )
        if self.flavors % 2 and isinstance(operator, TwistedMass | Gorkov):
            raise InputError(f"{kind} quarks come in pairs, so flavors must be even, not {flavors}")
        # Of det A, where A is M^+ M on one parity or, for two colours, the upper block.
        self.power = self.flavors / (4 if isinstance(operator, Staggered | TwistedDoublet) else 2)
        shifts = [0.0, *self._shifts(hasenbusch), None]
        levels = [whole_number(each, "a level", MOST_LEVELS) for each in np.ravel(level).tolist()]
        if len(levels) not in (1, len(shifts) - 1):
            raise InputError(
                f"level takes one number, or one for each of {len(shifts) - 1} factors"
            )
        self.factors = [
            Factor(power, light or 0.0, heavy, each)
            for (light, heavy), each in zip(itertools.pairwise(shifts), itertools.cycle(levels))
            for power in self._powers(pseudofermions)
        ]

        self.set_up_bytes = set_up_bytes(operator, self.solver)
        if self.set_up_bytes and self.factors[0].power != 1:
            raise InputError(
                "multigrid needs a whole power, and these quarks have only rational ones"
            )

    def _shifts(self, masses: Sequence[float]) -> list[float]:
        operator = self.operator
        if isinstance(operator, Staggered):
            name, own, scale = "mass", operator.mass, 2.0
        elif isinstance(operator, Gorkov):
            name, own, scale = "diquark source", operator.diquark, operator.kappa
        else:
            name, own, scale = "twisted mass", getattr(operator, "mu", 0), 2 * operator.kappa
        given = [real_number(mass, "a Hasenbusch mass") for mass in np.ravel(masses).tolist()]
        if any(a >= b for a, b in itertools.pairwise([abs(own), *given])):
            raise InputError(
                f"the Hasenbusch masses {given} must rise from the {name} {abs(own):g}"
            )
        return [scale**2 * (mass**2 - own**2) for mass in given]

    def _powers(self, pseudofermions: int | None) -> list[float]:
        if pseudofermions is None:
            rest, whole = math.modf(self.power)
            return [1.0] * int(whole) + [rest] * bool(rest)
        if whole_number(pseudofermions, "pseudofermions", _MOST_FLAVORS + 1) < self.power:
            raise InputError(f"these quarks need at least {math.ceil(self.power)} pseudofermions")
        return [self.power / pseudofermions] * pseudofermions
