"""From a kernel's partial sums to sums over the whole lattice.

They are added in a fixed order or, on a `reproducible` lattice, as in kernels/binned.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import or_

import numpy as np
import numpy.typing as npt

from distqcd.comm.direct import MOST_SUMMED_COLUMNS, gather_numbers, mailbox, with_global_totals
from distqcd.fields.lattice import Lattice
from distqcd.fields.step import Step
from distqcd.kernels.binned import BINNED, pieces_in, value_of
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.program import Thread

Floats = npt.NDArray[np.float64]


def _store_numbers(thread: Thread, out: Pointer) -> None:
    for k, number in enumerate(thread.numbers):
        out[thread.column * len(thread.numbers) + k] = number


def _segment_sums(lattice: Lattice, partials: list[Array], shape: tuple[int, ...]) -> Floats:
    """Sum each array over all but its leading axes, which have `shape`, and add the results."""
    device, count, numbers = lattice.device, math.prod(shape), partials[0].shape[-1]
    segments = [a.reshape(count, 1, a.size // count // numbers, numbers) for a in partials]
    out = device.empty((*shape, numbers), np.float64)
    device.bind_fold(_store_numbers, segments, out)()
    return device.to_host(out)


def _over_ranks(lattice: Lattice, parts: Floats) -> Floats:
    """Add parts[part, ..., numbers of a sum] over the parts and the ranks."""
    if not lattice.reproducible:
        return lattice.comm.sum(parts.sum(0))
    unit = lattice.comm.max(parts[..., 0].max(0))
    pieces = lattice.comm.sum(pieces_in(unit, parts).sum(0))
    return np.concatenate([unit[..., None], pieces], axis=-1)


@np.errstate(invalid="ignore", over="ignore")
def _values(lattice: Lattice, parts: Iterable[Floats]) -> Floats:
    sums = _over_ranks(lattice, np.array(list(parts)))
    values: Floats = (
        value_of(list(np.moveaxis(sums, -1, 0))) if lattice.reproducible else sums[..., 0]
    )
    return values


def total(lattice: Lattice, *steps: Step) -> Floats:
    """Run the steps and return [column, sum], added over them and over all ranks."""
    together = reduce(or_, steps)
    together()
    partials = list(together.partials)
    return _values(lattice, [_segment_sums(lattice, partials, partials[0].shape[:2])])


def total_by_time(lattice: Lattice, *steps: Step) -> Floats:
    """Like `total`, as [column, sum, t]. For site kernels, not for stencils."""
    layout, parts = lattice.layout, []
    for step in steps:
        step()
        (partials,) = step.partials
        if layout.lanes == 1:
            by_lane = _segment_sums(lattice, [partials], partials.shape[:3])[..., None, :]
        else:
            by_lane = lattice.device.to_host(partials)
        for lane, first in enumerate(lattice.origin[3] + layout.lane_origins[3]):
            parts.append(np.zeros((*partials.shape[:2], lattice.shape[3], partials.shape[-1])))
            parts[-1][:, :, first : first + layout.extents[3]] = by_lane[..., lane, :]
    return _values(lattice, parts)


def bind_fold(
    lattice: Lattice, step: Step, function: Callable[..., None], *arguments: object
) -> Step:
    """`step`, then `function(thread, *arguments)` on the device with each column's global sums."""
    device, comm, placement = lattice.device, lattice.comm, lattice.placement
    if not any(lattice.partitioned):
        return step + Step((device.bind_fold(function, step.partials, *arguments),))
    columns, sums, *_, numbers = step.partials[0].shape
    if placement.all_direct and columns <= MOST_SUMMED_COLUMNS:
        box = lattice.plan("mailbox", lambda: mailbox(placement))
        fold = partial(device.bind_fold, poll=comm.progress)
        if not lattice.reproducible:
            return step + Step(
                (fold(with_global_totals, step.partials, box, function, *arguments),)
            )
        by_rank = device.empty((columns, sums, comm.size, BINNED), np.float64)
        gather = fold(gather_numbers, step.partials, box, by_rank)
        return step + Step((gather, device.bind_fold(function, [by_rank], *arguments)))
    totals = device.empty((columns, sums, 1, numbers), np.float64)

    def add_over_ranks() -> None:
        device.copy(totals, _over_ranks(lattice, device.to_host(totals)[None]))

    local = device.bind_fold(_store_numbers, step.partials, totals)
    final = device.bind_fold(function, [totals], *arguments)
    return step + Step((local, add_over_ranks, final), needs_host=True)
