"""The staggered hopping term at one site, with one-link and three-link hops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.dirac.hop_links import HopLinks
from distqcd.dirac.pairs import NearbyPairs
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import Neighbours
from distqcd.fields.site import Site
from distqcd.fields.storage import Record
from distqcd.gauge.link_field import Sum
from distqcd.kernels.numbers import Scalar, Tensor, settled, where


@dataclass(frozen=True)
class WholeVector:
    reach: tuple[int, ...]

    def message_record(self, source: Record) -> Record:
        return source

    def message(self, record: Tensor, mu: int, sign: int) -> Tensor:
        return record


def _eta(site: Site, mu: int) -> Scalar:
    return 1 if mu == 3 else where(sum(site.coordinates[:mu], site.coordinates[3]) & 1, -1, 1)


@dataclass(frozen=True)
class StaggeredHop:
    """The sum of weight * eta_mu * link * v(x + steps * mu), with MILC's phases eta.

    weights[kind of link][direction] holds one for each number of ranks' edges that a hop passes.
    """

    links: tuple[HopLinks, ...]
    weights: tuple[tuple[tuple[Scalar, ...], ...], ...]

    @property
    def stencil(self) -> WholeVector:
        return WholeVector(tuple(links.length for links in self.links))

    def __call__(self, site: Site, neighbours: Neighbours) -> Tensor:
        total = np.zeros(())
        for number, (mu, sign) in enumerate(DIRECTIONS):
            eta = _eta(site, mu)
            for links, weights in zip(self.links, self.weights, strict=True):
                steps = sign * links.length
                weight = settled(site.by_ranks_crossed(mu, steps, weights[number]) * eta)
                vector = settled(neighbours.fetch(site, mu, steps) * weight)
                total = settled(total + links.carry(site, number, vector))
        return total


def add_hop_cotangent(
    site: Site, total: Sum, pairs: NearbyPairs, length: int, weights: tuple[tuple[Scalar, ...], ...]
) -> None:
    """That of Re Y^+ D X, for D's links of this `length`."""

    def outer_products(y: Tensor, x: Tensor, y_ahead: Tensor, x_ahead: Tensor) -> Any:
        return np.outer(y, x_ahead.conj()) - np.outer(x, y_ahead.conj())

    for mu in range(4):
        zero = np.zeros((pairs.colors,) * 2, complex)
        weight = settled(site.by_ranks_crossed(mu, length, weights[mu]) * _eta(site, mu))
        products = pairs.summed(site, zero, outer_products, [(mu, length)])
        total.add(site, products * weight.conjugate(), mu)


def site_sign(site: Site, vector: Tensor) -> Tensor:
    """(-1)^(x + y + z + t)"""
    signed: Tensor = vector * where(site.geometry.parity, -1, 1)
    return signed
