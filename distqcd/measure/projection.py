"""From complex numbers on the sites to their sums over time slices, at given momenta."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.profile import Profiles
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total_by_time
from distqcd.measure.kinematics import Complexes, plane_waves

# A GPU kernel holds at most 32 sums. The momenta of one launch bound the partial sums' memory.
_DENSITIES_AT_ONCE, _MOMENTA_AT_ONCE = 16, 32


def require_propagator(propagator: QuarkField, *others: QuarkField) -> None:
    if not isinstance(propagator, QuarkField):
        raise InputError(f"expected a propagator from solve, not {type(propagator).__name__}")
    if propagator.columns != (needed := math.prod(propagator.record.shape)):
        raise InputError(f"a propagator has all {needed} columns, not {propagator.columns}")
    for other in others:
        propagator.require_like(other)


def _project(site: Site, densities: SiteArray, count: int, waves: Profiles) -> None:
    phase = waves.at(site, site.column).conjugate()
    site.add(*(site.load(densities, column=k) * phase for k in range(count)))


def projected(
    lattice: Lattice,
    function: Callable[..., None],
    columns: int,
    arguments: Callable[[int], tuple[object, ...]],
    momenta: Any,
    origin: Sequence[int],
) -> Complexes:
    """[column, momentum, t] of exp(-i p x) times what function(site, out, *arguments) stores.

    x and t count from `origin`.
    """
    waves, densities = plane_waves(lattice, momenta, origin), []
    for parity in PARITIES:
        densities.append(out := lattice.empty(Record(()), columns))
        lattice.bind(
            function, parity, columns, Precision.DOUBLE, out, *arguments(parity), tuned=True
        )()
    result = np.empty((columns, len(waves[0]), lattice.shape[3]), complex)
    for p in range(0, len(waves[0]), _MOMENTA_AT_ONCE):
        some = [each[p : p + _MOMENTA_AT_ONCE] for each in waves]
        profiles = Profiles.of(lattice, [*some, 1])
        for first in range(0, columns, _DENSITIES_AT_ONCE):
            chosen = slice(first, first + _DENSITIES_AT_ONCE)
            parts = [each[chosen] for each in densities]
            steps = [
                lattice.bind(
                    _project, q, len(some[0]), Precision.DOUBLE, part, part.columns, profiles
                )
                for q, part in enumerate(parts)
            ]
            sums = total_by_time(lattice, *steps).swapaxes(0, 1)
            result[chosen, p : p + _MOMENTA_AT_ONCE] = sums[::2] + 1j * sums[1::2]
    return np.roll(result, -origin[3], axis=-1)
