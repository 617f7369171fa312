"""Quark sources. A column is a choice of components, times a profile, and perhaps times noise."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.dirac.operator import DiracOperator, quarks_of
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.fields.profile import Profiles
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import Random, random_stream, unit_phase
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Complex, where
from distqcd.measure.kinematics import AT_REST, ORIGIN, plane_waves, site_of, time_slice
from distqcd.parameters import real_number, whole_number

NOISES = "z2", "z4", "u1", "gaussian"
DILUTIONS = "time", "parity", "spin", "color"
Masks = npt.NDArray[Any]


def _noise(site: Site, random: Random, kind: str, count: int) -> Any:
    if kind == "gaussian":
        return random.gaussians(site, (count,))
    draws = [u for draw in range(-(-count // 4)) for u in random.uniforms(site, draw)][:count]
    if kind == "u1":
        return np.array([unit_phase(u) for u in draws])
    signs = [where(u < 0.5, 1, -1) for u in draws]
    if kind == "z2":
        return np.array(signs)
    others = [where(abs(u - 0.5) < 0.25, 1, -1) for u in draws]
    return np.array(list(map(Complex, signs, others))) * math.sqrt(0.5)


def _fill(
    site: Site, out: SiteArray, masks: Pointer, profiles: Profiles, noise: tuple[Random, str] | None
) -> None:
    count = math.prod(out.record.shape)
    row = masks + (2 * site.column + site.geometry.parity) * count
    values = np.array([row[k] for k in range(count)]) * profiles.at(site, site.column)
    values = values * _noise(site, *noise, count) if noise else values
    site.store(out, values.reshape(out.record.shape))


def _source(
    operator: DiracOperator,
    factors: Sequence[npt.ArrayLike],
    masks: Masks | None = None,
    noise: tuple[Random, str] | None = None,
) -> QuarkField:
    """masks[column, parity, component] is by default one column per component."""
    lattice, count = operator.lattice, math.prod(operator.record.shape)
    masks = np.repeat(np.eye(count)[:, None], 2, axis=1) if masks is None else masks
    source = QuarkField.zeros(lattice, operator.record, len(masks))
    by_column = [
        np.broadcast_to(f, (len(masks), n)) for f, n in zip(factors, lattice.shape, strict=True)
    ]
    tables = lattice.device.upload(masks.astype(np.float64)), Profiles.of(lattice, by_column)
    for parity, half in enumerate(source.halves):
        lattice.bind(_fill, parity, len(masks), Precision.DOUBLE, half, *tables, noise)()
    return source


def point_source(operator: DiracOperator, position: Sequence[int] = ORIGIN) -> QuarkField:
    """A batch with one column per component, which is 1 in that component at (x, y, z, t)."""
    operator = quarks_of(operator)
    shape = operator.lattice.shape
    site = site_of(shape, position)
    operator.lattice.comm.require_same(position=site)
    return _source(operator, [np.arange(n) == c for n, c in zip(shape, site, strict=True)])


def wall_source(
    operator: DiracOperator,
    position: Sequence[int] = ORIGIN,
    *,
    momentum: Sequence[float] = AT_REST,
    radius: float | None = None,
) -> QuarkField:
    """Like `point_source`, but exp(i p r) on its time slice, times any exp(-r^2 / radius^2)."""
    operator = quarks_of(operator)
    lattice = operator.lattice
    factors = plane_waves(lattice, [momentum], position)
    if radius is not None:
        if not real_number(radius, "the radius") > 0:
            raise InputError(f"the radius must be positive, not {radius}")
        for mu, n in enumerate(lattice.shape[:3]):
            distances = (np.arange(n) - position[mu] + n // 2) % n - n // 2
            factors[mu] = factors[mu] * np.exp(-((distances / radius) ** 2))
    return _source(operator, [*factors, time_slice(lattice, position[3])])


def momentum_source(operator: DiracOperator, momentum: Sequence[float]) -> QuarkField:
    """One column per component, which is exp(2 pi i n x / L) on the whole lattice, for four n."""
    operator = quarks_of(operator)
    if np.shape(momentum) != (4,):
        raise InputError(f"this momentum is four numbers, in units of 2 pi / L; not {momentum!r}")
    turns = np.linspace(0, real_number(momentum[3], "a momentum"), operator.lattice.shape[3], False)
    waves = plane_waves(operator.lattice, [momentum[:3]], ORIGIN)
    return _source(operator, [*waves, np.exp(2j * np.pi * turns)])


def gaussian_source(
    operator: DiracOperator, *, seed: int, step: int = 0, columns: int | None = None
) -> QuarkField:
    """Noise with <|z|^2> = 1 in every component, fixed by `seed` and `step` on any rank grid."""
    operator = quarks_of(operator)
    random = random_stream(operator.lattice, seed, "gaussian source", step)
    return QuarkField.gaussian(operator.lattice, operator.record, random, columns)


def noise_source(
    operator: DiracOperator,
    *,
    seed: int,
    step: int = 0,
    kind: str = "z4",
    dilution: str | Sequence[str] = (),
    t: int | None = None,
    interlace: int | None = None,
) -> QuarkField:
    """One noise vector, on the slice `t` or everywhere, cut into columns that add up to it.

    `dilution` names any of time, parity, spin and color, and the columns run in that order.
    With `interlace`, slices that far apart share a column.
    """
    operator = quarks_of(operator)
    lattice, shape = operator.lattice, operator.record.shape
    names = set(re.findall(r"\w+", dilution) if isinstance(dilution, str) else dilution)
    if kind not in NOISES:
        raise InputError(f"the noise must be one of {', '.join(NOISES)}, not {kind!r}")
    if names - set(DILUTIONS):
        raise InputError(f"dilution takes any of {', '.join(DILUTIONS)}; not {dilution!r}")
    period = lattice.shape[3] if interlace is None else whole_number(interlace, "interlace")
    if not 0 < period <= lattice.shape[3] or (interlace and "time" not in names):
        raise InputError(f"interlace needs time dilution, and is from 1 to {lattice.shape[3]}")
    lattice.comm.require_same(kind=kind, dilution=sorted(names), t=t, interlace=period)
    sizes = period if t is None else 1, 2, math.prod(shape[:-1]), shape[-1]
    parts = [
        np.eye(n) if name in names else np.ones((1, n))
        for name, n in zip(DILUTIONS, sizes, strict=True)
    ]
    columns = list(itertools.product(*parts))
    times = [np.resize(each[0], lattice.shape[3]) * time_slice(lattice, t) for each in columns]
    masks = np.array([np.outer(parity, np.kron(spin, color)) for _, parity, spin, color in columns])
    random = random_stream(lattice, seed, "noise source", step)
    return _source(operator, [1, 1, 1, np.array(times)], masks, (random, kind))
