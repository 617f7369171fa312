"""End a failed job: report the cause once, and leave no rank waiting."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from types import TracebackType

from distqcd.comm.communicator import FAILURE_TAG, Communicator, abort, live
from distqcd.comm.launcher import launched
from distqcd.comm.library import running_mpi
from distqcd.errors import DistqcdError, SetupError

_PATIENCE_SECONDS = 5.0
_HEAD_START_SECONDS = 2.0


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _report_on_root(comm: Communicator, message: str, show: Callable[[], object]) -> None:
    handle = comm.handle
    if comm.rank == 0:
        show()
        sys.stderr.flush()
        notices = [handle.issend(message, rank, FAILURE_TAG) for rank in range(1, comm.size)]
        if not _soon(lambda: all(notice.Test() for notice in notices)):
            abort()
    elif not (
        _soon(lambda: handle.Iprobe(0, FAILURE_TAG))
        and handle.recv(source=0, tag=FAILURE_TAG) == message
    ):
        show()
        abort()


def report_once(error: BaseException, show: Callable[[], object]) -> None:
    """Call `show` on one rank if all failed with `error`. Otherwise show it and abort."""
    world = running_mpi()
    everyone = [comm for comm in live if world and comm.size == world.COMM_WORLD.size]
    if everyone:
        _report_on_root(everyone[0], str(error), show)
    elif world:
        show()
        abort()
    elif launched().rank == 0:
        show()
    else:  # Launchers kill every process when one fails, so let rank 0 speak first.
        time.sleep(_HEAD_START_SECONDS)
        if not isinstance(error, SetupError):
            show()


def install_exception_hook() -> None:
    """Make an uncaught exception on any rank end the whole job."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show = partial(previous, kind, error, trace)
        if isinstance(error, DistqcdError):
            report_once(error, show)
            return
        show()
        if running_mpi():
            abort()

    sys.excepthook = hook
