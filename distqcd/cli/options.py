"""Options that commands share."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from distqcd.cli.dry_run import DryRun
from distqcd.cli.job_file import as_defaults, read_job
from distqcd.comm.communicator import communicator
from distqcd.comm.launcher import launched
from distqcd.comm.library import running_mpi
from distqcd.comm.placement import DEVICES, TRANSPORTS
from distqcd.errors import InputError

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)
verify_option = click.option(
    "--verify/--no-verify", default=True, help="Refuse a file whose checksum or plaquette is wrong."
)


def reading_options(command: Command) -> Command:
    """Add `lattice` and `verify`."""
    text = "The extents, for files that do not state them."
    return click.option("--lattice", metavar="XxYxZxT", help=text)(verify_option(command))


def _expanded(_context: click.Context, _own: click.Parameter, paths: tuple[Path, ...]) -> Any:
    """No shell expands the patterns of a job file."""
    found = ([] if os.path.lexists(p) else sorted(glob.glob(str(p))) for p in paths)  # noqa: PTH207
    return tuple(
        Path(each)
        for path, names in zip(paths, found, strict=True)
        for each in names or [str(path)]
    )


def campaign_options(command: Command) -> Command:
    """Add `files`, `out`, `replica` and the `reading_options`."""
    text = "Keep the results here. A rerun skips finished files."
    command = click.option("--out", type=PATH, metavar="X.h5", help=text)(reading_options(command))
    text = "These files' chain in --out.  [default: their path without its number]"
    command = click.option("--replica", metavar="NAME", help=text)(command)
    return click.argument("files", nargs=-1, required=True, type=PATH, callback=_expanded)(command)


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def options_from(
    table: dict[str, dict[str, Any]], prefix: str = ""
) -> Callable[[Command], Command]:
    """A decorator that adds an option for each name and its attributes."""

    def add(command: Command) -> Command:
        for name, attributes in reversed(table.items()):
            command = click.option(f"--{prefix}{name.replace('_', '-')}", **attributes)(command)
        return command

    return add


def _read_job(context: click.Context, _own: click.Parameter, path: Path | None) -> None:
    """A service's defaults lie under the file, and a client's options (`obj`) over it."""
    job = {} if path is None else read_job(path, context.command)
    from_file = as_defaults(job, context.command, f"the job file {path}")
    context.default_map = {**(context.default_map or {}), **from_file, **(context.obj or {})}


job_option = click.option(
    "--job",
    type=PATH,
    is_eager=True,
    expose_value=False,
    callback=_read_job,
    help="A TOML file of these options. Flags win over it.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
_PLACEMENT_OPTIONS: dict[str, dict[str, Any]] = {
    "device": {"type": choice(*DEVICES), "default": "auto", "help": "Where to compute."},
    "grid": {"metavar": "XxYxZxT", "help": "Ranks per direction.  [default: least surface]"},
    "transport": {
        "type": choice(*TRANSPORTS),
        "default": "auto",
        "help": "Halos go direct within a node, as device pointers, or through the host.",
    },
    "overlap": {
        "type": bool,
        "help": "Compute the interior while halos travel.  [default: where faster]",
    },
    "reproducible": {"is_flag": True, "help": "Give the same bits on any grid."},
    "self_exchange": {
        "metavar": "DIRECTIONS",
        "default": "",
        "help": "Exchange halos in these of xyzt even where one rank holds the whole extent.",
    },
}


def placement_options(command: Command) -> Command:
    """Add the keywords of `Lattice`, as `placement`, and hold all ranks to the same options."""

    @wraps(command)
    def gathered(**options: Any) -> None:
        if running_mpi():
            communicator().require_same(command=command.__name__, **options)
        placement = {name: options.pop(name) for name in _PLACEMENT_OPTIONS}
        command(placement=placement, **options)

    return options_from(_PLACEMENT_OPTIONS)(gathered)


def common_options(command: Command) -> Command:
    """Add `placement`, `as_json`, --job and `dry_run`, which is None in a real run."""

    @click.option("--dry-run", is_flag=True, help="Check the job, and print its grid and memory.")
    @click.option("--ranks", type=click.IntRange(1, 1 << 20), help="For --dry-run.  [default: 1]")
    @wraps(command)
    def planned(dry_run: bool, ranks: int | None, **options: Any) -> None:
        if ranks and not dry_run:
            raise InputError(
                "--ranks goes with --dry-run; mpirun or srun starts the ranks of a run"
            )
        plan = DryRun(ranks or launched().size, options["placement"], options["as_json"])
        command(dry_run=plan if dry_run else None, **options)

    return json_option(job_option(placement_options(planned)))
