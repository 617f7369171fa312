"""Output that appears once per job, not once per rank."""

from __future__ import annotations

import builtins
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn

from tqdm import tqdm

from distqcd.comm.communicator import current_group
from distqcd.comm.launcher import launched
from distqcd.comm.library import running_mpi

_hidden = ContextVar("hidden", default=False)


def is_root() -> bool:
    """Of the job or of its group. This does not start MPI."""
    if group := current_group.get():
        return group.rank == 0
    return bool((world.COMM_WORLD if (world := running_mpi()) else launched()).rank == 0)


def print(*values: object, **options: Any) -> None:
    """The built-in `print`, on rank 0 only."""
    if is_root():
        builtins.print(*values, **{"flush": True, **options})


@cache
def announce(message: str) -> None:
    """Tell the user something on standard error, the first time only."""
    if is_root():
        tqdm.write(message, file=sys.stderr)


class _WholeLines(io.StringIO):
    """Launchers hold back an unfinished line, and Open MPI may then put it on standard output."""

    def write(self, text: str) -> int:
        if text.strip():
            builtins.print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


@contextmanager
def without_progress() -> Iterator[None]:
    """Hide the bars of work that is a small part of something longer."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def progress(
    total: float, description: str, *, hidden: bool = False, **options: Any
) -> tqdm[NoReturn]:
    """A progress bar on standard error, which appears if the work takes a while."""
    if not sys.stderr.isatty():
        options |= {"file": _WholeLines(), "position": 0, "delay": 5, "mininterval": 5}
    options = {"delay": 2, "mininterval": 0.5, "leave": False, **options}
    disable = hidden or _hidden.get() or not is_root()
    return tqdm(total=total, desc=description, disable=disable, **options)
