"""`distqcd spectrum`"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from distqcd.bench.memory import propagator_bytes
from distqcd.cli.actions import (
    ACTIONS,
    Parameters,
    action_options,
    describe,
    operator_maker,
    parameter_sets,
)
from distqcd.cli.campaign import Campaign, UnfinishedError
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.hadron_options import hadron_options, spectroscopy
from distqcd.cli.options import PATH, campaign_options, choice, common_options
from distqcd.cli.output import print_json
from distqcd.cli.plots import plot_effective_masses, require_plot_path
from distqcd.cli.resident import Loaded
from distqcd.cli.solver_options import method_of, multigrid_options
from distqcd.cli.spectrum_report import Configuration, Spectrum
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.precision import PRECISION_NAMES
from distqcd.fields.quark_field import QuarkField
from distqcd.inversion.batches import Solution
from distqcd.inversion.setups import set_up_bytes
from distqcd.inversion.solve import solve_each
from distqcd.inversion.strategy import MAX_ITERATIONS, METHODS, TOLERANCE, Settings, Strategy
from distqcd.io.atomic import require_writable
from distqcd.io.checksums import hexadecimal
from distqcd.io.documents import digest, plain
from distqcd.io.propagators import save_propagator
from distqcd.io.results import Document
from distqcd.measure.effective_mass import effective_mass, falling_mass
from distqcd.measure.sources import gaussian_source
from distqcd.measure.spectroscopy import Spectroscopy
from distqcd.measure.two_color import two_color_observables

_NOISE_VECTORS = 8


@dataclass(frozen=True)
class _Job:
    make: partial[DiracOperator]
    quarks: list[Parameters]
    hadrons: Spectroscopy
    settings: Settings
    noise: int
    propagators: Path | None
    digest: str

    def _solutions(
        self,
        operators: list[DiracOperator],
        checksum: str,
        source: QuarkField,
        hit: int,
        at: tuple[int, ...],
    ) -> Iterator[Solution]:
        planned = (self.hadrons.sources - 1 - hit) * len(operators) * len(source)
        solutions = solve_each(operators, source, **self.settings | {"planned": planned})
        for k, parameters in enumerate(self.quarks):
            try:
                solution = [next(solutions)]
            except ConvergenceError as error:
                raise ConvergenceError(f"for {describe(parameters)}, {error}") from None
            if self.propagators:
                facts = {
                    **operators[k].description(),
                    "source": asdict(self.hadrons),
                    "position": at,
                }
                path = self.propagators / f"{checksum}.{self.digest}.s{hit}.q{k}.lime"
                save_propagator(solution[0], path, provenance=facts)
            yield solution.pop()  # So that it is freed before the next solve.

    def measure(self, loaded: Loaded) -> list[Configuration]:
        # Keyed by the links, so that separate jobs on other files draw other noise.
        seed, checksum = self.hadrons.seed, loaded.header.found_checksum
        operators = [loaded.operator(self.make, parameters) for parameters in self.quarks]
        solve = partial(self._solutions, operators, hexadecimal(checksum).replace(" ", ""))
        results, failure = self.hadrons.measure(operators, checksum[0], solve)
        for k, (operator, result) in enumerate(zip(operators, results, strict=False)):
            result.update(parameters=self.quarks[k], lattice=operator.lattice.shape, seed=seed)
            if isinstance(operator, Gorkov) and self.noise:
                noise = gaussian_source(operator, seed=seed, step=checksum[0], columns=self.noise)
                try:
                    result["observables"] = two_color_observables(operator, noise, **self.settings)
                except ConvergenceError as error:
                    results, failure = results[:k], f"for {describe(self.quarks[k])}, {error}"
                    break
        if failure:
            raise UnfinishedError(failure, results)
        return results


def _arrays(part: Document) -> Document:
    arrays = {"plaquette": part["plaquette"], "positions": part["results"][0]["positions"]}
    for k, result in enumerate(part["results"]):
        tag = f".q{k}" * (len(part["results"]) > 1)
        arrays |= {key + tag: result[key] for key in ("residuals", "iterations", "seconds")}
        for group in ("correlators", "observables"):
            arrays |= {f"{group}/{name}{tag}": each for name, each in result.get(group, {}).items()}
    return arrays


def _kept(part: Document) -> Document:
    facts = {key: part[key] for key in ("file", "checksum", "plaquette")}
    entries = [facts | result for result in part["results"]]
    for entry in entries:
        entry["correlators"] = {name: np.array(c) for name, c in entry["correlators"].items()}
    return {"entries": entries}


def _with_masses(entry: Configuration) -> Configuration:
    mesons = {name: c for name, c in entry["correlators"].items() if "nucleon" not in name}
    masses = dict(zip(mesons, effective_mass(list(mesons.values())), strict=True))
    masses |= {n: falling_mass(c) for n, c in entry["correlators"].items() if n not in mesons}
    return entry | {"effective_masses": masses}


@click.command()
@action_options
@click.option("--tolerance", type=float, default=TOLERANCE, help="For the true relative residual.")
@click.option("--solver", type=choice(*METHODS), default="auto")
@multigrid_options
@click.option("--modes", type=click.IntRange(1), help="For deflation.  [default: by volume]")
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
@hadron_options
@click.option("--propagators", type=PATH, metavar="DIR", help="Save the propagators here.")
@click.option("--plot", type=PATH, metavar="X.png", help="Plot the effective masses.")
@campaign_options
@common_options
def spectrum(
    action: str,
    noise: int | None,
    propagators: Path | None,
    plot: Path | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
    **options: Any,
) -> None:
    """Hadron correlators and masses, by default from a point source at the origin.

    Several values of a quark parameter, as in --mass 0.05,0.02, give one spectrum each.
    """
    quarks, hadrons = parameter_sets(action, options), spectroscopy(options)
    if noise is not None and action != "gorkov":
        raise InputError(f"--noise is no parameter of the action {action}")
    if options["seed"] is not None and action != "gorkov" and not hadrons.is_random:
        console.announce("--seed has no effect without random positions or noise")
    settings = Settings(
        tolerance=options["tolerance"],
        method=method_of(options),
        precision=options["precision"],
        max_iterations=options["max_iterations"],
    )
    Strategy(False, 0, **settings)  # Refuse bad settings before any file is read.
    if issubclass(ACTIONS[action], Staggered) and not all(each["mass"] for each in quarks):
        raise InputError("a staggered mass of 0 has no even-odd form")
    make, noise = operator_maker(action, options), _NOISE_VECTORS if noise is None else noise
    parameters = {
        "command": "spectrum",
        "action": action,
        "quarks": {f"q{k}": each for k, each in enumerate(quarks)},
        "boundary": [str(phase) for phase in make.keywords["boundary"]],
        "stout": make.keywords["smearing"] and asdict(make.keywords["smearing"]),
        "tolerance": settings["tolerance"],
        "noise": noise * (action == "gorkov"),
        **asdict(hadrons),
    }
    campaign = Campaign(options, placement, parameters | {"propagators": bool(propagators)})

    def require_outputs(require_room: Callable[[Path], None]) -> None:
        require_plot_path(plot, require_room)
        if propagators:
            require_room(propagators / "propagator")

    if dry_run:
        require_outputs(require_creatable)
        outline = campaign.outline(dry_run)
        operators = [make(outline, **each) for each in quarks]
        hadrons.require_suited(operators[0])
        held = 2 * bool(hadrons.width) + hadrons.unequal * (len(quarks) - 1) * (
            1 + (hadrons.sink == "both")
        )
        setup = max(set_up_bytes(each, settings["method"]) for each in operators)
        dry_run.report(outline, *(each + setup for each in propagator_bytes(operators, held=held)))
        return
    comm = communicator()
    comm.on_root(lambda: require_outputs(require_writable))
    job = _Job(make, quarks, hadrons, settings, noise, propagators, digest(plain(parameters))[:8])
    campaign.run(job.measure, _kept)
    campaign.gather(_arrays, {})

    entries = [each["entries"] for each in campaign.done]
    spectra = [
        Spectrum(list(filter(None, of_quark)), local_sink=hadrons.sink != "smeared")
        for of_quark in itertools.zip_longest(*entries)
    ]
    if spectra and as_json:
        print_json(
            {
                "action": action,
                "boundary": options["boundary"],
                "tolerance": settings["tolerance"],
                "configurations": [_with_masses(each) for of_file in entries for each in of_file],
                "averages": [each.summary() for each in spectra],
                "failures": campaign.failures,
            }
        )
    for each in () if as_json else spectra:
        console.print("\n" * (each is not spectra[0]) + f"{action}, {describe(each.parameters)}\n")
        each.print()
    if spectra and plot is not None:
        comm.on_root(lambda: plot_effective_masses(plot, action, spectra))
    campaign.raise_failures()
