"""Sequential sources, whose solutions give three-point functions for any insertion and time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distqcd.dirac.boundary import BoundaryLike
from distqcd.dirac.gamma import GAMMA5
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.fields.profile import Profiles
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.kernels.control import return_if, summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import norm2, settled, where
from distqcd.measure.kinematics import (
    AT_REST,
    ORIGIN,
    Complexes,
    GammaLike,
    plane_waves,
    time_slice,
)
from distqcd.measure.mesons import Channel, meson_correlators, sink_and_source, spin_matrix
from distqcd.measure.nucleon import (
    POSITIVE_PARITY,
    Derivative,
    boundary_factors,
    derivatives,
    with_twists,
)
from distqcd.measure.projection import require_propagator

_CHIRALITY_SIGNS = np.outer(GAMMA5.diagonal(), GAMMA5.diagonal()).real.astype(int)


def _on_slice(
    site: Site, function: Callable[..., Any], out: SiteArray, wave: Profiles, *rest: Any
) -> None:
    """`function` gives [source spin, sink spin, sink colour] for the column's source colour."""
    return_if((norm2(wave.factor(site, 3)) > 0).any().equals(0))
    colors = out.record.shape[-1]
    for spin, values in enumerate(function(site, *rest)):
        site.store(out, settled(values) * wave.at(site), column=colors * spin + site.column)


def _source(
    like: QuarkField,
    times: Any,
    momentum: Sequence[float],
    origin: Sequence[int],
    function: Callable[..., Any],
    arguments: Callable[[int], tuple[object, ...]],
) -> QuarkField:
    lattice, out = like.lattice, like.zeros_like()
    wave = Profiles.of(lattice, [*plane_waves(lattice, [momentum], origin), times])
    for p, half in enumerate(out.halves):
        given = function, half, wave, *arguments(p)
        lattice.bind(_on_slice, p, like.record.shape[-1], Precision.DOUBLE, *given)()
    return out


def _meson(site: Site, field: SiteArray, matrices: Pointer) -> Any:
    colors = field.record.shape[-1]
    columns = [site.load(field, column=colors * spin + site.column) for spin in range(4)]
    turned = settled(spin_matrix(matrices) @ np.array(columns))
    return np.tensordot(spin_matrix(matrices + 32), turned, (0, 0))


def _nucleon(site: Site, derivative: Derivative) -> Any:
    def term(sink: Int) -> Any:
        block = settled(derivative(site, sink, site.column).conj() * _CHIRALITY_SIGNS)
        return np.array([where(sink.equals(color), block, 0) for color in range(3)]).T

    return summed(3, np.zeros((4, 4, 3), complex), term)


def _require_one_flavour(propagator: QuarkField) -> None:
    require_propagator(propagator)
    if len(propagator.record.shape) != 2:
        raise InputError("three-point functions need Wilson-type quarks of one flavour")


def sequential_source(
    spectator: QuarkField,
    t: int,
    channel: Channel = "pion",
    *,
    momentum: Sequence[float] = AT_REST,
    origin: Sequence[int] = ORIGIN,
) -> QuarkField:
    """For a meson whose sink is on the slice t of the lattice, with the `spectator` antiquark."""
    _require_one_flavour(spectator)
    ends = np.array([GAMMA5 @ each.conj().T @ GAMMA5 for each in sink_and_source(channel)])
    matrices, times = (
        spectator.lattice.device.upload(ends.view(float)),
        time_slice(spectator.lattice, t),
    )
    return _source(
        spectator, times, momentum, origin, _meson, lambda p: (spectator.halves[p], matrices)
    )


def nucleon_sequential_source(
    up: QuarkField,
    t: int,
    flavor: str,
    down: QuarkField | None = None,
    *,
    projector: GammaLike = POSITIVE_PARITY,
    momentum: Sequence[float] = AT_REST,
    origin: Sequence[int] = ORIGIN,
    boundary: BoundaryLike = "antiperiodic",
) -> QuarkField:
    """For a proton on the slice t of the lattice, and a current on its "u" or "d" quarks."""
    each, lattice = derivatives(up, down, projector, flavor), up.lattice
    times = time_slice(lattice, t) * boundary_factors(lattice.shape[3], origin[3], boundary).conj()
    (momentum,) = with_twists([momentum], boundary)
    return _source(up, times, momentum, origin, _nucleon, lambda p: (each[p],))


def three_point(
    sequential: QuarkField,
    propagator: QuarkField,
    currents: Sequence[GammaLike],
    momenta: Sequence[Sequence[float]] = (AT_REST,),
    *,
    origin: Sequence[int] = ORIGIN,
) -> Complexes:
    """[current, momentum, t of the insertion], from the solution for a sequential source."""
    _require_one_flavour(propagator)
    if isinstance(currents, str):
        raise InputError(f"the currents must be a list, not {currents!r}")
    channels = [(current, "1") for current in currents]
    return meson_correlators(propagator, channels, momenta, antiquark=sequential, origin=origin)
