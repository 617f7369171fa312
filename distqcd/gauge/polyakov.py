"""The Polyakov loop, without boundary phases or chemical potential."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from distqcd.comm.grid import AXES
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Location, Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.control import Variable, loop
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Real


def _cross_sub_lattice(
    site: Site, out: SiteArray, lines: Surroundings | None, links: tuple[SiteArray, ...], mu: int
) -> None:
    """From the first slice, carry on any line that ended just before, to the last slice."""
    extent, stride = site.geometry.extents[mu], site.geometry.strides[mu]

    def at(steps: Int) -> Location:
        return Location(site.index + (steps * stride if mu else steps >> 1))

    line = Variable(
        lines.load(site, 0, [(mu, -1)]) if lines else np.eye(out.record.shape[0], dtype=complex)
    )
    with loop(extent >> 1) as pair:
        for k, half in enumerate(links):
            line.set(line.get() @ site.load(half, at(2 * pair + k), column=mu))
    site.store(out, line.get(), at(extent - 1))


def _trace_at_zero(site: Site, lines: Surroundings, first_rank: Real, mu: int) -> None:
    at_zero = site.by_ranks_crossed(mu, -1, (0, first_rank))
    site.add(np.trace(lines.load(site, 0, [(mu, -1)])) * at_zero)


def _first_slices(lattice: Lattice, mu: int) -> list[Array]:
    on_it = (lattice.layout.coordinates(parity)[mu] == 0 for parity in PARITIES)
    return [lattice.device.upload(np.flatnonzero(each).astype(np.int32)) for each in on_it]


def polyakov_loop(links: GaugeField, direction: str = "t") -> complex:
    """The mean of tr / N of the product of the links around the lattice. Collective."""
    if direction not in tuple(AXES):
        raise InputError(f"the direction is x, y, z or t, not {direction!r}")
    require_gauge_field(links, f"the Polyakov loop in {direction}", allow_open=direction != "t")
    lattice, mu = links.lattice, AXES.index(direction)
    slices = lattice.plan(("first slice", mu), partial(_first_slices, lattice, mu))

    def bind(function: Callable[..., None], parity: int, *arguments: object) -> Step:
        return lattice.bind(
            function, parity, 1, Precision.DOUBLE, *arguments, mu, sites=slices[parity]
        )

    def extended(lines: LinkField | None) -> LinkField:
        longer = LinkField(lattice, links.colors, 1)
        for p in PARITIES:
            halves = links.halves[p], links.halves[1 - p]
            bind(_cross_sub_lattice, p, longer.halves[1 - p], lines and lines.around(p), halves)()
        return longer

    lines = extended(None)
    for _ in range(lattice.shape[mu] // lattice.layout.extents[mu] - 1):
        lines = extended(lines)
    first_rank = float(lattice.position[mu] == 0)
    steps = [bind(_trace_at_zero, p, lines.around(p), first_rank) for p in PARITIES]
    return complex(*total(lattice, *steps)[0]) * lattice.shape[mu] / (links.colors * lattice.volume)
