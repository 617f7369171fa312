"""From a kernel's partial sums to sums over the whole lattice, in a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_

import numpy as np
import numpy.typing as npt

from distqcd.comm.direct import MOST_SUMMED_COLUMNS, mailbox, with_global_totals
from distqcd.fields.lattice import Lattice
from distqcd.fields.step import Step
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.program import Thread

Floats = npt.NDArray[np.float64]


def _store_totals(thread: Thread, out: Pointer) -> None:
    for k, total in enumerate(thread.totals):
        out[thread.column * thread.sums + k] = total


def _segment_sums(lattice: Lattice, partials: Iterable[Array], shape: tuple[int, ...]) -> Floats:
    """Sum each array over all but its leading axes, which have `shape`, and add the results."""
    device, count = lattice.device, int(np.prod(shape))
    segments = [array.reshape(count, 1, array.size // count) for array in partials]
    out = device.empty(shape, np.float64)
    device.bind_fold(_store_totals, segments, out)()
    return device.to_host(out)


def total(lattice: Lattice, *steps: Step) -> Floats:
    """Run the steps and return [column, sum], added over them and over all ranks."""
    together = reduce(or_, steps)
    together()
    return lattice.comm.sum(
        _segment_sums(lattice, together.partials, together.partials[0].shape[:2])
    )


def total_by_time(lattice: Lattice, *steps: Step) -> Floats:
    """Like `total`, as [column, sum, t]. For site kernels, not for stencils."""
    layout = lattice.layout
    sums = np.zeros((*steps[0].partials[0].shape[:2], lattice.shape[3]))
    for step in steps:
        step()
        (partials,) = step.partials
        if layout.lanes == 1:
            by_lane = _segment_sums(lattice, [partials], partials.shape[:3])[..., None]
        else:
            by_lane = lattice.device.to_host(partials)
        for lane, first in enumerate(lattice.origin[3] + layout.lane_origins[3]):
            sums[..., first : first + layout.extents[3]] += by_lane[..., lane]
    return lattice.comm.sum(sums)


def bind_fold(
    lattice: Lattice, step: Step, function: Callable[..., None], *arguments: object
) -> Step:
    """`step`, then `function(thread, *arguments)` on the device with each column's global sums."""
    device, comm, placement = lattice.device, lattice.comm, lattice.placement
    if not any(lattice.partitioned):
        return step + Step((device.bind_fold(function, step.partials, *arguments),))
    if placement.all_direct and len(step.partials[0]) <= MOST_SUMMED_COLUMNS:
        box = lattice.plan("mailbox", lambda: mailbox(placement))
        fold = device.bind_fold(
            with_global_totals, step.partials, box, function, *arguments, poll=comm.progress
        )
        return step + Step((fold,))
    totals = device.empty((*step.partials[0].shape[:2], 1), np.float64)

    def add_over_ranks() -> None:
        device.copy(totals, comm.sum(device.to_host(totals)))

    local = device.bind_fold(_store_totals, step.partials, totals)
    final = device.bind_fold(function, [totals], *arguments)
    return step + Step((local, add_over_ranks, final), needs_host=True)
