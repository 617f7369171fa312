"""Solve M x = b."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Unpack

from distqcd.dirac.normal import Normal
from distqcd.dirac.operator import DiracOperator, HermitianForm, quarks_of
from distqcd.dirac.staggered import Staggered
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.blas import bind_norm1
from distqcd.fields.layout import EVEN, ODD, PARITIES
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.sums import total
from distqcd.inversion import batches
from distqcd.inversion.acceleration import run_accelerated, run_advised
from distqcd.inversion.batches import Solution, cut_to_fit, safe_scales, solving
from distqcd.inversion.even_odd_refinement import EvenOddRefinement
from distqcd.inversion.setups import Advisor, SetUp, require_suited, set_up_for
from distqcd.inversion.shifted import solve_shifted
from distqcd.inversion.strategy import MethodLike, Settings, method_named, strategy_for
from distqcd.multigrid.settings import Multigrid
from distqcd.parameters import whole_number
from distqcd.solvers.krylov import Bools


def solve(
    operator: DiracOperator | HermitianForm | Normal,
    source: QuarkField,
    *,
    guess: QuarkField | None = None,
    **settings: Unpack[Settings],
) -> Solution:
    """x with |b - M x| <= tolerance |b| for every column, checked in fp64 on the whole lattice.

    The settings are tolerance=1e-10, method="auto", precision="auto" and max_iterations=100000.
    Iterations start in `precision` and rise from there, and "auto" changes method where that helps.
    It weighs a multigrid set-up against this solve and `planned` later columns on the same links.
    A column that fails with all of them raises ConvergenceError. Collective.
    """
    if isinstance(operator, Normal):
        if guess is not None:
            raise InputError("a solve with a Normal operator takes no guess")
        return solve_shifted(operator, source, [0], **settings)[0]
    if isinstance(operator, HermitianForm):
        source = operator.conjugated(source)
        operator = operator.operator
    if not isinstance(operator, DiracOperator):
        raise InputError(f"solve takes a quark operator, not {type(operator).__name__}")
    operator.require_field(source)
    started = time.perf_counter()
    strategy, scales = (
        strategy_for(operator.lattice, operator.suits_bicgstab, Settings(**settings)),
        safe_scales(source),
    )
    start = source.zeros_like()
    if guess is not None:
        # A zero source has the solution zero, whatever was guessed.
        start += guess * ((1 if scales is None else scales) * _nonzero(source))
    source, solution = source if scales is None else source * scales, Solution(start)

    # Eliminating the source's own sites would divide it by a staggered mass, which costs digits.
    # Low modes are kept for the even sites only.
    on_even = isinstance(operator, Staggered) and (
        strategy.accelerator or not _nonzero(source, (ODD,)).any()
    )
    parity = EVEN if on_even else ODD
    accelerator = strategy.accelerator and partial(
        set_up_for, operator, strategy.accelerator, parity
    )
    if accelerator:  # Its memory must be taken before the batches are cut.
        accelerator()
    advisor = None
    if strategy.adaptive and Advisor.applies(operator):
        advisor = Advisor(operator, source.columns + strategy.planned)
    with solving([solution], scales, strategy.tolerance) as reporter:
        for batch in cut_to_fit(
            operator, source.columns, batches.WORK_VECTORS, batches.WIDEST_BATCH
        ):
            refinement = EvenOddRefinement(
                operator,
                source[batch],
                solution[batch],
                strategy,
                parity=parity,
                guessed=guess is not None,
            )
            if accelerator:
                run_accelerated(refinement, accelerator, operator, reporter(batch))
            elif advisor:
                run_advised(refinement, advisor, operator, reporter(batch))
            else:
                refinement.run(reporter(batch))
            solution.note(batch, refinement)
            del refinement  # Its vectors make room for the next batch's.
    solution.seconds = time.perf_counter() - started
    return solution


def set_up(operator: DiracOperator, method: MethodLike = "multigrid") -> SetUp:
    """Make now what `solve` would for this method, and keep it with the links. Collective."""
    operator, chosen = quarks_of(operator), method_named(method)
    if isinstance(chosen, str):
        raise InputError(f"only multigrid and deflation have a set-up, not {method!r}")
    operator.lattice.comm.require_same(method=chosen, **operator.description())
    return set_up_for(operator, chosen, EVEN if isinstance(operator, Staggered) else ODD)


def _nonzero(source: QuarkField, parities: tuple[int, ...] = PARITIES) -> Bools:
    steps = [bind_norm1(source.lattice, source.halves[parity]) for parity in parities]
    return total(source.lattice, *steps)[:, 0] > 0


def _staggered_masses(
    operators: Sequence[Staggered], source: QuarkField, settings: Settings
) -> Iterator[Solution]:
    """x = M^+ (4 mass^2 - D^2)^-1 b, by one multi-shift solve for each parity that b touches."""
    lightest = min(operators, key=lambda operator: abs(operator.mass))
    shifts = [4 * (operator.mass**2 - lightest.mass**2) for operator in operators]
    parts = None
    with suppress(ConvergenceError):
        parts = [
            solve_shifted(Normal(lightest, parity=parity), source, shifts, **settings)
            for parity in PARITIES
            if _nonzero(source, (parity,)).any()
        ]
    if parts is None:  # The heavier ones may still converge.
        yield from _one_by_one(operators, source, settings)
        return
    for k, operator in enumerate(operators):
        own = [part[k] for part in parts]
        guess = operator.dagger @ sum(own, source.zeros_like())
        solution = solve(operator, source, guess=guess, **settings)
        for each in own:
            solution.iterations += each.iterations
            solution.seconds += each.seconds / len(operators)
        yield solution


def _one_by_one(
    operators: Sequence[DiracOperator], source: QuarkField, settings: Settings
) -> Iterator[Solution]:
    method, started = method_named(settings.get("method", "auto")), time.perf_counter()
    for operator in operators:
        require_suited(quarks_of(operator), method)
    if isinstance(method, Multigrid) and operators:
        set_up(
            max(map(quarks_of, operators), key=lambda m: (m.kappa, -abs(getattr(m, "mu", 0)))),
            method,
        )
    preparing = time.perf_counter() - started
    for k, operator in enumerate(operators, 1):
        planned = whole_number(settings.get("planned", 0), "planned") + (len(operators) - k) * len(
            source
        )
        solution = [solve(operator, source, **Settings({**settings, "planned": planned}))]
        solution[0].seconds += preparing * (k == 1)
        yield solution.pop()  # So that the caller can free it.


def solve_each(
    operators: Sequence[DiracOperator], source: QuarkField, **settings: Unpack[Settings]
) -> Iterator[Solution]:
    """`solve` for each operator in turn. Staggered ones that differ only in mass share the work."""
    staggered = [operator for operator in operators if isinstance(operator, Staggered)]
    by_cg = settings.get("method", "auto") in ("auto", "krylov", "cg")
    if by_cg and len(staggered) > 1 and all(map(staggered[0].shares_hop_with, operators)):
        staggered[0].require_field(source)
        return _staggered_masses(staggered, source, settings)
    return _one_by_one(operators, source, settings)
