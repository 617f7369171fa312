"""Temporal gauge: every time link is the unit matrix, except on the last time slice."""

from __future__ import annotations

from functools import cached_property
from typing import overload

import numpy as np

from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import adjoint, reunitarised
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.numbers import Real, norm2, where

_TIME = 3
_ROUNDING = 32 * Precision.DOUBLE.epsilon


def _transform_links(site: Site, out: SiteArray, links: SiteArray, g: Surroundings) -> None:
    link = g.load(site, 0) @ site.load(links) @ adjoint(g.load(site, 0, [(site.column, 1)]))
    unit = np.eye(len(link))
    site.store(out, where(norm2(link - unit) < _ROUNDING**2, unit, link))


def _transform_quarks(site: Site, out: SiteArray, quarks: SiteArray, g: SiteArray) -> None:
    site.store(out, site.load(quarks) @ site.load(g, column=0).T)


def _adjoint(site: Site, out: SiteArray, g: SiteArray) -> None:
    site.store(out, adjoint(site.load(g)))


class GaugeTransformation:
    """g(x) in SU(N). Called on a gauge or quark field, it returns the transformed copy."""

    def __init__(self, matrices: LinkField) -> None:
        self.matrices, self.lattice = matrices, matrices.lattice

    @cached_property
    def inverse(self) -> GaugeTransformation:
        out = LinkField(self.lattice, self.matrices.colors, 1)
        for parity in PARITIES:
            halves = out.halves[parity], self.matrices.halves[parity]
            self.lattice.bind(_adjoint, parity, 1, Precision.DOUBLE, *halves)()
        return GaugeTransformation(out)

    @overload
    def __call__(self, field: GaugeField) -> GaugeField: ...

    @overload
    def __call__(self, field: QuarkField) -> QuarkField: ...

    def __call__(self, field: GaugeField | QuarkField) -> GaugeField | QuarkField:
        lattice, g = self.lattice, self.matrices
        here = isinstance(field, GaugeField | QuarkField) and field.lattice == lattice
        if not here or field.halves[0].record.shape[-1] != g.colors:
            raise InputError(f"this transformation acts on SU({g.colors}) fields on {lattice}")
        out = field.zeros_like() if isinstance(field, QuarkField) else GaugeField(lattice, g.colors)
        for parity, half in enumerate(field.halves):
            shape, halves = (parity, half.columns, Precision.DOUBLE), (out.halves[parity], half)
            if isinstance(field, QuarkField):
                lattice.bind(_transform_quarks, *shape, *halves, g.halves[parity])()
            else:
                lattice.bind(_transform_links, *shape, *halves, g.around(parity, 1, 1))()
        return out


def _extend_line(site: Site, g: Surroundings, links: Surroundings, first_rank: Real) -> None:
    earlier = [(_TIME, -1)]
    line = reunitarised(g.load(site, 0, earlier) @ links.load(site, _TIME, earlier))
    at_zero = site.by_ranks_crossed(_TIME, -1, (0, first_rank)) > 0.5
    site.store(g.halves[0], where(at_zero, np.eye(len(line)), line))


def temporal_gauge(links: GaugeField) -> GaugeTransformation:
    """The transformation to temporal gauge: the product of time links from t = 0. Collective."""
    if not isinstance(links, GaugeField):
        raise InputError(f"temporal_gauge takes a GaugeField, not {type(links).__name__}")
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
