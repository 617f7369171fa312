"""Rectangular Wilson loops. Lines grow a link at a time, so only nearest neighbours are needed."""

from __future__ import annotations

from functools import partial

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total
from distqcd.gauge.field import GaugeField, require_gauge_field, unit_matrix
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.numbers import dot, settled
from distqcd.parameters import whole_number

_TIME = 3


def _time_link(site: Site, out: SiteArray, links: SiteArray) -> None:
    site.store(out, site.load(links, column=_TIME))


def _from_ahead(site: Site, out: SiteArray, field: Surroundings, links: SiteArray | None) -> None:
    ahead = field.load(site, site.column, [(site.column, 1)])
    site.store(out, site.load(links) @ ahead if links else ahead)


def _raise(
    site: Site,
    out: SiteArray,
    last: Surroundings,
    links: SiteArray,
    line: SiteArray,
    far: SiteArray,
) -> None:
    """The path up in time, along the line and down again grows by one slice."""
    later = last.load(site, site.column, [(_TIME, 1)])
    path = settled(site.load(links, column=_TIME) @ later @ adjoint(site.load(far)))
    site.add(dot(site.load(line), path).real)
    site.store(out, path)


def _moved(field: LinkField, links: GaugeField | None) -> LinkField:
    out = LinkField(field.lattice, field.colors, 3)
    return out.fill(
        _from_ahead, lambda p: (field.around(p, 1, 1), links and links.halves[p]), tuned=False
    )


def wilson_loops(links: GaugeField, space: int, time: int) -> Floats:
    """W[r - 1, t - 1] up to these sides: the mean Re tr / N over sites and x, y, z. Collective."""
    require_gauge_field(links, "a Wilson loop")
    lattice, new = links.lattice, partial(LinkField, links.lattice, links.colors, 3)
    lattice.comm.require_same(space=space, time=time)
    for name, side, most in (
        ("space", space, min(lattice.shape[:3])),
        ("time", time, lattice.shape[3]),
    ):
        if not 0 < whole_number(side, f"the side in {name}") <= most:
            raise InputError(f"a Wilson loop's side in {name} is from 1 to {most}, not {side}")
    line = new().fill(unit_matrix, lambda _: (), tuned=False)
    far = new().fill(_time_link, lambda p: (links.halves[p],), tuned=False)
    spares, loops = (new(), new()), np.empty((space, time))
    for r in range(space):
        cancellation_point()
        line, far = _moved(line, links), _moved(far, None)
        last = line
        for t in range(time):
            out = spares[t % 2]
            steps = [
                lattice.bind(
                    _raise,
                    *(p, 3, Precision.DOUBLE, out.halves[p], last.around(p, 1, 1)),
                    *(each.halves[p] for each in (links, line, far)),
                )
                for p in PARITIES
            ]
            loops[r, t], last = total(lattice, *steps).sum(), out
            out.changed()
    return loops / (3 * links.colors * lattice.volume)
