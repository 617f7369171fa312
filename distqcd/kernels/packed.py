"""Traced complex numbers held as a pair of fp16 in one register, where an FMA does both parts.

Anything that multiplies one is rounded to fp16 first. Taking `real` or `imag` widens it again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from distqcd.kernels.numbers import Complex, Real
from distqcd.kernels.tape import tape


def _word(expression: str) -> str:
    return tape().let("unsigned", expression)


def widened_half(word: str, end: str) -> Real:
    """The "low" or "high" half of a word. The tape remembers it, so that packing it is free."""
    value = Real.let(f"{end}_half({word})")
    tape().halves[value.name] = word, end
    return value


def word_of(low: Real, high: Real) -> str:
    """Two numbers rounded into one word."""
    word, end = tape().halves.get(low.name, ("", ""))
    if end == "low" and tape().halves.get(high.name) == (word, "high"):
        return word
    return _word(f"two_halves({low.name}, {high.name})")


def _in_both_halves(value: Real) -> tuple[int, str]:
    ((sign, (name,)),) = value.settled().terms
    if name in tape().halves:
        return sign, _word("both_{1}({0})".format(*tape().halves[name]))
    return sign, _word(f"two_halves({name}, {name})")


class _Term(NamedTuple):
    """i^turns * factor * word, where a factor has the same number in both halves."""

    turns: int
    word: str
    factor: str = "PACKED_ONE"


def _chain(terms: list[_Term]) -> str:
    total = ""
    for turns, word, factor in sorted(terms, key=lambda term: term.factor != "PACKED_ONE"):
        signed = f"packed_neg({word})" if turns & 2 else word
        if total:
            total = _word(f"packed_fma({signed}, {factor}, {total})")
        elif factor == "PACKED_ONE" and signed == word:
            total = word
        else:
            total = _word(f"packed_mul({signed}, {factor})")
    return total


class Packed(Complex):
    """A sum of terms, held unevaluated like a Real's."""

    __slots__ = ("terms",)

    def __init__(self, *terms: _Term) -> None:
        self.terms = terms

    @classmethod
    def named(cls, word: str) -> Packed:
        return cls(_Term(0, word))

    @property
    def word(self) -> str:
        straight = _chain([term for term in self.terms if not term.turns & 1])
        turned = [term for term in self.terms if term.turns & 1]
        if not turned:
            return straight or "0u"
        turns, word, factor = turned[0] if len(turned) == 1 else _Term(1, _chain(turned))
        # i (a, b) = (b, a) * (-1, 1)
        signs = _word(f"{factor} ^ {'0x80000000u' if turns & 2 else '0x8000u'}")
        swapped = _word(f"swap_halves({word})")
        if straight:
            return _word(f"packed_fma({swapped}, {signs}, {straight})")
        return _word(f"packed_mul({swapped}, {signs})")

    @property
    def real(self) -> Real:  # type: ignore[override]
        return widened_half(self.word, "low")

    @property
    def imag(self) -> Real:  # type: ignore[override]
        return widened_half(self.word, "high")

    def settled(self) -> Packed:
        simple = len(self.terms) == 1 and self.terms[0].factor == "PACKED_ONE"
        return self if simple or not self.terms else Packed.named(self.word)

    def conjugate(self) -> Packed:
        return Packed.named(_word(f"{self.word} ^ 0x80000000u"))

    def _turned(self, turns: int) -> Packed:
        return Packed(*(term._replace(turns=(term.turns + turns) % 4) for term in self.terms))

    def __neg__(self) -> Packed:
        return self._turned(2)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Packed):
            return Packed(*self.terms, *other.terms)
        return self if isinstance(other, int | float) and not other else super().__add__(other)

    def _times(self, part: Real | float) -> Packed:
        if not isinstance(part, Real) and part in (1, -1):
            return self._turned(1 - int(part))
        if not (Real.of(part).terms and self.terms):
            return Packed()
        (sign, factor), (term,) = _in_both_halves(Real.of(part)), self.settled().terms
        return Packed(term._replace(factor=factor))._turned(1 - sign)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return self._times(other.real) + self._times(other.imag)._turned(1)

    # Python tries these first when a Complex is on the left, so the result stays packed.
    __radd__ = __add__
    __rmul__ = __mul__


def narrowed(values: Any) -> Any:
    """Complex numbers as Packed ones, in a kernel that packs. Otherwise unchanged."""
    if not tape().packs:
        return values
    return np.frompyfunc(lambda z: Packed.named(word_of(z.real, z.imag)), 1, 1)(values)


def widened(values: Any) -> Any:
    """The inverse of `narrowed`, so that what follows is computed in fp32."""
    return np.frompyfunc(lambda z: Complex(z.real, z.imag), 1, 1)(values)
