"""Staggered quarks, M = 2 mass + D, in MILC's conventions: naive, asqtad and HISQ."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, Self, Unpack

from distqcd.dirac.boundary import crossing_weights
from distqcd.dirac.hop_links import hop_links
from distqcd.dirac.operator import DiracOperator, Options
from distqcd.dirac.pairs import Pairs
from distqcd.dirac.site_matrix import Scaled, SiteMatrix
from distqcd.dirac.staggered_hop import StaggeredHop, add_hop_cotangent, site_sign
from distqcd.errors import InputError
from distqcd.fields.blas import combine
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.precision import Precision
from distqcd.fields.storage import Record
from distqcd.gauge.fattening import (
    PathWeights,
    fat_links,
    long_links,
    projected,
    pull_back_fat,
    pull_back_long,
    pull_back_projection,
)
from distqcd.gauge.field import GaugeField
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.pullback import Gradient, add_to_algebra
from distqcd.parameters import real_number, tadpole_factor

_HISQ_FIRST_LEVEL = PathWeights(1 / 8, 1 / 16, 1 / 64, 1 / 384, 0.0)
_HISQ_SECOND_LEVEL = PathWeights(1.0, 1 / 16, 1 / 64, 1 / 384, -1 / 8)


class Cotangent(NamedTuple):
    """That of links which enter D with this `length` and `weight`."""

    field: LinkField
    length: int = 1
    weight: float = 1.0


def _hop_arguments(pairs: Pairs, length: int, weights: object, parity: int) -> tuple[object, ...]:
    return pairs.around(parity, length), length, weights


def _fat_cotangent(
    gradient: Gradient, links: LinkField, weights: PathWeights, into: LinkField
) -> LinkField:
    return gradient.cotangent(links, weights, partial(pull_back_fat, links, weights, into=into))


def _long_cotangent(
    gradient: Gradient, links: LinkField, weight: float, into: LinkField
) -> Cotangent:
    pull = partial(pull_back_long, links, into=into)
    return Cotangent(gradient.cotangent(links, "long", pull), 3, weight)


class Staggered(DiracOperator):
    """The naive operator. In the form T - kappa H, T is 2 mass, kappa is -1 and H is D."""

    action = "staggered"
    kappa = -1.0

    def __init__(self, links: GaugeField, *, mass: float, **options: Unpack[Options]) -> None:
        super().__init__(links, **options)
        self.mass, self.record = real_number(mass, "mass"), Record((links.colors,))
        self.conjugation = site_sign

    def fat_links(self) -> LinkField:
        """The links of the one-step hop, without staggered or boundary phases."""
        return self.links

    def naik_term(self) -> tuple[LinkField, float] | None:
        """The links that make up the three-step hop, and its weight."""
        return None

    def long_links(self) -> LinkField:
        """The links of the three-step hop, with its weight and without phases."""
        return long_links(*self.naik_term() or (self.links, 0.0))

    def massless(self) -> Self:
        return self._replaced(mass=0.0)

    def shares_hop_with(self, other: DiracOperator) -> bool:
        """Whether the two differ only in their mass."""
        return isinstance(other, Staggered) and all(
            getattr(self, name, None) == getattr(other, name, None)
            for name in (
                "__class__",
                "gauge_field",
                "smearing",
                "boundary",
                "daggered",
                "u0",
                "naik_epsilon",
            )
        )

    def _shared(self, key: Hashable, build: Callable[[], LinkField]) -> LinkField:
        return self.links.derived.get(self.links.version, key, build)

    def _cotangents(self, gradient: Gradient) -> list[Cotangent]:
        links = self.links
        pull = partial(add_to_algebra, links, into=self._gradient_in_links(gradient))
        return [Cotangent(gradient.cotangent(links, "links", pull))]

    def add_pairs(self, gradient: Gradient, pairs: Pairs) -> None:
        for field, length, weight in self._cotangents(gradient):
            weights = tuple(
                crossing_weights(self.lattice, self.boundary, mu, length, weight) for mu in range(4)
            )
            field.accumulate(
                add_hop_cotangent, partial(_hop_arguments, pairs, length, weights), per_site=True
            )

    def hop(self, parity: int, precision: Precision, factor: float) -> StaggeredHop:
        factor = -factor if self.daggered else factor
        terms = [(self.fat_links(), 1.0, 1)]
        if naik := self.naik_term():
            terms.append((*naik, 3))
        weigh = partial(crossing_weights, self.lattice, self.boundary)
        return StaggeredHop(
            tuple(hop_links(links, parity, precision, self.savings, n) for links, _, n in terms),
            tuple(
                tuple(weigh(mu, sign * n, sign * factor * weight) for mu, sign in DIRECTIONS)
                for _, weight, n in terms
            ),
        )

    def site_matrix(
        self, parity: int, precision: Precision, *, inverse: bool = False
    ) -> SiteMatrix:
        if inverse and not self.mass:
            raise InputError("the site matrix is singular, because the staggered mass is 0")
        return Scaled(0.5 / self.mass if inverse else 2 * self.mass)


class Asqtad(Staggered):
    """`u0` is the tadpole factor."""

    action = "asqtad"

    def __init__(
        self, links: GaugeField, *, mass: float, u0: float = 1, **options: Unpack[Options]
    ) -> None:
        super().__init__(links, mass=mass, **options)
        self.u0 = tadpole_factor(u0)

    @property
    def _weights(self) -> PathWeights:
        x = self.u0**-2
        return PathWeights(5 / 8, x / 16, x**2 / 64, x**3 / 384, -(x**2) / 16)

    def fat_links(self) -> LinkField:
        return self._variant(
            self.links, self._weights, partial(fat_links, self.links, self._weights)
        )

    def _cotangents(self, gradient: Gradient) -> list[Cotangent]:
        thin = super()._cotangents(gradient)[0].field
        fat = _fat_cotangent(gradient, self.links, self._weights, thin)
        return [Cotangent(fat), _long_cotangent(gradient, *self.naik_term(), thin)]

    def naik_term(self) -> tuple[LinkField, float]:
        return self.links, -1 / (24 * self.u0**2)


class HISQ(Staggered):
    """Two levels of smearing, with a projection to U(N) between them."""

    action = "hisq"

    def __init__(
        self, links: GaugeField, *, mass: float, naik_epsilon: float = 0, **options: Unpack[Options]
    ) -> None:
        super().__init__(links, mass=mass, **options)
        self.naik_epsilon = real_number(naik_epsilon, "naik_epsilon")

    def _unitary_links(self) -> LinkField:
        return self._shared(
            "hisq unitary", lambda: projected(fat_links(self.links, _HISQ_FIRST_LEVEL))
        )

    def fat_links(self) -> LinkField:
        unitary = self._unitary_links()
        light = self._shared("hisq fat", partial(fat_links, unitary, _HISQ_SECOND_LEVEL))

        def heavy() -> LinkField:
            out = LinkField(self.lattice, self.links.colors)
            for half, fat, thin in zip(out.halves, light.halves, unitary.halves, strict=True):
                combine(self.lattice, half, (1, fat), (self.naik_epsilon / 8, thin))
            return out

        return self._variant(self.links, self.naik_epsilon, heavy) if self.naik_epsilon else light

    def naik_term(self) -> tuple[LinkField, float]:
        return self._unitary_links(), -(1 + self.naik_epsilon) / 24

    def _cotangents(self, gradient: Gradient) -> list[Cotangent]:
        links, unitary, thin = self.links, self._unitary_links(), super()._cotangents(gradient)[0]
        first = _fat_cotangent(gradient, links, _HISQ_FIRST_LEVEL, thin.field)

        def pull(bar: LinkField) -> None:
            pull_back_projection(fat_links(links, _HISQ_FIRST_LEVEL), unitary, bar, first)

        between = gradient.cotangent(links, "projection", pull)
        return [
            Cotangent(_fat_cotangent(gradient, unitary, _HISQ_SECOND_LEVEL, between)),
            _long_cotangent(gradient, *self.naik_term(), between),
            *[Cotangent(between, 1, self.naik_epsilon / 8)] * bool(self.naik_epsilon),
        ]
