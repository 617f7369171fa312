"""`distqcd split`"""

from __future__ import annotations

import json
import math
import shlex
from pathlib import Path
from typing import Any

import click

from distqcd.cli.jobs import parsed, run_job
from distqcd.cli.options import job_option, json_option, placement_options
from distqcd.cli.output import print_json
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.groups import meet, side_by_side
from distqcd.errors import InputError
from distqcd.hmc.stopping import noting_sigusr1
from distqcd.service.board import Request


def _request(line: str, as_json: bool, defaults: dict[str, Any]) -> Request:
    try:
        request = Request([*shlex.split(line), *["--json"] * as_json], {}, str(Path.cwd()))
        parsed(request, defaults)
    except ValueError as error:
        raise InputError(f"in the job {line!r}: {error}") from None
    return request


@click.command()
@click.argument("jobs", nargs=-1, required=True)
@click.option(
    "--groups", type=click.IntRange(1), help="[default: the most that share the jobs evenly]"
)
@json_option
@job_option
@placement_options
@noting_sigusr1()
def split(
    jobs: tuple[str, ...], groups: int | None, as_json: bool, placement: dict[str, Any]
) -> None:
    """Run JOBS side by side on equal groups of ranks. Each is a command line in quotes.

    A job that fails does not stop the others.
    """
    comm = communicator()
    requests = comm.on_root(lambda: [_request(line, as_json, placement) for line in jobs])
    groups = groups or math.gcd(len(jobs), comm.size)
    with side_by_side(groups) as group:
        mine = {k: run_job(requests[k], placement) for k in range(group, len(jobs), groups)}
    meet(comm)
    # The first rank of a group has its output.
    outcomes = {k: each for part in comm.gather(mine)[::-1] for k, each in part.items()}
    results = [(line, outcomes[k]) for k, line in enumerate(jobs)]
    if as_json:
        documents = [
            {"job": line, "result": json.loads(each.output or "null"), "error": each.error or None}
            for line, each in results
        ]
        print_json({"jobs": documents})
    for line, each in () if as_json else results:
        console.print(f"== {line}\n{each.output}")
    if failures := [f"{line}: {each.error}" for line, each in results if each.error_kind]:
        raise InputError("\n".join(failures))
