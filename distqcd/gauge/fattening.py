"""Fat and long links. They hold neither staggered phases nor boundary phases, which the hop adds.

With S_n X the two staples in direction n around a middle link X, the paths nest as
F = c1 U + sum_n S_n (c3 U + cL S_n U + sum_r S_r (c5 U + c7 S_s U)), for n, r, s all different.
Each step has its pullback beside it; see pullback.py.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.group import unitary_part, unitary_part_pullback
from distqcd.gauge.link_field import LinkField, Sum
from distqcd.gauge.paths import other_direction, path_product, staple_pair, zero_matrix
from distqcd.gauge.pullback import SIDEWAYS, pull_back_sides
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.numbers import Real, Scalar, Tensor, settled


@dataclass(frozen=True)
class PathWeights:
    """The weight of each single path."""

    one_link: Scalar
    three_link: Scalar
    five_link: Scalar
    seven_link: Scalar
    lepage: Scalar


def _three_link(site: Site, out: SiteArray, links: Surroundings, middle: Surroundings) -> None:
    mu = site.column // 3
    nu = other_direction(mu, site.column % 3)
    site.store(out, staple_pair(site, links, mu, nu, replaced={1: (middle, mu)}))


def _inner_paths(
    site: Site,
    out: SiteArray,
    links: Surroundings,
    middle: SiteArray,
    staples: Surroundings,
    weights: PathWeights,
) -> None:
    mu, n = site.column // 3, site.column % 3

    def longer(turn: Int) -> Tensor:
        r, s = other_direction(mu, (n + 1 + turn) % 3), 3 * mu + (n + 2 - turn) % 3
        five = staple_pair(site, links, mu, r, replaced={1: (staples, s)})
        paths: Tensor = five * weights.seven_link + staples.load(site, s) * weights.five_link
        return paths

    shorter = site.load(middle, column=mu) * weights.three_link
    site.store(out, summed(2, shorter + staples.load(site, site.column) * weights.lepage, longer))


def _outer_paths(
    site: Site, links: Surroundings, middle: SiteArray, inner: Surroundings, weights: PathWeights
) -> Tensor:
    mu = site.column

    def staples(n: Int) -> Tensor:
        nu = other_direction(mu, n)
        return staple_pair(site, links, mu, nu, replaced={1: (inner, 3 * mu + n)})

    # Nesting the Lepage term also walks out and straight back, six times in all.
    return summed(3, site.load(middle) * (weights.one_link - 6 * weights.lepage), staples)


def _fat(site: Site, out: SiteArray, *arguments: Any) -> None:
    site.store(out, _outer_paths(site, *arguments))


def _levels(
    links: LinkField, middle: LinkField, weights: PathWeights
) -> tuple[LinkField, LinkField]:
    """S_n X and the bracket after the sum over n, for X = `middle`, in column 3 mu + n."""
    staples, inner = (LinkField(links.lattice, links.colors, 12, "fat links") for _ in range(2))
    staples.fill(_three_link, lambda p: (links.around(p), middle.around(p)), tuned=True)
    return staples, inner.fill(
        _inner_paths,
        lambda p: (links.around(p), middle.halves[p], staples.around(p, 1, 1), weights),
        tuned=True,
    )


def fat_links(links: LinkField, weights: PathWeights) -> LinkField:
    _, inner = _levels(links, links, weights)
    return LinkField(links.lattice, links.colors).fill(
        _fat,
        lambda p: (links.around(p), links.halves[p], inner.around(p, 1, 1), weights),
        tuned=True,
    )


def _add_middles(site: Site, total: Sum, staples: SiteArray, weight: Real, *arguments: Any) -> None:
    three = sum(site.load(staples, column=3 * site.column + n) for n in range(3))
    total.add(site, _outer_paths(site, *arguments) + three * weight)


def pull_back_fat(links: LinkField, weights: PathWeights, bar: LinkField, into: LinkField) -> None:
    """The nest is its own adjoint in the middle link, so the same passes run on `bar`."""
    staples, inner = _levels(links, links, weights)
    inner_bar, staples_bar = _levels(links, bar, replace(weights, three_link=0.0))
    into.accumulate(
        _add_middles,
        lambda p: (
            *(inner_bar.halves[p], weights.three_link),
            *(links.around(p), bar.halves[p], staples_bar.around(p), weights),
        ),
    )
    outermost = [(mu, n, mu, 3 * mu + n, 1.0) for mu, n in SIDEWAYS]
    pull_back_sides(links, bar, inner, outermost, into)
    pull_back_sides(links, links, staples_bar, outermost, into)
    between = [
        (mu, r, 3 * mu + n, 3 * mu + 3 - r - n, weights.seven_link)
        for mu, r in SIDEWAYS
        for n in range(3)
        if n != r
    ]
    pull_back_sides(links, inner_bar, staples, between, into)


def _straight(site: Site, out: SiteArray, links: Surroundings, weight: Real) -> None:
    site.store(out, path_product(site, links, [(site.column, 1)] * 3) * weight)


def long_links(links: LinkField, weight: float) -> LinkField:
    """weight * U(x) U(x + mu) U(x + 2 mu)"""
    out = LinkField(links.lattice, links.colors)
    return out.fill(_straight, lambda p: (links.around(p, 3, 1), weight), tuned=True)


def _add_straight(site: Site, total: Sum, links: Surroundings, bar: Surroundings) -> None:
    mu, paths = site.column, zero_matrix(links)
    for k in range(3):
        steps = [(mu, 3 if number == k else -1) for number in range(3)]
        paths = settled(paths + path_product(site, links, steps, replaced={k: (bar, mu)}))
    total.add(site, paths)


def pull_back_long(links: LinkField, bar: LinkField, into: LinkField) -> None:
    into.accumulate(_add_straight, lambda p: (links.around(p, 3, 1), bar.around(p, 3, 1)))


def _project(site: Site, out: SiteArray, links: SiteArray) -> None:
    site.store(out, unitary_part(site.load(links)))


def projected(links: LinkField) -> LinkField:
    """The nearest matrices in U(N); the determinant's phase is left alone."""
    out = LinkField(links.lattice, links.colors)
    return out.fill(_project, lambda p: (links.halves[p],), tuned=False)


def _add_projected(site: Site, total: Sum, *fields: SiteArray) -> None:
    total.add(site, unitary_part_pullback(*map(site.load, fields)))


def pull_back_projection(
    links: LinkField, unitary: LinkField, bar: LinkField, into: LinkField
) -> None:
    fields = links, unitary, bar
    into.accumulate(_add_projected, lambda p: tuple(f.halves[p] for f in fields), tuned=False)
