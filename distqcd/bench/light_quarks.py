"""Benchmark cases for multigrid and deflation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from distqcd.bench.measurements import Bench, MakeOperator, Result
from distqcd.bench.timing import elapsed
from distqcd.inversion.solve import set_up, solve
from distqcd.inversion.strategy import MethodLike
from distqcd.measure.sources import point_source


def _on_one_field(
    bench: Bench, lattice: str, seed: int, make: MakeOperator, method: MethodLike, compare: bool
) -> Result:
    operator = make(bench.quenched_field(lattice, 3, seed))
    placement, source, figures = operator.lattice.placement, point_source(operator), Result()

    def run(how: MethodLike) -> None:
        solution = solve(operator, source, method=how)
        figures.update(iterations=solution.iterations.mean(), residual=solution.residuals.max())

    if compare:
        solve(operator, source, method="krylov", tolerance=1e-2)
        figures["krylov_seconds"] = elapsed(placement, partial(run, "krylov"))
        figures["krylov_iterations"] = figures["iterations"]
    if (key := (lattice, repr(method), operator.action)) not in bench.warm:
        solve(operator, source, method=method, tolerance=1e-2)
        operator.gauge_field.setups.clear()
        operator.gauge_field.version += 1
        bench.warm.add(key)
    solve(operator, source[:1], method="krylov", tolerance=0.9)  # Builds the operator's fields.
    placement.device.held_bytes(trim=True)
    figures["setup_seconds"] = elapsed(placement, partial(set_up, operator, method))
    figures["memory_gb"] = placement.device.held_bytes() / 1e9
    placement.device.held_bytes(trim=True)
    figures["first_seconds"] = elapsed(placement, partial(run, method))
    figures["seconds"] = elapsed(placement, partial(run, method))
    figures["memory_gb"] = max(figures["memory_gb"], placement.device.held_bytes() / 1e9)
    return figures


def accelerated(
    bench: Bench,
    lattice: str,
    *,
    make: MakeOperator,
    method: MethodLike,
    seeds: Sequence[int] = (1,),
    compare: bool = False,
) -> Result:
    """A point propagator after its set-up. The first solve also allocates its vectors."""
    runs = [_on_one_field(bench, lattice, seed, make, method, compare) for seed in seeds]
    worst = "residual", "memory_gb"
    keys = sorted(runs[0], key=lambda key: key != "seconds")
    return {key: (max if key in worst else fmean)([run[key] for run in runs]) for key in keys}
