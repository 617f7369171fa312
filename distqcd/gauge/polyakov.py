"""The Polyakov loop, without boundary phases or chemical potential."""

from __future__ import annotations

import numpy as np

from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Location, Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.field import GaugeField, unit_matrix
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.control import Variable, loop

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
    site.add(np.trace(line.get()))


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
    for _ in range(lattice.shape[_TIME] // extent):
        steps = [
            lattice.bind(
                _cross_sub_lattice,
                *(p, 1, Precision.DOUBLE, longer.halves[1 - p], lines.around(p)),
                (links.halves[p], links.halves[1 - p]),
                sites=first_slice,
            )
            for p in PARITIES
        ]
        for step in steps:
            step()
        longer.changed()
        lines, longer = longer, lines
    (traces,) = total(lattice, *(Step(partials=step.partials) for step in steps))
    return complex(*traces) * extent / (links.colors * lattice.volume)
