"""Boundary conditions of quark fields: psi(x + L_mu) = phase_mu psi(x)."""

from __future__ import annotations

from collections.abc import Sequence

from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice

BoundaryLike = str | Sequence[complex]
_NAMED = {"antiperiodic": (1, 1, 1, -1), "periodic": (1, 1, 1, 1)}
_MODULUS_TOLERANCE = 1e-6


def boundary_phases(boundary: BoundaryLike) -> tuple[complex, ...]:
    """From a name, four numbers of modulus 1, or text such as "1,1,0.6+0.8j,-1"."""
    try:
        given: Sequence[complex | str] = boundary
        if isinstance(boundary, str):
            given = _NAMED.get(boundary.strip().lower()) or boundary.replace(" ", "").split(",")
        phases = tuple(map(complex, given))
    except (TypeError, ValueError):
        phases = ()
    if len(phases) != 4 or not all(abs(abs(phase) - 1) < _MODULUS_TOLERANCE for phase in phases):
        raise InputError(
            "the boundary must be antiperiodic, periodic, or four phase factors of modulus 1 for"
            f" x, y, z, t, such as 1,1,0.6+0.8j,-1; not {boundary!r}"
        )
    return tuple(phase / abs(phase) for phase in phases)


def crossing_weights(
    lattice: Lattice, phases: tuple[complex, ...], mu: int, steps: int, factor: float
) -> tuple[complex | float, ...]:
    """factor times the phase of a hop past 0, 1, ... edges of ranks; real if all phases are."""
    sign = 1 if steps > 0 else -1
    reached = [lattice.position[mu] + sign * edges for edges in range((abs(steps) + 3) // 2)]
    weights = [factor * phases[mu] ** (position // lattice.grid[mu]) for position in reached]
    twisted = any(phase.imag for phase in phases)
    return tuple(weight if twisted else weight.real for weight in weights)
