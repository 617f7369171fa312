"""Flexible GCR in fp32, which keeps its last few directions. Its scalars stay on the device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np

from distqcd.fields.basis import bind_overlaps
from distqcd.fields.blas import bind_each
from distqcd.fields.linear import LinearOperator, Store
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, bind_fold
from distqcd.kernels.control import return_if, summed
from distqcd.kernels.integers import Index, Int, RuntimeInt
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.numbers import Complex, dot, norm2, settled, where
from distqcd.kernels.program import Thread
from distqcd.solvers.krylov import Goal, Outcome
from distqcd.solvers.state import State

# Binds out = (about the inverse) @ residual, given both, the active columns and 1 / |residual|.
Preconditioner = Callable[[SiteArray, SiteArray, Array, Array], Step]


class _Row(IntEnum):
    ACTIVE = 0
    SCALE = auto()
    REDUCTION = auto()
    INITIAL = auto()
    RESIDUAL = auto()
    ITERATIONS = auto()
    ALPHA_REAL = auto()
    ALPHA_IMAG = auto()


@dataclass(frozen=True)
class _Directions:
    """Column slot * width + c belongs to column c, as does that entry of the scalars."""

    steps: SiteArray
    images: SiteArray
    squares: Array
    betas: Array
    width: RuntimeInt


def _start(site: Site, source: SiteArray, residual: SiteArray, solution: SiteArray) -> None:
    values = site.load(source)
    site.add(norm2(values))
    site.store(residual, values)
    site.store(solution, 0)


def _judge(thread: Thread, state: State, wanted: Pointer | None) -> None:
    own, norm = state.of(thread.column), thread.totals[0].sqrt()
    if wanted:
        own[_Row.INITIAL], own[_Row.ITERATIONS] = norm, 0.0
    else:
        return_if(own.is_off(_Row.ACTIVE))
        own[_Row.ITERATIONS] += 1
    goes_on = (norm > own[_Row.INITIAL] * own[_Row.REDUCTION]) & norm.is_finite()
    own[_Row.ACTIVE] = where(goes_on, wanted[thread.column] if wanted else 1, 0)
    own[_Row.RESIDUAL], own[_Row.SCALE] = norm, 1 / norm


def _keep_beta(thread: Thread, old: _Directions) -> None:
    for k, part in enumerate(thread.totals):
        old.betas[2 * thread.column + k] = -part / old.squares[thread.column]


def _orthogonalise(
    site: Site,
    old: _Directions,
    new: tuple[SiteArray, ...],
    residual: SiteArray,
    count: Int,
    slot: Int,
) -> None:
    def entry(number: Index) -> Any:
        return old.width * number + site.column

    def without_old(kept: SiteArray, fresh: SiteArray) -> Any:
        def term(k: Int) -> Any:
            beta = Complex(old.betas[2 * entry(k)], old.betas[2 * entry(k) + 1])
            return site.load(kept, column=entry(k)) * beta

        site.store(kept, values := summed(count, site.load(fresh), term), column=entry(slot))
        return values

    without_old(old.steps, new[0])
    image = without_old(old.images, new[1])
    site.add(norm2(image), dot(image, site.load(residual)))


def _keep_alpha(thread: Thread, state: State, squares: Pointer) -> None:
    own, (square, real, imag) = state.of(thread.column), thread.totals
    squares[thread.column] = square
    own[_Row.ALPHA_REAL], own[_Row.ALPHA_IMAG] = real / square, imag / square


def _advance(
    site: Site,
    solution: SiteArray,
    residual: SiteArray,
    step: SiteArray,
    image: SiteArray,
    state: State,
) -> None:
    own = state.of(site.column)
    alpha = Complex(own[_Row.ALPHA_REAL], own[_Row.ALPHA_IMAG])
    x, r, z, w = map(site.load, (solution, residual, step, image))
    site.add(norm2(rest := settled(r - w * alpha)))
    site.store(residual, rest)
    site.store(solution, x + z * alpha)


class GCR:
    """Bound to `source`. It solves the columns whose float in `wanted` is 1 when it starts."""

    def __init__(
        self,
        operator: LinearOperator,
        precondition: Preconditioner,
        source: SiteArray,
        kept: int,
        wanted: Array = None,
    ) -> None:
        self._lattice = lattice = operator.lattice
        device, width = lattice.device, source.columns
        self._wanted = device.zeros((width,), np.float64) if wanted is None else wanted
        self._state = State(device.zeros((len(_Row), width), np.float64), np.int32(width))
        self.solution, self._residual, step, image, *old = (
            lattice.like(source, Precision.SINGLE, width * count).zeroed()
            for count in (1, 1, 1, 1, kept, kept)
        )
        squares, betas = (device.zeros((kept, width * n), np.float64) for n in (1, 2))
        self._old, self._new = (
            _Directions(old[0], old[1], squares, betas, np.int32(width)),
            (step, image),
        )
        start = bind_each(lattice, _start, source, source, self._residual, self.solution)
        self._start = bind_fold(lattice, start, _judge, self._state, self._wanted)
        active, scales = self._state.values[_Row.ACTIVE], self._state.values[_Row.SCALE]
        self._search = precondition(self._residual, step, active, scales)
        self._search += operator.bind(step, Store(image), active)
        self._updates: dict[tuple[int, int], Step] = {}

    def _bind_update(self, count: int, slot: int) -> Step:
        lattice, old, state, r = self._lattice, self._old, self._state, self._residual
        step, active, width = Step(), state.values[_Row.ACTIVE], r.columns
        if count:
            step = bind_overlaps(lattice, old.images[: count * width], self._new[1], own=True)
            step = bind_fold(lattice, step, _keep_beta, old)
        counts, own = (np.int32(count), np.int32(slot)), slice(slot * width, (slot + 1) * width)
        step += bind_each(lattice, _orthogonalise, r, old, self._new, r, *counts, active=active)
        step = bind_fold(lattice, step, _keep_alpha, state, old.squares[slot])
        vectors = self.solution, r, old.steps[own], old.images[own]
        step += bind_each(lattice, _advance, r, *vectors, state, active=active)
        return bind_fold(lattice, step, _judge, state, None)

    def aim_at(self, reduction: Floats) -> None:
        self._lattice.device.copy(self._state.values[_Row.REDUCTION], reduction)

    def run(self, iterations: int, look: Callable[[Floats], None] = lambda _: None) -> Floats:
        """Start from zero, and stop at the reduction aimed at or after this many iterations."""
        self._start()
        kept = len(self._old.squares)
        for k in range(iterations):
            if (key := (min(k, kept), k % kept)) not in self._updates:
                self._updates[key] = self._bind_update(*key)
            self._search()
            self._updates[key]()
            look(host := self._lattice.device.to_host(self._state.values))
            if not host[_Row.ACTIVE].any():
                break
        return host

    @np.errstate(invalid="ignore", divide="ignore")
    def solve(self, goal: Goal, report: Callable[[Floats], None]) -> Outcome:
        """At most `patience` iterations. A column has converged if it gained a factor of 10."""

        def reduction(host: Floats) -> Floats:
            return np.where(goal.wanted, host[_Row.RESIDUAL] / host[_Row.INITIAL], 1)

        self._lattice.device.copy(self._wanted, goal.wanted.astype(np.float64))
        self.aim_at(aim := np.maximum(goal.reduction, goal.drop))
        limit = min(goal.patience, int(goal.iterations[goal.wanted].min()))
        host = self.run(limit, lambda each: report(reduction(each)))
        reached = reduction(host)
        return Outcome(
            self.solution, reached <= np.maximum(aim, 0.1), reached, host[_Row.ITERATIONS].copy()
        )
