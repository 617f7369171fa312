"""What the benchmark cases measure. Each returns `seconds` and what else explains them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from distqcd.bench.timing import elapsed, median_seconds
from distqcd.comm.console import progress
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.fields.blas import converted
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import Sink, Store
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.gauge.temporal import temporal_gauge
from distqcd.inversion.solve import solve
from distqcd.kernels.arguments import arrays_in
from distqcd.measure.sources import gaussian_source, point_source

Result = dict[str, Any]
MakeOperator = Callable[[GaugeField], DiracOperator]
_BETA, _SWEEPS = {3: 6.0, 2: 2.4}, 300


@dataclass
class Bench:
    """What the cases of one run share."""

    placement: dict[str, Any]
    bytes_per_second: float
    _ensemble: dict[tuple[str, int, int], GaugeField] = field(default_factory=dict)

    def generated_field(
        self, lattice: str, sweeps: int, colors: int = 3, seed: int = 1, **placement: Any
    ) -> GaugeField:
        links = GaugeField.random(lattice, colors, seed=seed, **{**self.placement, **placement})
        with progress(sweeps, f"generating field {seed}") as bar:
            for sweep in range(sweeps):
                heatbath(links, _BETA[colors], seed=seed, sweep=sweep)
                bar.update()
        return links

    def quenched_field(self, lattice: str, colors: int, seed: int) -> GaugeField:
        self._ensemble = {key: kept for key, kept in self._ensemble.items() if key[0] == lattice}
        if (key := (lattice, colors, seed)) not in self._ensemble:
            self._ensemble[key] = self.generated_field(lattice, _SWEEPS, colors, seed)
        return self._ensemble[key].copy()


def hop(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    flops: int,
    precision: Precision,
    columns: int,
    temporal: bool = False,
    **placement: Any,
) -> Result:
    """T^-1 H from the odd sites to the even ones, per column."""
    links = bench.generated_field(lattice, 0, **placement)
    operator = make(temporal_gauge(links)(links) if temporal else links)
    noise, sites = gaussian_source(operator, seed=1, columns=columns), operator.lattice

    def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
        inverse = operator.site_matrix(parity, halves[ODD].record.precision, inverse=True)
        return operator.bind_hop(parity, halves[ODD], sink, then=inverse)

    exact, rounded = (
        operator.evaluate(noise[0], each, bind, (EVEN,)) for each in (Precision.DOUBLE, precision)
    )
    halves = tuple(converted(sites, half, precision) for half in noise.halves)
    seconds = median_seconds(sites.placement, bind(EVEN, halves, Store(halves[EVEN])))
    touched = (
        halves,
        operator.hop(EVEN, precision, 1.0),
        operator.site_matrix(EVEN, precision, inverse=True),
    )
    floor = sum(array.nbytes for array in arrays_in(touched)) / bench.bytes_per_second
    return {
        "seconds": seconds / columns,
        "gflops": flops * columns * sites.volume / 2 / seconds / 1e9,
        "share_of_floor": floor / seconds,
        "error": (rounded - exact).norm() / exact.norm(),
    }


def _one_solve(links: GaugeField, make: MakeOperator, columns: int | None) -> Result:
    operator, placement = make(links), links.lattice.placement
    source = point_source(operator)
    source = source if columns is None else 1 * source[:columns]
    solve(operator, source)
    placement.device.held_bytes(trim=True)
    figures: Result = {}

    def run() -> None:
        solution = solve(operator, source)
        figures.update(iterations=solution.iterations.mean(), residual=solution.residuals.max())

    figures["seconds"] = elapsed(placement, run)
    figures["memory_gb"] = placement.device.held_bytes() / 1e9
    figures["fp32_iterations"] = solve(operator, source, precision="fp32").iterations.mean()
    return figures


def propagator(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    seeds: tuple[int, ...],
    columns: int | None = None,
    colors: int = 3,
) -> Result:
    """`solve` with its defaults, from a point, on a quenched field for each seed."""
    runs = [
        _one_solve(bench.quenched_field(lattice, colors, seed), make, columns) for seed in seeds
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


def sweep(bench: Bench, lattice: str, *, reflecting: bool) -> Result:
    links = bench.generated_field(lattice, 10)
    update = partial(heatbath, links, _BETA[3], seed=1, sweep=10, overrelaxation=0)
    call = partial(overrelax, links) if reflecting else update
    return {"seconds": median_seconds(links.lattice.placement, call)}
