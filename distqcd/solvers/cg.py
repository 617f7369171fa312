"""One iteration of conjugate gradients, for a Hermitian positive operator."""

from __future__ import annotations

from dataclasses import dataclass

from distqcd.fields.blas import bind_each
from distqcd.fields.linear import LinearOperator
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import bind_fold
from distqcd.kernels.control import return_if
from distqcd.kernels.numbers import Tensor, dot, norm2, settled, where
from distqcd.kernels.program import Thread
from distqcd.solvers.state import Row, State, Vectors


@dataclass(frozen=True)
class StoreAndOverlap:
    out: SiteArray
    direction: SiteArray

    def __call__(self, site: Site, value: Tensor) -> None:
        site.add(dot(site.load(self.direction), value).real)
        site.store(self.out, value)


def _alpha(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    return_if(own.is_off(Row.RUNNING))
    own[Row.ALPHA] = alpha = own[Row.RHO].real / thread.totals[0]
    own.stop_unless(alpha.is_finite() & (alpha > 0))


def _new_residual(site: Site, vectors: Vectors, state: State) -> None:
    change = settled(site.load(vectors.spare) * -state.of(site.column)[Row.ALPHA].real)
    r = settled(site.load(vectors.residual) + change)
    site.add(norm2(r), dot(r, change).real)
    site.store(vectors.residual, r)


def _beta(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    own[Row.UPDATING] = 0
    return_if(own.is_off(Row.RUNNING))
    # Polak-Ribiere: equal to the textbook form, but it forgives rounding.
    residual, overlap = thread.totals
    beta = where(overlap > 0, overlap, residual) / own[Row.RHO].real
    own[Row.BETA], own[Row.RHO] = beta, residual
    own.end_iteration(residual, beta.is_finite())


def _new_direction(site: Site, vectors: Vectors, state: State) -> None:
    own = state.of(site.column)
    alpha, beta = own[Row.ALPHA].real, own[Row.BETA].real
    x, r, p = map(site.load, (vectors.solution, vectors.residual, vectors.direction))
    site.store(vectors.solution, x + p * alpha)
    site.store(vectors.direction, r + p * beta)


def cg(operator: LinearOperator, vectors: Vectors, state: State) -> tuple[Step, None]:
    """The iteration. It has no shadow vector: rho is the residual's own norm."""
    lattice, p = operator.lattice, vectors.direction
    running, updating = state.values[Row.RUNNING], state.values[Row.UPDATING]
    product = operator.bind(p, StoreAndOverlap(vectors.spare, p), running)
    residual = bind_each(lattice, _new_residual, p, vectors, state, active=running)
    iteration = (
        bind_fold(lattice, product, _alpha, state)
        + bind_fold(lattice, residual, _beta, state)
        + bind_each(lattice, _new_direction, p, vectors, state, active=updating)
    )
    return iteration, None
