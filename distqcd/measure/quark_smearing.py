"""Gauge-covariant Gaussian smearing of quark fields in space."""

from __future__ import annotations

import math

import numpy as np

from distqcd.comm.groups import cancellation_point
from distqcd.dirac.boundary import BoundaryLike, boundary_phases, crossing_weights
from distqcd.dirac.hop_links import HopLinks, Savings, hop_links
from distqcd.dirac.staggered_hop import WholeVector
from distqcd.errors import InputError
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import Neighbours, bind_stencil
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.kernels.numbers import Real, Scalar, settled
from distqcd.parameters import real_number, whole_number

_IN_SPACE = DIRECTIONS[:6]
_MOST_STEPS, _LARGEST_GROWTH = 10_000, 10


def _diffuse(
    site: Site,
    neighbours: Neighbours,
    links: HopLinks,
    weights: tuple[tuple[Scalar, ...], ...],
    own: SiteArray,
    stay: Real,
    out: SiteArray,
) -> None:
    total = settled(site.load(own) * stay)
    for number, (mu, sign) in enumerate(_IN_SPACE):
        moved = settled(links.carry(site, number, neighbours.fetch(site, mu, sign)))
        total = settled(total + moved * site.by_ranks_crossed(mu, sign, weights[number]))
    site.store(out, total)


def smearing_steps(width: float, steps: int | None) -> int:
    if not 0 < real_number(width, "the width") <= math.sqrt(_MOST_STEPS / 3):
        raise InputError(f"the smearing width must be above 0 and at most 57, not {width}")
    enough = math.ceil(3 * width**2)
    count = whole_number(enough if steps is None else steps, "the steps", _MOST_STEPS + 1)
    if not count or count * np.log(max(1, 3 * width**2 / count - 1)) > np.log(_LARGEST_GROWTH):
        raise InputError(
            f"{count} steps would roughen the field at the width {width}: take {enough}"
        )
    return count


class QuarkSmearing:
    """(1 + width^2 Laplacian / (4 steps))^steps. Call it on a source or on a solution.

    The links may be smeared ones. By default there are 3 width^2 steps.
    """

    def __init__(
        self,
        links: GaugeField,
        width: float,
        steps: int | None = None,
        *,
        boundary: BoundaryLike = "antiperiodic",
    ) -> None:
        require_gauge_field(links, "quark smearing")
        self.links, self.steps, self.width = links, smearing_steps(width, steps), float(width)
        self._boundary = boundary_phases(boundary)
        links.lattice.comm.require_same(width=width, steps=self.steps, boundary=self._boundary)

    def _bind(self, out: QuarkField, field: QuarkField) -> Step:
        lattice, rate = field.lattice, self.width**2 / (4 * self.steps)
        weights = tuple(
            crossing_weights(lattice, self._boundary, *each, rate) for each in _IN_SPACE
        )
        even, odd = (
            bind_stencil(
                *(lattice, _diffuse, p, Precision.DOUBLE),
                Neighbours(field.halves[1 - p], WholeVector((1,))),
                hop_links(self.links, p, Precision.DOUBLE, Savings(True, False)),
                *(weights, field.halves[p], 1 - 6 * rate, out.halves[p]),
            )
            for p in PARITIES
        )
        return even + odd

    def __call__(self, field: QuarkField) -> QuarkField:
        """A smeared copy. Collective."""
        lattice, colors = self.links.lattice, self.links.colors
        here = isinstance(field, QuarkField) and field.lattice == lattice
        if not here or field.record.shape[-1] != colors:
            raise InputError(f"this smearing acts on SU({colors}) quark fields on {lattice}")
        first, second = field.zeros_like(), field.zeros_like()
        steps = self._bind(second, first), self._bind(first, second)
        self._bind(first, field)()
        for k in range(self.steps - 1):
            cancellation_point(cheap=True)
            steps[k % 2]()
        return first if self.steps % 2 else second
