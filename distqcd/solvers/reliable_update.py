"""Fold the low-precision solution into the fp64 one, and replace the residual by the true one.

The search direction survives, so the Krylov space is not lost. Vectors are rescaled on the way,
which keeps them within the range of fp16.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from distqcd.fields.blas import bind_each
from distqcd.fields.linear import LinearOperator
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import bind_fold
from distqcd.kernels.control import return_if
from distqcd.kernels.numbers import Complex, Tensor, dot, norm2, settled
from distqcd.kernels.program import Thread
from distqcd.solvers.state import Row, State, Vectors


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


def _keep_norm(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    return_if(own.is_off(Row.SELECTED))
    own[Row.RESIDUAL] = own[Row.PEAK] = thread.totals[0]


def _adopt(site: Site, vectors: Vectors, shadow: SiteArray | None, state: State) -> None:
    own = state.of(site.column)
    true, r, p = map(site.load, (vectors.spare, vectors.residual, vectors.direction))
    site.add(dot(true if shadow is None else site.load(shadow, column=0), true))
    site.store(vectors.direction, true + (p - r) * (own[Row.SCALE] / own[Row.OLD_SCALE]))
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
    """The steps that begin from a zero solution, and that update; both on the SELECTED columns."""
    lattice, selected = operator.lattice, state.values[Row.SELECTED]
    sink, bind = (
        _ScaledResidual(source, vectors.spare, state),
        partial(bind_each, lattice, active=selected),
    )
    adopt = bind_fold(
        lattice, bind(_adopt, vectors.residual, vectors, shadow, state), _keep_rho, state
    )
    first = bind(_from_zero, source, sink)
    later = bind(_collect, source, solution, vectors.solution, state) + operator.bind(
        solution, sink, selected
    )
    start, update = (bind_fold(lattice, step, _keep_norm, state) + adopt for step in (first, later))
    return start, update
