"""Bounds on the spectrum of a Hermitian positive operator, by the Lanczos method in fp64."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from distqcd.errors import ConvergenceError
from distqcd.fields.blas import bind_each, combine, norms
from distqcd.fields.linear import LinearOperator
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, bind_fold
from distqcd.kernels.memory import Pointer, advance
from distqcd.kernels.numbers import norm2, settled
from distqcd.kernels.program import Thread
from distqcd.solvers.cg import StoreAndOverlap

_ROUND, _BELOW, _ABOVE = 32, 0.5, 1.05
# The chance that noise has so little of one eigenvector that it goes unseen.
_RISK = 1e-8
_NODES_BELOW_CUT = 12


def _keep_alpha(thread: Thread, latest: Pointer) -> None:
    latest[0] = thread.totals[0]


def _orthogonalise(
    site: Site, w: SiteArray, v: SiteArray, last: SiteArray, latest: Pointer
) -> None:
    rest = settled(site.load(w) - site.load(v) * latest[0] - site.load(last) * latest[1])
    site.add(norm2(rest))
    site.store(w, rest)


def _keep_beta(thread: Thread, latest: Pointer, log: Pointer, counter: Pointer) -> None:
    row = 2 * ((advance(counter) - 1) & (_ROUND - 1))
    log[row] = latest[0]
    log[row + 1] = latest[1] = thread.totals[0].sqrt()


def _move_on(site: Site, w: SiteArray, v: SiteArray, last: SiteArray, latest: Pointer) -> None:
    site.store(last, site.load(v))
    site.store(v, site.load(w) * (1 / latest[1]))


def _excludes(bound: float, tridiagonal: Floats, weight: float) -> bool:
    """Whether the start vector has less than `weight` beyond `bound`, which no Ritz value passes.

    That weight is at most 1 over the sum of the squared Lanczos polynomials at the bound.
    """
    value, last, coupling = 1.0, 0.0, 0.0
    for alpha, beta in tridiagonal.tolist():
        following = (bound - alpha) * value - coupling * last
        if following * following * weight >= beta * beta:
            return True
        value, last, coupling = following / beta, value, beta
    return False


def _tridiagonals(operator: LinearOperator, noise: SiteArray) -> Iterator[Floats]:
    """Ever more rows (alpha, beta). `noise` is overwritten."""
    lattice, v = operator.lattice, noise
    device, w, last = lattice.device, lattice.like(v), lattice.like(v).zeroed()
    combine(lattice, v, (1 / norms(lattice, v), v))
    latest, log = device.zeros((2,), np.float64), device.zeros((_ROUND, 2), np.float64)
    vectors = w, v, last, latest
    orthogonalise = bind_each(lattice, _orthogonalise, v, *vectors)
    iteration = (
        bind_fold(lattice, operator.bind(v, StoreAndOverlap(w, v)), _keep_alpha, latest)
        + bind_fold(lattice, orthogonalise, _keep_beta, latest, log, device.zeros((1,), np.int64))
        + bind_each(lattice, _move_on, v, *vectors)
    )
    steps = Step(iteration.calls * _ROUND)
    iterate = steps if iteration.needs_host else device.replayed(steps)
    rows = np.zeros((0, 2))
    while True:
        for _ in range(1 + len(rows) // (8 * _ROUND)):
            iterate()
            rows = np.vstack([rows, device.to_host(log)])
        # An exhausted Krylov space ends with beta = 0, and NaN after it.
        yield (finite := rows[np.isfinite(rows).all(1)])
        if len(finite) < len(rows):
            return


def cut_and_top(operator: LinearOperator, noise: SiteArray, share: float) -> tuple[float, ...]:
    """About the lowest eigenvalue, one with this `share` of the spectrum below it, and a top bound.

    The Ritz values and their weights are a Gauss quadrature of the spectral density.
    """
    from scipy.linalg import eigh_tridiagonal

    for rows in _tridiagonals(operator, noise):
        nodes, vectors = eigh_tridiagonal(rows[:, 0], rows[:-1, 1])
        last = nodes[min(int(np.searchsorted(np.cumsum(vectors[0] ** 2), share)), len(nodes) - 1)]
        # The next node that is no copy of it.
        below = min(int(np.searchsorted(nodes, last + 1e-8 * nodes[-1])), len(nodes) - 1)
        if below > _NODES_BELOW_CUT:
            break
    lowest, top = float(nodes[0]), float(_ABOVE * nodes[-1])
    return lowest, min(float(nodes[below]), (lowest + 2 * top) / 3), top


def spectral_bounds(
    operator: LinearOperator, noise: SiteArray, floor: float, max_iterations: int
) -> tuple[float, float]:
    """An interval that holds every eigenvalue. None is below `floor`. `noise` is overwritten."""
    from scipy.linalg import eigvalsh_tridiagonal

    weight = _RISK / (operator.lattice.volume * math.prod(noise.record.shape))
    for rows in _tridiagonals(operator, noise):
        lowest, highest = (
            float(eigvalsh_tridiagonal(rows[:, 0], rows[:-1, 1], "i", (k, k))[0])
            for k in (0, len(rows) - 1)
        )
        low, high = max(_BELOW * lowest, floor), _ABOVE * highest
        if low < 1e-14 * high:
            raise ConvergenceError("the quark operator is singular on this gauge field")
        if (low == floor or _excludes(low, rows, weight)) and _excludes(high, rows, weight):
            return low, high
        if len(rows) >= max_iterations:
            break
    raise ConvergenceError(f"the spectrum was not bounded in {max_iterations} Lanczos iterations")
