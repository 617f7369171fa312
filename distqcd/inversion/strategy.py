"""Which methods and precisions a column tries, fastest first, and when it has done."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.precision import Precision, PrecisionLike, precision_named
from distqcd.fields.sums import Floats
from distqcd.inversion.low_modes import Deflation
from distqcd.multigrid.settings import Multigrid
from distqcd.parameters import real_number, whole_number
from distqcd.solvers.bicgstab import bicgstab
from distqcd.solvers.cg import cg
from distqcd.solvers.krylov import Bools, Goal, Method

METHODS = ("auto", "krylov", "bicgstab", "cg", "multigrid", "deflation")
MethodLike = str | Multigrid | Deflation
TOLERANCE = 1e-10
MAX_ITERATIONS = 100_000
_TIGHTEST_TOLERANCE = 1e-15
_PATIENCE = {"bicgstab": 300, "multigrid": 50}
_SMALL_VOLUME = 1 << 13
_ASCENDING = (Precision.HALF, Precision.SINGLE, Precision.DOUBLE)


class Settings(TypedDict, total=False):
    """The keywords of every solve."""

    tolerance: float
    method: MethodLike
    precision: PrecisionLike
    max_iterations: int
    planned: int


class Rung(NamedTuple):
    method: str
    precision: Precision

    @property
    def iteration(self) -> Method:
        return cg if self.method == "cg" else bicgstab

    @property
    def patience(self) -> int:
        """Iterations without progress before a column moves on. CG's residual has long plateaus."""
        if self.method in _PATIENCE:
            return _PATIENCE[self.method]
        return 500 if self.precision is Precision.HALF else 5000

    @property
    def drop(self) -> float:
        """The fall of the residual that calls for a reliable update."""
        if self.method == "multigrid":
            return 1e-4
        if self.precision is Precision.HALF:
            return 0.1 if self.method == "bicgstab" else 0.5
        return 0.01 if self.precision is Precision.SINGLE else 1e-5

    def goal(self, wanted: Bools, reduction: Floats, iterations: Floats) -> Goal:
        return Goal(wanted, reduction, iterations, self.patience, self.drop)

    def __str__(self) -> str:
        return f"{self.method} {self.precision.value}"


def method_named(method: MethodLike) -> MethodLike:
    if not isinstance(method, Multigrid | Deflation) and method not in METHODS:
        raise InputError(f"the solver must be one of {', '.join(METHODS)}, not {method!r}")
    return (
        Multigrid() if method == "multigrid" else Deflation() if method == "deflation" else method
    )


def strategy_for(lattice: Lattice, suits_bicgstab: bool, settings: Settings) -> Strategy:
    """Collective."""
    lattice.comm.require_same(**settings)
    volume = lattice.volume if lattice.reproducible else lattice.local_volume
    return Strategy(suits_bicgstab, volume, **settings)


class Strategy:
    """A `ladder` of Krylov methods from `precision` up, which any `accelerator` precedes."""

    def __init__(
        self,
        suits_bicgstab: bool,
        local_volume: int,
        tolerance: float = TOLERANCE,
        method: MethodLike = "auto",
        precision: PrecisionLike = "auto",
        max_iterations: int = MAX_ITERATIONS,
        planned: int = 0,
    ) -> None:
        self.tolerance = real_number(tolerance, "the tolerance")
        if not _TIGHTEST_TOLERANCE <= self.tolerance < 1:
            raise InputError(
                f"the tolerance must be from {_TIGHTEST_TOLERANCE:g} to below 1, not {tolerance}"
            )
        method, self.planned = method_named(method), whole_number(planned, "planned")
        self.adaptive, self.accelerator = (
            method == "auto",
            None if isinstance(method, str) else method,
        )
        if not isinstance(method, str) or method == "krylov":
            method = "auto"
        self.max_iterations = whole_number(max_iterations, "max_iterations")
        if method == "auto" and not suits_bicgstab:
            method = "cg"
        # CG squares the condition number, and loses more to the rounding of fp16 than it gains.
        # A small lattice is bound by latency or fits in cache, so fp16 would only add iterations.
        if precision == "auto":
            precision = (
                Precision.SINGLE
                if method == "cg" or local_volume <= _SMALL_VOLUME
                else Precision.HALF
            )
        lowest = precision_named(precision)
        precisions = _ASCENDING[_ASCENDING.index(lowest) :]
        self.ladder = [Rung(method, each) for each in precisions]
        if method == "auto":
            # What stops BiCGstab in fp32 is the spectrum, which more digits do not cure.
            self.ladder = [Rung("bicgstab", each) for each in precisions[:-1] or precisions]
            self.ladder += [Rung("cg", each) for each in precisions if each is not Precision.HALF]
