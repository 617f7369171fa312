"""Traced integers: indices and conditions, the same in every SIMD lane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from distqcd.kernels.tape import tape


class Int:
    """A 32-bit integer, or a 64-bit one if `wide`. Comparisons give 0 or 1."""

    def __init__(self, name: str, wide: bool = False) -> None:
        self.name, self.wide = name, wide

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known while tracing: use `when` or `where`")

    def _apply(self, operator: str, other: Index, *, compare: bool = False) -> Int:
        wide = not compare and (self.wide or (isinstance(other, Int) and other.wide))
        return integer(f"{self} {operator} {other}", wide)

    def widened(self) -> Int:
        return self if self.wide else integer(f"(int64){self}", wide=True)

    def __add__(self, other: Index) -> Int:
        return self if _is(other, 0) else self._apply("+", other)

    def __sub__(self, other: Index) -> Int:
        return self if _is(other, 0) else self._apply("-", other)

    def __rsub__(self, other: int) -> Int:
        return integer(f"{other} - {self}", self.wide)

    def __mul__(self, other: Index) -> Int:
        return self if _is(other, 1) else self._apply("*", other)

    def __floordiv__(self, other: int) -> Int:
        return self._apply("/", other)

    def __mod__(self, other: int) -> Int:
        return self._apply("%", other)

    def __rshift__(self, other: int) -> Int:
        return self if other == 0 else self._apply(">>", other)

    def __and__(self, other: Index) -> Int:
        return self._apply("&", other)

    def __or__(self, other: Index) -> Int:
        return self._apply("|", other)

    def __xor__(self, other: Index) -> Int:
        return self._apply("^", other)

    def __lt__(self, other: Index) -> Int:
        return self._apply("<", other, compare=True)

    def __ge__(self, other: Index) -> Int:
        return self._apply(">=", other, compare=True)

    def equals(self, other: Index) -> Int:
        return self._apply("==", other, compare=True)

    __radd__ = __add__
    __rmul__ = __mul__


Index = Int | int
# A NumPy integer on the host, which the kernel receives at run time as an Int.
RuntimeInt = Any


def _is(value: Index, constant: int) -> bool:
    return isinstance(value, int) and value == constant


def integer(expression: str, wide: bool = False) -> Int:
    return Int(tape().let("int64" if wide else "int", expression), wide)


def choose(position: Index, options: tuple[Index, ...]) -> Index:
    """`options[position]`, for a position that may be known only at run time."""
    if isinstance(position, int):
        return options[position]
    chain = "".join(f"{position} == {i} ? {option} : " for i, option in enumerate(options[:-1]))
    return integer(chain + str(options[-1]))


@dataclass(frozen=True)
class Divisor:
    """A run-time divisor with its reciprocal: exact for dividends from 0 to 2^31 - 1."""

    value: RuntimeInt
    multiplier: RuntimeInt
    shift: RuntimeInt

    @classmethod
    def of(cls, value: int) -> Divisor:
        shift = 31 + (value - 1).bit_length()
        return cls(np.int32(value), np.uint32(-(-(1 << shift) // value)), np.int32(shift))

    def divide(self, dividend: Int) -> tuple[Int, Int]:
        """Quotient and remainder."""
        quotient = integer(f"DIVIDE({dividend}, {self.multiplier}, {self.shift})")
        return quotient, dividend - quotient * self.value
