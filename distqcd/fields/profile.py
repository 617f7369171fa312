"""Functions of a site's global coordinates that are products of one factor per direction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.fields.lattice import Lattice
from distqcd.fields.site import Site
from distqcd.kernels.integers import Index
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Complex, settled
from distqcd.kernels.tape import tape


def _table(lattice: Lattice, mu: int, factors: npt.ArrayLike, count: int) -> Array:
    layout = lattice.layout
    reached = lattice.origin[mu] + np.arange(layout.extents[mu])[:, None] + layout.lane_origins[mu]
    values = np.broadcast_to(np.asarray(factors, complex), (count, lattice.shape[mu]))[:, reached]
    return lattice.device.upload(np.stack([values.real, values.imag], axis=2))


@dataclass(frozen=True)
class Profiles:
    """tables[direction][number, coordinate, re/im, lane]"""

    tables: tuple[Array, ...]

    @staticmethod
    def of(lattice: Lattice, factors: Sequence[npt.ArrayLike]) -> Profiles:
        """From factors[direction][number, global coordinate]. They are broadcast to one shape."""
        count = max(len(np.atleast_2d(np.asarray(each))) for each in factors)
        return Profiles(tuple(_table(lattice, mu, each, count) for mu, each in enumerate(factors)))

    @staticmethod
    def in_time(lattice: Lattice, factors: npt.NDArray[Any]) -> Profiles:
        """Only `factor` for time may be used."""
        return Profiles(
            (None, None, None, _table(lattice, 3, factors, len(np.atleast_2d(factors))))
        )

    def factor(self, site: Site, mu: int, number: Index = 0) -> Complex:
        lanes, row = tape().lanes, site.geometry.extents[mu] * number + site.coordinates[mu]
        address = self.tables[mu] + (row * (2 * lanes) + site.thread.first_lane)
        return Complex(*address.load(0, 1), *address.load(lanes, 1))

    def at(self, site: Site, number: Index = 0) -> Any:
        x, y, z, t = (self.factor(site, mu, number) for mu in range(4))
        return settled((x * y) * (z * t))
