"""A solver's numbers, one per column. They live on the device, so solving needs no host."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from distqcd.fields.storage import SiteArray
from distqcd.kernels.integers import Int, RuntimeInt
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Complex, Mask, Real, maximum, where

# The residual's norm after scaling: room in fp16 for growth by 1000, and for 10^10 components.
SCALED_NORM = 64.0


class Row(IntEnum):
    UNFINISHED = 0
    RUNNING = auto()  # Iterating. A column stops itself when it is due for a reliable update.
    UPDATING = auto()  # The present iteration's last kernel still has to run.
    SELECTED = auto()  # Taking part in the present reliable update.
    BROKEN = auto()
    ITERATIONS = auto()
    PAUSE_AT = auto()  # The iteration by which a reliable update is due at the latest.
    SCALE = auto()  # Low-precision vectors are this multiple of the true ones.
    OLD_SCALE = auto()
    WEIGHT = auto()  # The direction is this multiple of the residual, plus its own past.
    PRODUCT = auto()  # The squared norm of the operator times the direction.
    # Squared norms of scaled residuals:
    RESIDUAL = auto()
    PEAK = auto()  # The largest since the last reliable update.
    TARGET = auto()
    # The goal; see `Goal`:
    REDUCTION = auto()
    BUDGET = auto()
    PATIENCE = auto()
    DROP = auto()
    # Norms of true residuals, and their record:
    INITIAL = auto()
    TRUE = auto()
    BEST = auto()
    LAST_GAIN = auto()
    GAPS = auto()
    # Complex numbers take two rows.
    RHO = auto()
    RHO_IMAG = auto()
    ALPHA = auto()
    ALPHA_IMAG = auto()
    BETA = auto()
    BETA_IMAG = auto()
    OMEGA = auto()
    OMEGA_IMAG = auto()


@dataclass(frozen=True)
class State:
    """values[row, column]. Its methods are traced."""

    values: Array
    columns: RuntimeInt

    def of(self, column: Int) -> ColumnState:
        return ColumnState(self.values + column, self.columns)


class ColumnState:
    def __init__(self, values: Array, stride: Int) -> None:
        self._values, self._stride = values, stride

    def __getitem__(self, row: int) -> Any:
        real = self._values[self._stride * int(row)]
        return Complex(real, self._values[self._stride * (row + 1)]) if row >= Row.RHO else real

    def __setitem__(self, row: int, value: Any) -> None:
        self._values[self._stride * int(row)] = value.real
        if row >= Row.RHO:
            self._values[self._stride * (row + 1)] = value.imag

    def is_off(self, row: int) -> Int:
        off: Int = self._values.is_zero(self._stride * int(row))
        return off

    def set_flag(self, row: Row, condition: Mask) -> None:
        self[row] = where(condition, 1, 0)

    def stop_unless(self, sound: Mask) -> None:
        """A breakdown in mid-iteration, before the solution has been touched."""
        self.set_flag(Row.RUNNING, sound)
        self.set_flag(Row.BROKEN, ~sound)

    def end_iteration(self, residual: Real, sound: Mask) -> None:
        """Count the iteration, and pause the column if it is due for a reliable update."""
        iterations, peak = self[Row.ITERATIONS] + 1, maximum(residual, self[Row.PEAK])
        goes_on = residual > maximum(self[Row.TARGET], peak * self[Row.DROP])
        self.set_flag(Row.RUNNING, sound & goes_on & (iterations < self[Row.PAUSE_AT]))
        self.set_flag(Row.BROKEN, ~sound)
        self.set_flag(Row.UPDATING, residual.is_finite())
        self[Row.ITERATIONS], self[Row.RESIDUAL], self[Row.PEAK] = iterations, residual, peak


@dataclass(frozen=True)
class Vectors:
    """What every method iterates. `solution` is at least fp32; `spare` is free in between."""

    solution: SiteArray
    residual: SiteArray
    direction: SiteArray
    spare: SiteArray


def is_finite(value: Complex) -> Mask:
    finite: Mask = (value.real + value.imag).is_finite()
    return finite
