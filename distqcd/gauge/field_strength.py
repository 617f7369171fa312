"""F_mn = (Q - Q^+)/8 from the four plaquettes Q around a site. The trace is not removed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from distqcd.fields.precision import Precision
from distqcd.fields.shell import Offset, Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.gauge.algebra import AlgebraField, coefficients, from_coefficients
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import LinkField, Sum
from distqcd.gauge.paths import PLANES, other_direction, path_product, plane_directions, zero_matrix
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Index, Int, choose
from distqcd.kernels.numbers import Tensor, settled, where

_PLANE_NUMBERS = tuple(
    PLANES.index((min(mu, nu), max(mu, nu))) if mu != nu else 0
    for mu in range(4)
    for nu in range(4)
)


class PlaneField(LinkField):
    """An anti-Hermitian matrix for each of `PLANES`, as its N^2 coefficients."""

    def _record(self) -> Record:
        return Record((self.colors**2,), is_complex=False)


def clover_leaves(
    site: Site, links: Surroundings, mu: Index, nu: Index, *, special: bool = False
) -> Iterator[Tensor]:
    first = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
    return (path_product(site, links, first[k:] + first[:k], special=special) for k in range(4))


def _strength(site: Site, out: SiteArray, links: Surroundings) -> None:
    leaves = np.zeros(out.record.shape)
    for leaf in clover_leaves(site, links, *plane_directions(site.column)):
        leaves = settled(leaves + leaf)
    site.store(out, (leaves - adjoint(leaves)) * 0.125)


def field_strength(links: GaugeField, parity: int) -> SiteArray:
    """One column for each of `PLANES`."""
    out = links.lattice.empty(links.halves[0].record, len(PLANES))
    around = links.around(parity)
    links.lattice.bind(_strength, parity, len(PLANES), Precision.DOUBLE, out, around)()
    return out


def _add_leaves(site: Site, total: Sum, links: Surroundings, bar: Surroundings) -> None:
    mu = site.column

    def in_plane(n: Int) -> Tensor:
        nu = other_direction(mu, n)
        plane, both = choose(4 * mu + nu, _PLANE_NUMBERS), np.zeros(())
        for sign in (1, -1):
            # Round the plaquette from x + mu to x, with and without one insertion so far.
            steps = (nu, sign), (mu, -1), (nu, -sign)
            corners: list[Offset] = [[(mu, 1)], [(mu, 1), (nu, sign)], [(nu, sign)], []]
            inserted = from_coefficients(bar.load(site, plane, corners[0]))
            plain = np.eye(len(inserted), dtype=int).astype(object)
            for k, step in enumerate(steps):
                link = path_product(site, links, [step], corners[k])
                plain = settled(plain @ link)
                here = from_coefficients(bar.load(site, plane, corners[k + 1]))
                inserted = settled(inserted @ link + plain @ here)
            both = settled(both + inserted * sign)
        signed: Tensor = both * where(mu < nu, 0.25, -0.25)
        return signed

    total.add(site, coefficients(links.load(site, mu) @ summed(3, zero_matrix(links), in_plane)))


def pull_back_field_strength(links: GaugeField, bar: PlaneField, into: AlgebraField) -> None:
    """Add the gradient of the sum over sites and planes of tr F_mn O_mn, for O = `bar`."""
    into.accumulate(_add_leaves, lambda p: (links.around(p), bar.around(p)))
