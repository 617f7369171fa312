"""Wilson and clover quarks."""

from __future__ import annotations

from typing import Unpack

from distqcd.dirac.mixing import gamma5
from distqcd.dirac.operator import Options
from distqcd.dirac.wilson_type import Anisotropy, WilsonType
from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField
from distqcd.parameters import real_number


def _positive(value: float | None, name: str) -> float | None:
    if value is not None and not real_number(value, name) > 0:
        raise InputError(f"{name} must be positive, not {value}")
    return value and float(value)


def _anisotropy(xi0: float | None, nu: float | None, clover_in_time: float) -> Anisotropy:
    return Anisotropy((nu or 1.0) / (xi0 or 1.0), (1 / (xi0 or 1.0), clover_in_time))


class Clover(WilsonType):
    """M = A - kappa H, with the clover term A = 1 - kappa csw sum_{m<n} g_m g_n F_mn.

    On an anisotropic lattice, hops in space take nu / xi0, and the clover term takes csw / xi0 in
    space and csw_t (by default csw) in time.
    """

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
        xi0: float | None = None,
        nu: float | None = None,
        csw_t: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.xi0, self.nu, self.csw_t = (
            _positive(xi0, "xi0"),
            _positive(nu, "nu"),
            _positive(csw_t, "csw_t"),
        )
        if self.csw_t and not real_number(csw, "csw"):
            raise InputError("csw_t needs a clover term in space too")
        factors = _anisotropy(self.xi0, self.nu, self.csw_t / csw if self.csw_t else 1.0)
        super().__init__(links, kappa, mass, csw, chemical_potential, factors, **options)
        self.conjugation = None if chemical_potential else gamma5


class Wilson(WilsonType):
    """M = 1 - kappa H. On an anisotropic lattice, hops in space take nu / xi0."""

    action = "wilson"
    suits_bicgstab = True

    def __init__(
        self,
        links: GaugeField,
        *,
        kappa: float | None = None,
        mass: float | None = None,
        chemical_potential: float = 0,
        xi0: float | None = None,
        nu: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.xi0, self.nu = _positive(xi0, "xi0"), _positive(nu, "nu")
        factors = _anisotropy(self.xi0, self.nu, 1.0)
        super().__init__(links, kappa, mass, 0, chemical_potential, factors, **options)
        self.conjugation = None if chemical_potential else gamma5
