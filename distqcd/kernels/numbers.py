"""Traced real and complex numbers. NumPy object arrays of them give `@`, `.T` and `.conj()`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from distqcd.kernels.integers import Int, integer
from distqcd.kernels.tape import Scope, tape

Tensor = npt.NDArray[Any]
# A float or complex on the host, which the kernel receives at run time as a Real or Complex.
Scalar = Any
_Term = tuple[int, tuple[str, ...]]


class Mask:
    """A condition that may differ between SIMD lanes."""

    def __init__(self, expression: str) -> None:
        self.name = tape().let("mask", f"(mask)({expression})")

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known while tracing: use `when` or `where`")

    def __and__(self, other: Mask) -> Mask:
        return Mask(f"{self.name} & {other.name}")

    def __or__(self, other: Mask) -> Mask:
        return Mask(f"{self.name} | {other.name}")

    def __invert__(self) -> Mask:
        return Mask(f"{self.name} == 0")

    def any(self) -> Int:
        return integer(f"any_lane({self.name})")


class Real:
    """A signed sum of products, held unevaluated so that it leaves as one chain of FMAs."""

    __slots__ = ("_named", "terms")

    def __init__(self, terms: tuple[_Term, ...] = ()) -> None:
        self.terms = terms
        self._named: tuple[str, Scope] | None = None

    @classmethod
    def named(cls, name: str) -> Real:
        return cls(((1, (name,)),))

    @classmethod
    def let(cls, expression: str, *, reads_memory: bool = False) -> Real:
        return cls.named(tape().let("real", expression, reads_memory=reads_memory))

    @classmethod
    def of(cls, value: Real | Int | float) -> Real:
        if isinstance(value, Real):
            return value
        if isinstance(value, Int):
            return cls.let(f"splat({value})")
        return cls.let(f"splat({float(value)!r})") if value else cls()

    @property
    def name(self) -> str:
        """The C variable that holds the value, which is evaluated here if need be."""
        if self._named is None or not self._named[1].open:
            self._named = self._evaluate(), tape().scopes[-1]
        return self._named[0]

    def _evaluate(self) -> str:
        let, total = tape().let, ""
        for sign, factors in sorted(self.terms, key=lambda term: len(term[1])):
            minus = "-" if sign < 0 else ""
            if not total:
                plain = sign > 0 and len(factors) == 1
                total = factors[0] if plain else let("real", minus + " * ".join(factors))
            elif len(factors) == 1:
                total = let("real", f"{total} {minus or '+'} {factors[0]}")
            else:
                total = let("real", f"FMA({minus}{factors[0]}, {factors[1]}, {total})")
        return total or let("real", "splat(0)")

    def settled(self) -> Real:
        """The same value, evaluated now: later sums reuse it and do not repeat its terms."""
        if not self.terms or (len(self.terms) == 1 and len(self.terms[0][1]) == 1):
            return self
        return Real.named(self.name)

    @property
    def real(self) -> Real:
        return self

    @property
    def imag(self) -> Real:
        return Real()

    def conjugate(self) -> Real:
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known while tracing: use `when` or `where`")

    def __neg__(self) -> Real:
        return Real(tuple((-sign, factors) for sign, factors in self.terms))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Real | float | int):
            return Real(self.terms + Real.of(other).terms)
        return NotImplemented if isinstance(other, np.ndarray) else Complex(self, Real()) + other

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, float | int):
            if other in (0, 1, -1):
                return Real(tuple((s * int(other), f) for s, f in self.terms if other))
            other = Real.of(other)
        if not isinstance(other, Real):
            return (
                NotImplemented if isinstance(other, np.ndarray) else Complex(self, Real()) * other
            )
        if not (self.terms and other.terms):
            return Real()
        ((left_sign, left),), ((right_sign, right),) = self.settled().terms, other.settled().terms
        return Real(((left_sign * right_sign, left + right),))

    def __truediv__(self, other: Real | float) -> Real:
        return Real.let(f"{self.name} / {Real.of(other).name}")

    def __rtruediv__(self, other: float) -> Real:
        return Real.of(other) / self

    def __lt__(self, other: Real | float) -> Mask:
        return Mask(f"{self.name} < {Real.of(other).name}")

    def __gt__(self, other: Real | float) -> Mask:
        return Mask(f"{self.name} > {Real.of(other).name}")

    def __abs__(self) -> Real:
        return self._call("fabs")

    def _call(self, function: str) -> Real:
        return Real.let(f"LANEWISE({function}, {self.name})")

    def reciprocal(self) -> Real:
        """1 / self to about a rounding, for a normal number. On a GPU it takes no branch."""
        return Real.let(f"reciprocal({self.name})")

    def sqrt(self) -> Real:
        return self._call("sqrt")

    def log(self) -> Real:
        return self._call("log")

    def log1p(self) -> Real:
        return self._call("log1p")

    def expm1(self) -> Real:
        return self._call("expm1")

    def atan(self) -> Real:
        return self._call("atan")

    def cos(self) -> Real:
        return self._call("cos")

    def sin(self) -> Real:
        return self._call("sin")

    def is_finite(self) -> Mask:
        return Mask(f"{self.name} - {self.name} == splat(0)")

    __radd__ = __add__
    __rmul__ = __mul__


class Complex:
    """A pair of Reals."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Real, imag: Real) -> None:
        self.real, self.imag = real, imag

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def settled(self) -> Complex:
        return Complex(self.real.settled(), self.imag.settled())

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __truediv__(self, other: Complex | Real) -> Any:
        if isinstance(other, Real):
            return self * (1 / other)
        return self * other.conjugate() / norm2(other)

    __radd__ = __add__
    __rmul__ = __mul__


def settled(values: Any) -> Any:
    """`Real.settled` for every element."""
    return np.frompyfunc(lambda value: value.settled(), 1, 1)(values)


def reals(values: Any, *, as_complex: bool) -> list[Real]:
    """The elements in C order, each as real then imaginary part if `as_complex`."""
    elements = np.ravel(values)
    if as_complex:
        return [Real.of(part) for z in elements for part in (z.real, z.imag)]
    return [Real.of(x) for x in elements]


def tensor(parts: Iterable[Real], shape: tuple[int, ...], *, as_complex: bool) -> Any:
    """The inverse of `reals`; a shape of () gives a number."""
    flat: list[Any] = list(parts)
    if as_complex:
        flat = [Complex(*flat[i : i + 2]) for i in range(0, len(flat), 2)]
    return np.array(flat, dtype=object).reshape(shape)[()]


def has_complex(values: Any) -> bool:
    return any(isinstance(value, Complex | complex) for value in np.ravel(values))


def dot(left: Any, right: Any) -> Any:
    """The sum of conj(left) * right over all elements."""
    return np.sum(np.conj(np.ravel(left)) * np.ravel(right))


def norm2(values: Any) -> Real:
    total: Real = dot(values, values).real
    return total


def where(condition: Mask | Int, chosen: Any, otherwise: Any) -> Any:
    """Elementwise choice between two numbers or tensors."""

    def pick(a: Real, b: Real) -> Real:
        if isinstance(condition, Int):
            return Real.let(f"{condition} ? {a.name} : {b.name}")
        return Real.let(f"blend({condition.name}, {a.name}, {b.name})")

    chosen, otherwise = np.broadcast_arrays(np.array(chosen, object), np.array(otherwise, object))
    as_complex = has_complex(chosen) or has_complex(otherwise)
    pairs = (reals(values, as_complex=as_complex) for values in (chosen, otherwise))
    return tensor(map(pick, *pairs), chosen.shape, as_complex=as_complex)


def maximum(a: Real, b: Real | float) -> Real:
    larger: Real = where(a > b, a, b)
    return larger


def minimum(a: Real, b: Real) -> Real:
    return -maximum(-a, -b)
