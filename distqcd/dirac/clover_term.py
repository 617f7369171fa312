"""The clover term A = 1 - kappa c_sw sum_{m<n} g_m g_n F_mn, its inverse and its determinant."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from distqcd.dirac.gamma import GAMMA
from distqcd.dirac.site_matrix import ChiralBlocks, packed, unpacked
from distqcd.errors import InputError
from distqcd.fields.blas import converted
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total
from distqcd.gauge.field import GaugeField
from distqcd.gauge.field_strength import field_strength
from distqcd.gauge.paths import PLANES
from distqcd.kernels.numbers import Real, Tensor, settled, where


def _blocks(site: Site, out: SiteArray, strength: SiteArray, coefficient: Real) -> None:
    planes = [site.load(strength, column=plane) for plane in range(len(PLANES))]
    for chirality, spins in enumerate((slice(0, 2), slice(2, 4))):
        sigmas = [(GAMMA[mu] @ GAMMA[nu])[spins, spins].astype(object) for mu, nu in PLANES]
        term = sum(np.kron(sigma, f) for sigma, f in zip(sigmas, planes, strict=True))
        site.store(out, packed(np.eye(2 * len(planes[0])) - term * coefficient), part=chirality)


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


def _invert(site: Site, out: SiteArray, blocks: SiteArray) -> None:
    determinant = Real.of(1)
    for chirality in range(2):
        inverse, pivots = hermitian_inverse(unpacked(site.load(blocks, part=chirality)))
        site.store(out, packed(inverse), part=chirality)
        determinant = determinant * np.prod(np.array(pivots))
    logarithm = abs(determinant).log()
    site.add(logarithm, where(logarithm.is_finite(), 0, 1))


class CloverTerm:
    """A and A^-1 on both parities, for the links as they are now."""

    def __init__(self, links: GaugeField, coefficient: float) -> None:
        self.lattice = lattice = links.lattice
        record = Record((2, (2 * links.colors) ** 2), is_complex=False)
        lattice.placement.require_memory(5 * lattice.bytes_per_parity(record), "the clover term")
        self.halves = [lattice.empty(record) for _ in PARITIES]
        for parity, out in enumerate(self.halves):
            strength = field_strength(links, parity)
            lattice.bind(_blocks, parity, 1, Precision.DOUBLE, out, strength, coefficient)()
        self._rounded: dict[tuple[int, Precision, bool], SiteArray] = {}

    @cached_property
    def _inverses(self) -> list[tuple[SiteArray, float]]:
        results = []
        for parity, half in enumerate(self.halves):
            out = self.lattice.empty(half.record)
            step = self.lattice.bind(_invert, parity, 1, Precision.DOUBLE, out, half)
            ((logarithm, singular),) = total(self.lattice, step)
            if singular:
                raise InputError("the clover term is singular on this field: lower kappa or csw")
            results.append((out, float(logarithm)))
        return results

    def log_determinant(self, parity: int) -> float:
        """The sum of ln |det A| over the sites of a parity."""
        return self._inverses[parity][1]

    def matrix(self, parity: int, precision: Precision, *, inverse: bool) -> ChiralBlocks:
        exact = self._inverses[parity][0] if inverse else self.halves[parity]
        if precision is Precision.DOUBLE:
            return ChiralBlocks(exact)
        key = parity, precision, inverse
        if key not in self._rounded:
            self._rounded[key] = converted(self.lattice, exact, precision)
        return ChiralBlocks(self._rounded[key])
