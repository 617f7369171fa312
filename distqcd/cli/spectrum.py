"""`distqcd spectrum`"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from distqcd.cli.actions import ACTIONS, operator_factory
from distqcd.cli.options import PATH, choice, common_options
from distqcd.cli.output import print_json, print_table
from distqcd.cli.plots import plot_effective_masses, require_plot_path
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import show
from distqcd.dirac.operator import DiracOperator
from distqcd.errors import ConvergenceError, DistqcdError, InputError
from distqcd.fields.precision import PRECISION_NAMES
from distqcd.gauge.field import GaugeField
from distqcd.inversion.solve import MAX_ITERATIONS, TOLERANCE, check_tolerance, solve
from distqcd.inversion.strategy import METHODS
from distqcd.io.reading import load
from distqcd.measure.effective_mass import (
    Estimate,
    effective_mass,
    jackknife,
    plateau,
    plateau_mass,
)
from distqcd.measure.mesons import mesons
from distqcd.measure.sources import point_source

Configuration = dict[str, Any]
_MESONS_PER_TABLE = 6


def _measure(operator: DiracOperator, solver: dict[str, Any]) -> Configuration:
    solution = solve(operator, point_source(operator), **solver)
    correlators = mesons(solution)
    return {
        "lattice": operator.lattice.shape,
        "plaquette": operator.links.plaquette(),
        "correlators": correlators,
        "effective_masses": {name: effective_mass(each) for name, each in correlators.items()},
        "iterations": solution.iterations.max(),
        "residual": solution.residuals.max(),
        "seconds": solution.seconds,
    }


def _measure_files(
    files: tuple[Path, ...],
    placement: dict[str, Any],
    make: Callable[[GaugeField], DiracOperator],
    solver: dict[str, Any],
) -> tuple[list[Configuration], list[str]]:
    """The results, and why the other files have none. One bad file does not stop the rest."""
    done: list[Configuration] = []
    failures: list[str] = []
    kinds: set[str] = set()
    with console.progress(len(files), "configurations", unit="file", hidden=len(files) == 1) as bar:
        for path in files:
            links = None  # Free the last field before the next is read.
            try:
                links = load(path, **placement)
                kind = f"SU({links.colors}) on {show(links.lattice.shape)}"
                if others := kinds - {kind}:
                    raise InputError(f"{path} is {kind}, but the files before are {others.pop()}")
                done.append({"file": str(path), **_measure(make(links), solver)})
                kinds.add(kind)
            except ConvergenceError as error:
                failures.append(f"{path}: {error}")
            except DistqcdError as error:
                failures.append(str(error))
            except KeyboardInterrupt:
                failures.append(f"interrupted at {path}")
                break
            bar.update()
    return done, list(dict.fromkeys(failures))


def _samples(done: list[Configuration]) -> dict[str, Any]:
    """correlator[configuration, t] for each meson, and for the rho's mean over directions."""
    samples = {
        name: np.array([each["correlators"][name] for each in done])
        for name in done[0]["correlators"]
    }
    return {**samples, "rho": np.mean([samples[f"rho_{axis}"] for axis in "xyz"], axis=0)}


def _print_tables(
    done: list[Configuration], curves: dict[str, Estimate], masses: dict[str, Estimate]
) -> None:
    shown = "file", "plaquette", "iterations", "residual", "seconds"
    print_table({key: [each[key] for each in done] for key in shown}, ["", ".8f", "", ".2e", ".3f"])
    samples, names = _samples(done), list(done[0]["correlators"])
    times = {"t": list(range(done[0]["lattice"][3]))}
    for first in range(0, len(names), _MESONS_PER_TABLE):
        means = {name: samples[name].mean(0) for name in names[first : first + _MESONS_PER_TABLE]}
        print_table({**times, **means}, ".6e")
    columns: dict[str, Any] = dict(times)
    for name, curve in curves.items():
        columns |= {name: samples[name].mean(0), f"m_eff {name}": curve.value}
        if len(done) > 1:
            columns[f"error {name}"] = curve.error
    print_table(columns)
    window = plateau(len(times["t"]))
    for name, (value, error) in masses.items():
        spread = f" +- {error:.4f}" if len(done) > 1 else ""
        found = f"{value:.4f}{spread}" if np.isfinite(value) else "none found"
        console.print(
            f"{name} mass: {found} (mean effective mass at t = {window[0]} to {window[-1]})"
        )


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@click.option("--action", required=True, type=choice(*ACTIONS))
@click.option("--kappa", type=float, help="The hopping parameter.")
@click.option(
    "--mass", type=float, help="The bare mass, in place of --kappa: M is then divided by 2 kappa."
)
@click.option("--csw", type=float, help="The clover coefficient, 1 at tree level.")
@click.option(
    "--boundary",
    default="antiperiodic",
    help="antiperiodic (in time), periodic, or four phases: 1,1,0.6+0.8j,-1.",
)
@click.option("--tolerance", type=float, default=TOLERANCE, help="For the true relative residual.")
@click.option("--solver", type=choice(*METHODS), default="auto")
@click.option(
    "--precision",
    type=choice("auto", *PRECISION_NAMES),
    default="auto",
    help="The lowest to iterate in.",
)
@click.option(
    "--max-iterations", type=click.IntRange(1, 10**9), default=MAX_ITERATIONS, help="Per column."
)
@click.option(
    "--plot", type=PATH, metavar="X.png", help="Plot the pion's and rho's effective masses."
)
@common_options
def spectrum(
    files: tuple[Path, ...],
    action: str,
    tolerance: float,
    solver: str,
    precision: str,
    max_iterations: int,
    plot: Path | None,
    placement: dict[str, Any],
    as_json: bool,
    **parameters: Any,
) -> None:
    """Meson correlators and masses from a point source at the origin."""
    given = {name: value for name, value in parameters.items() if value is not None}
    make, comm = operator_factory(action, given), communicator()
    settings = {"method": solver, "precision": precision, "max_iterations": max_iterations}
    settings["tolerance"] = check_tolerance(tolerance)
    if plot is not None:
        comm.on_root(lambda: require_plot_path(plot))

    done, failures = _measure_files(files, placement, make, settings)
    if done:
        light = {name: _samples(done)[name] for name in ("pion", "rho")}
        curves = {name: jackknife(effective_mass, each) for name, each in light.items()}
        masses = {name: plateau_mass(each) for name, each in light.items()}
        if as_json:
            summary = {name: mass._asdict() for name, mass in masses.items()}
            job = {"action": action, **given, "tolerance": tolerance}
            print_json({**job, "configurations": done, "masses": summary, "failures": failures})
        else:
            _print_tables(done, curves, masses)
        if plot is not None:
            title = ", ".join([action, *(f"{name} {value}" for name, value in given.items())])
            comm.on_root(lambda: plot_effective_masses(plot, title, curves, masses))
    if failures:
        raise InputError("\n".join(failures))
