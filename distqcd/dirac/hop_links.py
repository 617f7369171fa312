"""The links as a hop reads them: all eight of a site in one record, so that none is a ghost.

Link 2 mu is U_mu(x) and link 2 mu + 1 is U_mu(x - mu)^+. The last row is dropped where rebuilding
it is exact to the working precision.
"""

from __future__ import annotations

from functools import partial

from distqcd.fields.blas import converted
from distqcd.fields.faces import DIRECTIONS
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import adjoint, completed
from distqcd.gauge.paths import path_product
from distqcd.kernels.numbers import norm2, where

_ROUNDINGS_ALLOWED = 16


def _count_inexact(site: Site, links: SiteArray) -> None:
    link = site.load(links)
    error = norm2([completed(u[:-1])[-1] - u[-1] for u in (link, adjoint(link))])
    site.add(*(where(error < (_ROUNDINGS_ALLOWED * p.epsilon) ** 2, 0, 1) for p in Precision))


def _compressible(links: GaugeField) -> set[Precision]:
    steps = [
        links.lattice.bind(_count_inexact, parity, 4, Precision.DOUBLE, half)
        for parity, half in enumerate(links.halves)
    ]
    inexact = total(links.lattice, *steps).sum(0)
    return {precision for precision, count in zip(Precision, inexact, strict=True) if not count}


def _collect(site: Site, out: SiteArray, links: Surroundings) -> None:
    for number, step in enumerate(DIRECTIONS):
        site.store(out, path_product(site, links, [step])[: out.record.shape[1]], part=number)


def _build(links: GaugeField, record: Record) -> list[SiteArray]:
    lattice, exact = links.lattice, record.at(Precision.DOUBLE)
    lattice.placement.require_memory(2 * lattice.bytes_per_parity(exact), "the operator's links")
    halves = []
    for parity in PARITIES:
        out = lattice.empty(exact)
        lattice.bind(_collect, parity, 1, Precision.DOUBLE, out, links.around(parity))()
        halves.append(out if record == exact else converted(lattice, out, record.precision))
    return halves


def hop_links(links: GaugeField, parity: int, precision: Precision, *, compress: bool) -> SiteArray:
    derived = partial(links.derived.get, links.version)
    drop_row = compress and precision in derived("compressible", partial(_compressible, links))
    record = Record((len(DIRECTIONS), links.colors - drop_row, links.colors), precision)
    half: SiteArray = derived(("hop links", record), partial(_build, links, record))[parity]
    return half
