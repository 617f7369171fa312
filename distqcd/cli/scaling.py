"""`distqcd scaling`"""

from __future__ import annotations

import math
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import hmc_bytes, propagator_bytes
from distqcd.bench.model import Network
from distqcd.bench.scaling_point import PHASES, Work
from distqcd.bench.study import LADDERS, Study
from distqcd.cli.dry_run import DryRun, print_plans, require_creatable
from distqcd.cli.job_file import Listed
from distqcd.cli.options import PATH, choice, job_option, json_option, placement_options
from distqcd.cli.output import print_json, print_table
from distqcd.cli.plots import plot_scaling
from distqcd.comm import console
from distqcd.comm.grid import choose_grid, local_extents, parse_extents, show
from distqcd.comm.launcher import launched
from distqcd.errors import InputError, SetupError
from distqcd.hmc.quarks import Quarks
from distqcd.io.atomic import replacing, require_writable

_RANKS, _POSITIVE = click.IntRange(1, 1 << 15), click.FloatRange(0, 1e9, min_open=True)
_TIMES = "hop_seconds", "hop_efficiency", "solve_seconds", "solve_efficiency", "gpu_hours_per_solve"


def _command(study: Study, name: str) -> list[str]:
    return [
        sys.executable,
        "-m",
        "distqcd",
        "scaling",
        f"--out={study.folder.absolute()}",
        f"--point={name}",
    ]


def _launch(study: Study, launcher: str) -> None:
    for name, ranks in study.missing().items():
        console.announce(f"scaling: {name}")
        try:
            words = [word.replace("{ranks}", str(ranks)) for word in shlex.split(launcher)]
            subprocess.run(
                [*words, *_command(study, name)], stdin=subprocess.DEVNULL, stdout=2, check=False
            )
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot run the launcher {launcher!r}: {error}") from None


def _write_script(path: Path, lines: list[str]) -> None:
    require_writable(path)
    with replacing(path) as draft:
        draft.write_text("\n".join(["#!/usr/bin/env bash", *lines, ""]))
        draft.chmod(0o755)


def _write_batch_scripts(study: Study) -> Path:
    folder, submissions = study.folder / "batch", []
    for name, ranks in study.missing().items():
        per_node = min(ranks, study.network.ranks_per_node)
        requests = [
            f"job-name={name}",
            f"output={name}.out",
            "time=30",
            f"ntasks={ranks}",
            f"nodes={math.ceil(ranks / per_node)}",
            f"ntasks-per-node={per_node}",
            "exclusive",
        ]
        requests += [f"gpus-per-node={per_node}"] * (study.work.placement["device"] != "cpu")
        run = "${DISTQCD_LAUNCHER:-srun --kill-on-bad-exit --cpu-bind=none} distqcd-bind "
        run += shlex.join(_command(study, name))
        _write_script(folder / f"{name}.sbatch", [*(f"#SBATCH --{each}" for each in requests), run])
        submissions.append(f'sbatch "$@" {name}.sbatch')
    _write_script(folder / "submit.sh", ["set -e", 'cd "$(dirname "$0")"', *submissions])
    return folder / "submit.sh"


def _plans(study: Study) -> list[dict[str, Any]]:
    plans = []
    for point in study.points():
        run = DryRun(point.ranks, study.work.placement | {"grid": point.grid}, as_json=False)
        operator = study.work.make(links := run.links(point.lattice, 3))
        moving = hmc_bytes(3, [Quarks(operator)]) * study.work.trajectory
        needs = (max(each, moving) for each in propagator_bytes([operator], study.work.columns))
        plans.append({"ladder": point.ladder, **run.plan(links, *needs)})
    return plans


def _print(study: Study, rows: list[dict[str, Any]]) -> None:
    def table(title: str, chosen: list[dict[str, Any]], keys: list[str]) -> None:
        if chosen:
            console.print(title)
            print_table(
                {
                    key: [row.get(key) for row in chosen]
                    for key in ["ladder", "ranks", "grid", *keys]
                },
                ".3g",
            )

    measured, predicted = (
        [r for r in rows if r["kind"] == kind] for kind in ("measured", "prediction")
    )
    device = measured[0]["device"]
    extra = ["iterations", "correct", *["trajectory_seconds"] * study.work.trajectory]
    extra += ["ranks_per_gpu"] * any((row.get("ranks_per_gpu") or 1) > 1 for row in measured)
    table(f"Measured on {device}:", measured, [*_TIMES, *extra])
    phases = [f"hop_{name}" for name in ("overlap_on", "overlap_off", *PHASES)]
    table(
        "The hop's phases, in seconds per column:", [r for r in measured if r["transport"]], phases
    )
    network = "{latency_us:g} us, {gb_per_s:g} GB/s per rank and {ranks_per_node} ranks per node"
    table(
        f"PREDICTION, not measured, for {device}, {network.format(**vars(study.network))}:",
        predicted,
        list(_TIMES),
    )
    console.print(f"scaling.csv, scaling.json and scaling.png are in {study.folder}.")


def _report(study: Study, as_json: bool) -> None:
    document = study.collect()
    if rows := document["points"]:
        plot_scaling(study.folder / "scaling.png", rows)
        print_json(document) if as_json else _print(study, rows)
    if wrong := [row["ranks"] for row in rows if row.get("correct") is False]:
        raise SetupError(f"the strong ladder's answer differs on {wrong} ranks: run distqcd doctor")
    if document["missing"]:
        raise SetupError(f"these points have no result yet: {', '.join(document['missing'])}")


def _study(out: Path, ranks: list[int], placement: dict[str, Any], given: dict[str, Any]) -> Study:
    if given["ladder"] == "weak":
        given["lattice"] = given["lattice"] or given["local"]
    if given["lattice"] is None or not ranks:
        raise InputError("a study needs --ranks, and --lattice or for a weak ladder --local")
    if placement.pop("grid"):
        raise InputError("a study chooses a grid for each rank count, so it takes no --grid")
    lattice = parse_extents(given["lattice"], "lattice")
    old = Study.begun_in(out)
    local = given["local"] or (old.local if old else None)
    local = parse_extents(
        local or local_extents(lattice, choose_grid(lattice, max(ranks))), "local lattice"
    )
    tasks = {key: given[key] for key in ("kappa", "csw", "columns", "sweeps", "trajectory")}
    work = Work(**tasks, placement=placement)
    network = Network(*(given[key] for key in ("latency_us", "gb_per_s", "ranks_per_node")))
    ladders = [ladder for ladder in LADDERS if given["ladder"] in (ladder, "both")]
    study = Study(
        out,
        show(lattice),
        show(local),
        sorted(set(ranks)),
        ladders,
        work,
        given["predict"],
        network,
    )
    return study.continuing(old) if old else study


@click.command()
@click.option("--lattice", metavar="XxYxZxT", help="What the strong ladder splits.")
@click.option("--ranks", type=Listed(_RANKS), default="", metavar="N N...", help="The rank counts.")
@click.argument("more_ranks", nargs=-1, type=_RANKS, metavar="")
@click.option(
    "--out", required=True, type=PATH, metavar="DIR", help="Finished points in it are kept."
)
@click.option("--ladder", type=choice(*LADDERS, "both"), default="both")
@click.option(
    "--local",
    metavar="XxYxZxT",
    help="Each rank's lattice in the weak ladder.  [default: as in the last strong point]",
)
@click.option("--kappa", type=float, default=0.1333)
@click.option("--csw", type=float, default=1.769)
@click.option("--columns", type=click.IntRange(1, 12), default=12)
@click.option("--sweeps", type=click.IntRange(0, 10**5), default=50, help="For the quenched field.")
@click.option("--trajectory", is_flag=True, help="Also time a short two-flavour trajectory.")
@click.option("--launcher", default="mpiexec -n {ranks}", help="How a point is started here.")
@click.option("--slurm", is_flag=True, help="Write batch scripts, and run nothing.")
@click.option("--collect", is_flag=True, help="Only gather the results in --out.")
@click.option(
    "--predict",
    type=click.IntRange(0, 1024),
    default=0,
    metavar="RANKS",
    help="Add the model's predictions up to here.",
)
@click.option("--latency-us", type=_POSITIVE, default=5.0, help="Of the model's network.")
@click.option("--gb-per-s", type=_POSITIVE, default=25.0, help="Of that network, per rank.")
@click.option("--ranks-per-node", type=_RANKS, default=4, help="For the model and batch scripts.")
@click.option("--point", hidden=True)
@click.option("--dry-run", is_flag=True, help="Only print each point's grid and memory.")
@json_option
@job_option
@placement_options
def scaling(out: Path, as_json: bool, placement: dict[str, Any], **given: Any) -> None:
    """Strong and weak scaling of the hop, a solve and a trajectory. Run it without mpirun."""
    if given["point"]:
        return Study.load(out).measure(given["point"])
    if launched().size > 1:
        raise InputError("scaling launches each point itself: run it without mpirun or srun")
    if given["collect"]:
        source = click.get_current_context().get_parameter_source
        for name in (*given, *placement):
            if name != "collect" and source(name) is click.core.ParameterSource.COMMANDLINE:
                raise InputError(
                    f"--collect takes no --{name.replace('_', '-')}: rerun the study to change it"
                )
        return _report(Study.load(out), as_json)
    study = _study(out, [*given["ranks"], *given["more_ranks"]], placement, given)
    plans = _plans(study)
    if given["dry_run"]:
        require_creatable(out / "study.json")
        return print_json({"points": plans}) if as_json else print_plans(plans)
    study.save()
    if not given["slurm"]:
        _launch(study, given["launcher"])
        return _report(study, as_json)
    script = _write_batch_scripts(study)
    if as_json:
        return print_json({"submit": str(script), "points": plans})
    print_plans(plans)
    return console.print(
        f"Submit with {shlex.quote(str(script))}, which hands sbatch its arguments. Then:\n"
        f"distqcd scaling --collect --out {shlex.quote(str(out))}"
    )
