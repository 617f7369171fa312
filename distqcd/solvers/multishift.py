"""Multi-shift CG: the systems A + shift ride on the Krylov space of A.

Only A's own residual gets reliable updates, so the others drift by the rounding of the working
precision. Callers check them and refine.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distqcd.fields.blas import bind_each, converted, repeated
from distqcd.fields.linear import LinearOperator
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.kernels.control import return_if
from distqcd.kernels.integers import Divisor
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import settled, where
from distqcd.kernels.program import Domain, Thread
from distqcd.solvers.cg import cg
from distqcd.solvers.state import Row, State, Vectors


@dataclass(frozen=True)
class _Riders:
    """One number per shifted column. Its residual is `zeta` times that of its base column."""

    shift: Array
    zeta: Array
    carry: Array
    alpha: Array
    beta: Array
    weight: Array
    active: Array
    unconverged: Array


def _advance(thread: Thread, riders: _Riders, state: State, width: Divisor) -> None:
    i = thread.item
    base = state.of(width.divide(i)[1])
    riders.active[i] = 0
    return_if(base.is_off(Row.UPDATING) | riders.unconverged.is_zero(i))
    alpha, beta = base[Row.ALPHA].real, base[Row.BETA].real
    ratio = 1 / (1 + alpha * (riders.shift[i] + riders.carry[i]))
    zeta = settled(riders.zeta[i] * ratio)
    riders.unconverged[i] = where(zeta * zeta * base[Row.RESIDUAL] > base[Row.TARGET], 1, 0)
    riders.weight[i] = zeta / base[Row.SCALE]
    riders.zeta[i], riders.carry[i] = zeta, beta / alpha * (1 - ratio)
    riders.alpha[i], riders.beta[i], riders.active[i] = alpha * ratio, beta * ratio * ratio, 1


def _update(
    site: Site, x: SiteArray, p: SiteArray, r: SiteArray, riders: _Riders, width: Divisor
) -> None:
    i = site.column
    solution, direction = site.load(x), site.load(p)
    residual = site.load(r, column=width.divide(i)[1]) * riders.weight[i]
    new_solution, new_direction = (
        solution + direction * riders.alpha[i],
        residual + direction * riders.beta[i],
    )
    site.store(x, new_solution)
    site.store(p, new_direction)


class MultiShift:
    """A Krylov method that also fills `solutions`, which starts as zero.

    Its column k * width + c solves for shifts[k] and column c of `source`.
    """

    def __init__(self, source: SiteArray, shifts: Floats, solutions: SiteArray) -> None:
        self._source, self._shifts, self._solutions = source, shifts, solutions

    def __call__(
        self, operator: LinearOperator, vectors: Vectors, state: State
    ) -> tuple[Step, None]:
        lattice, x, r = operator.lattice, self._solutions, vectors.residual
        p = repeated(
            lattice, converted(lattice, self._source, r.record.precision), len(self._shifts)
        )
        starts = np.repeat(self._shifts, r.columns), 1, 0, 0, 0, 0, 0, 1
        riders = _Riders(
            *(lattice.device.upload(np.full(x.columns, start, float)) for start in starts)
        )
        width = Divisor.of(r.columns)
        advance = lattice.device.bind(
            _advance, Domain(1, x.columns), np.float64, riders, state, width
        )
        update = bind_each(lattice, _update, x, x, p, r, riders, width, active=riders.active)
        return cg(operator, vectors, state)[0] + Step((advance,)) + update, None
