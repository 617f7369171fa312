"""The options that override what multigrid and deflation would choose."""

from __future__ import annotations

import re
from typing import Any

import click

from distqcd.cli.job_file import Listed
from distqcd.cli.options import options_from
from distqcd.errors import InputError
from distqcd.inversion.low_modes import Deflation
from distqcd.inversion.strategy import MethodLike, method_named
from distqcd.multigrid.settings import Multigrid

_OPTIONS: dict[str, dict[str, Any]] = {
    "levels": {"type": int, "help": "Multigrid's: 2 or 3."},
    "blocks": {
        "metavar": "XxYxZxT[,...]",
        "help": "By coarse level.",
    },
    "vectors": {"type": Listed(click.INT), "metavar": "N[,N]", "help": "By coarse level."},
    "mu_factor": {"type": float, "help": "Of the twisted mass on the coarsest level."},
}
multigrid_options = options_from(_OPTIONS, "mg-")


def method_of(options: dict[str, Any]) -> MethodLike:
    given = {name: options[f"mg_{name}"] for name in _OPTIONS if options[f"mg_{name}"] is not None}
    solver, modes = options["solver"], options.get("modes")
    for needed, used in (("multigrid", given), ("deflation", modes)):
        if used and solver != needed:
            raise InputError(f"the options of {needed} need the solver {needed}, not {solver}")
    if "blocks" in given:  # A job file may give each block as a list, or none.
        given["blocks"] = (
            re.sub(r"[\[(](.*?)[\])]", lambda m: m[1].replace(",", "x"), given["blocks"]) or ()
        )
    return Multigrid(**given) if given else Deflation(modes) if modes else method_named(solver)
