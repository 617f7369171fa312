"""What every solve does around its solver: scale the source, cut the batch and keep the record."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import numpy.typing as npt

from distqcd.comm.console import progress
from distqcd.comm.groups import cancellation_point
from distqcd.dirac.operator import DiracOperator
from distqcd.errors import InputError
from distqcd.fields.blas import bind_norm1, combine
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.sums import Floats, total
from distqcd.inversion.refinement import Refinement, Report

# Beyond this, a batch gains nothing from sharing links and only crowds the caches.
WIDEST_BATCH = 24
# The most that any rung needs, in fp64 vectors of one parity, with room for halos.
WORK_VECTORS = 13
# Sources outside 2^-128 to 2^128 are rescaled, so that squares stay far from the limits of fp64.
_SAFE_EXPONENT = 128


class Solution(QuarkField):
    """A quark field, and per column: its iterations, true relative residual and final method."""

    def __init__(self, start: QuarkField) -> None:
        super().__init__(start.lattice, start.halves, batched=start.batched)
        self.iterations: npt.NDArray[np.int64] = np.zeros(self.columns, np.int64)
        self.residuals: Floats = np.zeros(self.columns)
        self.methods = [""] * self.columns
        self.seconds = 0.0

    def note(self, batch: slice, refinement: Refinement, of_it: slice = slice(None)) -> None:
        self.iterations[batch] = refinement.iterations[of_it]
        self.residuals[batch] = refinement.residuals[of_it]
        self.methods[batch] = [str(refinement.ladder[r]) for r in refinement.rungs[of_it]]


def safe_scales(source: QuarkField) -> Floats | None:
    """Powers of two to multiply the columns by, if any needs one."""
    sizes = total(source.lattice, *(bind_norm1(source.lattice, half) for half in source.halves))[
        :, 0
    ]
    if not np.isfinite(sizes).all():
        raise InputError(
            f"column {np.argmin(np.isfinite(sizes))} of the source holds NaN or infinity"
        )
    exponents = np.clip(np.frexp(sizes)[1], -1000, 1000)
    extreme = abs(exponents) > _SAFE_EXPONENT
    return np.ldexp(1.0, -exponents * extreme) if extreme.any() else None


def cut_to_fit(operator: DiracOperator, columns: int, vectors: int, widest: int) -> list[slice]:
    """Batches of at most `widest` columns, each of which takes `vectors` of one parity."""
    for parity in PARITIES:  # Build the operator's fields first, so that their memory is counted.
        operator.hop(parity, Precision.DOUBLE, 1.0)
        operator.site_matrix(parity, Precision.DOUBLE)
    lattice = operator.lattice
    per_column = vectors * lattice.bytes_per_parity(operator.record)
    # For the operator's inverses and its copies in lower precision.
    reserve = 4 * lattice.bytes_per_parity(operator.links.halves[0].record, 4)
    lattice.placement.require_memory(reserve + per_column, "solving one column")
    fitting = (lattice.placement.free_bytes() - reserve) // per_column
    width = math.ceil(columns / math.ceil(columns / max(1, min(fitting, widest))))
    return [slice(first, min(first + width, columns)) for first in range(0, columns, width)]


@contextmanager
def solving(
    solutions: list[Solution], scales: Floats | None, tolerance: float
) -> Iterator[Callable[[slice], Report]]:
    """Show progress, given each batch's residuals. Then undo `scales` and note the time."""
    started = time.perf_counter()
    with progress(solutions[0].columns, "solving", bar_format="{l_bar}{bar}| {elapsed}") as bar:

        def reporter(batch: slice) -> Report:
            def report(residuals: Floats) -> None:
                cancellation_point(cheap=True)
                if time.perf_counter() - started < 1:
                    return
                digits = np.log(np.clip(np.nan_to_num(residuals, nan=1), tolerance, 1)).mean()
                done = batch.start + (batch.stop - batch.start) * digits / math.log(tolerance)
                bar.update(max(0, done - bar.n))

            return report

        yield reporter
    for solution in solutions:
        for half in solution.halves:
            if scales is not None:
                combine(solution.lattice, half, (1 / scales, half))
        solution.seconds = time.perf_counter() - started
