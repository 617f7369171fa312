"""Benchmark cases for smearing, flow, sources, contractions and files."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from distqcd.bench.measurements import Bench, Result
from distqcd.bench.timing import median_seconds
from distqcd.dirac.wilson import Wilson
from distqcd.fields.quark_field import QuarkField
from distqcd.gauge.field import GaugeField
from distqcd.gauge.fixing import GaugeFixing
from distqcd.gauge.flow import Flow
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.gauge.polyakov import polyakov_loop
from distqcd.gauge.projected_smearing import APE, HYP
from distqcd.gauge.stout import Stout
from distqcd.gauge.wilson_loops import wilson_loops
from distqcd.io.reading import load
from distqcd.io.writing import save
from distqcd.kernels.device import Call
from distqcd.measure.energy import gauge_observables
from distqcd.measure.kinematics import MESONS
from distqcd.measure.mesons import meson_correlators, mesons
from distqcd.measure.nucleon import nucleon
from distqcd.measure.quark_smearing import QuarkSmearing
from distqcd.measure.sequential import nucleon_sequential_source, sequential_source
from distqcd.measure.sources import gaussian_source, noise_source, wall_source
from distqcd.measure.traces import trace_estimate

# Bytes of one link, of its algebra element and of a propagator's site.
_LINK, _ALGEBRA, _PROPAGATOR = 144, 64, 2304
_MOMENTA = list(itertools.product((-1, 0, 1), repeat=3))
_SMEARING_STEPS = 10


def _flow_step(links: GaugeField, action: str) -> Call:
    flow = Flow(links, action, step=0.01)
    return lambda: flow.advance_to(flow.time + 0.01)


def _propagator(links: GaugeField) -> QuarkField:
    return gaussian_source(Wilson(links, kappa=0.1), seed=1, columns=12)


# What prepares each call, and the bytes per site that its passes read and write.
Task = tuple[Callable[[GaugeField], Call], float]
_FLOW_BYTES = 4 * (6 * _LINK + 4 * _ALGEBRA)
GAUGE_TASKS: dict[str, Task] = {
    "sweep-heatbath": (
        lambda u: partial(heatbath, u, 6.0, seed=1, sweep=10, overrelaxation=0),
        20 * _LINK,
    ),
    "sweep-overrelax": (lambda u: partial(overrelax, u), 20 * _LINK),
    "smear-stout": (lambda u: partial(Stout(0.1), u), 8 * _LINK),
    "smear-ape": (lambda u: partial(APE(0.5), u), 8 * _LINK),
    "smear-hyp": (lambda u: partial(HYP(), u), 64 * _LINK),
    "flow-wilson": (partial(_flow_step, action="wilson"), _FLOW_BYTES),
    "flow-symanzik": (partial(_flow_step, action="symanzik"), _FLOW_BYTES),
    "flow-observables": (lambda u: partial(gauge_observables, u), 4 * _LINK),
    "loops-wilson": (lambda u: partial(wilson_loops, u, 4, 4), (16 * 13 + 4 * 15) * _LINK),
    "loops-polyakov": (lambda u: partial(polyakov_loop, u), _LINK),
    "fix-landau": (lambda u: GaugeFixing(u, 4).sweep, 11 * _LINK),
}
QUARK_TASKS: dict[str, Task] = {
    "source-wall": (lambda u: partial(wall_source, Wilson(u, kappa=0.1)), _PROPAGATOR),
    "source-noise": (
        lambda u: partial(noise_source, Wilson(u, kappa=0.1), seed=1, dilution="spin color"),
        _PROPAGATOR,
    ),
    "source-sequential": (lambda u: partial(sequential_source, _propagator(u), 1), _PROPAGATOR),
    "source-sequential-nucleon": (
        lambda u: partial(nucleon_sequential_source, _propagator(u), 1, "u"),
        _PROPAGATOR,
    ),
    "smear-quarks": (
        lambda u: partial(QuarkSmearing(u, 1.0, _SMEARING_STEPS), _propagator(u)),
        _SMEARING_STEPS * (2 * _PROPAGATOR + 3 * _LINK),
    ),
    "contract-mesons": (lambda u: partial(mesons, _propagator(u)), _PROPAGATOR),
    "contract-momenta": (
        lambda u: partial(meson_correlators, _propagator(u), MESONS, _MOMENTA),
        _PROPAGATOR,
    ),
    "contract-nucleon": (lambda u: partial(nucleon, _propagator(u)), _PROPAGATOR),
    "contract-traces": (
        lambda u: partial(trace_estimate, _propagator(u), _propagator(u), MESONS),
        2 * _PROPAGATOR,
    ),
}


def timed(bench: Bench, lattice: str, *, task: Task) -> Result:
    (prepare, site_bytes), links = task, bench.generated_field(lattice, 10)
    seconds = median_seconds(links.lattice.placement, prepare(links))
    floor = site_bytes * links.lattice.local_volume / bench.bytes_per_second
    return {"seconds": seconds, "share_of_floor": floor / seconds}


def read_file(bench: Bench, lattice: str, *, format: str) -> Result:
    """With every check, from the page cache. All ranks must see the working directory."""
    links = bench.generated_field(lattice, 0)
    comm = links.lattice.comm
    with ExitStack() as stack:
        folder = comm.on_root(lambda: stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        save(links, path := Path(folder, "field"), format=format)
        seconds = median_seconds(links.lattice.placement, partial(load, path, **bench.placement))
        size = comm.on_root(lambda: path.stat().st_size)
    return {"seconds": seconds, "gb_per_s_and_rank": size / comm.size / seconds / 1e9}
