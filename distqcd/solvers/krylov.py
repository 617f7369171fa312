"""Run a Krylov method on a batch, in mixed precision.

Each column pauses itself on the device when it is due for a reliable update, and the host then
decides whether it has converged, has stalled or goes on. A column's arithmetic therefore depends
neither on its neighbours in the batch nor on how often the host looks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.fields import blas
from distqcd.fields.linear import LinearOperator
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.solvers.reliable_update import bind_start_and_update
from distqcd.solvers.state import Row, State, Vectors

Bools = npt.NDArray[np.bool_]
Method = Callable[[LinearOperator, Vectors, State], tuple[Step, SiteArray | None]]

# The residual's norm after scaling: room in fp16 for growth by 1000, and for 10^10 components.
_SCALED_NORM = 64.0
_ITERATIONS_BETWEEN_UPDATES = 100
_DIVERGED = 1e6
# A column whose true residual stays far above the iterated one has met the rounding of fp64.
_GAP, _GAPS_ALLOWED = 10.0, 2
# The host looks after about this many site updates, since looking drains the GPU's queue.
_SITES_BETWEEN_LOOKS, _MOST_ITERATIONS_BETWEEN_LOOKS = 1 << 21, 8


class Goal(NamedTuple):
    """Per column: whether to solve it, the residual to reach relative to the source, and a budget.

    A column stalls if its residual fails to halve for `patience` iterations, and for as many as
    it had taken until it last did. A fall by `drop` calls for a reliable update.
    """

    wanted: Bools
    reduction: Floats
    iterations: Floats
    patience: int
    drop: float


class Outcome(NamedTuple):
    """`reduction` is the true residual relative to the source."""

    solution: SiteArray
    converged: Bools
    reduction: Floats
    iterations: Floats

    @property
    def helped(self) -> Bools:
        return self.reduction < 1


class _Run:
    def __init__(
        self, method: Method, operator: LinearOperator, source: SiteArray, precision: Precision
    ) -> None:
        lattice, columns = operator.lattice, source.columns
        self.device, self.precision = lattice.device, precision
        self.host = np.zeros((Row.COUNT, columns))
        self.state = State(self.device.upload(self.host), np.int32(columns))
        self.solution = lattice.like(source).zeroed()
        summed = Precision.SINGLE if precision is Precision.HALF else precision
        precisions = summed, precision, precision, precision
        vectors = Vectors(*(lattice.like(source, p).zeroed() for p in precisions))
        iteration, shadow = method(operator, vectors, self.state)
        self.start, update = bind_start_and_update(
            operator, source, self.solution, vectors, shadow, self.state
        )
        self._iteration, self.update = (
            step if step.communicates else self.device.replayed(step)
            for step in (iteration, update)
        )
        self._between_looks = 1
        if self.device.kind == "gpu" and not iteration.communicates:
            affordable = _SITES_BETWEEN_LOOKS // (lattice.local_volume // 2 * columns)
            self._between_looks = min(max(1, affordable), _MOST_ITERATIONS_BETWEEN_LOOKS)

    def iterate(self) -> None:
        for _ in range(self._between_looks):
            self._iteration()
        self._download()

    def refresh(self, step: Callable[[], object], selected: Bools, expected_norm: Floats) -> Floats:
        """Run `start` or `update` on the selected columns. Returns the true residual norms."""
        host = self.host
        host[Row.SELECTED], host[Row.OLD_SCALE] = selected, host[Row.SCALE]
        host[Row.SCALE, selected] = _SCALED_NORM / expected_norm[selected]
        self.upload()
        step()
        self._download()
        norms: Floats = np.sqrt(host[Row.RESIDUAL]) / host[Row.SCALE]
        return norms

    def iterated_norms(self) -> Floats:
        """The residuals that the recursion believes in, but no lower than its precision allows."""
        floor = self.host[Row.PEAK] * (4 * self.precision.epsilon) ** 2
        squares = np.nan_to_num(np.fmax(self.host[Row.RESIDUAL], floor), posinf=1e300)
        norms: Floats = np.sqrt(squares) / self.host[Row.SCALE]
        return norms

    def upload(self) -> None:
        self.device.copy(self.state.values, self.host)

    def _download(self) -> None:
        self.device.copy(self.host, self.state.values)
        self.device.synchronize()


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def krylov_solve(
    method: Method,
    operator: LinearOperator,
    source: SiteArray,
    precision: Precision,
    goal: Goal,
    report: Callable[[Floats], None],
) -> Outcome:
    """Iterate in `precision` from a zero solution. `report` gets the reductions as they change."""
    run = _Run(method, operator, source, precision)
    host = run.host
    initial = blas.norms(operator.lattice, source)
    target = goal.reduction * initial
    true, best = initial.copy(), initial.copy()
    last_gain, gaps = np.zeros_like(initial), np.zeros_like(initial)
    unfinished = selected = goal.wanted & (initial > 0)
    host[Row.SCALE], host[Row.DROP] = 1, goal.drop**2
    run.refresh(run.start, selected, initial)

    while unfinished.any():
        resumed = selected & unfinished
        next_update = np.minimum(
            host[Row.ITERATIONS] + _ITERATIONS_BETWEEN_UPDATES, goal.iterations
        )
        host[Row.RUNNING, resumed], host[Row.PAUSE_AT, resumed] = 1, next_update[resumed]
        host[Row.TARGET] = (target * host[Row.SCALE]) ** 2
        run.upload()
        # Updates wait for company, since a batch reads the links only once.
        selected = np.zeros_like(unfinished)
        while 3 * selected.sum() < unfinished.sum():
            run.iterate()
            selected = unfinished & (host[Row.RUNNING] == 0)

        iterated = run.iterated_norms()
        true[selected] = run.refresh(run.update, selected, iterated)[selected]
        iterations = host[Row.ITERATIONS]
        gained = selected & (true < best / 2)
        best[gained], last_gain[gained] = true[gained], iterations[gained]
        gaps += selected & ~gained & (true > _GAP * iterated)
        hopeful = (
            (host[Row.BROKEN] == 0)
            & (true < _DIVERGED * best)
            & (gaps <= _GAPS_ALLOWED)
            & (iterations - last_gain < np.maximum(goal.patience, last_gain))
            & (iterations < goal.iterations)
        )
        unfinished = unfinished & (~selected | (hopeful & (true > target)))
        report(true / initial)

    return Outcome(run.solution, true <= target, true / initial, host[Row.ITERATIONS].copy())
