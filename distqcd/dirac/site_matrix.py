"""Site-local matrices, which a kernel applies alone or fused with a hop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.kernels.numbers import Scalar, Tensor, reals, settled, tensor
from distqcd.kernels.packed import widened

SiteMatrix = Callable[[Site, Tensor], Tensor]


def identity(_site: Site, psi: Tensor) -> Tensor:
    return psi


@dataclass(frozen=True)
class Scaled:
    factor: Scalar

    def __call__(self, _site: Site, psi: Tensor) -> Tensor:
        scaled: Tensor = widened(psi) * self.factor
        return scaled


def _below_diagonal(size: int) -> tuple[Any, Any]:
    """Rows and columns, column by column."""
    columns, rows = np.triu_indices(size, 1)
    return rows, columns


def packed(matrix: Tensor) -> Tensor:
    """A Hermitian matrix as its real diagonal, then the complex entries below it (QUDA's order)."""
    below = reals(matrix[_below_diagonal(len(matrix))], as_complex=True)
    return np.array([*(entry.real for entry in matrix.diagonal()), *below])


def unpacked(numbers: Tensor) -> Tensor:
    size = round(len(numbers) ** 0.5)
    matrix = np.diag(numbers[:size])
    rows, columns = _below_diagonal(size)
    below = tensor(numbers[size:], rows.shape, as_complex=True)
    matrix[rows, columns], matrix[columns, rows] = below, below.conj()
    return matrix


@dataclass(frozen=True)
class ChiralBlocks:
    """Two packed Hermitian blocks, on spins (0, 1) and (2, 3)."""

    blocks: SiteArray

    def __call__(self, site: Site, psi: Tensor) -> Tensor:
        halves = settled(psi).reshape(*psi.shape[:-2], 2, -1)
        for chirality in range(2):
            block = unpacked(site.load(self.blocks, column=0, part=chirality, once=True))
            halves[..., chirality, :] = settled(halves[..., chirality, :] @ block.T)
        result: Tensor = halves.reshape(psi.shape)
        return result
