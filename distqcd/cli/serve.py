"""`distqcd serve` and `distqcd submit`"""

from __future__ import annotations

import math
import signal
import time
from contextlib import ExitStack, redirect_stderr
from pathlib import Path
from typing import Any

import click

from distqcd.cli.jobs import run_job
from distqcd.cli.options import PATH, job_option, placement_options
from distqcd.cli.output import print_table
from distqcd.cli.resident import keeping
from distqcd.comm.communicator import communicator
from distqcd.comm.console import announce
from distqcd.comm.grid import parse_extents
from distqcd.comm.groups import cancellable, meet
from distqcd.comm.placement import place
from distqcd.errors import InputError
from distqcd.hmc.stopping import job_started
from distqcd.service.board import Board, Outcome, ProgressLines
from distqcd.service.client import Client, raise_failure

_socket_option = click.option(
    "--socket", required=True, type=PATH, help="The service's Unix socket."
)


def _next_job(board: Board, placement: dict[str, Any]) -> Outcome | None:
    """Wait for one and run it. None when the service ends."""
    comm = communicator()
    entry = board.take() if comm.rank == 0 else None
    meet(comm)
    request = comm.on_root(lambda: entry.request if entry else None)
    if request is None:
        return None
    job_started.set(time.time())
    with ExitStack() as stack:
        stack.enter_context(cancellable(comm, lambda: bool(entry and entry.cancelled)))
        if entry:
            stack.enter_context(redirect_stderr(ProgressLines(board, entry)))
        outcome = run_job(request, placement)
    if entry:
        board.finish(entry, outcome)
    return outcome


@click.command()
@_socket_option
@click.option("--keep", type=click.IntRange(1), default=2, help="Gauge fields to keep in memory.")
@job_option
@placement_options
def serve(socket: Path, keep: int, placement: dict[str, Any]) -> None:
    """Run the jobs of `submit`, keeping fields, operators and kernels between them.

    The options for devices and grids are the defaults of the jobs.
    """
    from distqcd.service.server import listening

    comm, board = communicator(), Board()
    if placement["grid"] and math.prod(parse_extents(placement["grid"], "grid")) != comm.size:
        raise InputError(f"the grid {placement['grid']} does not hold {comm.size} ranks")
    where = place(comm, placement["device"], placement["transport"])
    with ExitStack() as stack:
        comm.on_root(lambda: stack.enter_context(listening(socket.absolute(), board)))
        forget = stack.enter_context(keeping(keep))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: board.close())
        signal.signal(signal.SIGUSR1, lambda *_: None)  # A chain that is running takes it over.
        announce(f"serving at {socket}; ranks: {comm.size}, on {where.device.description}")
        while outcome := _next_job(board, placement):
            where.device.synchronize()
            if "memory" in outcome.error:
                forget()


@click.command(context_settings={"allow_interspersed_args": False})
@_socket_option
@click.option("--detach", is_flag=True, help="Print the job's number, and do not wait.")
@click.option("--follow", type=int, metavar="N", help="Wait for job N, and print its result.")
@click.option("--cancel", type=int, metavar="N")
@click.option("--list", "listing", is_flag=True, help="Show the jobs.")
@click.option("--shutdown", is_flag=True, help="Cancel all jobs and end the service.")
@click.argument("command", nargs=-1)
def submit(
    socket: Path,
    detach: bool,
    follow: int | None,
    cancel: int | None,
    listing: bool,
    shutdown: bool,
    command: tuple[str, ...],
) -> None:
    """Have the service run COMMAND, such as: spectrum cfg.ildg --action wilson --kappa 0.12."""
    if sum([bool(command), follow is not None, cancel is not None, listing, shutdown]) != 1:
        raise InputError("give one of a command, --follow, --cancel, --list and --shutdown")
    with Client(socket) as client:
        if shutdown:
            client.shutdown()
        elif cancel is not None:
            client.job(cancel).cancel()
        elif listing:
            jobs = [{**job, "arguments": " ".join(job["arguments"])} for job in client.jobs()]
            print_table(
                {key: [job[key] for job in jobs] for key in ("number", "state", "arguments")}
            )
        elif detach and command:
            click.echo(client.submit_arguments(command).number)
        else:
            job = client.submit_arguments(command) if follow is None else client.job(follow)
            try:
                status = job.wait()
            except KeyboardInterrupt:
                if command:
                    job.cancel()
                raise
            click.echo(status["output"], nl=False)
            raise_failure(status)
