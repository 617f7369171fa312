"""Every Wilson-type operator: one hopping term, plus a site matrix T = A + X."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import NamedTuple, Self, Unpack

import numpy as np
import numpy.typing as npt

from distqcd.dirac.boundary import crossing_weights
from distqcd.dirac.clover_term import (
    SINGULAR_BELOW,
    CloverTerm,
    add_blocks_to_planes,
    add_pairs_to_planes,
)
from distqcd.dirac.hop_links import hop_links
from distqcd.dirac.mixing import Mixed, Mixing, minus_square
from distqcd.dirac.operator import DiracOperator, Options
from distqcd.dirac.pairs import Pairs
from distqcd.dirac.site_matrix import Scaled, SiteMatrix, identity
from distqcd.dirac.wilson_hop import SpinProjection, WilsonHop, add_hop_gradient
from distqcd.errors import InputError
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.layout import PARITIES, ParityLike, parity_named
from distqcd.fields.precision import Precision
from distqcd.fields.storage import Record
from distqcd.fields.transfer import export_local, gather_whole
from distqcd.gauge.derived import Derived
from distqcd.gauge.field import GaugeField
from distqcd.gauge.field_strength import PlaneField, pull_back_field_strength
from distqcd.gauge.paths import PLANES
from distqcd.gauge.pullback import Gradient
from distqcd.parameters import real_number

_LARGEST_CHEMICAL_POTENTIAL = 10


class Anisotropy(NamedTuple):
    """Factors of the hops in space, and of the clover term's planes in space and in time."""

    hop: float = 1.0
    clover: tuple[float, float] = (1.0, 1.0)


ISOTROPIC = Anisotropy()


def _kappa_and_normalisation(
    kappa: float | None, mass: float | None, in_space: float
) -> tuple[float, float]:
    if (kappa is None) == (mass is None):
        raise InputError("give either kappa or mass" + ", not both" * (kappa is not None))
    if mass is None:
        return real_number(kappa, "kappa"), 1.0
    if (diagonal := 1 + 3 * in_space + real_number(mass, "mass")) == 0:
        raise InputError(f"a Wilson mass of {mass:g} has no kappa")
    return 0.5 / diagonal, diagonal


class WilsonType(DiracOperator):
    """Given `mass`, the operator is divided by 2 kappa, with kappa = 1 / (8 + 2 mass)."""

    # The flavours or Gorkov blocks of a field, ahead of spin and colour.
    blocks: tuple[int, ...] = ()
    _only: tuple[int, int] | None = None

    def __init__(
        self,
        links: GaugeField,
        kappa: float | None,
        mass: float | None,
        csw: float,
        chemical_potential: float = 0,
        anisotropy: Anisotropy = ISOTROPIC,
        /,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(links, **options)
        self.kappa, self.normalisation = _kappa_and_normalisation(kappa, mass, anisotropy.hop)
        self._anisotropy = anisotropy
        self.csw = real_number(csw, "csw")
        self.chemical_potential = real_number(chemical_potential, "the chemical potential")
        if abs(self.chemical_potential) > _LARGEST_CHEMICAL_POTENTIAL:
            raise InputError(
                f"the chemical potential is in lattice units, so {chemical_potential} is too large"
            )
        self.record = Record((*self.blocks, 4, links.colors))
        self._derived = Derived()

    def mixing(self) -> Mixing:
        """X, before any dagger."""
        return ()

    def direction_factors(self, mu: int, sign: int) -> tuple[float, ...]:
        """What multiplies the hop from x + sign * mu in H: one number, or one per block."""
        return (math.exp(sign * self.chemical_potential) if mu == 3 else self._anisotropy.hop,)

    def hopping_along(self, direction: tuple[int, int] | None) -> Self:
        """A copy whose H keeps only the hop from x + sign * mu, for the direction (mu, sign)."""
        part = copy.copy(self)
        part._only = direction
        return part

    def hop(self, parity: int, precision: Precision, factor: float) -> WilsonHop:
        orientation = -1 if self.daggered else 1
        weights = tuple(
            tuple(
                crossing_weights(
                    self.lattice,
                    self.boundary,
                    mu,
                    sign,
                    factor * each * (self._only in (None, (mu, sign))),
                )
                for each in self.direction_factors(mu, sign * orientation)
            )
            for mu, sign in DIRECTIONS
        )
        links = hop_links(self.links, parity, precision, self.savings)
        return WilsonHop(SpinProjection(float(orientation)), links, weights)

    def _plane_weights(self, factor: float) -> tuple[float, float]:
        """The clover coefficients in space and in time, times `factor`."""
        in_space, in_time = self._anisotropy.clover
        return factor * self.csw * in_space, factor * self.csw * in_time

    def _clover(self) -> CloverTerm:
        weights = self._plane_weights(self.kappa)
        return self._derived.get(
            self.links.version, weights, partial(CloverTerm, self.links, weights)
        )

    def _shift(self) -> float | None:
        return minus_square(self.mixing()) if self.mixing() else None

    def _free_square(self) -> float:
        """1 - X^2, which takes the place of A^2 - X^2 without a clover term."""
        square = 1 + minus_square(self.mixing())
        if abs(square) < SINGULAR_BELOW:
            raise InputError(
                "the site matrix is singular, because (2 kappa epsilon)^2 = 1 + (2 kappa mu)^2"
            )
        return square

    def site_matrix(
        self, parity: int, precision: Precision, *, inverse: bool = False
    ) -> SiteMatrix:
        parts: list[SiteMatrix] = [identity, identity]
        scale = 1.0
        if self.csw:
            term = self._clover()
            arrays = (
                term.inverse(parity, self._shift()).arrays if inverse else [term.halves[parity]]
            )
            parts[: len(arrays)] = [term.rounded(array, precision) for array in arrays]
        elif inverse and self.mixing():
            scale = 1 / self._free_square()
            parts[0] = Scaled(scale)
        mixing = tuple(
            (
                weight * (-scale if inverse else 1) * (generator.square if self.daggered else 1),
                generator,
            )
            for weight, generator in self.mixing()
        )
        return Mixed(parts[0], mixing, parts[1]) if mixing else parts[0]

    def site_log_determinant(self, parity: ParityLike | None = None) -> float:
        """The sum of ln |det T| over the "even" sites, the "odd" ones, or all."""
        parities = PARITIES if parity is None else (parity_named(parity),)
        if self.csw:
            found = sum(self._clover().inverse(p, self._shift()).log_determinant for p in parities)
        else:
            per_site = 4 * self.gauge_field.colors * math.log(abs(self._free_square()))
            found = per_site * len(parities) * self.lattice.volume / 2
        return found * math.prod(self.blocks) / (2 if self.mixing() else 1)

    def _planes(self, gradient: Gradient) -> PlaneField:
        links = self.links
        pull = partial(pull_back_field_strength, links, into=self._gradient_in_links(gradient))
        zeros = partial(PlaneField.zeros, links, len(PLANES))
        planes: PlaneField = gradient.stage((links, "clover"), zeros, pull)
        return planes

    def add_pairs(self, gradient: Gradient, pairs: Pairs) -> None:
        scale, links = -self.kappa * self.normalisation, self.links
        # The hop back along a link has the conjugate phase, and enters conjugated.
        weights = tuple(
            tuple(
                crossing_weights(self.lattice, self.boundary, mu, 1, scale * each)
                for each in self.direction_factors(mu, sign)
            )
            for mu, sign in DIRECTIONS
        )
        self._gradient_in_links(gradient).accumulate(
            add_hop_gradient, lambda p: (links.halves[p], pairs.around(p), weights), per_site=True
        )
        if self.csw:
            self._planes(gradient).accumulate(
                add_pairs_to_planes,
                lambda p: (pairs.around(p), self._plane_weights(scale)),
                per_site=True,
                tuned=False,
            )

    def add_log_determinant_gradient(self, gradient: Gradient, parity: int, weight: float) -> None:
        """Add that of weight * site_log_determinant(parity)."""
        if self.csw:
            inverse = self._clover().inverse(parity, self._shift()).arrays[0]
            scale = self._plane_weights(-self.kappa * math.prod(self.blocks) * weight)
            half = self._planes(gradient).halves[parity]
            self.lattice.bind(
                add_blocks_to_planes, parity, 1, Precision.DOUBLE, half, inverse, scale
            )()

    def clover_blocks(self) -> npt.NDArray[np.float64]:
        """A as [t, z, y, x, block, packed]: the diagonal, then the entries below it by column."""
        local = export_local(self.lattice, self._clover().halves, column_first=True)
        return gather_whole(self.lattice, local[0], 0)
