"""Wall-clock timing, on the slowest rank."""

from __future__ import annotations

import statistics
import time

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.comm.placement import Placement
from distqcd.fields.step import Step
from distqcd.kernels.device import Call

_SAMPLE_SECONDS, _SAMPLES, _REPLAYED = 0.04, 5, 4


def elapsed(placement: Placement, call: Call, repeats: int = 1) -> float:
    """Seconds per call."""
    placement.device.synchronize()
    cancellation_point()
    placement.comm.barrier()
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    placement.device.synchronize()
    return float(placement.comm.max(time.perf_counter() - started)) / repeats


def samples(placement: Placement, call: Call) -> list[float]:
    """Seconds per call once warm, from several runs of many calls."""
    call()
    repeats = max(1, round(_SAMPLE_SECONDS / elapsed(placement, call, 2)))
    return [elapsed(placement, call, repeats) for _ in range(_SAMPLES)]


def median_seconds(placement: Placement, call: Call) -> float:
    return statistics.median(samples(placement, call))


def spread(seconds: list[float]) -> float:
    """The slowest less the fastest, over the median."""
    return (max(seconds) - min(seconds)) / statistics.median(seconds)


def copy_bandwidth(placement: Placement) -> float:
    """Bytes read plus bytes written per second by one rank, while all ranks copy."""
    device = placement.device
    size = min(1 << 30 if device.kind == "gpu" else 1 << 28, placement.free_bytes() // 4)
    source, destination = (device.empty((size,), np.uint8) for _ in range(2))
    source.fill(1)
    return 2 * size / median_seconds(placement, lambda: device.copy(destination, source))


def step_samples(placement: Placement, step: Step) -> list[float]:
    """As a solver runs it: replayed as a graph, unless it needs the host."""
    if step.needs_host:
        return samples(placement, step)
    replayed = placement.device.replayed(Step(step.calls * _REPLAYED))
    return [seconds / _REPLAYED for seconds in samples(placement, replayed)]
