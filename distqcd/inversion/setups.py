"""The set-ups that a gauge field keeps for its solvers, and when multigrid's pays for itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import Staggered
from distqcd.dirac.wilson_type import WilsonType
from distqcd.errors import ConvergenceError, InputError, SetupError
from distqcd.fields.sums import Floats
from distqcd.inversion.low_modes import Deflation, LowModes
from distqcd.kernels.cpu import one_blas_thread
from distqcd.multigrid.hierarchy import Hierarchy, peak_bytes
from distqcd.multigrid.settings import Multigrid, plan_for

T = TypeVar("T")
SetUp = Hierarchy | LowModes
_KEPT = 3
_MASSES = "kappa", "mass", "normalisation", "mu", "diquark"
# In Krylov iterations of one column: a set-up, a multigrid solve, and the shortest trial.
_SET_UP_COST, _SOLVE_COST, _SHORTEST_TRIAL = 5000, 150, 100
# Smaller lattices have few low modes, and on a GPU coarse levels add a cost that does not shrink.
_SMALLEST_VOLUME, _GPU_OVERHEAD_SITES = 12**4, 100_000


def _suits_multigrid(operator: DiracOperator) -> bool:
    plain = (
        isinstance(operator, WilsonType) and not operator.blocks and not operator.chemical_potential
    )
    return plain and operator.kappa > 0


def require_suited(operator: DiracOperator, method: object) -> None:
    if isinstance(method, Multigrid) and not _suits_multigrid(operator):
        raise InputError(
            "multigrid takes Wilson, clover or twisted-mass quarks of one flavour, with a positive"
            " kappa and no chemical potential"
        )
    if isinstance(method, Deflation) and not isinstance(operator, Staggered | Gorkov):
        raise InputError(f"deflation takes staggered or gorkov quarks, not {operator.action}")


def set_up_bytes(operator: DiracOperator, method: object) -> float:
    """Per site, at its peak. It needs no links."""
    require_suited(operator, method)
    if isinstance(method, Multigrid):
        return peak_bytes(plan_for(method, operator.lattice, operator.gauge_field.colors), operator)
    if isinstance(method, Deflation):
        return 3.3 * method.count(operator) * operator.record.nbytes / 4
    return 0


def _family(operator: DiracOperator) -> str:
    """Equal for operators that differ only in their masses."""
    facts = {name: value for name, value in operator.description().items() if name not in _MASSES}
    if isinstance(operator, WilsonType):
        facts = {name: value for name, value in facts.items() if value and name != "action"}
    return repr(sorted(facts.items()))


def _is_ready(setup: SetUp | None, operator: DiracOperator) -> bool:
    return bool(setup and setup.version == operator.gauge_field.version and setup.serves(operator))


def _kept(
    operator: DiracOperator, kind: Hashable, build: Callable[[Any], T], *, follows: bool
) -> T:
    """`build` gets any earlier set-up that `follows` the links."""
    links, shared = operator.gauge_field, not (follows or operator.lattice.reproducible)
    key: Hashable = kind, _family(operator) if shared else repr(operator.description())
    while (
        _is_ready(links.setups.get(key), operator)
        and operator.kappa <= links.setups[key].fails_below
    ):
        key = key, "heavier"
    old = links.setups.pop(key, None)
    if not _is_ready(old, operator):
        old = old if follows else None
        others = [k for k, each in links.setups.items() if not each.follows]
        for age, other in enumerate(others[::-1], 1):
            if age >= _KEPT or links.setups[other].version != links.version:
                del links.setups[other]
        with one_blas_thread():
            old = build(old)
    found: T = links.setups.setdefault(key, old)
    return found


def hierarchy_for(operator: DiracOperator, settings: Multigrid) -> Hierarchy:
    assert isinstance(operator, WilsonType)
    return _kept(
        operator, settings, partial(Hierarchy, operator, settings), follows=settings.follow
    )


def set_up_for(operator: DiracOperator, method: Multigrid | Deflation, parity: int) -> SetUp:
    require_suited(operator, method)
    if isinstance(method, Multigrid):
        return hierarchy_for(operator, method)
    kind = method, parity, operator.daggered and not isinstance(operator, Staggered)
    return _kept(operator, kind, lambda _: LowModes(operator, parity, method), follows=False)


@dataclass
class _Ledger:
    """What Krylov solves on these links have cost beyond multigrid's, and what needed multigrid."""

    excess: float = 0.0
    failed: bool = False
    light: set[str] = field(default_factory=set)


def _ledger(operator: DiracOperator) -> _Ledger:
    links = operator.gauge_field
    return links.derived.get(links.version, ("ledger", _family(operator)), _Ledger)


class Advisor:
    """Decides from iteration counts, never from a clock."""

    def __init__(self, operator: DiracOperator, columns: int) -> None:
        """`columns` counts all that are still to be solved on these links."""
        lattice, links = operator.lattice, operator.gauge_field
        self._columns, self._name = columns, repr(operator.description())
        self._ledger = _ledger(operator)
        overhead = 1 + (lattice.device.kind == "gpu") * _GPU_OVERHEAD_SITES / lattice.local_volume
        ready = _is_ready(links.setups.get((Multigrid(), _family(operator))), operator)
        self._set_up, self._solve = 0 if ready else _SET_UP_COST * overhead, _SOLVE_COST * overhead
        self.decided = ready and self._name in self._ledger.light

    @staticmethod
    def applies(operator: DiracOperator) -> bool:
        lattice = operator.lattice
        large = lattice.volume >= _SMALLEST_VOLUME and min(lattice.local_shape) >= 4
        suited = large and not lattice.reproducible and _suits_multigrid(operator)
        return suited and not _ledger(operator).failed

    @property
    def trial(self) -> int:
        """Krylov iterations to try first: they may waste half of what a set-up costs."""
        stake = max(0, self._set_up / 2 - self._ledger.excess) / self._columns
        return math.ceil(max(_SHORTEST_TRIAL, stake + self._solve * bool(self._set_up)))

    def hierarchy(self, operator: DiracOperator) -> Hierarchy | None:
        """None if it does not fit in memory or breaks down. It is then not tried again."""
        if not self._ledger.failed:
            with suppress(SetupError, ConvergenceError):
                return hierarchy_for(operator, Multigrid())
        self._ledger.failed = True
        return None

    def record(self, iterations: Floats) -> None:
        """Those of a finished batch."""
        if not self.decided:
            self._ledger.excess += float(np.maximum(iterations - self._solve, 0).sum())
        self._columns = max(1, self._columns - len(iterations))

    def keeps_krylov(self, tolerance: float, iterations: Floats, residuals: Floats) -> bool:
        """After a trial that did not converge. Otherwise it has `decided` for multigrid."""
        done = np.log(np.clip(np.nan_to_num(residuals, nan=1), tolerance, 0.9)) / math.log(
            tolerance
        )
        gains = iterations / done - self._solve
        later = max(0, self._columns - len(gains)) * gains.mean()
        self.decided = bool(
            (gains * (1 - done)).sum() + later + self._ledger.excess * bool(self._set_up)
            > self._set_up
        )
        if self.decided:
            self._ledger.light.add(self._name)
        return not self.decided
