"""Linear algebra on site arrays, column by column."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision, widest
from distqcd.fields.profile import Profiles
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.numbers import Complex, dot, norm2, reals, settled


def bind_each(
    lattice: Lattice,
    function: Callable[..., None],
    like: SiteArray,
    *arguments: object,
    active: Array = None,
    columns: int | None = None,
    precision: Precision | None = None,
) -> Step:
    """Prepare a function that ignores coordinates on the sites of `like`, which sets defaults."""
    shape = columns or like.columns, precision or like.record.precision
    steps = [
        lattice.bind(function, parity, *shape, *arguments, active=active)
        for parity in PARITIES[: 1 + like.whole]
    ]
    return reduce(or_, steps)


def _combine(site: Site, out: SiteArray, weights: Pointer, arrays: tuple[SiteArray, ...]) -> None:
    first = site.column * (2 * len(arrays))
    terms = [
        Complex(weights[first + 2 * k], weights[first + 2 * k + 1]) * site.load(array)
        for k, array in enumerate(arrays)
    ]
    site.store(out, sum(terms))


def combine(
    lattice: Lattice,
    out: SiteArray,
    *terms: tuple[npt.ArrayLike, SiteArray],
    columns: npt.NDArray[np.bool_] | None = None,
) -> None:
    """out = the sum of weight * array, in all or some columns. A weight may differ by column."""
    weights = np.empty((out.columns, len(terms)), np.complex128)
    for k, (weight, _) in enumerate(terms):
        weights[:, k] = weight
    arguments = out, lattice.device.upload(weights.view(np.float64)), tuple(a for _, a in terms)
    active = None if columns is None else lattice.device.upload(columns.astype(np.float64))
    bind_each(lattice, _combine, out, *arguments, active=active)()


def _copy(site: Site, out: SiteArray, source: SiteArray) -> None:
    site.store(out, site.load(source))


def converted(lattice: Lattice, source: SiteArray, precision: Precision) -> SiteArray:
    """A copy in another precision."""
    out = lattice.like(source, precision)
    bind_each(
        lattice, _copy, out, out, source, precision=widest(precision, source.record.precision)
    )()
    return out


def repeated(lattice: Lattice, source: SiteArray, times: int) -> SiteArray:
    """All columns, `times` over."""
    out, width = lattice.like(source, columns=times * source.columns), source.columns
    for first in range(0, out.columns, width):
        lattice.device.copy(out[first : first + width].data, source.data)
    return out


def copy_parity(lattice: Lattice, parity: int, out: SiteArray, source: SiteArray) -> None:
    """Between a whole array and one of its halves, or between precisions."""
    lattice.bind(_copy, parity, out.columns, Precision.DOUBLE, out, source)()


def _scale_slices(site: Site, array: SiteArray, weights: Profiles) -> None:
    site.store(array, site.load(array) * weights.factor(site, 3, site.column).real)


def scale_slices(lattice: Lattice, array: SiteArray, weights: npt.NDArray[np.float64]) -> None:
    """Multiply in place by weights[column, t]."""
    bind_each(lattice, _scale_slices, array, array, Profiles.in_time(lattice, weights))()


def _sum_of(site: Site, function: Any, *arrays: SiteArray) -> None:
    site.add(function(*(site.load(array) for array in arrays)))


def _magnitudes(values: Any) -> Any:
    return sum(abs(part) for part in reals(values, as_complex=True))


def _squares(site: Site, *arrays: SiteArray) -> None:
    site.add(*(norm2(site.load(array)) for array in arrays))


def bind_norm2(lattice: Lattice, *arrays: SiteArray) -> Step:
    """One sum for each array."""
    return bind_each(lattice, _squares, arrays[0], *arrays)


def bind_norm1(lattice: Lattice, array: SiteArray) -> Step:
    """The sum of |Re| + |Im|, which neither underflows nor overflows where squares would."""
    return bind_each(lattice, _sum_of, array, _magnitudes, array)


def _squared_distance(a: Any, b: Any) -> Any:
    return norm2(settled(a - b))


def bind_distance(lattice: Lattice, a: SiteArray, b: SiteArray) -> Step:
    """|a - b|^2"""
    return bind_each(lattice, _sum_of, a, _squared_distance, a, b)


def bind_dot(lattice: Lattice, left: SiteArray, right: SiteArray) -> Step:
    """Real and imaginary part of left^+ right."""
    return bind_each(lattice, _sum_of, left, dot, left, right)


def norms(lattice: Lattice, *arrays: SiteArray) -> Floats:
    """The 2-norm of each column, over all the arrays and ranks."""
    return np.sqrt(total(lattice, *(bind_norm2(lattice, array) for array in arrays))[:, 0])
