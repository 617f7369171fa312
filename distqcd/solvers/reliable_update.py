"""Fold the low-precision solution into the fp64 one, and replace the residual by the true one.

The search direction survives, so the Krylov space is not lost. Vectors are rescaled on the way,
which keeps them within the range of fp16. Each column then converges, stalls or goes on.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from distqcd.fields.blas import bind_each
from distqcd.fields.linear import LinearOperator
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import bind_fold
from distqcd.kernels.control import return_if
from distqcd.kernels.numbers import (
    Complex,
    Real,
    Tensor,
    dot,
    maximum,
    minimum,
    norm2,
    settled,
    where,
)
from distqcd.kernels.program import Domain, Thread
from distqcd.solvers.state import SCALED_NORM, Row, State, Vectors

_ITERATIONS_BETWEEN_UPDATES = 100
_DIVERGED = 1e6
# A column whose true residual stays far above the iterated one has met the rounding of fp64.
_GAP, _GAPS_ALLOWED = 10.0, 2


def _select(thread: Thread, state: State, epsilon: Real) -> None:
    own = state.of(thread.item)
    own[Row.SELECTED] = own[Row.UNFINISHED] * (1 - own[Row.RUNNING])
    return_if(own.is_off(Row.SELECTED))
    # The iterated residual can be trusted down to the rounding of its peak.
    expected = maximum(own[Row.RESIDUAL], own[Row.PEAK] * (16 * epsilon * epsilon))
    scale = own[Row.SCALE]
    own[Row.OLD_SCALE] = scale
    own[Row.SCALE] = where(expected.is_finite(), scale * SCALED_NORM / expected.sqrt(), scale)


def _collect(site: Site, solution: SiteArray, recent: SiteArray, state: State) -> None:
    unscale = 1 / state.of(site.column)[Row.OLD_SCALE]
    site.store(solution, site.load(solution) + site.load(recent) * unscale)
    site.store(recent, 0)


@dataclass(frozen=True)
class _ScaledResidual:
    source: SiteArray
    out: SiteArray
    state: State

    def __call__(self, site: Site, product: Tensor | int) -> None:
        scale = self.state.of(site.column)[Row.SCALE]
        residual = settled((site.load(self.source) - product) * scale)
        site.add(norm2(residual))
        site.store(self.out, residual)


def _from_zero(site: Site, sink: _ScaledResidual) -> None:
    sink(site, 0)


def _judge(thread: Thread, state: State) -> None:
    own, (square,) = state.of(thread.column), thread.totals
    return_if(own.is_off(Row.SELECTED))
    true, iterations = square.sqrt() / own[Row.SCALE], own[Row.ITERATIONS]
    first = own[Row.INITIAL] < 0
    initial = where(first, true, own[Row.INITIAL])
    gained = first | (true < own[Row.BEST] * 0.5)
    best, last_gain = where(gained, [true, iterations], [own[Row.BEST], own[Row.LAST_GAIN]])
    gaps = own[Row.GAPS] + where(~gained & (square > (_GAP * SCALED_NORM) ** 2), 1, 0)
    target = settled(initial * own[Row.REDUCTION])
    goes_on = (
        (true > target)
        & (own[Row.BROKEN] < 0.5)
        & (true < best * _DIVERGED)
        & (gaps < _GAPS_ALLOWED + 0.5)
        & (iterations - last_gain < maximum(own[Row.PATIENCE], last_gain))
        & (iterations < own[Row.BUDGET])
    )
    own[Row.TARGET] = norm2(target * own[Row.SCALE])
    own[Row.PAUSE_AT] = minimum(iterations + _ITERATIONS_BETWEEN_UPDATES, own[Row.BUDGET])
    own[Row.RESIDUAL] = own[Row.PEAK] = square
    own[Row.INITIAL], own[Row.TRUE], own[Row.BEST] = initial, true, best
    own[Row.LAST_GAIN], own[Row.GAPS] = last_gain, gaps
    own[Row.UNFINISHED] = own[Row.RUNNING] = where(goes_on, 1, 0)


def _adopt(site: Site, vectors: Vectors, shadow: SiteArray | None, state: State) -> None:
    own = state.of(site.column)
    true, r, p = map(site.load, (vectors.spare, vectors.residual, vectors.direction))
    site.add(dot(true if shadow is None else site.load(shadow, column=0), true))
    rescale = own[Row.SCALE] / own[Row.OLD_SCALE]
    # CG's direction must scale with its residual. BiCGstab's may have any length.
    change = settled(true * (1 / rescale) - r)
    site.store(
        vectors.direction,
        (p + change) * rescale if shadow is None else p + change * own[Row.WEIGHT],
    )
    site.store(vectors.residual, true)


def _keep_rho(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    return_if(own.is_off(Row.SELECTED))
    own[Row.RHO] = Complex(*thread.totals)


def bind_start_and_update(
    operator: LinearOperator,
    source: SiteArray,
    solution: SiteArray,
    vectors: Vectors,
    shadow: SiteArray | None,
    state: State,
) -> tuple[Step, Step]:
    """The step that begins the SELECTED columns from zero, and the one that updates those due."""
    lattice, selected, r = operator.lattice, state.values[Row.SELECTED], vectors.residual
    sink, bind = (
        _ScaledResidual(source, vectors.spare, state),
        partial(bind_each, lattice, active=selected),
    )
    adopt = bind_fold(lattice, bind(_adopt, r, vectors, shadow, state), _keep_rho, state)
    select = lattice.device.bind(
        _select, Domain(1, r.columns), np.float64, state, r.record.precision.epsilon
    )
    first = bind(_from_zero, source, sink)
    later = Step((select,)) + bind(_collect, source, solution, vectors.solution, state)
    later += operator.bind(solution, sink, selected)
    start, update = (bind_fold(lattice, step, _judge, state) + adopt for step in (first, later))
    return start, update
