"""The nucleon, eps (u^T C g5 d) u, and the derivatives of its correlator in the propagators.

With Z the propagator of the u quark that carries the spin, Y that of the other and X that of the d,
each a spin matrix for one pair of colours, the correlator sums tr[(X G)^T G Y (tr(T Z) + T Z)] with
an epsilon tensor at the sink and at the source. T is the projector, and G is C g5.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.dirac.boundary import BoundaryLike, boundary_phases
from distqcd.dirac.gamma import GAMMA
from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Real, Tensor, settled, where
from distqcd.measure.kinematics import (
    AT_REST,
    ORIGIN,
    Complexes,
    GammaLike,
    gamma_matrix,
    momentum_numbers,
)
from distqcd.measure.mesons import spin_matrix
from distqcd.measure.projection import projected, require_propagator

POSITIVE_PARITY = (np.eye(4) + GAMMA[3]) / 2
_G = (GAMMA[0] @ GAMMA[2]).astype(object)


def _spin_block(site: Site, field: SiteArray, sink: Int, source: Int) -> Tensor:
    blocks = np.array([site.load(field, column=3 * spin + source) for spin in range(4)]).T
    return np.asarray(where(sink.equals(0), blocks[0], where(sink.equals(1), *blocks[1:])))


def _closed(projector: Tensor, z: Tensor) -> Tensor:
    turned = settled(projector @ z)
    closed: Tensor = settled(turned + np.eye(4, dtype=int) * np.trace(turned))
    return closed


def _by_x(projector: Tensor, y: Tensor, z: Tensor) -> Any:
    return settled(_G @ y) @ _closed(projector, z) @ _G.T


def _by_y_and_z(projector: Tensor, x: Tensor, u: Tensor) -> Any:
    left = settled((x @ _G).T @ _G)
    diquark = settled(left @ u)
    traced = settled(diquark + np.eye(4, dtype=int) * np.trace(diquark))
    return (_closed(projector, u) @ left + traced @ projector).T


@dataclass(frozen=True)
class Derivative:
    """Of the correlator at a site: in the d quark's propagator, or in the u quarks'."""

    up: SiteArray
    down: SiteArray
    projector: Array
    flavor: str

    def __call__(self, site: Site, sink: Int, source: Int) -> Tensor:
        """Traced: the spin matrix for these colours. Unrolled, it takes too long to compile."""
        first, by = (self.up, _by_x) if self.flavor == "d" else (self.down, _by_y_and_z)

        def term(orders: Int) -> Any:
            i, k = orders >> 1, orders & 1
            left = _spin_block(site, first, (sink + 1 + i) % 3, (source + 1 + k) % 3)
            right = _spin_block(site, self.up, (sink + 2 - i) % 3, (source + 2 - k) % 3)
            sign = Real.of((1 - 2 * k) * (1 - 2 * i))
            return by(spin_matrix(self.projector) * sign, left, right)

        return summed(4, np.zeros((4, 4), complex), term)


def derivatives(
    up: QuarkField, down: QuarkField | None, projector: GammaLike, flavor: str
) -> list[Derivative]:
    """One for each parity."""
    down = up if down is None else down
    require_propagator(up, down)
    if up.record.shape != (4, 3):
        raise InputError("the nucleon needs Wilson-type quarks of one flavour and three colours")
    if flavor not in ("u", "d"):
        raise InputError(f"the flavor is u or d, not {flavor!r}")
    matrix = up.lattice.device.upload(gamma_matrix(projector).view(float))
    return [Derivative(u, d, matrix, flavor) for u, d in zip(up.halves, down.halves, strict=True)]


def boundary_factors(extent: int, start: int, boundary: BoundaryLike) -> Complexes:
    """By time slice: what three quarks gain by passing the boundary on their way from `start`."""
    return np.where(np.arange(extent) < start, boundary_phases(boundary)[3] ** 3, 1)


def with_twists(momenta: Any, boundary: BoundaryLike) -> Any:
    """Phases in space shift the momenta that three quarks can have."""
    twists = np.angle(np.power(boundary_phases(boundary)[:3], 3)) / (2 * np.pi)
    return momentum_numbers(momenta) + twists


def _density(site: Site, out: SiteArray, derivative: Derivative) -> None:
    def term(sink: Int) -> Any:
        weights = derivative(site, sink, site.column)
        return np.sum(weights * _spin_block(site, derivative.down, sink, site.column))

    site.store(out, summed(3, 0j, term))


def nucleon(
    up: QuarkField,
    down: QuarkField | None = None,
    *,
    projector: GammaLike = POSITIVE_PARITY,
    momentum: Any = AT_REST,
    origin: Sequence[int] = ORIGIN,
    boundary: BoundaryLike = "antiperiodic",
) -> Complexes:
    """The proton's correlator over t from `origin`, or [momentum, t] for a list. Collective.

    `boundary` is that of the quarks, whose phases in space add to the momentum.
    """
    each, several = derivatives(up, down, projector, "d"), np.ndim(momentum) > 1
    momenta = with_twists(momentum if several else [momentum], boundary)
    sums = projected(up.lattice, _density, 3, lambda p: (each[p],), momenta, origin).sum(0)
    sums *= np.roll(boundary_factors(up.lattice.shape[3], origin[3], boundary), -origin[3])
    correlators: Complexes = sums if several else sums[0]
    return correlators
