"""Correct a batch's solution, round by round, until its true residual in fp64 is small.

A column whose correction stalls or breaks down moves up the ladder of methods and precisions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from distqcd.errors import ConvergenceError
from distqcd.fields.sums import Floats
from distqcd.inversion.strategy import Rung, Strategy
from distqcd.solvers.krylov import Bools, Goal, Outcome

MARGIN = 0.9
_LEAST_GAIN, _MOST_ROUNDS = 0.5, 100
Report = Callable[[Floats], None]


@dataclass
class Trial:
    """At `limit` iterations, `passes` judges them and the residuals. The limit then triples."""

    limit: float
    passes: Callable[[Floats, Floats], bool]
    failed: bool = False

    def review(self, iterations: Floats, residuals: Floats) -> bool:
        """Whether it was due."""
        if self.failed or iterations.max() < self.limit:
            return False
        self.failed = not self.passes(iterations, residuals)
        self.limit *= 1 if self.failed else 3
        return True


class Refinement(ABC):
    """Per column: `iterations`, true relative `residuals`, and the `rungs` reached."""

    def __init__(self, source_norms: Floats, strategy: Strategy) -> None:
        self.strategy, columns = strategy, len(source_norms)
        self.scales = np.where(source_norms > 0, source_norms, 1)
        self.iterations, self.residuals = np.zeros(columns), np.ones(columns)
        self.ladder, self.rungs = list(strategy.ladder), np.zeros(columns, int)

    @abstractmethod
    def assess(self, corrected: Bools) -> tuple[Bools, Floats]:
        """Set `residuals`. Returns the columns that need more, and by what factor."""

    @abstractmethod
    def correct(self, rung: Rung, goal: Goal, report: Report) -> Outcome:
        """Solve for the residual that `assess` left, and add the columns that `helped`."""

    def run(self, report: Report, trial: Trial | None = None) -> bool:
        """`report` gets the residuals. False if the `trial` has failed."""
        strategy = self.strategy
        pending: Bools = np.ones(len(self.rungs), bool)
        stalled, previous = ~pending, np.full(len(pending), np.inf)
        for _ in range(_MOST_ROUNDS):
            pending, needed = self.assess(pending)
            if not pending.any():
                return True
            interrupted = trial and trial.review(self.iterations, self.residuals)
            if trial and trial.failed:
                return False
            no_better = ~(self.residuals <= np.maximum(MARGIN * previous, strategy.tolerance))
            self.rungs += pending & (stalled | no_better) & (not interrupted)
            budget = strategy.max_iterations - self.iterations
            if (failed := pending & ((self.rungs >= len(self.ladder)) | (budget <= 0))).any():
                raise self._failure(failed)

            # One rung per round, since it consumes the residual. The others wait unchanged.
            lowest = self.rungs[pending].min()
            pending = pending & (self.rungs == lowest)
            previous = np.where(pending, self.residuals, np.inf)
            rung = self.ladder[lowest]
            goal = rung.goal(pending, np.minimum(MARGIN * needed, _LEAST_GAIN), budget)
            if trial:
                extension = partial(self._extension, trial)
                goal = goal._replace(iterations=self._budget(trial), extension=extension)
            stalled = self._attempt(rung, goal, report)
        raise self._failure(pending)

    def _budget(self, trial: Trial) -> Floats:
        return np.asarray(min(trial.limit, self.strategy.max_iterations) - self.iterations)

    def _extension(self, trial: Trial, iterations: Floats, reduction: Floats) -> Floats:
        trial.review(self.iterations + iterations, self.residuals * reduction)
        return self._budget(trial)

    def _attempt(self, rung: Rung, goal: Goal, report: Report) -> Bools:
        outcome = self.correct(rung, goal, lambda reduction: report(reduction * self.residuals))
        self.iterations += outcome.iterations
        return goal.wanted & ~outcome.converged

    def _failure(self, failed: Bools) -> ConvergenceError:
        strategy, column = self.strategy, int(np.flatnonzero(failed)[0])
        tried = ", ".join(map(str, self.ladder[: self.rungs[column] + 1]))
        cause = "it stopped making progress"
        if self.iterations[column] >= strategy.max_iterations:
            cause = "it reached the iteration limit"
        if self.residuals[column] <= strategy.tolerance:
            cause += " on the far time slices"
        return ConvergenceError(
            f"the solve did not converge: {cause}. After {self.iterations[column]:.0f} iterations"
            f" ({tried}) the true residual is {self.residuals[column]:.2e}, and the tolerance is"
            f" {strategy.tolerance:g}"
        )
