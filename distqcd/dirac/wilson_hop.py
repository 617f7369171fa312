"""The Wilson hopping term at one site, for every target, precision and number of colours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.dirac.gamma import OFF_DIAGONAL
from distqcd.dirac.hop_links import HopLinks
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import Neighbours
from distqcd.fields.site import Site
from distqcd.fields.storage import Record
from distqcd.kernels.numbers import Scalar, Tensor, settled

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

    weights[direction][block] holds one for hops inside the rank's lattice and one for those that
    leave it. Flavours or Gorkov blocks share each link, and share a weight if only one is given.
    """

    stencil: SpinProjection
    links: HopLinks
    weights: tuple[tuple[tuple[Scalar, ...], ...], ...]

    def __call__(self, site: Site, neighbours: Neighbours) -> Tensor:
        upper = lower = np.zeros(())
        for number, (mu, sign) in enumerate(DIRECTIONS):
            by_block = [site.by_ranks_crossed(mu, sign, each) for each in self.weights[number]]
            weight = np.reshape(by_block, (-1, 1, 1)) if len(by_block) > 1 else by_block[0]
            moved = settled(self.links.carry(site, number, neighbours.fetch(site, mu, sign)))
            rebuilt = (-sign * _BLOCKS[mu].conj().T) @ moved
            upper = settled(upper + moved * weight)
            lower = settled(lower + rebuilt * settled(weight * self.stencil.orientation))
        return np.concatenate([upper, lower], axis=-2)
