"""Output that appears once per job, not once per rank."""

from __future__ import annotations

import builtins
import sys
from functools import cache
from typing import Any, NoReturn

from tqdm import tqdm

from distqcd.comm.library import mpi


def is_root() -> bool:
    return bool(mpi().COMM_WORLD.rank == 0)


def print(*values: object, **options: Any) -> None:
    """The built-in `print`, on rank 0 only."""
    if is_root():
        builtins.print(*values, **{"flush": True, **options})


@cache
def announce(message: str) -> None:
    """Tell the user something on standard error, the first time only."""
    if is_root():
        tqdm.write(message, file=sys.stderr)


def progress(
    total: float, description: str, *, hidden: bool = False, **options: Any
) -> tqdm[NoReturn]:
    """A progress bar on standard error, which appears if the work takes a while."""
    return tqdm(
        total=total,
        desc=description,
        delay=2,
        mininterval=1,
        leave=False,
        disable=hidden or not is_root(),
        **options,
    )
