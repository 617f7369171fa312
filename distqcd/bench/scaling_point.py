"""What a scaling study measures on one launch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from distqcd.bench.cases import SHORT_TRAJECTORY, WILSON_HOP
from distqcd.bench.dynamics import trajectory_from
from distqcd.bench.machine import describe
from distqcd.bench.measurements import Bench, MakeOperator, Result, hop, hop_with_breakdown
from distqcd.bench.self_test import passes, self_test
from distqcd.bench.timing import elapsed, spread
from distqcd.comm.console import without_progress
from distqcd.dirac.wilson import Clover
from distqcd.errors import SetupError
from distqcd.fields.precision import Precision
from distqcd.gauge.field import GaugeField
from distqcd.hmc.quarks import Quarks
from distqcd.inversion.solve import solve
from distqcd.measure.sources import point_source

PHASES = "pack", "interior", "wait", "exterior", "sums"
_SOLVES = 3


@dataclass(frozen=True)
class Work:
    """What every point does. `placement` holds the keywords of `Lattice`."""

    kappa: float
    csw: float
    columns: int
    sweeps: int
    trajectory: bool
    placement: dict[str, Any]

    @property
    def make(self) -> MakeOperator:
        return partial(Clover, kappa=self.kappa, csw=self.csw)


def time_hop(work: Work, lattice: str, *, split: bool, **placement: Any) -> Result:
    """Per column, in fp32."""
    bench, measure = Bench(work.placement | placement, 1.0), hop_with_breakdown if split else hop
    return measure(bench, lattice, **WILSON_HOP, precision=Precision.SINGLE, columns=work.columns)


def time_solve(work: Work, links: GaugeField) -> Result:
    """The solution's norm is the same on every grid."""
    operator = work.make(links)
    source, figures = 1 * point_source(operator)[: work.columns], Result()

    def run() -> None:
        solution = solve(operator, source, method="krylov")
        figures.update(iterations=solution.iterations.mean(), residual=solution.residuals.max())
        figures["half"] = "half" in solution.methods[0]

    with without_progress():
        figures["solution_norm"] = solve(operator, source, method="krylov").norm().sum()
        samples = [elapsed(links.lattice.placement, run) for _ in range(_SOLVES)]
    return {"solve_seconds": median(samples), "solve_spread": spread(samples), **figures}


def measure_point(work: Work, lattice: str) -> Result:
    """Collective."""
    links = Bench(work.placement, 1.0).generated_field(lattice, work.sweeps)
    sites = links.lattice
    if not passes(checked := self_test(sites.grid, work.placement)):
        raise SetupError(f"the self-test failed on this grid ({checked}): run distqcd doctor")
    hopped = time_hop(work, lattice, split=any(sites.partitioned))
    result = {
        "device": sites.device.description,
        "transport": sites.placement.describe_transport() if any(sites.partitioned) else None,
        "ranks_per_gpu": int(sites.comm.max(sites.placement.sharing))
        if sites.device.kind == "gpu"
        else None,
        "hop_seconds": hopped["seconds"],
        "hop_spread": hopped["spread"],
        "hop_gflops": hopped["gflops"],
        **{f"hop_{name}": hopped.get(name) for name in ("overlap_on", "overlap_off", *PHASES)},
        **time_solve(work, links),
        "plaquette": links.plaquette(),
        "hop_error": checked["hop_error"],
        "machine": describe(sites.placement),
    }
    del result["half"]
    if work.trajectory:
        moved = trajectory_from(links, sea=lambda u: [Quarks(work.make(u))], **SHORT_TRAJECTORY)
        result |= {"trajectory_seconds": moved["seconds"], "trajectory_dH": moved["dH"]}
    return result
