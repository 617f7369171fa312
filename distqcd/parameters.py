"""Checks on the numbers that users pass."""

from __future__ import annotations

from numbers import Integral, Real

from distqcd.errors import InputError

_LARGEST = 1e30


def real_number(value: object, name: str) -> float:
    if not isinstance(value, Real) or not abs(float(value)) < _LARGEST:
        raise InputError(f"{name} must be a finite real number below {_LARGEST:g}, not {value!r}")
    return float(value)


def whole_number(value: object, name: str, limit: int = 1 << 32, *, least: int = 0) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < limit:
        raise InputError(
            f"{name} must be a whole number from {least} to {limit - 1}, not {value!r}"
        )
    return int(value)


def tadpole_factor(value: object) -> float:
    if not 0.1 <= (u0 := real_number(value, "u0")) <= 10:
        raise InputError(f"the tadpole factor u0 must lie between 0.1 and 10, not {value}")
    return u0
