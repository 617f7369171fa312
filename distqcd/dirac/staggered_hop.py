"""The staggered hopping term at one site, with one-link and three-link hops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distqcd.dirac.hop_links import HopLinks
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import Neighbours
from distqcd.fields.site import Site
from distqcd.fields.storage import Record
from distqcd.kernels.numbers import Scalar, Tensor, settled, where


@dataclass(frozen=True)
class WholeVector:
    reach: tuple[int, ...]

    def message_record(self, source: Record) -> Record:
        return source

    def message(self, record: Tensor, mu: int, sign: int) -> Tensor:
        return record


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
            eta = (
                1 if mu == 3 else where(sum(site.coordinates[:mu], site.coordinates[3]) & 1, -1, 1)
            )
            for links, weights in zip(self.links, self.weights, strict=True):
                steps = sign * links.length
                weight = settled(site.by_ranks_crossed(mu, steps, weights[number]) * eta)
                vector = settled(neighbours.fetch(site, mu, steps) * weight)
                total = settled(total + links.carry(site, number, vector))
        return total


def site_sign(site: Site, vector: Tensor) -> Tensor:
    """(-1)^(x + y + z + t)"""
    signed: Tensor = vector * where(site.geometry.parity, -1, 1)
    return signed
