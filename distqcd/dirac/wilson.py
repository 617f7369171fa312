"""Wilson and clover quarks."""

from __future__ import annotations

from typing import Unpack

from distqcd.dirac.mixing import gamma5
from distqcd.dirac.operator import Options
from distqcd.dirac.wilson_type import WilsonType
from distqcd.gauge.field import GaugeField


class Clover(WilsonType):
    """M = A - kappa H, with the clover term A = 1 - kappa csw sum_{m<n} g_m g_n F_mn."""

    action = "clover"
    suits_bicgstab = True

    def __init__(
        self,
        links: GaugeField,
        *,
        csw: float,
        kappa: float | None = None,
        mass: float | None = None,
        chemical_potential: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, kappa, mass, csw, chemical_potential, **options)
        self.conjugation = None if chemical_potential else gamma5


class Wilson(WilsonType):
    """M = 1 - kappa H."""

    action = "wilson"
    suits_bicgstab = True

    def __init__(
        self,
        links: GaugeField,
        *,
        kappa: float | None = None,
        mass: float | None = None,
        chemical_potential: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, kappa, mass, 0, chemical_potential, **options)
        self.conjugation = None if chemical_potential else gamma5
