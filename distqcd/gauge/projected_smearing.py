"""APE and HYP smearing: a link plus its staples, projected back to SU(N)."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distqcd.comm.grid import AXES
from distqcd.errors import InputError
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import Census, GaugeField, require_special
from distqcd.gauge.group import special_part
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.paths import staple_pair
from distqcd.gauge.stout import require_smearing
from distqcd.kernels.control import Variable, summed, when
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Real, Tensor, settled
from distqcd.parameters import real_number

# A pair of staples: its sideways direction, and the columns of its side and middle links.
Staple = tuple[int, int, int]
_SIDEWAYS = list(itertools.permutations(range(4), 2))
_ROW = 11


def _smear(
    site: Site, out: SiteArray, thin: SiteArray, links: Surroundings, table: Pointer, alpha: Real
) -> None:
    row = table + site.column * _ROW
    mu, count = row[0], row[1]

    def staples(k: Int) -> Tensor:
        nu, side, middle = (row[3 * k + 2 + i] for i in range(3))
        columns = dict(enumerate((links, column) for column in (side, middle, side)))
        return staple_pair(site, links, mu, nu, replaced=columns, special=True)

    link = Variable(site.load(thin, column=mu))
    with when(count >= 1):
        total = summed(count, np.zeros(out.record.shape, complex), staples)
        mixed = link.get() * (1 - alpha) + total * (alpha / Real.of(2 * count))
        link.set(special_part(settled(mixed)))
    site.store(out, link.get())


def _fill(
    out: LinkField,
    thin: GaugeField,
    links: LinkField,
    alpha: float,
    columns: Sequence[tuple[int, Sequence[Staple]]],
) -> None:
    """Each column has a direction, whose `thin` link it mixes with staples of `links`."""
    rows = [np.resize([mu, len(staples), *np.ravel(staples)], _ROW) for mu, staples in columns]
    table = out.lattice.device.upload(np.array(rows, np.int32))
    out.fill(_smear, lambda p: (thin.halves[p], links.around(p), table, float(alpha)), tuned=True)


def _repeated(
    links: GaugeField, steps: int, step: Callable[[GaugeField, GaugeField], None]
) -> GaugeField:
    require_special(links, "smearing")
    for _ in range(steps):
        step(out := GaugeField(links.lattice, links.colors), links)
        links = out
    links.census(Census())
    return links


def _require_weights(*alphas: float) -> None:
    for alpha in alphas:
        if not 0 <= real_number(alpha, "alpha") <= 1:
            raise InputError(f"smearing takes alpha from 0 to 1, not {alpha}")


@dataclass(frozen=True)
class APE:
    """(1 - alpha) U + alpha times the mean staple, among `directions`. Call it on a field."""

    alpha: float
    steps: int = 1
    directions: str = AXES

    def __post_init__(self) -> None:
        _require_weights(self.alpha)
        require_smearing(self.steps, self.directions)

    def _step(self, out: GaugeField, links: GaugeField) -> None:
        among = {AXES.index(axis) for axis in self.directions}
        columns = [
            (mu, [(nu, nu, mu) for nu in sorted(among - {mu}) if mu in among]) for mu in range(4)
        ]
        _fill(out, links, links, self.alpha, columns)

    def __call__(self, links: GaugeField) -> GaugeField:
        """A smeared copy. Collective."""
        return _repeated(links, self.steps, self._step)


@dataclass(frozen=True)
class HYP:
    """Hasenfratz and Knechtli's smearing (hep-lat/0103029), `alphas` outermost first."""

    alphas: tuple[float, float, float] = (0.75, 0.6, 0.3)
    steps: int = 1

    def __post_init__(self) -> None:
        if np.shape(self.alphas) != (3,):
            raise InputError(f"HYP smearing takes three alphas, not {self.alphas!r}")
        _require_weights(*self.alphas)
        require_smearing(self.steps, AXES)

    def _step(self, out: GaugeField, links: GaugeField) -> None:
        """Column (mu, nu) of the inner links is smeared along nu, and of the middle ones not."""
        inner, middle = (LinkField(links.lattice, links.colors, len(_SIDEWAYS)) for _ in range(2))

        def column(mu: int, nu: int) -> int:
            return _SIDEWAYS.index((mu, nu))

        def avoiding(mu: int, nu: int) -> list[Staple]:
            others = itertools.permutations(sorted({0, 1, 2, 3} - {mu, nu}))
            return [(rho, column(rho, eta), column(mu, eta)) for rho, eta in others]

        def last(mu: int) -> list[Staple]:
            return [(nu, column(nu, mu), column(mu, nu)) for nu in range(4) if nu != mu]

        _fill(inner, links, links, self.alphas[2], [(m, [(n, n, m)]) for m, n in _SIDEWAYS])
        _fill(middle, links, inner, self.alphas[1], [(m, avoiding(m, n)) for m, n in _SIDEWAYS])
        _fill(out, links, middle, self.alphas[0], [(mu, last(mu)) for mu in range(4)])

    def __call__(self, links: GaugeField) -> GaugeField:
        """A smeared copy. Collective."""
        return _repeated(links, self.steps, self._step)
