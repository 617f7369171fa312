"""Copy records between the device layout and plain arrays in the order t, z, y, x."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES, lexicographic
from distqcd.fields.precision import Precision
from distqcd.fields.storage import SiteArray, dense
from distqcd.kernels.device import Launch
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Array, Pointer
from distqcd.kernels.program import Domain, Thread


def _copy_records(
    thread: Thread,
    plain: SiteArray,
    positions: Pointer | None,
    first: Int,
    array: SiteArray,
    places: Pointer,
    into_plain: bool,
) -> None:
    position = thread.item if positions is None else positions[thread.item] - first
    ends = [(plain, position), (array, places[thread.item])]
    (source, start), (destination, end) = ends[::-1] if into_plain else ends
    record = source.read(source.address(start, thread.column))
    destination.write(destination.address(end, thread.column), record)


def bind_copy(
    lattice: Lattice,
    plain: SiteArray,
    array: SiteArray,
    places: Array,
    *,
    into_plain: bool,
    positions: Array = None,
    first: int = 0,
) -> Launch:
    """Copy between `array` at places[i] and `plain` at i, or at positions[i] - first."""
    domain = Domain(1, len(places), array.columns)
    arguments = plain, positions, np.int32(first), array, places, into_plain
    return lattice.device.bind(_copy_records, domain, np.float64, *arguments)


def _site_tables(lattice: Lattice, parity: int) -> tuple[Array, Array]:
    """Lexicographic position and place of the local sites of a parity, in lexicographic order."""
    layout = lattice.layout
    points = layout.coordinates(parity)[:, :, None] + layout.lane_origins[:, None, :]
    by_place = lexicographic(points, lattice.local_shape).ravel().astype(np.int32)
    places = np.empty_like(by_place)
    places[by_place // 2] = np.arange(len(places), dtype=np.int32)
    return lattice.device.upload(by_place[places]), lattice.device.upload(places)


def copy_sites(
    lattice: Lattice,
    halves: Sequence[SiteArray],
    plain: Array,
    *,
    into_plain: bool,
    column_first: bool,
    sites: range | None = None,
) -> None:
    """Copy the local `sites` between both parities and a device array of real numbers.

    `plain` is [column, site, ...] or [site, column, ...]. `sites` starts and stops on even numbers.
    """
    sites = range(lattice.local_volume) if sites is None else sites
    precision = Precision.DOUBLE if plain.dtype == np.float64 else Precision.SINGLE
    view = dense(plain, halves[0].record.at(precision), column_first=column_first)
    for parity in PARITIES:
        tables = lattice.plan(("sites", parity), partial(_site_tables, lattice, parity))
        positions, places = (table[sites.start // 2 : sites.stop // 2] for table in tables)
        if lattice.layout.lanes > 1:  # The lanes of a cache line are far apart in `plain`.
            order = np.argsort(places)
            positions, places = positions[order], places[order]
        bind_copy(
            lattice,
            view,
            halves[parity],
            places,
            into_plain=into_plain,
            positions=positions,
            first=sites.start,
        )()


def _plain_shape(lattice: Lattice, half: SiteArray, column_first: bool) -> tuple[int, ...]:
    outer = half.columns, lattice.local_volume
    return *(outer if column_first else outer[::-1]), half.record.reals


def export_local(lattice: Lattice, halves: Sequence[SiteArray], *, column_first: bool) -> Array:
    """A device array [column, t, z, y, x, ...] or [t, z, y, x, column, ...] of this rank's part."""
    half = halves[0]
    plain = lattice.device.empty(_plain_shape(lattice, half, column_first), np.float64)
    copy_sites(lattice, halves, plain, into_plain=True, column_first=column_first)
    sites = lattice.local_shape[::-1]
    outer = (half.columns, *sites) if column_first else (*sites, half.columns)
    values = plain.view(np.complex128) if half.record.is_complex else plain
    return values.reshape(*outer, *half.record.shape)


def import_local(
    lattice: Lattice, halves: Sequence[SiteArray], local: Array, *, column_first: bool
) -> None:
    """The inverse of `export_local`, from a NumPy or CuPy array."""
    dtype = np.complex128 if halves[0].record.is_complex else np.float64
    values = local.astype(dtype, order="C", copy=False)
    if not isinstance(values, lattice.device.array_type):
        values = lattice.device.upload(values)
    plain = values.view(np.float64).reshape(_plain_shape(lattice, halves[0], column_first))
    copy_sites(lattice, halves, plain, into_plain=False, column_first=column_first)


def as_numbers(array: npt.ArrayLike, what: str) -> npt.NDArray[Any]:
    values = np.asarray(array)
    if values.dtype.kind not in "biufc":
        raise InputError(f"{what} must be an array of numbers, not of {values.dtype}")
    return values


def local_part(lattice: Lattice, whole: npt.NDArray[Any], first_axis: int) -> npt.NDArray[Any]:
    """This rank's block of a global array whose axes t, z, y, x start at `first_axis`."""
    box = [slice(o, o + n) for o, n in zip(lattice.origin, lattice.local_shape, strict=True)]
    return whole[(slice(None),) * first_axis + tuple(box[::-1])]


def gather_whole(lattice: Lattice, local: Array, first_axis: int) -> npt.NDArray[Any]:
    """The inverse of `local_part`, on every rank. Collective."""
    mine = lattice.device.to_host(local)
    if lattice.comm.size == 1:
        return mine
    sites_first = np.moveaxis(mine, range(first_axis, first_axis + 4), range(4))
    inner = sites_first.shape[4:]
    blocks = lattice.comm.gather_arrays(sites_first.reshape(lattice.local_volume, -1))
    blocks = blocks.reshape(*lattice.grid[::-1], *lattice.local_shape[::-1], -1)
    whole = blocks.transpose(0, 4, 1, 5, 2, 6, 3, 7, 8).reshape(*lattice.shape[::-1], *inner)
    return np.ascontiguousarray(np.moveaxis(whole, range(4), range(first_axis, first_axis + 4)))
