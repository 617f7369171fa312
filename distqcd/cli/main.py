"""The `distqcd` command."""

from __future__ import annotations

import sys
from functools import partial

import click

from distqcd.cli.jobs import JOB_COMMANDS, cause_of
from distqcd.cli.scaling import scaling
from distqcd.cli.serve import serve, submit
from distqcd.cli.split import split
from distqcd.comm.communicator import communicator
from distqcd.comm.failure import report_once
from distqcd.comm.launcher import launched
from distqcd.errors import CancelledError, DistqcdError


@click.group(
    commands=[*JOB_COMMANDS.values(), scaling, serve, submit, split],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="distqcd")
def commands() -> None:
    """Lattice QCD on many GPUs. Run any command alone, or under mpirun or srun."""


def main() -> None:
    try:
        if launched().size > 1:
            communicator()  # So that even a mistyped option is reported once.
        sys.exit(commands.main(prog_name="distqcd", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        report_once(error, error.show)
        sys.exit(error.exit_code)
    except (DistqcdError, CancelledError, MemoryError, OSError) as error:
        report_once(error, partial(click.echo, f"Error: {cause_of(error)}", err=True))
        sys.exit(1)
