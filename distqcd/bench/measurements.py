"""What the benchmark cases measure. Each returns `seconds` and what else explains them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median
from typing import Any

from distqcd.bench.timing import elapsed, median_seconds, spread, step_samples
from distqcd.comm.console import progress
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.fields.blas import bind_norm2, converted
from distqcd.fields.faces import HaloStencil
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import Sink, Store
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import bind_fold
from distqcd.fields.transfer import import_local
from distqcd.gauge.field import GaugeField
from distqcd.gauge.heatbath import heatbath
from distqcd.gauge.temporal import temporal_gauge
from distqcd.inversion.solve import solve
from distqcd.kernels.arguments import arrays_in
from distqcd.kernels.program import Thread
from distqcd.measure.sources import gaussian_source, point_source

Result = dict[str, Any]
MakeOperator = Callable[[GaugeField], DiracOperator]
_BETA, _SWEEPS = {3: 6.0, 2: 2.4}, 300


@dataclass
class Bench:
    """What the cases of one run share."""

    placement: dict[str, Any]
    bytes_per_second: float
    hop_columns: int | None = None
    # What has run once already, so that its kernels are compiled.
    warm: set[object] = field(default_factory=set)
    _ensemble: dict[tuple[str, int, int], Any] = field(default_factory=dict)

    def generated_field(
        self, lattice: str, sweeps: int, colors: int = 3, seed: int = 1, **placement: Any
    ) -> GaugeField:
        links = GaugeField.random(lattice, colors, seed=seed, **{**self.placement, **placement})
        with progress(sweeps, f"generating field {seed}") as bar:
            for sweep in range(sweeps):
                heatbath(links, _BETA[colors], seed=seed, sweep=sweep)
                bar.update()
        return links

    def quenched_field(self, lattice: str, colors: int, seed: int, **placement: Any) -> GaugeField:
        """Kept on the host between cases, so that it does not count towards their memory."""
        self._ensemble = {key: kept for key, kept in self._ensemble.items() if key[0] == lattice}
        links = GaugeField.unit(lattice, colors, **{**self.placement, **placement})
        if (key := (lattice, colors, seed)) not in self._ensemble:
            made = self.generated_field(lattice, _SWEEPS, colors, seed)
            self._ensemble[key] = made.lattice.device.to_host(made.local)
        import_local(links.lattice, links.halves, self._ensemble[key], column_first=False)
        return links


def hop(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    flops: int,
    precision: Precision,
    columns: int,
    temporal: bool = False,
    phases: bool = False,
    **placement: Any,
) -> Result:
    """T^-1 H from the odd sites to the even ones, per column."""
    links, columns = bench.generated_field(lattice, 0, **placement), bench.hop_columns or columns
    operator = make(temporal_gauge(links)(links) if temporal else links)
    noise, sites = gaussian_source(operator, seed=1, columns=columns), operator.lattice

    def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
        inverse = operator.site_matrix(parity, halves[ODD].record.precision, inverse=True)
        return operator.bind_hop(parity, halves[ODD], sink, then=inverse)

    halves = tuple(converted(sites, half, precision) for half in noise.halves)
    step = bind(EVEN, halves, Store(halves[EVEN]))
    seconds = median(timings := step_samples(sites.placement, step))
    # The last column, since its indices are the largest.
    exact = operator.evaluate(noise[-1], Precision.DOUBLE, bind, (EVEN,))
    rounded = exact.zeros_like()
    rounded.set_from_vector(halves[EVEN][-1:], (EVEN,))
    touched = (
        halves,
        operator.hop(EVEN, precision, 1.0),
        operator.site_matrix(EVEN, precision, inverse=True),
    )
    floor = sum(array.nbytes for array in arrays_in(touched)) / bench.bytes_per_second
    parts = _phases(sites, step, halves[EVEN]) if phases else {}
    return {
        "seconds": seconds / columns,
        "spread": spread(timings),
        "gflops": flops * columns * sites.volume / 2 / seconds / 1e9,
        "share_of_floor": floor / seconds,
        "error": (rounded - exact).norm() / exact.norm(),
        **{name: each / columns for name, each in parts.items()},
    }


def _discard(_thread: Thread) -> None:
    pass


def face_bytes(local: Sequence[int], mu: int) -> int:
    """What one column of an fp32 Wilson hop sends through one face."""
    half_spinor = Record((2, 3), Precision.SINGLE)
    return half_spinor.nbytes * math.prod(local) // local[mu] // 2


def hop_with_breakdown(bench: Bench, lattice: str, **options: Any) -> Result:
    """A hop with halos: by default, with overlap, without, and each phase of it alone."""
    result = hop(bench, lattice, **options)
    with_overlap, without = (
        hop(bench, lattice, overlap=each, phases=each, **options) for each in (True, False)
    )
    return {
        **with_overlap,
        **result,
        "overlap_on": with_overlap["seconds"],
        "overlap_off": without["seconds"],
    }


def _phases(lattice: Lattice, step: Step, result: SiteArray) -> Result:
    """`wait` is the exchange, and `sums` takes a norm from its partial sums to all ranks."""
    (stencil,) = step.calls
    assert isinstance(stencil, HaloStencil)
    norm = bind_norm2(lattice, result)
    norm()
    steps = {
        "pack": stencil.pack,
        "interior": stencil.interior or Step(),
        "wait": replace(step, calls=(stencil.buffers.start, stencil.buffers.finish)),
        "exterior": stencil.exterior,
        "sums": bind_fold(lattice, Step(partials=norm.partials), _discard),
    }
    return {name: median(step_samples(lattice.placement, each)) for name, each in steps.items()}


def _one_solve(links: GaugeField, make: MakeOperator, columns: int | None) -> Result:
    operator, placement = make(links), links.lattice.placement
    source = point_source(operator)
    source = source if columns is None else 1 * source[:columns]
    krylov = partial(solve, operator, source, method="krylov")
    krylov(tolerance=1e-3)  # Builds the operator's fields and the kernels.
    figures: Result = {}

    def run() -> None:
        solution = krylov()
        figures.update(iterations=solution.iterations.mean(), residual=solution.residuals.max())

    placement.device.held_bytes(trim=True)
    once = elapsed(placement, run)
    figures["memory_gb"] = placement.device.held_bytes() / 1e9
    figures["seconds"] = median(elapsed(placement, run) for _ in range(5 if once < 0.1 else 1))
    figures["fp32_iterations"] = figures["iterations"]
    if operator.suits_bicgstab:  # The others start in fp32 anyway.
        figures["fp32_iterations"] = krylov(precision="fp32").iterations.mean()
    return figures


def propagator(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    seeds: tuple[int, ...],
    columns: int | None = None,
    colors: int = 3,
    **placement: Any,
) -> Result:
    """`solve` by Krylov methods, from a point, on a quenched field for each seed."""
    runs = [
        _one_solve(bench.quenched_field(lattice, colors, seed, **placement), make, columns)
        for seed in seeds
    ]
    return {
        **{
            key: fmean(run[key] for run in runs)
            for key in ("seconds", "iterations", "fp32_iterations")
        },
        **{key: max(run[key] for run in runs) for key in ("residual", "memory_gb")},
        "seconds_by_seed": [run["seconds"] for run in runs],
    }


def fatten(bench: Bench, lattice: str, *, make: Callable[[GaugeField], Staggered]) -> Result:
    """Fat and long links, from scratch."""
    operator = make(bench.generated_field(lattice, 10))

    def build() -> None:
        operator.links.version += 1
        operator.fat_links()
        operator.long_links()

    return {"seconds": median_seconds(operator.lattice.placement, build)}
