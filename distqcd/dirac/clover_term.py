"""The clover term A = 1 - kappa c_sw sum_{m<n} g_m g_n F_mn, its inverse and its determinant."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from distqcd.dirac.gamma import GAMMA
from distqcd.dirac.pairs import NearbyPairs
from distqcd.dirac.site_matrix import ChiralBlocks, packed, unpacked
from distqcd.errors import InputError
from distqcd.fields.blas import bind_each, converted
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.algebra import coefficients
from distqcd.gauge.field import GaugeField
from distqcd.gauge.field_strength import field_strength
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import Sum
from distqcd.gauge.paths import PLANES
from distqcd.kernels.numbers import Real, Scalar, Tensor, settled, where

SINGULAR_BELOW = 1e-13
# For the planes in space, and those in time.
Weights = tuple[Scalar, Scalar]


# g_m g_n as [chirality][plane].
_SIGMAS = [
    [(GAMMA[mu] @ GAMMA[nu])[spins, spins].astype(object) for mu, nu in PLANES]
    for spins in (slice(0, 2), slice(2, 4))
]


def _blocks(site: Site, out: SiteArray, strength: SiteArray, weights: Weights) -> None:
    planes = [site.load(strength, column=k) * weights[k // 3] for k in range(len(PLANES))]
    for chirality, sigmas in enumerate(_SIGMAS):
        term = sum(np.kron(sigma, f) for sigma, f in zip(sigmas, planes, strict=True))
        site.store(out, packed(np.eye(2 * len(planes[0])) - term), part=chirality)


def _spin_traces(blocks: list[Tensor], scale: Weights) -> Tensor:
    """The coefficients [plane, a] of scale * tr_spin(g_m g_n L), from L's packed blocks."""
    colors = round(len(blocks[0]) ** 0.5) // 2
    by_spin = [unpacked(block).reshape(2, colors, 2, colors) for block in blocks]
    traces: list[Any] = [
        sum(
            np.tensordot(sigmas[plane].T, each, ((0, 1), (0, 2)))
            for sigmas, each in zip(_SIGMAS, by_spin, strict=True)
        )
        for plane in range(len(PLANES))
    ]
    return np.array(
        [coefficients(t, with_trace=True) * scale[k // 3] for k, t in enumerate(traces)]
    )


def add_blocks_to_planes(site: Site, planes: SiteArray, blocks: SiteArray, scale: Weights) -> None:
    """The pullback of `_blocks`, for tr(A L) with L = `blocks`."""
    for plane, values in enumerate(_spin_traces(list(site.load(blocks)), scale)):
        site.store(planes, site.load(planes, column=plane) + values, column=plane)


def add_pairs_to_planes(site: Site, planes: Sum, pairs: NearbyPairs, scale: Weights) -> None:
    """The same with L = X Y^+."""
    size = 2 * pairs.colors

    def outer_product(chirality: int, left: Tensor, right: Tensor) -> Tensor:
        y, x = (each.reshape(-1, 2, size)[:, chirality] for each in (left, right))
        product = x.T @ y.conj()
        return packed(product + adjoint(product))

    blocks = [
        pairs.summed(site, np.zeros(size**2), partial(outer_product, chirality))
        for chirality in range(2)
    ]
    for plane, values in enumerate(_spin_traces(blocks, (scale[0] * 0.5, scale[1] * 0.5))):
        planes.add(site, values, plane)


def hermitian_inverse(matrix: Tensor) -> tuple[Tensor, list[Real]]:
    """The inverse and the pivots, whose product is the determinant. By symmetric sweeps."""
    pivots = []
    for k in range(len(matrix)):
        pivots.append(matrix[k, k].real)
        reciprocal = 1 / pivots[-1]
        column = settled(matrix[:, k] * reciprocal)
        matrix = matrix - np.outer(column, matrix[k])
        matrix[:, k], matrix[k], matrix[k, k] = column, column.conj(), -reciprocal
        matrix = unpacked(settled(packed(matrix)))
    return -matrix, pivots


def _store_inverses(
    site: Site, blocks: SiteArray, invert: Callable[[int, Tensor], list[Real]]
) -> None:
    pivots = [p for part in range(2) for p in invert(part, unpacked(site.load(blocks, part=part)))]
    regular = reduce(and_, [abs(pivot) > SINGULAR_BELOW for pivot in pivots])
    site.add(abs(np.prod(np.array(pivots))).log(), where(regular, 0, 1))


def _invert(site: Site, blocks: SiteArray, out: SiteArray) -> None:
    def invert(chirality: int, block: Tensor) -> list[Real]:
        inverse, pivots = hermitian_inverse(block)
        site.store(out, packed(inverse), part=chirality)
        return pivots

    _store_inverses(site, blocks, invert)


def _invert_square(site: Site, blocks: SiteArray, shift: Real, outs: tuple[SiteArray, ...]) -> None:
    def invert(chirality: int, block: Tensor) -> list[Real]:
        square = unpacked(settled(packed(block @ block + np.eye(len(block)) * shift)))
        inverse, pivots = hermitian_inverse(square)
        for out, matrix in zip(outs, (block @ inverse, inverse), strict=True):
            site.store(out, packed(matrix), part=chirality)
        return pivots

    _store_inverses(site, blocks, invert)


class Inverse(NamedTuple):
    """Without a shift, A^-1 and the sum of ln |det A|.

    With one, A S^-1 and S^-1 for S = A^2 + shift, and the sum of ln |det S|. They are stored apart
    because their product would lose digits in half precision.
    """

    arrays: tuple[SiteArray, ...]
    log_determinant: float


class CloverTerm:
    """A on both parities, for the links as they are now, and its inverses on demand."""

    def __init__(self, links: GaugeField, weights: Weights) -> None:
        self.lattice = lattice = links.lattice
        record = Record((2, (2 * links.colors) ** 2), is_complex=False)
        lattice.placement.require_memory(6 * lattice.bytes_per_parity(record), "the clover term")
        self.halves = [lattice.empty(record) for _ in PARITIES]
        for parity, out in enumerate(self.halves):
            strength = field_strength(links, parity)
            lattice.bind(_blocks, parity, 1, Precision.DOUBLE, out, strength, weights)()
        self._inverses: dict[tuple[int, float | None], Inverse] = {}
        self._rounded: dict[tuple[int, Precision], SiteArray] = {}

    def inverse(self, parity: int, shift: float | None) -> Inverse:
        if (parity, shift) not in self._inverses:
            lattice, half = self.lattice, self.halves[parity]
            outs = tuple(lattice.like(half) for _ in range(1 if shift is None else 2))
            if shift is None:
                step = bind_each(lattice, _invert, half, half, *outs)
            else:
                step = bind_each(lattice, _invert_square, half, half, shift, outs)
            ((logarithm, singular),) = total(lattice, step)
            if singular:
                raise InputError(
                    f"the site matrix with its clover term is singular on {singular:.0f} sites"
                    " of this field"
                )
            self._inverses[parity, shift] = Inverse(outs, float(logarithm))
        return self._inverses[parity, shift]

    def rounded(self, array: SiteArray, precision: Precision) -> ChiralBlocks:
        """One of this term's arrays as a matrix in `precision`."""
        if precision is Precision.DOUBLE:
            return ChiralBlocks(array)
        if (id(array), precision) not in self._rounded:
            self._rounded[id(array), precision] = converted(self.lattice, array, precision)
        return ChiralBlocks(self._rounded[id(array), precision])
