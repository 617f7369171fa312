"""Fat and long links. They hold neither staggered phases nor boundary phases, which the hop adds.

With S_n X the two staples in direction n around a middle link X, the paths nest as
F = c1 U + sum_n S_n (c3 U + cL S_n U + sum_r S_r (c5 U + c7 S_s U)), for n, r, s all different.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.group import unitary_part
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.paths import other_direction, path_product, staple_pair
from distqcd.kernels.control import Variable, loop
from distqcd.kernels.numbers import Real, Scalar


@dataclass(frozen=True)
class PathWeights:
    """The weight of each single path."""

    one_link: Scalar
    three_link: Scalar
    five_link: Scalar
    seven_link: Scalar
    lepage: Scalar


def _three_link(site: Site, out: SiteArray, links: Surroundings) -> None:
    mu = site.column // 3
    site.store(out, staple_pair(site, links, mu, other_direction(mu, site.column % 3), links, mu))


def _inner_paths(
    site: Site, out: SiteArray, links: Surroundings, staples: Surroundings, weights: PathWeights
) -> None:
    mu, n = site.column // 3, site.column % 3
    total = Variable(
        links.load(site, mu) * weights.three_link + staples.load(site, site.column) * weights.lepage
    )
    with loop(2) as turn:
        r, s = (n + 1 + turn) % 3, (n + 2 - turn) % 3
        five = staple_pair(site, links, mu, other_direction(mu, r), staples, 3 * mu + s)
        three = staples.load(site, 3 * mu + s)
        total.set(total.get() + five * weights.seven_link + three * weights.five_link)
    site.store(out, total.get())


def _outer_staples(
    site: Site, out: SiteArray, links: Surroundings, inner: Surroundings, weights: PathWeights
) -> None:
    mu = site.column
    # Nesting the Lepage term also walks out and straight back, six times in all.
    total = Variable(links.load(site, mu) * (weights.one_link - 6 * weights.lepage))
    with loop(3) as n:
        total.set(
            total.get() + staple_pair(site, links, mu, other_direction(mu, n), inner, 3 * mu + n)
        )
    site.store(out, total.get())


def _built(
    like: LinkField,
    columns: int,
    function: Callable[..., None],
    arguments: Callable[[int], tuple[object, ...]],
    *,
    tuned: bool = True,
) -> LinkField:
    """A new field from function(site, out, *arguments(parity))."""
    out = LinkField(like.lattice, like.colors, columns, "fat links")
    for parity in PARITIES:
        given = out.halves[parity], *arguments(parity)
        like.lattice.bind(function, parity, columns, Precision.DOUBLE, *given, tuned=tuned)()
    return out


def fat_links(links: LinkField, weights: PathWeights) -> LinkField:
    staples = _built(links, 12, _three_link, lambda p: (links.around(p),))
    inner = _built(
        links, 12, _inner_paths, lambda p: (links.around(p), staples.around(p, 1, 1), weights)
    )
    return _built(
        links, 4, _outer_staples, lambda p: (links.around(p), inner.around(p, 1, 1), weights)
    )


def _straight(site: Site, out: SiteArray, links: Surroundings, weight: Real) -> None:
    site.store(out, path_product(site, links, [(site.column, 1)] * 3) * weight)


def long_links(links: LinkField, weight: float) -> LinkField:
    """weight * U(x) U(x + mu) U(x + 2 mu)"""
    return _built(links, 4, _straight, lambda p: (links.around(p, 3, 1), weight))


def _project(site: Site, out: SiteArray, links: SiteArray) -> None:
    site.store(out, unitary_part(site.load(links)))


def projected(links: LinkField) -> LinkField:
    """The nearest matrices in U(N); the determinant's phase is left alone."""
    return _built(links, 4, _project, lambda p: (links.halves[p],), tuned=False)
