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
from distqcd.fields.blas import converted
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.linear import Sink, Store
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.inversion.solve import solve
from distqcd.kernels.arguments import arrays_in
from distqcd.measure.sources import gaussian_source, point_source

Result = dict[str, Any]
MakeOperator = Callable[[GaugeField], DiracOperator]
_BETA, _SWEEPS, _SEEDS = 6.0, 300, (1, 2, 3)


@dataclass
class Bench:
    """What the cases of one run share."""

    placement: dict[str, Any]
    bytes_per_second: float
    _ensemble: dict[tuple[str, int], GaugeField] = field(default_factory=dict)

    def hot_field(self, lattice: str, **placement: Any) -> GaugeField:
        return GaugeField.random(lattice, seed=1, **{**self.placement, **placement})

    def quenched_field(self, lattice: str, seed: int) -> GaugeField:
        self._ensemble = {key: kept for key, kept in self._ensemble.items() if key[0] == lattice}
        if (lattice, seed) not in self._ensemble:
            links = self._ensemble[lattice, seed] = GaugeField.random(
                lattice, seed=seed, **self.placement
            )
            with progress(_SWEEPS, f"generating field {seed}") as bar:
                for sweep in range(_SWEEPS):
                    heatbath(links, _BETA, seed=seed, sweep=sweep)
                    bar.update()
        return self._ensemble[lattice, seed].copy()


def hop(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    flops: int,
    precision: Precision,
    columns: int,
    **placement: Any,
) -> Result:
    """T^-1 H from the odd sites to the even ones, per column."""
    operator = make(bench.hot_field(lattice, **placement))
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
    bench: Bench, lattice: str, *, make: MakeOperator, columns: int | None = None
) -> Result:
    """`solve` with its defaults, from a point, on three quenched fields."""
    runs = [_one_solve(bench.quenched_field(lattice, seed), make, columns) for seed in _SEEDS]
    return {
        **{
            key: fmean(run[key] for run in runs)
            for key in ("seconds", "iterations", "fp32_iterations")
        },
        **{key: max(run[key] for run in runs) for key in ("residual", "memory_gb")},
        "seconds_by_seed": [run["seconds"] for run in runs],
    }


def sweep(bench: Bench, lattice: str, *, reflecting: bool) -> Result:
    links = bench.hot_field(lattice)
    for number in range(10):
        heatbath(links, _BETA, seed=1, sweep=number)
    update = partial(heatbath, links, _BETA, seed=1, sweep=10, overrelaxation=0)
    call = partial(overrelax, links) if reflecting else update
    return {"seconds": median_seconds(links.lattice.placement, call)}
