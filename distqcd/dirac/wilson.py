"""Wilson and clover quarks."""

from __future__ import annotations

from functools import partial

import numpy as np
import numpy.typing as npt

from distqcd.dirac.boundary import BoundaryLike
from distqcd.dirac.clover_term import CloverTerm
from distqcd.dirac.hop_links import hop_links
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.site_matrix import SiteMatrix, identity
from distqcd.dirac.wilson_hop import SpinProjection, WilsonHop
from distqcd.errors import InputError
from distqcd.fields.faces import DIRECTIONS
from distqcd.fields.layout import PARITIES, ParityLike, parity_named
from distqcd.fields.precision import Precision
from distqcd.fields.storage import Record
from distqcd.fields.transfer import export_local, gather_whole
from distqcd.gauge.derived import Derived
from distqcd.gauge.field import GaugeField
from distqcd.parameters import real_number


def kappa_and_normalisation(kappa: float | None, mass: float | None) -> tuple[float, float]:
    if (kappa is None) == (mass is None):
        raise InputError("give either kappa or mass" + ", not both" * (kappa is not None))
    if mass is None:
        return real_number(kappa, "kappa"), 1.0
    if (diagonal := 4 + real_number(mass, "mass")) == 0:
        raise InputError("a Wilson mass of -4 has no kappa")
    return 0.5 / diagonal, diagonal


class Wilson(DiracOperator):
    """M = 1 - kappa H. Given `mass`, it is M / (2 kappa) with kappa = 1 / (8 + 2 mass).

    `compress=False` keeps all rows of the links even where the last could be rebuilt exactly.
    """

    def __init__(
        self,
        links: GaugeField,
        *,
        kappa: float | None = None,
        mass: float | None = None,
        boundary: BoundaryLike = "antiperiodic",
        compress: bool = True,
    ) -> None:
        super().__init__(links, boundary)
        self.kappa, self.normalisation = kappa_and_normalisation(kappa, mass)
        self.record, self.compress = Record((4, links.colors)), compress

    def hop(self, parity: int, precision: Precision, factor: float) -> WilsonHop:
        lattice, weights = self.lattice, []
        for mu, sign in DIRECTIONS:
            phase = self.boundary[mu] if sign > 0 else self.boundary[mu].conjugate()
            on_edge = lattice.position[mu] == (lattice.grid[mu] - 1 if sign > 0 else 0)
            leaving = factor * phase if on_edge else complex(factor)
            weights.append((factor, leaving if self._is_twisted else leaving.real))
        links = hop_links(self.links, parity, precision, compress=self.compress)
        return WilsonHop(SpinProjection(-1.0 if self.daggered else 1.0), links, tuple(weights))

    @property
    def _is_twisted(self) -> bool:
        return any(phase.imag for phase in self.boundary)

    def site_matrix(
        self, parity: int, precision: Precision, *, inverse: bool = False
    ) -> SiteMatrix:
        return identity


class Clover(Wilson):
    """M = A - kappa H, with the clover term A = 1 - kappa csw sum_{m<n} g_m g_n F_mn."""

    def __init__(
        self,
        links: GaugeField,
        *,
        csw: float,
        kappa: float | None = None,
        mass: float | None = None,
        boundary: BoundaryLike = "antiperiodic",
        compress: bool = True,
    ) -> None:
        super().__init__(links, kappa=kappa, mass=mass, boundary=boundary, compress=compress)
        self.csw = real_number(csw, "csw")
        self._derived = Derived()

    def _term(self) -> CloverTerm:
        coefficient = self.kappa * self.csw
        build = partial(CloverTerm, self.links, coefficient)
        return self._derived.get(self.links.version, coefficient, build)

    def site_matrix(
        self, parity: int, precision: Precision, *, inverse: bool = False
    ) -> SiteMatrix:
        return self._term().matrix(parity, precision, inverse=inverse)

    def clover_log_determinant(self, parity: ParityLike | None = None) -> float:
        """The sum of ln |det A| over the "even" sites, the "odd" ones, or all."""
        parities = PARITIES if parity is None else (parity_named(parity),)
        return sum(map(self._term().log_determinant, parities))

    def clover_blocks(self) -> npt.NDArray[np.float64]:
        """A as [t, z, y, x, block, packed]: the diagonal, then the entries below it by column."""
        local = export_local(self.lattice, self._term().halves, column_first=True)
        return gather_whole(self.lattice, local[0], 0)
