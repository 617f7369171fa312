"""Linear algebra between the columns of batches."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.errors import ConvergenceError
from distqcd.fields.blas import bind_each
from distqcd.fields.lattice import Lattice
from distqcd.fields.precision import widest
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import total
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Divisor, Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Complex, dot

Matrix = npt.NDArray[np.complex128]
# Each pair of columns has partial sums of its own, which take memory.
_PAIRS_AT_ONCE = 1024


def _overlap(site: Site, left: SiteArray, right: SiteArray, width: Divisor, own: bool) -> None:
    row, column = width.divide(site.column)
    site.add(
        dot(
            site.load(left) if own else site.load(left, column=row), site.load(right, column=column)
        )
    )


def bind_overlaps(
    lattice: Lattice, left: SiteArray, right: SiteArray, *, own: bool = False
) -> Step:
    """For all pairs of columns. With `own`, column c of `left` meets only c % right.columns."""
    columns = left.columns * (1 if own else right.columns)
    precision = widest(left.record.precision, right.record.precision)
    arguments = left, right, Divisor.of(right.columns), own
    return bind_each(lattice, _overlap, left, *arguments, columns=columns, precision=precision)


def overlaps(lattice: Lattice, left: SiteArray, right: SiteArray) -> Matrix:
    """left^+ right, over all ranks."""
    rows = max(1, _PAIRS_AT_ONCE // right.columns)
    steps = (
        bind_overlaps(lattice, left[k : k + rows], right) for k in range(0, left.columns, rows)
    )
    found = [total(lattice, step).view(complex).reshape(-1, right.columns) for step in steps]
    if not np.isfinite(products := np.concatenate(found)).all():
        raise ConvergenceError("the search for low modes broke down: the operator may be singular")
    return products


def _mix(
    site: Site, out: SiteArray, basis: SiteArray, weights: Pointer, count: Int, add: bool
) -> None:
    def term(k: Int) -> Any:
        entry = 2 * (site.column * count + k)
        return site.load(basis, column=k) * Complex(weights[entry], weights[entry + 1])

    site.store(
        out, summed(count, site.load(out) if add else np.zeros(out.record.shape, complex), term)
    )


def mix(
    lattice: Lattice, out: SiteArray, basis: SiteArray, weights: Matrix, *, add: bool = False
) -> None:
    """out = basis @ weights, or that is added to it. `out` is at least as precise as `basis`."""
    table = lattice.device.upload(np.ascontiguousarray(weights.T, complex).view(np.float64))
    bind_each(lattice, _mix, out, out, basis, table, np.int32(basis.columns), add)()


def orthonormalise(lattice: Lattice, out: SiteArray, vectors: SiteArray) -> float:
    """Returns the Gram matrix's condition. Near 1 / rounding, `out` needs another pass."""
    gram = overlaps(lattice, vectors, vectors)
    values, rotation = np.linalg.eigh(gram)
    values = np.maximum(values, 10 * vectors.record.precision.epsilon * values[-1] + 1e-60)
    mix(lattice, out, vectors, rotation * values**-0.5 @ rotation.conj().T)
    return float(values[-1] / values[0])
