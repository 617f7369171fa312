"""Several jobs in one launch: groups of ranks side by side, and jobs that end while ranks go on."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from distqcd.comm.communicator import Communicator, abort, communicator, current_group
from distqcd.errors import CancelledError, InputError
from distqcd.parameters import whole_number

_PATIENCE_SECONDS, _NAP_SECONDS = 10.0, 0.0005
_CHEAP_POINTS_PER_CHECK = 32
_check: ContextVar[Callable[[bool], None]] = ContextVar("check", default=lambda _cheap: None)


def cancellation_point(*, cheap: bool = False) -> None:
    """Where all ranks can give up a job. Of the `cheap` points in inner loops, few ask."""
    _check.get()(cheap)


@contextmanager
def cancellable(comm: Communicator, wanted: Callable[[], bool]) -> Iterator[None]:
    """The block raises CancelledError soon after `wanted()` holds on any rank."""
    points = itertools.count(1)

    def check(cheap: bool) -> None:
        if not (cheap and next(points) % _CHEAP_POINTS_PER_CHECK) and comm.max(int(wanted())):
            raise CancelledError("the job was cancelled")

    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def meet(comm: Communicator, failure: str | None = None) -> None:
    """A barrier between jobs, which does not spin and cannot pair with a job's own calls.

    If a rank comes with a `failure` and the others do not follow, they are stuck and all must end.
    """
    request, deadline = comm.between_jobs.Ibarrier(), time.monotonic() + _PATIENCE_SECONDS
    while not request.Test():
        if failure and time.monotonic() > deadline:
            abort(f"on rank {comm.rank}, {failure}")
        time.sleep(_NAP_SECONDS)


def group_size(ranks: int, groups: int) -> int:
    if not whole_number(groups, "the number of groups") or ranks % groups:
        raise InputError(f"{ranks} ranks cannot be split into {groups} equal groups")
    return ranks // groups


@contextmanager
def side_by_side(groups: int) -> Iterator[int]:
    """Split the ranks into equal groups, and yield the number of this rank's.

    In the block, fields and `print` take the group for the whole job. Collective.
    """
    comm = communicator()
    comm.require_same(groups=groups)
    number = comm.rank // group_size(comm.size, groups)
    if groups not in comm.splits:
        comm.splits[groups] = comm.handle.Split(number)
    token = current_group.set(communicator(comm.splits[groups]))
    try:
        yield number
    finally:
        current_group.reset(token)
