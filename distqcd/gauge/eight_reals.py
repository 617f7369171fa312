"""Two rows of a U(3) matrix as eight real numbers, with no ill-conditioned point.

The first row is a point on the 5-sphere. The second is one on the 3-sphere, in a basis of the first
row's complement. Both are stored in stereographic coordinates, whose relative rounding is an
absolute one on the sphere. Decoding needs no square root and no branch.
"""

from __future__ import annotations

import numpy as np

from distqcd.kernels.numbers import Complex, Real, Tensor, dot, norm2, reals, settled, tensor, where


def _projected(point: list[Real], epsilon: float) -> list[Real]:
    """From the pole (-1, 0, ...), which is itself moved by less than the rounding `epsilon`."""
    first, second, *others = point
    at_pole = (norm2(point[1:]) < (epsilon / 4) ** 2) & (first < 0)
    rest = [where(at_pole, epsilon / 4, second), *others]
    scale = where(first < 0, (1 - first) / norm2(rest), 1 / (1 + first))
    return list(settled(np.array(rest) * scale))


def _rows(first: list[Real], mixture: Tensor) -> Tensor:
    height, z = first[0], tensor(first[1:], (2,), as_complex=True)
    turn, modulus = Complex(Real.of(1), height), settled(1 + height * height)
    shrink = (settled(modulus + norm2(z)) * modulus).reciprocal() * 2
    scale = settled(shrink * modulus)
    overlap = settled(settled(dot(z, mixture)) * turn * shrink)
    rows: Tensor = settled(
        np.array([[turn * scale - 1, *(z * scale)], [-turn * overlap, *(mixture - z * overlap)]])
    )
    return rows


def encoded(link: Tensor, epsilon: float) -> Tensor:
    """Four complex numbers, to be stored with the relative rounding `epsilon`."""
    first = _projected(reals(link[0], as_complex=True), epsilon)
    basis = [
        _rows(first, np.array([Complex(Real.of(a), Real()) for a in unit]))[1] for unit in np.eye(2)
    ]
    mixture = settled(np.array([dot(vector, link[1]) for vector in basis]))
    second = _projected(reals(mixture, as_complex=True), epsilon)
    numbers: Tensor = tensor(first + second, (4,), as_complex=True)
    return numbers


def decoded(numbers: Tensor) -> Tensor:
    *first, a, b, c = reals(numbers, as_complex=True)
    scale = settled((1 + norm2([a, b, c])).reciprocal() * 2)
    mixture = tensor([scale - 1, a * scale, b * scale, c * scale], (2,), as_complex=True)
    return _rows(first, settled(mixture))
