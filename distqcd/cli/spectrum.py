"""`distqcd spectrum`"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import propagator_bytes
from distqcd.cli.actions import Parameters, action_options, describe, operator_maker, parameter_sets
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.options import PATH, choice, common_options, lattice_option
from distqcd.cli.output import print_json
from distqcd.cli.plots import plot_effective_masses, require_plot_path
from distqcd.cli.resident import Loaded, configuration
from distqcd.cli.spectrum_report import Configuration, Spectrum
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import show
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.errors import ConvergenceError, DistqcdError, InputError
from distqcd.fields.precision import PRECISION_NAMES
from distqcd.inversion.solve import solve_each
from distqcd.inversion.strategy import MAX_ITERATIONS, METHODS, TOLERANCE, Settings, Strategy
from distqcd.measure.effective_mass import effective_mass
from distqcd.measure.mesons import mesons
from distqcd.measure.sources import gaussian_source, point_source
from distqcd.measure.two_color import two_color_observables

_NOISE_VECTORS = 8


def _measure(
    make: partial[DiracOperator],
    quarks: list[Parameters],
    settings: Settings,
    noise: tuple[int, int],
    loaded: Loaded,
) -> Iterator[Configuration]:
    links, checksum = loaded.links, loaded.header.found_checksum[0]
    operators = [loaded.operator(make, parameters) for parameters in quarks]
    solutions = solve_each(operators, point_source(operators[0]), **settings)
    for parameters, operator in zip(quarks, operators, strict=True):
        try:
            solution = next(solutions)
        except ConvergenceError as error:
            raise ConvergenceError(f"for {describe(parameters)}, {error}") from None
        correlators = mesons(solution)
        result = {
            "parameters": parameters,
            "lattice": links.lattice.shape,
            "plaquette": links.derived.get(links.version, "plaquette", links.plaquette),
            "correlators": correlators,
            "effective_masses": dict(
                zip(correlators, effective_mass(list(correlators.values())), strict=True)
            ),
            "iterations": solution.iterations.max(),
            "residual": solution.residuals.max(),
            "seconds": solution.seconds,
        }
        del solution
        seed, vectors = noise
        if isinstance(operator, Gorkov) and vectors:
            # Keyed by the links, so that separate jobs on other files draw other noise.
            source = gaussian_source(operator, seed=seed, step=checksum, columns=vectors)
            result["seed"] = seed
            result["observables"] = two_color_observables(operator, source, **settings)
        yield result


def _measure_files(
    files: tuple[Path, ...],
    read: Callable[[Path], Loaded],
    measure: Callable[[Loaded], Iterator[Configuration]],
) -> tuple[list[Configuration], list[str]]:
    """The results, and why others are missing. One bad file does not stop the rest."""
    done: list[Configuration] = []
    failures: list[str] = []
    kinds: set[str] = set()
    with console.progress(len(files), "configurations", unit="file", hidden=len(files) == 1) as bar:
        for path in files:
            loaded = links = None  # Free the last field before the next is read.
            try:
                links = (loaded := read(path)).links
                kind = f"SU({links.colors}) on {show(links.lattice.shape)}"
                if others := kinds - {kind}:
                    raise InputError(f"{path} is {kind}, but the files before are {others.pop()}")
                for each in measure(loaded):
                    done.append({"file": str(path), **each})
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


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@action_options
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
    "--noise",
    type=click.IntRange(0, 1024),
    help=f"Vectors for gorkov's condensates.  [default: {_NOISE_VECTORS}]",
)
@click.option("--seed", type=click.IntRange(0, 2**63), help="For those vectors.  [default: 0]")
@click.option("--plot", type=PATH, metavar="X.png", help="Plot the effective masses.")
@lattice_option
@common_options
def spectrum(
    files: tuple[Path, ...],
    action: str,
    noise: int | None,
    seed: int | None,
    plot: Path | None,
    lattice: str | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
    **options: Any,
) -> None:
    """Meson correlators and masses from a point source at the origin.

    Several values of a quark parameter, as in --mass 0.05,0.02, give one spectrum each.
    """
    quarks = parameter_sets(action, options)
    for flag, value in (("--noise", noise), ("--seed", seed)):
        if value is not None and action != "gorkov":
            raise InputError(f"{flag} is no parameter of the action {action}")
    settings = Settings(
        tolerance=options["tolerance"],
        method=options["solver"],
        precision=options["precision"],
        max_iterations=options["max_iterations"],
    )
    Strategy(False, 0, **settings)  # Refuse bad settings before any file is read.
    make = operator_maker(action, options)
    if dry_run:
        if plot is not None:
            require_plot_path(plot, require_creatable)
        outline, *_ = (dry_run.links_in(path, lattice) for path in files)
        dry_run.report(outline, *propagator_bytes([make(outline, **each) for each in quarks]))
        return
    comm = communicator()
    if plot is not None:
        comm.on_root(lambda: require_plot_path(plot))

    measure = partial(
        _measure, make, quarks, settings, (seed or 0, _NOISE_VECTORS if noise is None else noise)
    )
    done, failures = _measure_files(
        files, partial(configuration, lattice=lattice, placement=placement), measure
    )
    groups = ([each for each in done if each["parameters"] is parameters] for parameters in quarks)
    spectra = [Spectrum(group) for group in groups if group]
    if spectra and as_json:
        print_json(
            {
                "action": action,
                "boundary": options["boundary"],
                "tolerance": settings["tolerance"],
                "configurations": done,
                "averages": [each.summary() for each in spectra],
                "failures": failures,
            }
        )
    for each in () if as_json else spectra:
        console.print("\n" * (each is not spectra[0]) + f"{action}, {describe(each.parameters)}\n")
        each.print()
    if spectra and plot is not None:
        comm.on_root(lambda: plot_effective_masses(plot, action, spectra))
    if failures:
        raise InputError("\n".join(failures))
