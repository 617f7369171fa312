"""Gauge transformations of links and quarks."""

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
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.numbers import norm2, where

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
