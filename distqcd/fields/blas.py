"""Linear algebra on one parity, column by column."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import EVEN
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.numbers import Complex, dot, norm2, reals
from distqcd.kernels.tape import tape


def _combine(site: Site, out: SiteArray, weights: Pointer, arrays: tuple[SiteArray, ...]) -> None:
    first = site.column * (2 * len(arrays))
    terms = [
        Complex(weights[first + 2 * k], weights[first + 2 * k + 1]) * site.load(array)
        for k, array in enumerate(arrays)
    ]
    site.store(out, sum(terms))


def combine(
    lattice: Lattice, out: SiteArray, *terms: tuple[npt.ArrayLike, SiteArray], active: Array = None
) -> None:
    """out = the sum of weight * array. A weight is a number, or one number per column."""
    weights = np.empty((out.columns, len(terms)), np.complex128)
    for k, (weight, _) in enumerate(terms):
        weights[:, k] = weight
    arguments = out, lattice.device.upload(weights.view(np.float64)), tuple(a for _, a in terms)
    lattice.bind(_combine, EVEN, out.columns, Precision.DOUBLE, *arguments, active=active)()


def _convert(site: Site, out: SiteArray, source: SiteArray) -> None:
    site.store(out, site.load(source))


def converted(lattice: Lattice, source: SiteArray, precision: Precision) -> SiteArray:
    """A copy in another precision."""
    out = lattice.empty(source.record.at(precision), source.columns)
    lattice.bind(_convert, EVEN, out.columns, Precision.DOUBLE, out, source)()
    return out


def _scale_slices(site: Site, array: SiteArray, weights: Pointer) -> None:
    row = site.column * site.geometry.extents[3] + site.coordinates[3]
    (weight,) = (weights + row * tape().lanes + site.thread.first_lane).load(0, 1)
    site.store(array, site.load(array) * weight)


def scale_slices(lattice: Lattice, array: SiteArray, weights: npt.NDArray[np.float64]) -> None:
    """Multiply in place by weights[column, t]."""
    layout = lattice.layout
    times = lattice.origin[3] + np.arange(layout.extents[3])[:, None] + layout.lane_origins[3]
    table = lattice.device.upload(weights[:, times])
    lattice.bind(_scale_slices, EVEN, array.columns, Precision.DOUBLE, array, table)()


def _sum_of(site: Site, function: Any, *arrays: SiteArray) -> None:
    site.add(function(*(site.load(array) for array in arrays)))


def _magnitudes(values: Any) -> Any:
    return sum(abs(part) for part in reals(values, as_complex=True))


def bind_norm2(lattice: Lattice, array: SiteArray) -> Step:
    return lattice.bind(_sum_of, EVEN, array.columns, Precision.DOUBLE, norm2, array)


def bind_norm1(lattice: Lattice, array: SiteArray) -> Step:
    """The sum of |Re| + |Im|, which neither underflows nor overflows where squares would."""
    return lattice.bind(_sum_of, EVEN, array.columns, Precision.DOUBLE, _magnitudes, array)


def bind_dot(lattice: Lattice, left: SiteArray, right: SiteArray) -> Step:
    """Real and imaginary part of left^+ right."""
    return lattice.bind(_sum_of, EVEN, left.columns, Precision.DOUBLE, dot, left, right)
