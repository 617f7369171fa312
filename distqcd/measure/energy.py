"""Energy density, topological charge and plaquette, by time slice and along the flow."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from distqcd.comm.console import progress
from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.sums import Floats, total_by_time
from distqcd.gauge.algebra import coefficients
from distqcd.gauge.field import GaugeField, require_special
from distqcd.gauge.field_strength import clover_leaves
from distqcd.gauge.flow import STEP, Flow
from distqcd.gauge.paths import plane_directions
from distqcd.kernels.numbers import dot, norm2, settled
from distqcd.parameters import real_number

_MOST_MEASUREMENTS, _ADAPTIVE_MEASUREMENTS = 100_000, 50


def _dual_planes(site: Site, links: Surroundings) -> None:
    """For a plane in space and the one in time that is dual to it."""
    strengths = []
    for plane in (site.column, 5 - site.column):
        leaves = clover_leaves(site, links, *plane_directions(plane), special=True)
        first = next(leaves)
        site.add(np.trace(first).real)
        strength = settled(coefficients(first))
        for leaf in leaves:
            strength = settled(strength + coefficients(leaf))
        strengths.append(strength)
    site.add(*map(norm2, strengths), dot(*strengths))


def gauge_observables(links: GaugeField) -> dict[str, Any]:
    """`energy`, `charge` and `plaquette`, each also `_by_time`. Collective.

    Energy and plaquette also come as `_spatial` and `_temporal`. With open boundaries, the energy
    and the charge leave out the first and last slice, and the plaquettes in those count half.
    """
    require_special(links, "the energy density", allow_open=True)
    lattice, extent = links.lattice, links.lattice.shape[3]
    steps = [
        lattice.bind(_dual_planes, p, 3, Precision.DOUBLE, links.around(p), tuned=True)
        for p in PARITIES
    ]
    sums, sites = total_by_time(lattice, *steps), lattice.volume / extent
    inner, spatial, temporal = np.ones((3, extent))
    if links.open_in_time:
        inner[[0, -1]], spatial[[0, -1]], temporal[-1] = 0, 0.5, 0
    # F is a quarter of the leaves, and -tr F F twice the sum of its squared coefficients.
    plaquettes = sums[:, :2].sum(0) / (3 * links.colors * sites)
    energies = sums[:, 2:4].sum(0) / (8 * sites) * inner
    charges = np.array([1, -1, 1]) @ sums[:, 4] / (32 * math.pi**2) * inner
    energy = energies.sum(1) / max(1, inner.sum())
    plaquette = (plaquettes * [spatial, temporal]).sum(1) / spatial.sum()
    return {
        "energy": energy.sum(),
        "energy_spatial": energy[0],
        "energy_temporal": energy[1],
        "energy_by_time": energies.sum(0),
        "charge": charges.sum(),
        "charge_by_time": charges,
        "plaquette": plaquette.mean(),
        "plaquette_spatial": plaquette[0],
        "plaquette_temporal": plaquette[1],
        "plaquette_by_time": (plaquettes[0] + plaquettes[1]) / (1 + temporal),
    }


def flow_times(time: float, step: float, every: float | None, *, adaptive: bool) -> Floats:
    if every is None:
        every = max(step, time / _ADAPTIVE_MEASUREMENTS) if adaptive else step
    time, every = real_number(time, "the flow time"), real_number(every, "the interval")
    if not 0 <= time <= every * _MOST_MEASUREMENTS or every <= 0:
        raise InputError(
            f"a flow to the time {time:g} cannot be measured every {every:g}: both must be"
            f" positive, and the limit is {_MOST_MEASUREMENTS} measurements"
        )
    return np.append(np.arange(math.ceil(time / every - 1e-9)) * every, time)


def flow(
    links: GaugeField,
    time: float,
    action: str = "wilson",
    *,
    step: float = STEP,
    tolerance: float | None = None,
    every: float | None = None,
) -> dict[str, Floats]:
    """`gauge_observables` at the flow times `t`, from 0 to `time`. Collective.

    They are measured after each step or, if the step adapts to a `tolerance`, 50 times.
    """
    flowing = Flow(links, action, step=step, tolerance=tolerance)
    times, rows = flow_times(time, step, every, adaptive=tolerance is not None), []
    links.lattice.comm.require_same(time=time, every=every)
    with progress(len(times), "flowing", unit="measurement") as bar:
        for each in times:
            rows.append(gauge_observables(flowing.advance_to(each)))
            bar.update()
    return {"t": times, **{name: np.array([row[name] for row in rows]) for name in rows[0]}}
