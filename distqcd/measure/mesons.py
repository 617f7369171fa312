"""Mesons. For Wilson quarks, C = sum_x exp(-i p x) tr[(g5 S' g5)^+ Gamma_sink S Gamma_source]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from distqcd.dirac.gamma import GAMMA5
from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Complex, Tensor, dot, settled, tensor
from distqcd.measure.kinematics import (
    AT_REST,
    MESONS,
    ORIGIN,
    Complexes,
    GammaLike,
    gamma_matrix,
    momentum_numbers,
)
from distqcd.measure.projection import projected, require_propagator

# Number n has the sign (-1)^(n0 x + n1 y + n2 z) at the sink.
STAGGERED_MESONS = ("pion", "rho_x", "rho_y", "rho_2_z", "rho_z", "rho_2_y", "rho_2_x", "pion_2")
Channel = GammaLike | tuple[GammaLike, GammaLike]


class Meson(TypedDict, total=False):
    """The keywords of `meson` and `mesons`."""

    antiquark: QuarkField | None
    momentum: Sequence[float]
    origin: Sequence[int]


def sink_and_source(channel: Channel) -> list[Complexes]:
    pair = channel if isinstance(channel, tuple) and len(channel) == 2 else (channel, channel)
    return list(map(gamma_matrix, pair))


def spin_matrix(matrices: Pointer) -> Tensor:
    """Traced: the 4x4 complex matrix there."""
    matrix: Tensor = tensor((matrices[i] for i in range(32)), (4, 4), as_complex=True)
    return matrix


def _contract(
    site: Site,
    out: SiteArray,
    fields: tuple[SiteArray, SiteArray],
    sinks: Pointer,
    count: Int,
    columns: Pointer,
    weights: Pointer,
) -> None:
    """A term pairs two columns that the source's matrix joins."""

    def term(k: Int) -> Any:
        entry = 2 * (site.column * count + k)
        left, right = (site.load(f, column=columns[entry + i]) for i, f in enumerate(fields))
        turned = settled(spin_matrix(sinks + 32 * site.column) @ right)
        return dot(left, turned) * Complex(weights[entry], weights[entry + 1])

    site.store(out, summed(count, 0j, term))


def _overlap(site: Site, out: SiteArray, fields: tuple[SiteArray, SiteArray]) -> None:
    (colors,) = fields[0].record.shape
    site.store(out, sum(dot(*(site.load(f, column=c) for f in fields)) for c in range(colors)))


def _staggered(
    fields: tuple[QuarkField, QuarkField], names: Sequence[Any], momenta: Any, origin: Sequence[int]
) -> Complexes:
    lattice = fields[0].lattice
    for name in names:
        if not isinstance(name, str) or name not in STAGGERED_MESONS:
            raise InputError(
                f"there is no meson {name!r}: choose from {', '.join(STAGGERED_MESONS)}"
            )
    bits = np.array([STAGGERED_MESONS.index(name) for name in names])[:, None] >> np.arange(3) & 1
    shifted = (bits[:, None] * lattice.shape[:3] / 2 + momentum_numbers(momenta)).reshape(-1, 3)
    halves = list(zip(*(field.halves for field in fields), strict=True))
    sums = projected(lattice, _overlap, 1, lambda p: (halves[p],), shifted, origin)
    return sums.reshape(len(names), len(momenta), -1)


def meson_correlators(
    propagator: QuarkField,
    channels: Sequence[Channel],
    momenta: Sequence[Sequence[float]] = (AT_REST,),
    *,
    antiquark: QuarkField | None = None,
    origin: Sequence[int] = ORIGIN,
) -> Complexes:
    """[channel, momentum, t], with x and t counted from `origin`. Collective.

    A channel is a spin matrix or a pair (sink, source); for staggered quarks, a name.
    """
    fields = propagator if antiquark is None else antiquark, propagator
    require_propagator(*fields)
    if isinstance(channels, str) or not len(channels):
        raise InputError(f"the channels must be a list of one or more, not {channels!r}")
    lattice, shape = propagator.lattice, propagator.record.shape
    if len(shape) == 1:
        return _staggered(fields, channels, momenta, origin)
    pairs = list(map(sink_and_source, channels))
    sinks = np.array([GAMMA5 @ sink for sink, _ in pairs])
    blocks, colors = np.eye(propagator.columns // (4 * shape[-1])), np.eye(shape[-1])
    sources = np.array(
        [np.kron(blocks, np.kron((each @ GAMMA5).T, colors)).ravel() for _, each in pairs]
    )
    count = max(1, np.count_nonzero(sources, axis=1).max())
    entries = np.argsort(sources == 0, axis=1, kind="stable")[:, :count]
    columns = np.stack(np.divmod(entries, propagator.columns), axis=-1).astype(np.int32)
    upload, weights = lattice.device.upload, np.take_along_axis(sources, entries, axis=1)
    tables = (
        upload(sinks.view(float)),
        np.int32(count),
        upload(columns),
        upload(weights.view(float)),
    )
    halves = list(zip(*(field.halves for field in fields), strict=True))
    return projected(
        lattice, _contract, len(pairs), lambda p: (halves[p], *tables), momenta, origin
    )


def meson_names(propagator: QuarkField) -> tuple[str, ...]:
    require_propagator(propagator)
    return STAGGERED_MESONS if len(propagator.record.shape) == 1 else MESONS


def _real_parts(
    propagator: QuarkField,
    channels: Sequence[Channel],
    momentum: Sequence[float] = AT_REST,
    **options: Any,
) -> Floats:
    return meson_correlators(propagator, channels, [momentum], **options)[:, 0].real


def mesons(propagator: QuarkField, **options: Unpack[Meson]) -> dict[str, Floats]:
    """The real part of every local meson's correlator over t."""
    names = meson_names(propagator)
    return dict(zip(names, _real_parts(propagator, names, **options), strict=True))


def meson(propagator: QuarkField, name: Channel = "pion", **options: Unpack[Meson]) -> Floats:
    """The real part of one channel. "rho", "a1" and so on are means over three directions."""
    averaged = isinstance(name, str) and f"{name}_x" in meson_names(propagator)
    channels: list[Channel] = [f"{name!s}_{axis}" for axis in "xyz"] if averaged else [name]
    mean: Floats = _real_parts(propagator, channels, **options).mean(0)
    return mean


# With the pion at the source, its correlator gives the PCAC mass.
AXIAL_CURRENT = "gtg5", "g5"


@np.errstate(invalid="ignore", divide="ignore")
def pcac_mass(axial: npt.ArrayLike, pion: npt.ArrayLike, c_a: float = 0) -> Floats:
    """m(t) from the correlators of `AXIAL_CURRENT` and the pion, with symmetric differences."""
    a, p = np.asarray(axial, float), np.asarray(pion, float)
    if a.shape != p.shape:
        raise InputError(f"the correlators have the shapes {a.shape} and {p.shape}")
    slope = (np.roll(a, -1, -1) - np.roll(a, 1, -1)) / 2
    curvature = np.roll(p, -1, -1) + np.roll(p, 1, -1) - 2 * p
    return np.asarray((slope + c_a * curvature) / (2 * p))
