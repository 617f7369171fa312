"""SU(2) and SU(3) matrices. These work on traced tensors and, row by row, on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from distqcd.kernels.numbers import Tensor, dot, norm2, settled

COLORS = (2, 3)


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
    """Gram-Schmidt on the first N - 1 rows."""
    rows: list[Tensor] = []
    for row in matrix[:-1]:
        rest = settled(row - sum(dot(done, row) * done for done in rows))
        rows.append(settled(rest * (1 / norm2(rest).sqrt())))
    return completed(np.array(rows))


def adjoint(matrix: Tensor) -> Tensor:
    return matrix.conj().T
