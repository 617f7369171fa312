"""Temporal gauge: every time link is the unit matrix, except on the last time slice."""

from __future__ import annotations

import numpy as np

from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.gauge.group import reunitarised
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.transformation import GaugeTransformation
from distqcd.kernels.numbers import Real, where

_TIME = 3


def _extend_line(site: Site, g: Surroundings, links: Surroundings, first_rank: Real) -> None:
    earlier = [(_TIME, -1)]
    line = reunitarised(g.load(site, 0, earlier) @ links.load(site, _TIME, earlier))
    at_zero = site.by_ranks_crossed(_TIME, -1, (0, first_rank)) > 0.5
    site.store(g.halves[0], where(at_zero, np.eye(len(line)), line))


def temporal_gauge(links: GaugeField) -> GaugeTransformation:
    """The transformation to temporal gauge: the product of time links from t = 0. Collective."""
    require_gauge_field(links, "temporal gauge")
    lattice, layout = links.lattice, links.lattice.layout
    g = LinkField(lattice, links.colors, 1)
    slices = lattice.device.upload(
        np.arange(layout.indices, dtype=np.int32).reshape(layout.extents[_TIME], -1)
    )
    first_rank = float(lattice.position[_TIME] == 0)
    steps = [
        lattice.bind(
            _extend_line,
            p,
            1,
            Precision.DOUBLE,
            g.around(p),
            links.around(p),
            first_rank,
            sites=sites,
        )
        for sites in slices
        for p in PARITIES
    ]
    # Each pass completes one more sub-lattice in time.
    for _ in range(lattice.shape[_TIME] // layout.extents[_TIME]):
        for step in steps:
            step()
        for parity in PARITIES:
            g.changed(parity, 0)
    return GaugeTransformation(g)
