"""Benchmark cases for forces and whole trajectories."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from distqcd.bench.measurements import Bench, MakeOperator, Result
from distqcd.bench.timing import elapsed, median_seconds
from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.wilson_type import WilsonType
from distqcd.fields.layout import EVEN
from distqcd.gauge.action import GaugeAction
from distqcd.gauge.algebra import AlgebraField
from distqcd.gauge.field import GaugeField
from distqcd.gauge.pullback import Gradient
from distqcd.hmc.quarks import Quarks
from distqcd.hmc.sampler import HMC
from distqcd.measure.sources import gaussian_source


def gauge_force(bench: Bench, lattice: str, *, action: str) -> Result:
    """Added to the momenta."""
    links = bench.generated_field(lattice, 10)
    gauge, momenta = GaugeAction(action, beta=6.0), AlgebraField.zeros(links)
    return {
        "seconds": median_seconds(
            links.lattice.placement, lambda: gauge.add_gradient(links, 0.1, momenta)
        )
    }


def quark_force(bench: Bench, lattice: str, *, make: MakeOperator) -> Result:
    """From a solution on one parity to the momenta, with any log-determinant term."""
    operator = make(bench.generated_field(lattice, 10))
    momenta, x = AlgebraField.zeros(operator.links), gaussian_source(operator, seed=1)

    def force() -> None:
        gradient = Gradient(momenta)
        if isinstance(operator, WilsonType):
            schur = EvenOdd(operator)
            operator.add_gradient(gradient, schur.dagger.extend(schur @ x), schur.extend(x))
            operator.add_log_determinant_gradient(gradient, EVEN, 1.0)
        else:
            operator.add_gradient(gradient, operator @ x, x)
        gradient.finish()

    return {"seconds": median_seconds(operator.lattice.placement, force)}


def trajectory(
    bench: Bench, lattice: str, *, colors: int = 3, sweeps: int = 50, **options: Any
) -> Result:
    return trajectory_from(bench.generated_field(lattice, sweeps, colors), **options)


def trajectory_from(
    links: GaugeField,
    *,
    gauge: GaugeAction,
    sea: Callable[[GaugeField], list[Quarks]],
    **options: Any,
) -> Result:
    """`iterations` is per solve, and `solver_share` of the time."""
    warm_up = links.copy()
    HMC(warm_up, gauge, sea(warm_up), seed=1, length=1e-3, steps=1).trajectory()
    del warm_up
    hmc, done = HMC(links, gauge, sea(links), seed=1, thermalize=0, **options), []
    seconds = elapsed(links.lattice.placement, lambda: done.append(hmc.trajectory()))
    return {
        "seconds": seconds,
        "steps": hmc.steps,
        "iterations": sum(s.iterations for s in hmc.systems) / sum(s.solves for s in hmc.systems),
        "solver_share": sum(system.seconds for system in hmc.systems) / seconds,
        "dH": done[0].dH,
    }
