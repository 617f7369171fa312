"""Batches of complex fp32 matrices: packing fields into them, products and inverses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.errors import ConvergenceError
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import Ints
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.control import return_if, summed
from distqcd.kernels.integers import Divisor, Index, Int, RuntimeInt
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.numbers import Complex, Real, Tensor
from distqcd.kernels.program import Domain, Thread

ABSENT = -1


@dataclass(frozen=True)
class Packed:
    """numbers[batch, group, column, component, k]. Two groups are the chiralities."""

    numbers: Array
    groups: int
    components: int
    columns: RuntimeInt
    width: Divisor

    @property
    def matrices(self) -> Array:
        return self.numbers.view(np.complex64)

    def _addresses(self, item: Int, column: Index) -> list[Pointer]:
        batch, k = self.width.divide(item)
        rows = [
            ((batch * self.groups + g) * self.columns + column).widened()
            for g in range(self.groups)
        ]
        return [
            self.numbers + 2 * ((row * self.components + i) * self.width.value + k)
            for row in rows
            for i in range(self.components)
        ]

    def read(self, item: Int, column: Index) -> Tensor:
        """Traced: the record of entry k of a batch, where item = batch * width + k."""
        return np.array([Complex(*each.load(0, 2)) for each in self._addresses(item, column)])

    def write(self, item: Int, column: Index, record: Tensor) -> None:
        for address, value in zip(self._addresses(item, column), record.ravel(), strict=True):
            address.store(0, [value.real, value.imag])


def packed(
    lattice: Lattice, shape: tuple[int, ...], numbers: int, columns: int, groups: int
) -> Packed:
    """Zeros, for a table of this shape and records of this many numbers."""
    batches, width = max(1, shape[0]) * groups, shape[1]
    zeros = lattice.device.zeros((batches, columns, 2 * numbers // groups * width), np.float32)
    return Packed(zeros, groups, numbers // groups, np.int32(columns), Divisor.of(width))


def _pack(thread: Thread, out: Packed, array: SiteArray, places: Pointer) -> None:
    return_if((place := places[thread.item]) < 0)
    out.write(thread.item, thread.column, array.read(array.address(place, thread.column)))


def _unpack(
    thread: Thread, array: SiteArray, source: Packed, places: Pointer, weights: tuple[Real, ...]
) -> None:
    return_if((place := places[thread.item]) < 0)
    halves = source.read(thread.item, thread.column).reshape(2, -1) * np.array(weights)[:, None]
    array.write(array.address(place, thread.column), halves.reshape(array.record.shape))


class Table:
    """places[batch, k] in a site array. Entries that are ABSENT are left alone."""

    def __init__(self, lattice: Lattice, places: Ints) -> None:
        self._lattice, self.shape = lattice, places.shape
        self._places = lattice.device.upload(places.astype(np.int32))

    def _bind(self, function: Any, columns: Any, *arguments: object, active: Array) -> Step:
        domain = Domain(1, self._places.size, int(columns))
        return Step(
            (self._lattice.device.bind(function, domain, np.float32, *arguments, active=active),)
        )

    def buffer(self, like: SiteArray, groups: int) -> Packed:
        return packed(self._lattice, self.shape, like.record.reals // 2, like.columns, groups)

    def bind_pack(self, out: Packed, array: SiteArray, active: Array = None) -> Step:
        return self._bind(_pack, out.columns, out, array, self._places, active=active)

    def bind_unpack(
        self,
        array: SiteArray,
        source: Packed,
        active: Array = None,
        weights: tuple[float, float] = (1.0, 1.0),
    ) -> Step:
        """Each chirality is multiplied by its weight."""
        return self._bind(
            _unpack, source.columns, array, source, self._places, weights, active=active
        )

    def packed(self, array: SiteArray) -> Packed:
        self.bind_pack(out := self.buffer(array, 2), array)()
        return out


def _product(
    thread: Thread,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    rows: Divisor,
    width: Divisor,
    inner: Int,
    adjoint: bool,
) -> None:
    row, column = width.divide(thread.item)
    matrix = b + 2 * (rows.divide(row)[0].widened() * inner * width.value)

    def term(k: Int) -> Any:
        right = Complex(
            *(matrix + 2 * (column * inner + k if adjoint else k * width.value + column)).load(0, 2)
        )
        return Complex(*(a + 2 * (row.widened() * inner + k)).load(0, 2)) * (
            right.conjugate() if adjoint else right
        )

    total: Any = summed(inner, 0j, term)
    (out + 2 * thread.item.widened()).store(0, [total.real, total.imag])


def bind_product(
    lattice: Lattice, out: Array, a: Array, b: Array, *, adjoint: bool = False, rough: bool = False
) -> Step:
    """out[i] = a[i] @ b[i], or its `adjoint`. If `rough`, factors may be rounded to 10 bits."""
    if not len(b):
        return Step()
    if not lattice.reproducible:
        return Step((lattice.device.bind_product(out, a, b, adjoint=adjoint, rough=rough),))
    # BLAS may order its sums by the size of the batch, which depends on the grid.
    shape = Divisor.of(out.shape[1]), Divisor.of(out.shape[2]), np.int32(a.shape[2]), adjoint
    arrays = (each.view(np.float32) for each in (out, a, b))
    return Step((lattice.device.bind(_product, Domain(1, out.size), np.float32, *arrays, *shape),))


def product(lattice: Lattice, a: Array, b: Array, *, adjoint: bool = False) -> Array:
    out = lattice.device.empty((len(a), a.shape[1], b.shape[1 if adjoint else 2]), np.complex64)
    bind_product(lattice, out, a, b, adjoint=adjoint)()
    return out


def inverse(lattice: Lattice, matrices: Array, *, of_cholesky: bool = False) -> Array:
    """Of each matrix, or of its lower Cholesky factor. Collective."""
    device, found = lattice.device, matrices
    linalg = np.linalg if lattice.reproducible else device.linalg
    with lattice.comm.agreed(), np.errstate(over="ignore", invalid="ignore"):
        try:
            if matrices.size:
                found = device.to_host(matrices) if lattice.reproducible else matrices
                found = linalg.inv(linalg.cholesky(found) if of_cholesky else found)
        except np.linalg.LinAlgError:
            raise ConvergenceError("multigrid broke down: the operator may be singular") from None
    return device.shared(found.astype(np.complex64, order="C", copy=False))
