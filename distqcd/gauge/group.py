"""SU(2) and SU(3) matrices. These work on traced tensors and, row by row, on NumPy arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from distqcd.kernels.control import Variable, break_if, loop
from distqcd.kernels.numbers import Complex, Real, Tensor, dot, norm2, settled, where

COLORS = (2, 3)
_TINY, _NEWTON_STEPS = 1e-60, 30


def last_row(rows: Any) -> list[Any]:
    """The row that completes N - 1 orthonormal rows[i][j] to a matrix of determinant 1."""
    if len(rows) == 1:
        return [-np.conj(rows[0][1]), np.conj(rows[0][0])]
    a, b = rows
    return [np.conj(a[j] * b[k] - a[k] * b[j]) for j, k in ((1, 2), (2, 0), (0, 1))]


def completed(rows: Tensor) -> Tensor:
    """A full matrix from its first N - 1 rows, or from all of them."""
    if len(rows) == len(rows[0]):
        return rows
    return np.array([*rows, settled(np.array(last_row(rows)))])


def reunitarised(matrix: Tensor) -> Tensor:
    """Gram-Schmidt on the first N - 1 rows. A zero matrix stays zero."""
    rows: list[Tensor] = []
    for row in matrix[:-1]:
        rest = settled(row - sum(dot(done, row) * done for done in rows))
        rows.append(settled(rest * (1 / (norm2(rest) + _TINY**4).sqrt())))
    return completed(np.array(rows))


def adjoint(matrix: Tensor) -> Tensor:
    return matrix.conj().T


def _cofactors(matrix: Tensor) -> Tensor:
    """Their complex conjugates, that is conj(det) times the inverse of the adjoint."""
    size = len(matrix)
    rows = [last_row(np.roll(matrix, -1 - i, axis=0)[:-1]) for i in range(size)]
    signs = [1, 1, 1] if size == 3 else [-1, 1]
    cofactors: Tensor = settled(np.array(rows) * np.array(signs, object)[:, None])
    return cofactors


def _unit_length(values: Tensor) -> Tensor:
    scaled: Tensor = settled(values * (1 / (norm2(values) + _TINY**4).sqrt()))
    return scaled


def unitary_part(matrix: Tensor) -> Tensor:
    """Traced: F (F^+ F)^(-1/2), in U(N).

    This is Newton's iteration X <- X + X^-+ with both terms scaled to unit length. The determinant
    then enters only by its phase, so a singular F still gives a unitary result.
    """
    size = len(matrix)
    current = Variable(_unit_length(matrix + np.eye(size) * _TINY))
    converged = Variable(0.0)
    with loop(_NEWTON_STEPS):
        x = current.get()
        cofactors = _unit_length(_cofactors(x))
        # The cofactors' cofactors are det * X, and accurate even with two small singular values.
        determinant = settled(dot(cofactors, x) if size == 2 else dot(x, _cofactors(cofactors)))
        phase = where(norm2(determinant) > _TINY**4, _unit_length(np.array([determinant]))[0], 1)
        partner = settled(cofactors * phase)
        # A matrix of rank 1 has no cofactors, and any full-rank nudge will do.
        partner = where(norm2(partner) > 0.5, partner, np.eye(size) * 1e-8)
        done = converged.get() > 0.5
        current.set(where(done, x, _unit_length(x + partner)))
        converged.set(where(done | (norm2(settled(x - partner)) < 1e-17), 1, 0))
        break_if((converged.get() < 0.5).any().equals(0))
    unitary: Tensor = current.get() * size**0.5
    return unitary


def special_part(matrix: Tensor) -> Tensor:
    """Traced: `unitary_part` over the N-th root of its determinant that is nearest to 1."""
    unitary = settled(unitary_part(matrix))
    determinant = settled(dot(completed(unitary[:-1])[-1], unitary[-1]))
    half_angle = (determinant.imag / (abs(1 + determinant.real) + _TINY)).atan()
    angle = (half_angle * (-2 / len(matrix))).settled()
    return reunitarised(settled(unitary * Complex(angle.cos(), angle.sin())))


def turned_in_subgroups(
    matrix: Tensor, pull: Tensor, rotation: Callable[[int, Real, Tensor], Tensor]
) -> Tensor:
    """Traced: multiply by rotation(subgroup, k, V), where matrix @ pull has the SU(2) part k V."""
    for subgroup, pair in enumerate(itertools.combinations(range(len(matrix)), 2)):
        rows = list(pair)
        w = matrix[rows] @ pull[:, rows]
        twice = settled(np.array([w[0, 0] + w[1, 1].conjugate(), w[0, 1] - w[1, 0].conjugate()]))
        length = norm2(twice).sqrt()
        direction = where(length > 1e-100, twice * (1 / length), np.array([1, 0]))
        turn = rotation(subgroup, length * 0.5, completed(direction[None]))
        matrix[rows] = settled(completed(settled(turn[:1])) @ matrix[rows])
    return reunitarised(matrix)


def unitary_part_pullback(matrix: Tensor, unitary: Tensor, bar: Tensor) -> Tensor:
    """With F = W H, this is W Z, where H Z + Z H = C = W^+ bar - bar^+ W.

    Z follows without eigenvalues: the characteristic polynomial p of H has p(H) Z = 0, and moving
    each H to the right of Z leaves known terms plus Z p(-H).
    """
    size, h = len(matrix), settled(adjoint(unitary) @ matrix)
    rotated = adjoint(unitary) @ bar
    c, square = settled(rotated - adjoint(rotated)), settled(h @ h)
    trace, determinant = np.trace(h).real.settled(), dot(_cofactors(h)[0], h[0]).real.settled()
    left = settled(h @ c)
    # h c - c h, since c is anti-Hermitian.
    commutator = settled(left + adjoint(left))
    if size == 2:
        known, mirrored = commutator - c * trace, h * (2 * trace)
    else:
        minors = (trace * trace - np.trace(square).real) * 0.5
        known = h @ commutator + c @ square - commutator * trace + c * minors
        mirrored = (square * trace + np.eye(size) * determinant) * -2
    mirrored = settled(mirrored)
    cofactors = _cofactors(mirrored)
    scale = -1 / dot(cofactors[0], mirrored[0]).real
    pulled: Tensor = unitary @ settled(settled(known) @ adjoint(cofactors)) * scale
    return pulled
