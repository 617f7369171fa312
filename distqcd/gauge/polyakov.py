"""The Polyakov loop, without boundary phases or chemical potential."""

from __future__ import annotations

from functools import partial

import numpy as np

from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Location, Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.field import GaugeField, unit_matrix
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.control import Variable, loop
from distqcd.kernels.numbers import Real

_TIME = 3


def _cross_sub_lattice(
    site: Site, out: SiteArray, lines: Surroundings, links: tuple[SiteArray, ...]
) -> None:
    """From the first time slice, carry on the line that ended just before, to the last slice."""
    extent, stride = site.geometry.extents[_TIME], site.geometry.strides[_TIME]
    line = Variable(lines.load(site, 0, [(_TIME, -1)]))
    with loop(extent >> 1) as pair:
        for k, half in enumerate(links):
            at = Location(site.index + (2 * pair + k) * stride)
            line.set(line.get() @ site.load(half, at, column=_TIME))
    site.store(out, line.get(), Location(site.index + (extent - 1) * stride))


def _trace_at_zero(site: Site, lines: Surroundings, first_rank: Real) -> None:
    at_zero = site.by_ranks_crossed(_TIME, -1, (0, first_rank))
    site.add(np.trace(lines.load(site, 0, [(_TIME, -1)])) * at_zero)


def polyakov_loop(links: GaugeField) -> complex:
    """The mean over space of tr / N of the product of the time links. Collective."""
    if not isinstance(links, GaugeField):
        raise InputError(f"polyakov_loop takes a GaugeField, not {type(links).__name__}")
    lattice, extent = links.lattice, links.lattice.layout.extents[_TIME]
    first_slice = lattice.device.upload(np.arange(lattice.layout.indices // extent, dtype=np.int32))
    lines, longer = (
        LinkField(lattice, links.colors, 1).fill(unit_matrix, lambda _: (), tuned=False)
        for _ in range(2)
    )
    bind = partial(lattice.bind, sites=first_slice)
    for _ in range(lattice.shape[_TIME] // extent):
        for p in PARITIES:
            fields = longer.halves[1 - p], lines.around(p), (links.halves[p], links.halves[1 - p])
            bind(_cross_sub_lattice, p, 1, Precision.DOUBLE, *fields)()
        longer.changed()
        lines, longer = longer, lines
    first_rank = float(lattice.position[_TIME] == 0)
    steps = [
        bind(_trace_at_zero, p, 1, Precision.DOUBLE, lines.around(p), first_rank) for p in PARITIES
    ]
    return (
        complex(*total(lattice, *steps)[0]) * lattice.shape[_TIME] / (links.colors * lattice.volume)
    )
