"""The Wilson hopping term at one site, for every target, precision and number of colours."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distqcd.dirac.gamma import OFF_DIAGONAL
from distqcd.dirac.hop_links import HopLinks
from distqcd.dirac.pairs import NearbyPairs
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import Neighbours
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.gauge.algebra import coefficients
from distqcd.gauge.link_field import Sum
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


def _by_block(site: Site, mu: int, sign: int, weights: tuple[tuple[Scalar, ...], ...]) -> Any:
    chosen = [site.by_ranks_crossed(mu, sign, each) for each in weights]
    return np.reshape(chosen, (-1, 1, 1)) if len(chosen) > 1 else chosen[0]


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
            weight = _by_block(site, mu, sign, self.weights[number])
            moved = settled(self.links.carry(site, number, neighbours.fetch(site, mu, sign)))
            rebuilt = (-sign * _BLOCKS[mu].conj().T) @ moved
            upper = settled(upper + moved * weight)
            lower = settled(lower + rebuilt * settled(weight * self.stencil.orientation))
        return np.concatenate([upper, lower], axis=-2)


def add_hop_gradient(
    site: Site,
    total: Sum,
    links: SiteArray,
    pairs: NearbyPairs,
    weights: tuple[tuple[tuple[Scalar, ...], ...], ...],
) -> None:
    """G[Re Y^+ H X]. Since (1 -+ gamma_mu) has rank 2, half spinors suffice."""
    colors, half_spinor = pairs.colors, SpinProjection(1).message

    def outer_products(mu: int, y: Tensor, x: Tensor, y_ahead: Tensor, x_ahead: Tensor) -> Tensor:
        products = np.zeros(())
        for sign, ahead, here in ((1, x_ahead, y), (-1, y_ahead, x)):
            weight = _by_block(site, mu, 1, weights[DIRECTIONS.index((mu, sign))])
            far, near = settled(half_spinor(ahead, mu, sign) * weight), half_spinor(here, mu, sign)
            products = (
                products + far.reshape(-1, colors).T @ settled(near).reshape(-1, colors).conj()
            )
        return products

    for mu in range(4):
        zero = np.zeros((colors, colors), complex)
        products = pairs.summed(site, zero, partial(outer_products, mu), [(mu, 1)])
        total.add(site, coefficients(site.load(links, column=mu) @ products), mu)
