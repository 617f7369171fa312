"""Rational functions with real zeros and poles, and near-best approximations of x^-power."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distqcd.fields.sums import Floats

_DIGITS = 80


class Rational(NamedTuple):
    """scale * prod(x + zeros) / prod(x + poles), with no more zeros than poles."""

    scale: float
    zeros: tuple[float, ...]
    poles: tuple[float, ...]

    def __call__(self, x: Any) -> Any:
        above, below = (np.add.outer(x, roots).prod(-1) for roots in self[1:])
        return self.scale * above / below

    @property
    def inverse(self) -> Rational:
        return Rational(1 / self.scale, self.poles, self.zeros)

    @property
    def constant(self) -> float:
        """The function is this plus the sum of residues / (x + poles)."""
        return self.scale * (len(self.zeros) == len(self.poles))

    @property
    def residues(self) -> Floats:
        others = [self.poles[:k] + self.poles[k + 1 :] for k in range(len(self.poles))]
        pairs = zip(self.poles, others, strict=True)
        return np.array([self._replace(poles=rest)(-pole) for pole, rest in pairs])

    def of_ratio(self, light: float, heavy: float | None) -> Rational:
        """As a function of x, for the argument (x + light) / (x + heavy), or x + light."""
        if heavy is None:
            zeros, poles = (tuple(root + light for root in roots) for roots in self[1:])
            return Rational(self.scale, zeros, poles)
        zeros, poles = (tuple((light + r * heavy) / (1 + r) for r in roots) for roots in self[1:])
        return Rational(float(self(1.0)), zeros + (heavy,) * (len(poles) - len(zeros)), poles)


def _negated_roots(coefficients: list[Any]) -> tuple[float, ...]:
    """Of a polynomial with negative roots, highest power first, by Newton's method from above."""
    roots, x = [], 0.0
    while len(coefficients) > 1:
        step = math.inf
        while abs(step) > 1e-40 * abs(x):
            quotient, slope = [coefficients[0]], 0
            for coefficient in coefficients[1:]:
                slope = slope * x + quotient[-1]
                quotient.append(quotient[-1] * x + coefficient)
            step = quotient.pop() / slope
            x -= step
        roots.append(-float(x))
        coefficients = quotient
    return tuple(roots)


def _interpolant(power: float, nodes: Floats) -> Rational:
    """Through an odd number of nodes, by Thiele's continued fraction in many digits."""
    import mpmath

    with mpmath.workdps(_DIGITS):
        x = [mpmath.mpf(float(node)) for node in nodes]
        terms = [node**-power for node in x]
        for k in range(1, len(x)):
            for j in range(k, len(x)):
                terms[j] = (x[j] - x[k - 1]) / (terms[j] - terms[k - 1])
        above, below = np.array([terms[-1]]), np.array([mpmath.mpf(1)])
        for term, node in zip(terms[-2::-1], x[-2::-1], strict=True):
            carried = np.polysub(np.append(below, 0), below * node)
            above, below = np.polyadd(above * term, carried), above
        scale = float(above[0] / below[0])
        return Rational(scale, _negated_roots(list(above)), _negated_roots(list(below)))


@lru_cache(maxsize=64)
def inverse_power(power: float, low: float, high: float, accuracy: float) -> Rational:
    """x^-power on [low, high] to this relative accuracy, for a power between 0 and 1.

    It interpolates at Zolotarev's points. They are the best ones for the power 1/2, and for others
    cost a small factor in the error.
    """
    from scipy.special import ellipj, ellipk, ellipkm1

    ratio = min(low / high, 0.5)
    quarter = ellipkm1(ratio)
    # The error of degree n is about 4 sin(pi power) exp(-(2n + 1) decay).
    decay = math.pi * ellipk(ratio) / quarter
    degree = max(1, math.floor(math.log(math.sin(math.pi * power) / accuracy) / (2 * decay)))
    while True:
        # The nodes alternate with the extrema of the error, symmetrically about the range's centre.
        count = 2 * degree + 1
        upper = ellipj(np.arange(count + 1) * quarter / (2 * count), 1 - ratio)[2] ** 2
        points = high * np.concatenate([upper, ratio / upper[-2::-1]])
        found = _interpolant(power, points[1::2])
        if abs(found(points) * points**power - 1).max() < 0.9 * accuracy:
            return found
        degree += 1
