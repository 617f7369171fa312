"""What a chain records after each trajectory."""

from __future__ import annotations

from typing import Any

from distqcd.comm.console import without_progress
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import random_stream
from distqcd.gauge.polyakov import polyakov_loop
from distqcd.hmc.sampler import HMC, Trajectory
from distqcd.measure.condensates import condensates


def observables(hmc: HMC, noise: int) -> dict[str, float]:
    """Those of the second and later quarks end in their number."""
    links, lattice = hmc.links, hmc.links.lattice
    planes, loop = links.plaquettes(), polyakov_loop(links)
    found = {
        **(hmc.gauge.loops(links) if len(hmc.gauge.weights) > 1 else {}),
        "plaquette": planes.mean(),
        "plaquette_spatial": planes[:3].mean(),
        "plaquette_temporal": planes[3:].mean(),
        "polyakov": loop.real,
        "polyakov_abs": abs(loop),
    }
    for number, quarks in enumerate(hmc.quarks if noise else (), 1):
        random = random_stream(lattice, hmc.seed, f"condensates {number}", hmc.trajectories)
        source = QuarkField.gaussian(lattice, quarks.operator.record, random, noise)
        with without_progress():
            estimates = condensates(quarks.operator, source, max_iterations=hmc.max_iterations)
        found |= {name + f"_{number}" * (number > 1): x.mean() for name, x in estimates.items()}
    return {name: float(value) for name, value in found.items()}


def history_row(
    trajectory: Trajectory, measured: dict[str, float], seconds: float
) -> dict[str, Any]:
    bounds = {
        f"spectrum_{end}_{number}": bound
        for number, pair in trajectory.spectra.items()
        for end, bound in zip(("low", "high"), pair, strict=True)
    }
    return {
        "trajectory": trajectory.number,
        "dH": trajectory.dH,
        "accepted": int(trajectory.accepted),
        "plaquette": measured["plaquette"],
        "seconds": round(seconds, 4),
        "thermalizing": int(trajectory.thermalizing),
        "steps": trajectory.steps,
        **measured,
        **bounds,
        **trajectory.reversal,
    }


def term_rows(trajectory: Trajectory) -> list[dict[str, Any]]:
    return [
        {
            "trajectory": trajectory.number,
            "term": name,
            **vars(cost),
            "seconds": round(cost.seconds, 6),
        }
        for name, cost in trajectory.costs.items()
    ]
