"""Run a Krylov method on a batch, in mixed precision.

Each column pauses itself on the device when it is due for a reliable update, and the update decides
whether it goes on. The host only chooses when to iterate and when to update, so a column's
arithmetic depends neither on its neighbours in the batch nor on how often the host looks.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from distqcd.fields.linear import LinearOperator
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.kernels.device import Call
from distqcd.solvers.reliable_update import bind_start_and_update
from distqcd.solvers.state import SCALED_NORM, Row, State, Vectors

Bools = npt.NDArray[np.bool_]
Method = Callable[[LinearOperator, Vectors, State], tuple[Step, SiteArray | None]]

# The host looks after this many bytes of a vector have been iterated. On small lattices it runs
# cycles of iterations and an update blindly.
_BYTES_BETWEEN_LOOKS, _CYCLE, _MOST_CYCLES = 1 << 24, 4, 2


class Goal(NamedTuple):
    """Per column: whether to solve it, the residual to reach relative to the source, and a budget.

    A column stalls if its residual fails to halve for `patience` iterations, and for as many as
    it had taken until it last did. A fall by `drop` calls for a reliable update.
    A solver that would lose by a restart asks for an `extension` of a spent budget, given the
    iterations and reductions so far.
    """

    wanted: Bools
    reduction: Floats
    iterations: Floats
    patience: int
    drop: float
    extension: Callable[[Floats, Floats], Floats] | None = None


class Outcome(NamedTuple):
    """`reduction` is the true residual relative to the source."""

    solution: SiteArray
    converged: Bools
    reduction: Floats
    iterations: Floats

    @property
    def helped(self) -> Bools:
        return self.reduction < 1


class Solver(Protocol):
    def solve(self, goal: Goal, report: Callable[[Floats], None]) -> Outcome: ...


class Krylov:
    """A method bound to `source`, whose columns have norms near 1 whenever `solve` is called."""

    def __init__(
        self, method: Method, operator: LinearOperator, source: SiteArray, precision: Precision
    ) -> None:
        lattice = operator.lattice
        self._device = device = lattice.device
        shape = len(Row), source.columns
        self._state = State(device.zeros(shape, np.float64), np.int32(source.columns))
        self._solution = lattice.like(source).zeroed()
        summed = Precision.SINGLE if precision is Precision.HALF else precision
        precisions = summed, precision, precision, precision
        vectors = Vectors(*(lattice.like(source, p).zeroed() for p in precisions))
        self._cleared = self._solution, vectors.solution, vectors.residual, vectors.direction
        iteration, shadow = method(operator, vectors, self._state)
        self._start, update = bind_start_and_update(
            operator, source, self._solution, vectors, shadow, self._state
        )

        self._iterate: Call = iteration
        self._update: Call | None = update
        queued = device.kind == "gpu" and not iteration.needs_host
        self._hosts = [device.pinned(shape, np.float64) for _ in range(1 + queued)]
        if queued:
            affordable = max(1, _BYTES_BETWEEN_LOOKS // vectors.residual.data.nbytes)
            if affordable < 2 * _CYCLE:
                self._iterate = device.replayed(Step(iteration.calls * affordable))
                self._update = device.replayed(update)
            else:
                cycle = device.replayed(Step(iteration.calls * _CYCLE) + update)
                self._iterate = Step((cycle,) * min(affordable // _CYCLE, _MOST_CYCLES))
                self._update = None

    def _looks(self) -> Iterator[Floats]:
        """Iterate, and yield the state. A GPU's is one look old, so its queue never drains."""
        device, pending = self._device, deque[tuple[Call, Floats]]()
        for host in itertools.cycle(self._hosts):
            self._iterate()
            device.copy(host, self._state.values)
            pending.append((device.mark(), host))
            if len(pending) == len(self._hosts):
                wait, oldest = pending.popleft()
                wait()
                yield oldest

    def _finish(self, report: Callable[[Floats], None]) -> Floats:
        """The state once no column goes on. `report` gets those before it."""
        stale = 0
        for host in self._looks():
            unfinished, running = host[Row.UNFINISHED].sum(), host[Row.RUNNING].sum()
            if not unfinished:
                break
            stale -= 1
            # Updates wait for company, since a batch reads the links only once.
            if self._update and stale <= 0 and 3 * running <= 2 * unfinished:
                self._update()
                stale = len(self._hosts)
            report(host)
        self._device.synchronize()
        return host.copy()

    @np.errstate(invalid="ignore", divide="ignore")
    def solve(self, goal: Goal, report: Callable[[Floats], None]) -> Outcome:
        """Start from zero. `report` gets the reductions as they change."""
        host = np.zeros(self._hosts[0].shape)
        host[Row.SELECTED], host[Row.REDUCTION], host[Row.BUDGET] = goal[:3]
        host[Row.PATIENCE], host[Row.DROP] = goal.patience, goal.drop**2
        host[Row.SCALE] = host[Row.OLD_SCALE] = SCALED_NORM
        host[Row.WEIGHT], host[Row.INITIAL] = 1, -1
        self._device.copy(self._state.values, host)
        for array in self._cleared:
            array.zeroed()
        self._start()

        def reduction(host: Floats) -> Floats:
            return np.where(goal.wanted, host[Row.TRUE] / host[Row.INITIAL], 1)

        while True:
            host = self._finish(lambda each: report(reduction(each)))
            converged = host[Row.TRUE] <= host[Row.INITIAL] * goal.reduction
            outcome = Outcome(self._solution, converged, reduction(host), host[Row.ITERATIONS])
            spent = goal.wanted & ~converged & (outcome.iterations >= host[Row.BUDGET])
            if not (goal.extension and spent.any()):
                return outcome
            host[Row.BUDGET] = goal.extension(outcome.iterations, outcome.reduction)
            # They are now due for a reliable update, which decides whether they go on.
            host[Row.UNFINISHED] = spent & (outcome.iterations < host[Row.BUDGET])
            if not host[Row.UNFINISHED].any():
                return outcome
            self._device.copy(self._state.values, host)
