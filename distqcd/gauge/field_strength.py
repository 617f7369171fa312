"""F_mn = (Q - Q^+)/8 from the four plaquettes Q around a site. The trace is not removed."""

from __future__ import annotations

import numpy as np

from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import adjoint
from distqcd.gauge.paths import PLANES, path_product, plane_directions
from distqcd.kernels.numbers import settled


def _clover_leaves(site: Site, out: SiteArray, links: Surroundings) -> None:
    mu, nu = plane_directions(site.column)
    first_leaf = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
    leaves = np.zeros(out.record.shape)
    for turn in range(4):
        leaves = settled(leaves + path_product(site, links, first_leaf[turn:] + first_leaf[:turn]))
    site.store(out, (leaves - adjoint(leaves)) * 0.125)


def field_strength(links: GaugeField, parity: int) -> SiteArray:
    """One column for each of `PLANES`."""
    out = links.lattice.empty(links.halves[0].record, len(PLANES))
    around = links.around(parity)
    links.lattice.bind(_clover_leaves, parity, len(PLANES), Precision.DOUBLE, out, around)()
    return out
