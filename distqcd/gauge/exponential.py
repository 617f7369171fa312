"""exp(X) for traceless anti-Hermitian X, and its pullback. Both are traced.

Q = -i X obeys Q^N = sum_k c_k Q^k with c_k = tr Q^(N-k) / (N-k) for k < N - 1. So the power series
can be summed as a polynomial of degree N - 1 in Q, at a few operations per order.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from distqcd.kernels.numbers import Complex, Real, Tensor, dot, settled

# Exact to fp64 while the eigenvalues of Q stay below 4.
_ORDER = 32


def _powers_and_invariants(x: Tensor) -> tuple[list[Tensor], list[Real]]:
    size, q = len(x), x * -1j
    powers = [np.eye(size, dtype=int).astype(object), q, settled(q @ q)][:size]
    traces = [dot(powers[size - k - 1], q).real * (1 / (size - k)) for k in range(size - 1)]
    return powers, [trace.settled() for trace in traces]


def _times_q(polynomial: Tensor, invariants: list[Real]) -> Tensor:
    shifted = np.array([Complex(Real(), Real()), *polynomial[:-1]])
    shifted[:-1] += np.array(invariants) * polynomial[-1]
    return shifted


def _series(invariants: list[Real], *, derivatives: bool) -> tuple[Tensor, list[Tensor]]:
    """The polynomial by Horner's rule, and if wanted its derivative by each invariant."""
    value = np.full(len(invariants) + 1, Complex(Real(), Real()))
    slopes = [value] * len(invariants) * derivatives
    for order in range(_ORDER, -1, -1):
        slopes = [_times_q(slope, invariants) for slope in slopes]
        for k, slope in enumerate(slopes):
            slope[k] += value[-1]
        value = _times_q(value, invariants)
        value[0] += (1, 1j, -1, -1j)[order % 4] / math.factorial(order)
        value, slopes = settled(value), list(map(settled, slopes))
    return value, slopes


def _evaluated(polynomial: Tensor, powers: list[Tensor]) -> Tensor:
    matrix: Tensor = settled(sum(p * f for p, f in zip(powers, polynomial, strict=True)))
    return matrix


def exponential(x: Tensor) -> Tensor:
    powers, invariants = _powers_and_invariants(x)
    return _evaluated(_series(invariants, derivatives=False)[0], powers)


def exponential_pullback(x: Tensor, outer: Tensor) -> Tensor:
    """The matrix Z with tr(d exp(X) outer) = tr(dX Z)."""
    powers, invariants = _powers_and_invariants(x)
    value, slopes = _series(invariants, derivatives=True)
    traces = settled(np.array([dot(power, outer) for power in powers]))
    total: Any = outer * value[1]
    if len(x) == 3:
        total = total + (powers[1] @ outer + outer @ powers[1]) * value[2]
    for k, slope in enumerate(slopes):
        total = total + powers[len(x) - k - 1] * settled(slope @ traces)
    pulled: Tensor = settled(total) * -1j
    return pulled
