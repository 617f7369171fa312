"""Twisted-mass quarks, with or without the clover term."""

from __future__ import annotations

from typing import Unpack

from distqcd.dirac.mixing import FLAVOUR_SWAP, TWIST, Mixing, gamma5_tau1
from distqcd.dirac.operator import Options
from distqcd.dirac.wilson_type import WilsonType
from distqcd.gauge.field import GaugeField
from distqcd.parameters import real_number


class TwistedMass(WilsonType):
    """One flavour: M = A + 2 i kappa mu g5 - kappa H."""

    action = "twisted-mass"

    def __init__(
        self,
        links: GaugeField,
        *,
        mu: float,
        kappa: float | None = None,
        mass: float | None = None,
        csw: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, kappa, mass, csw, **options)
        self.mu = real_number(mu, "mu")

    def mixing(self) -> Mixing:
        return ((2 * self.kappa * self.mu, TWIST),)


class TwistedDoublet(TwistedMass):
    """Two flavours: M = A + 2 kappa (i mu g5 tau3 - epsilon tau1) - kappa H."""

    action = "twisted-doublet"
    blocks = (2,)

    def __init__(
        self,
        links: GaugeField,
        *,
        mu: float,
        epsilon: float,
        kappa: float | None = None,
        mass: float | None = None,
        csw: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, mu=mu, kappa=kappa, mass=mass, csw=csw, **options)
        self.epsilon, self.conjugation = real_number(epsilon, "epsilon"), gamma5_tau1
        if links.has_links or not csw:
            self.site_log_determinant()  # Refuses a singular site matrix.

    def mixing(self) -> Mixing:
        return *super().mixing(), (-2 * self.kappa * self.epsilon, FLAVOUR_SWAP)
