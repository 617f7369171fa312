"""`distqcd split`"""

from __future__ import annotations

import json
import math
import operator
import shlex
from pathlib import Path
from typing import Any

import click

from distqcd.cli.dry_run import DryRun
from distqcd.cli.jobs import parsed, run_dry, run_job
from distqcd.cli.options import common_options
from distqcd.cli.output import print_json
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.groups import group_size, meet, side_by_side
from distqcd.errors import InputError
from distqcd.hmc.stopping import noting_sigusr1
from distqcd.service.board import Outcome, Request


def _request(line: str, as_json: bool, defaults: dict[str, Any]) -> Request:
    try:
        request = Request([*shlex.split(line), *["--json"] * as_json], {}, str(Path.cwd()))
        if parsed(request, defaults) is None:
            raise InputError("it only shows the help")
    except ValueError as error:
        raise InputError(f"in the job {line!r}: {error}") from None
    return request


def _run(requests: list[Request], groups: int, defaults: dict[str, Any]) -> list[Outcome]:
    comm = communicator()
    with side_by_side(groups) as group:
        mine = {k: run_job(requests[k], defaults) for k in range(group, len(requests), groups)}
    meet(comm)
    # The first rank of a group has its output.
    outcomes = {k: each for part in comm.gather(mine)[::-1] for k, each in part.items()}
    return [outcomes[k] for k in range(len(requests))]


@click.command()
@click.argument("jobs", nargs=-1, required=True)
@click.option(
    "--groups", type=click.IntRange(1), help="[default: the most that share the jobs evenly]"
)
@common_options
@noting_sigusr1()
def split(
    jobs: tuple[str, ...],
    groups: int | None,
    as_json: bool,
    placement: dict[str, Any],
    dry_run: DryRun | None,
) -> None:
    """Run JOBS side by side on equal groups of ranks. Each is a command line in quotes.

    A job that fails on all its ranks does not stop the others.
    """
    on_root = operator.call if dry_run else communicator().on_root
    requests = on_root(lambda: [_request(line, as_json, placement) for line in jobs])
    ranks = dry_run.ranks if dry_run else communicator().size
    groups = groups or math.gcd(len(jobs), ranks)
    if dry_run:
        outcomes = [run_dry(each, placement, group_size(ranks, groups)) for each in requests]
    else:
        outcomes = _run(requests, groups, placement)
    results = list(zip(jobs, outcomes, strict=True))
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
