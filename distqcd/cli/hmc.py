"""`distqcd hmc`"""

from __future__ import annotations

import operator
from functools import partial
from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import hmc_bytes
from distqcd.cli.actions import action_options, operator_maker, parameter_sets
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.job_file import Listed, Table
from distqcd.cli.options import PATH, choice, common_options, verify_option
from distqcd.cli.output import print_json, print_table
from distqcd.cli.plots import plot_history
from distqcd.cli.solver_options import method_of, multigrid_options
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import show
from distqcd.errors import InputError
from distqcd.fields.random import fresh_seed
from distqcd.gauge.action import GAUGE_ACTIONS, GaugeAction
from distqcd.gauge.field import GaugeField
from distqcd.hmc.chain import SAVE_EVERY, Chain, require_unused
from distqcd.hmc.checkpoint import Checkpoints, physics_of
from distqcd.hmc.integrator import SCHEMES
from distqcd.hmc.quarks import Quarks
from distqcd.hmc.sampler import ACTION_TOLERANCE, FORCE_TOLERANCE, HMC, THERMALIZE
from distqcd.hmc.stopping import noting_sigusr1, seconds_in
from distqcd.inversion.strategy import MAX_ITERATIONS
from distqcd.io.reading import load

_COUNT = click.IntRange(0, 10**9)
_CHAIN_OPTIONS = "save_every", "checkpoint_every", "reversibility_every", "noise"
_STOPS = {"walltime": "the next would not end in time", "signal": "SIGUSR1 asked for it"}


@click.command("gauge")
@click.option("--action", type=choice(*GAUGE_ACTIONS), default="wilson")
@click.option("--beta", required=True, type=float)
@click.option("--u0", type=float)
@click.option("--level", type=_COUNT)
def _gauge_table() -> None: ...


@click.command("quarks")
@action_options
@click.option("--flavors", type=_COUNT)
@click.option("--hasenbusch", type=Listed(click.FLOAT), default="")
@click.option("--level", type=Listed(_COUNT), default="0")
@click.option("--pseudofermions", type=_COUNT)
@click.option("--solver", type=choice("krylov", "multigrid"), default="krylov")
@multigrid_options
def _quarks_table() -> None: ...


def _keys(table: click.Command) -> str:
    return ", ".join(str(parameter.name) for parameter in table.params)


def _quarks(table: dict[str, Any], links: GaugeField, u0: float | None) -> Quarks:
    try:
        parameters, *others = parameter_sets(table["action"], table)
    except InputError as error:
        raise InputError(f"in the table quarks: {str(error).replace('--', '')}") from None
    if table["action"] == "asqtad" and u0 is not None:
        parameters.setdefault("u0", u0)  # MILC has one for both.
    if others:
        raise InputError("a table of quarks takes one value per parameter: add a table for another")
    splitting = {key: table[key] for key in ("flavors", "hasenbusch", "level", "pseudofermions")}
    return Quarks(
        operator_maker(table["action"], table)(links, **parameters),
        solver=method_of(table),
        **splitting,
    )


def _first_links(
    start: str,
    lattice: str | None,
    colors: int | None,
    seed: int,
    verify: bool,
    placement: dict[str, Any],
    dry_run: DryRun | None,
) -> GaugeField:
    if start not in ("hot", "cold"):
        links = (
            dry_run.links_in(Path(start), lattice)
            if dry_run
            else load(start, lattice, verify=verify, **placement)
        )
        if colors not in (None, links.colors):
            raise InputError(f"{start} has {links.colors} colours, not {colors}")
        return links
    if lattice is None:
        raise InputError(f"a {start} start needs the extents: give --lattice")
    if dry_run:
        return dry_run.links(lattice, colors or 3)
    make = partial(GaugeField.random, seed=seed) if start == "hot" else GaugeField.unit
    return make(lattice, colors or 3, **placement)


def _print(summary: dict[str, Any], out: Path) -> None:
    for title, rows, formats in (
        ("term", summary["terms"], ".4g"),
        ("observable", summary["observables"], ["", ".7g", ".2g", ".2g"]),
    ):
        if rows:
            columns = {
                key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))
            }
            print_table({title: list(rows), **columns}, formats)
    console.print(
        "{trajectories} trajectories, {measured} of them after thermalisation; {steps} steps;"
        " seed {seed}".format(**summary)
    )
    console.print(f"The history is in {out / 'history.csv'}.")
    if reason := _STOPS.get(summary["stopped"]):
        console.print(f"Stopped early, since {reason}. The same command goes on from here.")


@click.command()
@click.option("--lattice", metavar="XxYxZxT", help="Even extents; a start file has its own.")
@click.option("--trajectories", required=True, type=_COUNT, help="In all, thermalisation included.")
@click.option("--out", type=PATH, default="run", metavar="DIR", help="The chain's folder.")
@click.option(
    "--gauge",
    required=True,
    type=Table(_gauge_table),
    help=f"As 'beta=5.6'. Keys: {_keys(_gauge_table)}.",
)
@click.option(
    "--quarks",
    multiple=True,
    type=Table(_quarks_table),
    help=f"One per kind of quark. Keys: {_keys(_quarks_table)}.",
)
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), help="[default: the chain's, or random]")
@click.option("--start", default="hot", metavar="hot|cold|FILE")
@click.option("--colors", type=click.IntRange(2, 3), help="[default: 3, or 2 for gorkov]")
@click.option(
    "--thermalize",
    type=_COUNT,
    default=THERMALIZE,
    help="Trajectories that tune the steps and are left out of the summary.",
)
@click.option("--length", type=float, default=1.0, help="Of a trajectory, as in tmLQCD and su2hmc.")
@click.option("--steps", type=_COUNT, help="Of the outermost level.  [default: tuned]")
@click.option(
    "--integrator",
    type=Listed(choice(*SCHEMES)),
    help=f"By level, outermost first: {', '.join(SCHEMES)}.",
)
@click.option(
    "--substeps",
    type=Listed(_COUNT),
    help="By inner level, per drift of the one above.  [default: 1]",
)
@click.option("--action-tolerance", type=float, default=ACTION_TOLERANCE)
@click.option("--force-tolerance", type=float, default=FORCE_TOLERANCE)
@click.option("--max-iterations", type=click.IntRange(1, 10**9), default=MAX_ITERATIONS)
@click.option("--save-every", type=_COUNT, default=SAVE_EVERY, help="0 saves no configuration.")
@click.option("--checkpoint-every", type=_COUNT, default=1)
@click.option("--reversibility-every", type=_COUNT, default=0, help="Integrate back, to check.")
@click.option("--noise", type=click.IntRange(0, 1024), default=1, help="Vectors for condensates.")
@click.option("--walltime", help="Seconds or [D-]HH:MM:SS.  [default: Slurm's limit]")
@verify_option
@common_options
@noting_sigusr1()
def hmc(
    lattice: str | None,
    trajectories: int,
    out: Path,
    gauge: dict[str, Any],
    quarks: tuple[dict[str, Any], ...],
    seed: int | None,
    start: str,
    colors: int | None,
    walltime: str | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
    **options: Any,
) -> None:
    """Generate an ensemble by Hybrid Monte Carlo. Running the same command again resumes it.

    --job also takes su2hmc's midout.
    """
    checkpoints, on_root = Checkpoints(out), operator.call if dry_run else communicator().on_root
    stored = on_root(checkpoints.stored_physics)
    if seed is None:
        seed = stored["seed"] if stored else on_root(fresh_seed)
    if colors is None and any(table["action"] == "gorkov" for table in quarks):
        colors = 2
    start = source = start.lower() if start.lower() in ("hot", "cold") else start
    if stored and Path(start).name == stored["start"] not in ("hot", "cold"):
        # A chain that is under way no longer needs its first file.
        source, lattice, colors = (
            "cold",
            lattice or show(stored["lattice"]),
            colors or stored["colors"],
        )
    links = _first_links(source, lattice, colors, seed, options.pop("verify"), placement, dry_run)
    sea = [_quarks(table, links, gauge["u0"]) for table in quarks]
    flavors = sum(each.flavors for each in sea)
    action = GaugeAction(gauge["action"], beta=gauge["beta"], u0=gauge["u0"], flavors=flavors)
    keeping = {key: options.pop(key) for key in _CHAIN_OPTIONS}
    sampler = HMC(links, action, sea, seed=seed, gauge_level=gauge["level"], **options)
    if dry_run:
        require_creatable(checkpoints.latest)
        checkpoints.require_physics(physics_of(sampler, Path(start).name))
        if not checkpoints.present():
            require_unused(out)
        seconds_in(1 if walltime is None else walltime)
        dry_run.report(links, hmc_bytes(links.colors, sea))
        return
    summary = Chain(sampler, out, start=Path(start).name, **keeping).run(
        trajectories, walltime=walltime, plot=partial(plot_history, out / "history.png")
    )
    if as_json:
        print_json(summary)
    else:
        _print(summary, out)
