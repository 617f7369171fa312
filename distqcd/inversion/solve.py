"""Solve M x = b."""

from __future__ import annotations

import math
import time

import numpy as np
import numpy.typing as npt

from distqcd.comm.console import progress
from distqcd.dirac.operator import DiracOperator
from distqcd.errors import InputError
from distqcd.fields.blas import bind_norm1, combine
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision, PrecisionLike
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.sums import Floats, total
from distqcd.inversion.refinement import Refinement
from distqcd.inversion.strategy import ladder
from distqcd.parameters import real_number, whole_number

TOLERANCE = 1e-10
MAX_ITERATIONS = 100_000
_TIGHTEST_TOLERANCE = 1e-15
# Beyond this, a batch gains nothing from sharing links and only crowds the caches.
_WIDEST_BATCH = 24
# The most that any rung needs, in fp64 vectors of one parity, with room for halos.
_WORK_VECTORS, _OPERATOR_VECTORS = 13, 12
# Sources outside 2^-128 to 2^128 are rescaled, so that squares stay far from the limits of fp64.
_SAFE_EXPONENT = 128


class Solution(QuarkField):
    """A quark field, and per column: its iterations, true relative residual and final method."""

    iterations: npt.NDArray[np.int64]
    residuals: Floats
    methods: list[str]
    seconds: float


def check_tolerance(tolerance: float) -> float:
    if not _TIGHTEST_TOLERANCE <= real_number(tolerance, "the tolerance") < 1:
        raise InputError(
            f"the tolerance must be at least {_TIGHTEST_TOLERANCE:g} and below 1, not {tolerance}"
        )
    return float(tolerance)


def _safe_scales(source: QuarkField) -> Floats:
    sizes = total(source.lattice, *(bind_norm1(source.lattice, half) for half in source.halves))[
        :, 0
    ]
    if not np.isfinite(sizes).all():
        raise InputError(
            f"column {np.argmin(np.isfinite(sizes))} of the source holds NaN or infinity"
        )
    exponents = np.clip(np.frexp(sizes)[1], -1000, 1000)
    return np.ldexp(1.0, np.where(abs(exponents) > _SAFE_EXPONENT, -exponents, 0))


def _batch_width(operator: DiracOperator, columns: int) -> int:
    for parity in PARITIES:  # Build the operator's fields first, so that their memory is counted.
        operator.hop(parity, Precision.DOUBLE, 1.0)
        operator.site_matrix(parity, Precision.DOUBLE, inverse=True)
    placement, vector = (
        operator.lattice.placement,
        operator.lattice.bytes_per_parity(operator.record),
    )
    placement.require_memory((_WORK_VECTORS + _OPERATOR_VECTORS) * vector, "solving one column")
    fitting = (placement.free_bytes() // vector - _OPERATOR_VECTORS) // _WORK_VECTORS
    batches = math.ceil(columns / max(1, min(fitting, _WIDEST_BATCH)))
    return math.ceil(columns / batches)


def solve(
    operator: DiracOperator,
    source: QuarkField,
    *,
    tolerance: float = TOLERANCE,
    method: str = "auto",
    precision: PrecisionLike = "auto",
    max_iterations: int = MAX_ITERATIONS,
) -> Solution:
    """x with |b - M x| <= tolerance |b| for every column, checked in fp64 on the whole lattice.

    Iterations start in `precision` and rise from there; `method` "auto" goes from BiCGstab to CG.
    A column that fails with all of them raises ConvergenceError. Collective.
    """
    started = time.perf_counter()
    if not isinstance(operator, DiracOperator):
        raise InputError(f"solve takes a quark operator, not {type(operator).__name__}")
    operator.require_field(source)
    rungs, tolerance = ladder(method, precision), check_tolerance(tolerance)
    limit = whole_number(max_iterations, "max_iterations")

    scales = _safe_scales(source)
    rescaled = bool((scales != 1).any())
    source = source * scales if rescaled else source
    solution = Solution(source.lattice, source.zeros_like().halves, batched=source.batched)
    width = _batch_width(operator, source.columns)
    solution.iterations = np.zeros(source.columns, np.int64)
    solution.residuals, solution.methods = np.zeros(source.columns), []

    with progress(source.columns, "solving", bar_format="{l_bar}{bar}| {elapsed}") as bar:

        def report(residuals: Floats) -> None:
            digits = np.log(np.clip(np.nan_to_num(residuals, nan=1), tolerance, 1))
            bar.update(max(0, len(solution.methods) + digits.sum() / math.log(tolerance) - bar.n))

        for first in range(0, source.columns, width):
            batch = slice(first, first + width)
            refinement = Refinement(operator, source[batch], solution[batch], report)
            refinement.run(rungs, tolerance, limit)
            solution.iterations[batch] = refinement.iterations
            solution.residuals[batch] = refinement.residuals
            solution.methods += [str(rungs[rung]) for rung in refinement.rungs]
            del refinement  # Its vectors make room for the next batch's.

    for half in solution.halves if rescaled else ():
        combine(source.lattice, half, (1 / scales, half))
    solution.seconds = time.perf_counter() - started
    return solution
