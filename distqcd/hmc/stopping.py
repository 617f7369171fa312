"""When a chain must stop early: its time is nearly up, or it was sent SIGUSR1."""

from __future__ import annotations

import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import psutil

from distqcd.comm.console import announce
from distqcd.errors import InputError

# Slurm's own limit leaves this long for the summary and for the rest of the batch script.
_SLURM_MARGIN_SECONDS = 20
job_started: ContextVar[float] = ContextVar("started")
_DURATION = re.compile(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)")


def seconds_in(duration: str | float) -> float:
    """From seconds, or from [[days-]hours:]minutes:seconds as Slurm writes it."""
    if parts := _DURATION.fullmatch(str(duration).strip()):
        units = zip(parts.groups("0"), (86400, 3600, 60, 1), strict=True)
        return float(sum(int(count) * unit for count, unit in units))
    try:
        if float(duration) > 0:
            return float(duration)
    except ValueError:
        pass
    raise InputError(f"the walltime must be seconds or [[D-]HH:]MM:SS, not {duration!r}")


def _slurm_end() -> float:
    if end := os.environ.get("SLURM_JOB_END_TIME"):  # From Slurm 23.02 on.
        return float(end)
    command = ["squeue", "--noheader", "--format=%L", f"--job={os.environ['SLURM_JOB_ID']}"]
    try:
        left = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout
        return math.inf if "UNLIMITED" in left else time.time() + seconds_in(left)
    except (OSError, subprocess.SubprocessError, InputError):
        announce("squeue does not tell this job's time limit, so set walltime to stop before it")
        return math.inf


def deadline(walltime: str | float | None) -> float:
    """In Unix time. A walltime counts from `job_started`, or from the start of this process."""
    if walltime is not None:
        return job_started.get(psutil.Process().create_time()) + seconds_in(walltime)
    return _slurm_end() - _SLURM_MARGIN_SECONDS if "SLURM_JOB_ID" in os.environ else math.inf


_signalled = threading.Event()


def _note_signal(*_: object) -> None:
    _signalled.set()


@contextmanager
def noting_sigusr1() -> Iterator[threading.Event]:
    """The event is set by the signal, until the outermost of these blocks ends."""
    nested = signal.getsignal(signal.SIGUSR1) is _note_signal
    if nested or threading.current_thread() is not threading.main_thread():
        yield _signalled
        return
    previous = signal.signal(signal.SIGUSR1, _note_signal)
    try:
        yield _signalled
    finally:
        signal.signal(signal.SIGUSR1, previous)
        _signalled.clear()
