"""Options that commands share, and job files, whose keys are a command's options."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from distqcd.comm.placement import DEVICES, TRANSPORTS
from distqcd.errors import InputError

Command = Callable[..., None]
PATH = click.Path(path_type=Path, readable=False)


lattice_option = click.option(
    "--lattice", metavar="XxYxZxT", help="The extents, for files that do not state them."
)


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def _as_typed(value: object, parameter: click.Parameter) -> object:
    """A job file's value as it would stand on the command line, so that both are checked alike."""
    words = [str(each) for each in (value if isinstance(value, list) else [value])]
    return words if parameter.multiple or parameter.nargs == -1 else ",".join(words)


def _read_job(context: click.Context, own: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        job = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the job file {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"the job file {path} is not TOML in UTF-8: {error}") from None
    known = {p.opts[0].lstrip("-"): p for p in context.command.params if p is not own}
    defaults: dict[str, object] = {}
    for key, value in job.items():
        parameter = known.get(key.lower().replace("_", "-"))
        if parameter is None:
            (nearest,) = difflib.get_close_matches(key, known, 1, 0)
            raise InputError(
                f"the job file {path} has the unknown key {key!r}; the nearest is {nearest}"
            )
        if parameter.name in defaults or isinstance(value, dict):
            raise InputError(f"the job file {path} must give {key!r} exactly one value")
        defaults[str(parameter.name)] = _as_typed(value, parameter)
    context.default_map = defaults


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
