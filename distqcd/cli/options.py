"""Options that commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from distqcd.cli.job_file import as_defaults, read_job
from distqcd.comm.placement import DEVICES, TRANSPORTS

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)


lattice_option = click.option(
    "--lattice", metavar="XxYxZxT", help="The extents, for files that do not state them."
)


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def _read_job(context: click.Context, _own: click.Parameter, path: Path | None) -> None:
    if path is not None:
        job = read_job(path, context.command)
        context.default_map = as_defaults(job, context.command, f"the job file {path}")


_PLACEMENT_OPTIONS = {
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
    "self_exchange": {
        "metavar": "DIRECTIONS",
        "default": "",
        "help": "Exchange halos in these of xyzt even where one rank holds the whole extent.",
    },
}


def common_options(command: Command) -> Command:
    """Add --job, --json (as `as_json`) and the keywords of `Lattice` (as `placement`)."""

    @wraps(command)
    def gathered(**options: Any) -> None:
        placement = {name: options.pop(name) for name in _PLACEMENT_OPTIONS}
        command(placement=placement, **options)

    job = {"type": PATH, "is_eager": True, "expose_value": False, "callback": _read_job}
    settings: list[tuple[list[str], Any]] = [
        *(([f"--{name.replace('_', '-')}"], each) for name, each in _PLACEMENT_OPTIONS.items()),
        (["--json", "as_json"], {"is_flag": True, "help": "Print one JSON document."}),
        (["--job"], {**job, "help": "A TOML file of these options. Flags win over it."}),
    ]
    decorated: Command = gathered
    for names, attributes in reversed(settings):
        decorated = click.option(*names, **attributes)(decorated)
    return decorated
