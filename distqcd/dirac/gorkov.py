"""Two-colour quarks at finite density, with a diquark source."""

from __future__ import annotations

import copy
from typing import Unpack

from distqcd.dirac.mixing import DIQUARK, Mixing, gamma5_tau1
from distqcd.dirac.normal import Normal
from distqcd.dirac.operator import Options
from distqcd.dirac.wilson import Clover
from distqcd.dirac.wilson_type import WilsonType
from distqcd.errors import InputError
from distqcd.fields.linear import Sink
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField
from distqcd.parameters import real_number


class Gorkov(WilsonType):
    """K = [[M(mu), J g5], [-J g5, M(-mu)]], with J = kappa * diquark and the clover operator M.

    `csw` is the standard coefficient, 1 at tree level. su2hmc's input of that name is twice it.
    """

    action = "gorkov"
    blocks = (2,)

    def __init__(
        self,
        links: GaugeField,
        *,
        kappa: float,
        chemical_potential: float,
        diquark: float,
        csw: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, kappa, None, csw, chemical_potential, **options)
        if links.colors != 2:
            raise InputError(
                f"the action gorkov needs two colours, but the field has {links.colors}"
            )
        self.diquark, self.conjugation = real_number(diquark, "diquark"), gamma5_tau1
        self._derivative: int | None = None

    def mixing(self) -> Mixing:
        return ((self.kappa * self.diquark, DIQUARK),)

    def direction_factors(self, mu: int, sign: int) -> tuple[float, ...]:
        if mu != 3:
            return (1.0 if self._derivative is None else 0.0,)
        (upper,), order = super().direction_factors(mu, sign), self._derivative or 0
        return upper * sign**order, (-sign) ** order / upper

    def time_hop(self, field: QuarkField, *, derivative: int) -> QuarkField:
        """The hops in time of K, or a derivative of them in the chemical potential, on `field`."""
        part = copy.copy(self)
        part._derivative = derivative

        def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
            return part.bind_hop(parity, halves[1 - parity], sink, factor=-self.kappa)

        return self.evaluate(field, "fp64", bind)

    @property
    def upper_block(self) -> Normal:
        """M(mu)^+ M(mu) + J^2, which has the determinant of K. It has no even-odd form."""
        upper = Clover(
            self.gauge_field,
            kappa=self.kappa,
            csw=self.csw,
            chemical_potential=self.chemical_potential,
            **self.options,
        )
        upper._derived = self._derived
        return Normal(
            upper.dagger if self.daggered else upper, shift=(self.kappa * self.diquark) ** 2
        )
