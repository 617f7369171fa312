"""Run one command inside a launch that goes on afterwards, whatever becomes of the command."""

from __future__ import annotations

import io
import traceback
from collections.abc import Mapping
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import click

from distqcd.cli.bench import bench
from distqcd.cli.convert import convert
from distqcd.cli.doctor import doctor
from distqcd.cli.flow import flow
from distqcd.cli.heatbath import heatbath
from distqcd.cli.hmc import hmc
from distqcd.cli.info import info
from distqcd.cli.job_file import as_defaults
from distqcd.cli.spectrum import spectrum
from distqcd.comm.communicator import communicator
from distqcd.comm.console import announce
from distqcd.comm.groups import meet
from distqcd.errors import CancelledError, DistqcdError, InputError
from distqcd.service.board import Outcome, Request

JOB_COMMANDS = {
    each.name: each for each in (info, convert, heatbath, hmc, spectrum, flow, bench, doctor)
}


def parsed(request: Request, defaults: Mapping[str, Any]) -> dict[str, Any] | None:
    """The command's keywords, or None if it only showed its help. Not collective."""
    name, *arguments = request.arguments or [""]
    if not (command := JOB_COMMANDS.get(name)):
        raise InputError(f"a job is one of {', '.join(map(str, JOB_COMMANDS))}, not {name!r}")
    given = as_defaults(request.options, command, "the job")
    try:
        return command.make_context(
            name, arguments, default_map=dict(defaults), obj=given, show_default=True
        ).params
    except click.exceptions.Exit:
        return None
    except click.ClickException as error:
        raise InputError(error.format_message()) from None


def _run(request: Request, defaults: Mapping[str, Any]) -> None:
    comm = communicator()
    with comm.agreed():
        if not Path(request.folder).is_dir():
            raise InputError(f"rank {comm.rank} does not see the folder {request.folder}")
    with chdir(request.folder):
        keywords = comm.on_root(lambda: parsed(request, defaults))
        if keywords is not None and (callback := JOB_COMMANDS[request.arguments[0]].callback):
            callback(**keywords)


def run_dry(request: Request, defaults: Mapping[str, Any], ranks: int) -> Outcome:
    """The job's dry run for this many ranks. It starts no MPI."""
    keywords, output = parsed(request, defaults) or {}, io.StringIO()
    callback = JOB_COMMANDS[request.arguments[0]].callback
    try:
        if callback and "dry_run" in keywords:
            with redirect_stdout(output):
                callback(**keywords | {"dry_run": True, "ranks": ranks})
    except DistqcdError as error:
        return Outcome("", str(error), type(error).__name__)
    return Outcome(output.getvalue())


def cause_of(error: BaseException) -> str:
    if isinstance(error, DistqcdError | CancelledError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return "".join(traceback.format_exception(error))


def run_job(request: Request, defaults: Mapping[str, Any]) -> Outcome:
    """The output is rank 0's. Only a failure that leaves other ranks waiting ends the launch."""
    comm, output, failure = communicator(), io.StringIO(), None
    announce.cache_clear()
    try:
        with redirect_stdout(output):
            _run(request, defaults)
    except Exception as error:
        failure = cause_of(error), type(error).__name__
    meet(comm, failure and failure[0])
    return Outcome(output.getvalue(), *next(filter(None, comm.gather(failure)), ()))
