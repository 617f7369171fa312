"""A solver's numbers, one per column. They live on the device, so iterations need no host."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from distqcd.fields.storage import SiteArray
from distqcd.kernels.integers import Int, RuntimeInt
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Complex, Mask, Real, maximum, where


class Row(IntEnum):
    """Residual norms are squared and refer to the scaled vectors."""

    RUNNING = 0  # Iterating. A column stops itself when it is due for a reliable update.
    UPDATING = 1  # The present iteration's last kernel still has to run.
    SELECTED = 2  # Taking part in the present reliable update.
    BROKEN = 3
    ITERATIONS = 4
    PAUSE_AT = 5  # The iteration by which a reliable update is due at the latest.
    RESIDUAL = 6
    PEAK = 7  # The largest residual since the last reliable update.
    TARGET = 8
    DROP = 9  # The fall from PEAK that calls for a reliable update.
    SCALE = 10  # Low-precision vectors are this multiple of the true ones.
    OLD_SCALE = 11
    # Complex numbers take two rows.
    RHO = 12
    ALPHA = 14
    BETA = 16
    OMEGA = 18
    COUNT = 20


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

    def is_off(self, row: Row) -> Int:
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
