"""The Wilson hopping term at one site, for every target, precision and number of colours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.dirac.gamma import OFF_DIAGONAL
from distqcd.fields.faces import DIRECTIONS, Neighbours
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.gauge.group import completed
from distqcd.kernels.numbers import Scalar, Tensor, settled, where

_BLOCKS = OFF_DIAGONAL.astype(object)


@dataclass(frozen=True)
class SpinProjection:
    """The upper two spins of (1 -+ gamma_mu) psi, which fix the lower two.

    `orientation` is 1 for H and -1 for H^+.
    """

    orientation: Scalar
    reach: tuple[int, ...] = (1,)

    def message_record(self, source: Record) -> Record:
        return source._replace(shape=(*source.shape[:-2], 2, source.shape[-1]))

    def message(self, record: Tensor, mu: int, sign: int) -> Any:
        return record[..., :2, :] - (sign * _BLOCKS[mu]) @ record[..., 2:, :] * self.orientation


@dataclass(frozen=True)
class WilsonHop:
    """The sum over directions of weight * (1 -+ gamma_mu) U psi(x +- mu).

    Each direction has one weight inside the rank's lattice and one for hops that leave it.
    """

    stencil: SpinProjection
    links: SiteArray
    weights: tuple[tuple[Scalar, Scalar], ...]

    def __call__(self, site: Site, neighbours: Neighbours) -> Tensor:
        upper = lower = np.zeros(())
        for number, (mu, sign) in enumerate(DIRECTIONS):
            inside, leaving = self.weights[number]
            weight = where(site.leaves_rank(mu, sign), leaving, inside)
            half = neighbours.fetch(site, mu, sign)
            link = completed(site.load(self.links, column=0, part=number, once=True))
            moved = settled(half @ link.T)
            rebuilt = (-sign * _BLOCKS[mu].conj().T) @ moved
            upper = settled(upper + moved * weight)
            lower = settled(lower + rebuilt * (weight * self.stencil.orientation).settled())
        return np.concatenate([upper, lower], axis=-2)
