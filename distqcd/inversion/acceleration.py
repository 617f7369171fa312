"""Run a batch with a set-up, or with Krylov methods until a set-up pays."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from distqcd.dirac.operator import DiracOperator
from distqcd.errors import ConvergenceError, SetupError
from distqcd.inversion.even_odd_refinement import EvenOddRefinement
from distqcd.inversion.refinement import Report, Trial
from distqcd.inversion.setups import Advisor, SetUp
from distqcd.multigrid.hierarchy import Hierarchy

# Iterations in which a borrowed set-up must reach this residual. A good one takes a third.
_PROBATION, _AFTER_PROBATION = 20, 1e-5


def run_accelerated(
    refinement: EvenOddRefinement,
    accelerator: Callable[[], SetUp | None],
    operator: DiracOperator,
    report: Report,
) -> None:
    """A set-up from beyond the critical kappa fails heavier quarks, which then get their own."""
    if setup := accelerator():
        refinement.accelerate(setup)
    if isinstance(setup, Hierarchy) and operator.kappa < setup.kappa:
        limit = refinement.iterations.max() + _PROBATION
        if refinement.run(report, Trial(limit, lambda _, r: bool(r.max() <= _AFTER_PROBATION))):
            return
        before, setup.fails_below, own = setup.fails_below, operator.kappa, None
        with suppress(SetupError, ConvergenceError):
            own = accelerator()
        if own:
            refinement.accelerate(own)
        else:
            setup.fails_below = before
    refinement.run(report)


def run_advised(
    refinement: EvenOddRefinement, advisor: Advisor, operator: DiracOperator, report: Report
) -> None:
    trial = Trial(advisor.trial, partial(advisor.keeps_krylov, refinement.strategy.tolerance))
    if advisor.decided or not refinement.run(report, trial):
        refinement.release_solver()
        run_accelerated(refinement, partial(advisor.hierarchy, operator), operator, report)
    advisor.record(refinement.iterations)
