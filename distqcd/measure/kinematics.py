"""Positions, momenta and spin matrices as users give them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.comm.grid import AXES, show
from distqcd.dirac.gamma import GAMMA, GAMMA5
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.sums import Floats

Complexes = npt.NDArray[np.complex128]
GammaLike = str | npt.ArrayLike
ORIGIN, AT_REST = (0, 0, 0, 0), (0, 0, 0)
# Number n has Gamma = g_x^n0 g_y^n1 g_z^n2 g_t^n3, where n0 is the lowest bit of n.
MESONS = (
    *("a0", "rho_x", "rho_y", "b1_z", "rho_z", "b1_y", "b1_x", "pion_2"),
    *("a0_2", "rho_2_x", "rho_2_y", "a1_z", "rho_2_z", "a1_y", "a1_x", "pion"),
)
_FACTORS = {**dict(zip(AXES, GAMMA, strict=True)), "5": GAMMA5}


def gamma_matrix(gamma: GammaLike) -> Complexes:
    """From a meson's name or number, "1", a product such as "gtg5", or a 4x4 matrix."""
    if isinstance(gamma, str) and gamma in MESONS:
        gamma = MESONS.index(gamma)
    if isinstance(gamma, str) and gamma.isdecimal() and gamma != "1":
        gamma = int(gamma[:9])
    if isinstance(gamma, Integral) and 0 <= (number := int(gamma)) < len(MESONS):
        gamma = "".join(f"g{axis}" for mu, axis in enumerate(AXES) if number >> mu & 1) or "1"
    if isinstance(gamma, str) and re.fullmatch("1|(g[xyzt5])+", gamma):
        return reduce(np.matmul, [_FACTORS[each] for each in gamma[1::2]], np.eye(4, dtype=complex))
    matrix = np.asarray(gamma)
    if matrix.shape != (4, 4) or matrix.dtype.kind not in "iufc":
        raise InputError(
            f"{gamma!r} is no spin matrix: give a product such as gtg5, a 4x4 array, or a meson's"
            f" number or name ({', '.join(MESONS)})"
        )
    return matrix.astype(complex)


def site_of(shape: Sequence[int], position: Sequence[int]) -> tuple[int, ...]:
    if np.shape(position) != (4,) or not all(
        isinstance(c, Integral) and 0 <= c < n for c, n in zip(position, shape, strict=True)
    ):
        raise InputError(f"the position {position!r} is no site (x, y, z, t) of {show(shape)}")
    return tuple(map(int, position))


def time_slice(lattice: Lattice, t: int | None) -> npt.NDArray[np.bool_]:
    """True on that slice, or without one on all."""
    times = np.arange(lattice.shape[3])
    if t is not None and not (isinstance(t, Integral) and t in times):
        raise InputError(f"the time slice must be from 0 to {times[-1]}, not {t!r}")
    return np.asarray(times == (times if t is None else t))


def momentum_numbers(momenta: Any) -> Floats:
    """[momentum, direction in space]"""
    try:
        numbers = np.asarray(momenta, float)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.shape[1:] != (3,) or not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"a momentum is three numbers, in units of 2 pi / L; not {momenta!r}")
    return numbers


def plane_waves(lattice: Lattice, momenta: Any, origin: Sequence[int]) -> list[Complexes]:
    """exp(2 pi i n (x - origin) / L), as [direction in space][momentum n, coordinate]."""
    numbers, start = momentum_numbers(momenta), site_of(lattice.shape, origin)
    lattice.comm.require_same(momenta=numbers, origin=start)
    return [
        np.exp(2j * np.pi / extent * np.outer(numbers[:, mu], np.arange(extent) - start[mu]))
        for mu, extent in enumerate(lattice.shape[:3])
    ]
