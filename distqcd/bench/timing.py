"""Wall-clock timing, on the slowest rank."""

from __future__ import annotations

import statistics
import time

import numpy as np

from distqcd.comm.placement import Placement
from distqcd.fields.step import Step
from distqcd.kernels.device import Call

_SAMPLE_SECONDS, _SAMPLES, _REPLAYED = 0.04, 5, 4


def elapsed(placement: Placement, call: Call, repeats: int = 1) -> float:
    """Seconds per call."""
    placement.device.synchronize()
    placement.comm.barrier()
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    placement.device.synchronize()
    return float(placement.comm.max(time.perf_counter() - started)) / repeats


def median_seconds(placement: Placement, call: Call) -> float:
    """Seconds per call once warm: the median of several runs of many calls."""
    call()
    repeats = max(1, round(_SAMPLE_SECONDS / elapsed(placement, call, 2)))
    return statistics.median(elapsed(placement, call, repeats) for _ in range(_SAMPLES))


def copy_bandwidth(placement: Placement) -> float:
    """Bytes read plus bytes written per second by one rank, while all ranks copy."""
    device = placement.device
    size = min(1 << 30 if device.kind == "gpu" else 1 << 28, placement.free_bytes() // 4)
    source, destination = (device.empty((size,), np.uint8) for _ in range(2))
    source.fill(1)
    return 2 * size / median_seconds(placement, lambda: device.copy(destination, source))


def step_seconds(placement: Placement, step: Step) -> float:
    """As a solver runs it: replayed as a graph, unless it needs the host."""
    if step.needs_host:
        return median_seconds(placement, step)
    return (
        median_seconds(placement, placement.device.replayed(Step(step.calls * _REPLAYED)))
        / _REPLAYED
    )
