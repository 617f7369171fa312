"""The links as a hop reads them: all eight of a site in one record, so that none is a ghost.

Link 2 mu leads from x along +mu and link 2 mu + 1 along -mu; for the Naik term each is three links
long. Where it is exact to the working precision, the last row is dropped. It is then rebuilt as in
SU(N), or for links in U(N) times a stored phase. A GPU packs the other two into eight reals.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distqcd.fields.blas import converted
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.eight_reals import decoded, encoded
from distqcd.gauge.group import adjoint, completed
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.paths import path_product
from distqcd.kernels.control import Variable, when
from distqcd.kernels.numbers import Tensor, dot, norm2, settled, where
from distqcd.kernels.packed import narrowed

_ROUNDINGS_ALLOWED = 16
_TIME = 3


class Savings(NamedTuple):
    """What the user allows."""

    compress: bool
    skip_unit_links: bool


class Form(NamedTuple):
    """A link is stored as `rows` rows, or two as `eight` reals, and then perhaps a `phase`."""

    colors: int
    rows: int
    phase: bool = False
    eight: bool = False

    @property
    def numbers(self) -> int:
        return (4 if self.eight else self.rows * self.colors) + self.phase

    def compressed(self, link: Tensor, precision: Precision = Precision.DOUBLE) -> Tensor:
        numbers = encoded(link, precision.epsilon) if self.eight else link[: self.rows].ravel()
        if not self.phase:
            return numbers
        special = completed(link[:-1])[-1]
        return np.array([*numbers, dot(special, link[-1]) / norm2(special)])

    def rebuilt(self, numbers: Tensor) -> Tensor:
        stored = numbers[: len(numbers) - self.phase]
        rows = decoded(stored) if self.eight else stored.reshape(self.rows, self.colors)
        link = completed(
            np.concatenate([narrowed(rows[:1]), rows[1:]]) if self.colors > 2 else rows
        )
        if self.phase:
            link[-1] = settled(link[-1] * numbers[-1])
        return link


@dataclass(frozen=True)
class HopLinks:
    array: SiteArray
    form: Form
    length: int
    unit_in_time: bool

    def carry(self, site: Site, number: int, vectors: Tensor) -> Tensor:
        """Traced: link `number` times each colour vector of vectors[..., colour]."""

        def product() -> Tensor:
            numbers = site.load(self.array, column=0, part=number, once=True)
            return vectors @ self.form.rebuilt(numbers).T

        mu, sign = DIRECTIONS[number]
        if mu != _TIME or not self.unit_in_time:
            return product()
        carried = Variable(vectors)
        with when(site.wraps(mu, sign * self.length)):
            carried.set(product())
        result: Tensor = carried.get()
        return result


def _count_inexact(site: Site, links: SiteArray) -> None:
    link = site.load(links)
    forms = [Form(len(link), len(link) - 1, phase) for phase in (False, True)]
    errors = [
        norm2([form.rebuilt(form.compressed(u))[-1] - u[-1] for u in (link, adjoint(link))])
        for form in forms
    ]
    errors.append(norm2(settled(link @ adjoint(link) - np.eye(len(link)))) * (1 / len(link)))
    inner_time_link = site.column.equals(_TIME) & site.wraps(_TIME, 1).equals(0)
    errors.append(where(inner_time_link, norm2(link - np.eye(len(link))), 0))
    for precision in Precision:
        site.add(*(where(e < (_ROUNDINGS_ALLOWED * precision.epsilon) ** 2, 0, 1) for e in errors))


def _exactness(links: LinkField) -> dict[Precision, list[bool]]:
    """For all links: the last row follows, follows up to a factor; unitary; temporal gauge."""
    steps = [
        links.lattice.bind(_count_inexact, parity, 4, Precision.DOUBLE, half)
        for parity, half in enumerate(links.halves)
    ]
    exact = total(links.lattice, *steps).sum(0).reshape(len(Precision), -1) == 0
    return dict(zip(Precision, exact.tolist(), strict=True))


def _collect(
    site: Site, out: SiteArray, links: Surroundings, form: Form, precision: Precision, length: int
) -> None:
    for number, step in enumerate(DIRECTIONS):
        link = settled(path_product(site, links, [step] * length))
        site.store(out, form.compressed(link, precision), part=number)


def _build(links: LinkField, form: Form, precision: Precision, length: int) -> list[SiteArray]:
    lattice, exact = links.lattice, Record((len(DIRECTIONS), form.numbers))
    lattice.placement.require_memory(2 * lattice.bytes_per_parity(exact), "the operator's links")
    halves, rounding = [], precision if form.eight else Precision.DOUBLE
    for parity in PARITIES:
        out, around = lattice.empty(exact), links.around(parity, length, 2 if length == 1 else 1)
        lattice.bind(_collect, parity, 1, Precision.DOUBLE, out, around, form, rounding, length)()
        halves.append(out if precision is Precision.DOUBLE else converted(lattice, out, precision))
    return halves


def hop_links(
    links: LinkField, parity: int, precision: Precision, savings: Savings, length: int = 1
) -> HopLinks:
    derived, colors = partial(links.derived.get, links.version), links.colors
    special, scaled, unitary, temporal = derived("exactness", partial(_exactness, links))[precision]
    form = Form(colors, colors)
    if savings.compress and (special or scaled):
        eight = (
            colors == 3 and precision is not Precision.HALF and links.lattice.device.shrinks_links
        )
        form = Form(colors, colors - 1, not special, eight and unitary)
    halves = derived((form, precision, length), partial(_build, links, form, precision, length))
    return HopLinks(halves[parity], form, length, temporal and savings.skip_unit_links)
