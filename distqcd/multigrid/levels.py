"""An operator T + Y on each level, with T local to a site and Y between nearest neighbours.

As an operator, a level is B = 1 - T^-1 Y T^-1 Y on its ODD part, or 1 + T^-1 Y without parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.operator import Local
from distqcd.dirac.wilson_type import WilsonType
from distqcd.fields.blas import bind_each
from distqcd.fields.layout import EVEN, ODD, PARITIES, Ints
from distqcd.fields.linear import Scratch, Sink, Store
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Real, settled
from distqcd.multigrid.coarse_lattice import CoarseLattice, Direction
from distqcd.multigrid.matrices import ABSENT, Packed, bind_product, inverse, product


class FineSites:
    """The lattice, with the methods of a `CoarseLattice`."""

    def __init__(self, operator: WilsonType) -> None:
        self.fine, self.local = operator.lattice, operator.lattice.local_shape
        self.spaces = dict.fromkeys(PARITIES, self.fine)
        self._record = operator.record.at(Precision.SINGLE)

    def empty(self, _part: int, columns: int) -> SiteArray:
        return self.fine.empty(self._record, columns)

    def facing(self, part: int) -> int:
        return 1 - part

    def places(self, part: int, points: Ints) -> Ints:
        return np.where(points.sum(0) % 2 == part, self.fine.layout.place(points), ABSENT)[
            ..., None
        ]


class FineLevel:
    smoothing = Precision.HALF

    def __init__(self, operator: WilsonType) -> None:
        self.sites, self.lattice, self._operator = FineSites(operator), operator.lattice, operator
        self.bind = EvenOdd(operator, ODD, symmetric=True).bind

    def bind_diagonal(self, part: int, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        matrix = self._operator.site_matrix(part, Precision.SINGLE)
        return self._operator.bind_local(part, sink, Local(source, matrix), active=active)

    def bind_hops(self, part: int, source: SiteArray, sink: Sink, only: Direction | None) -> Step:
        operator = self._operator.hopping_along(only)
        return operator.bind_hop(part, source, sink, factor=-operator.kappa)

    def bind_extension(self, source: SiteArray, sink: Sink) -> Step:
        """-T^-1 Y, onto the even sites."""
        then = self._operator.site_matrix(EVEN, Precision.SINGLE, inverse=True)
        return self._operator.bind_hop(EVEN, source, sink, factor=self._operator.kappa, then=then)


class Couplings(NamedTuple):
    """Matrices [site, from, to] on a coarse lattice, whose indices are (chirality, vector)."""

    diagonal: Array
    hops: dict[Direction, Array]


def _finish(site: Site, results: Packed, factor: Real, plus: SiteArray | None, sink: Sink) -> None:
    values = results.read(site.index, site.column) * factor
    sink(site, settled(values + site.load(plus) if plus else values))


@dataclass(frozen=True)
class Mass:
    """1 + ratio (M - 1 - i made g5) + i twist g5 for couplings M, `mirrored` between two g5."""

    ratio: float = 1.0
    made: float = 0.0
    twist: float = 0.0
    mirrored: bool = False

    def applied(self, sites: CoarseLattice, couplings: Couplings) -> Couplings:
        signs, upload = np.repeat([1, -1], sites.vectors), sites.fine.device.upload
        flips = np.outer(signs, signs) if self.mirrored else np.ones((len(signs),) * 2)
        shift = np.diag(1 - self.ratio + 1j * (self.twist - self.ratio * self.made) * signs)
        factor = upload((self.ratio * flips).astype(np.float32))
        diagonal = couplings.diagonal * factor + upload(shift.astype(np.complex64))
        unchanged = self.ratio == 1 and not self.mirrored
        return Couplings(
            diagonal, {d: hop if unchanged else hop * factor for d, hop in couplings.hops.items()}
        )


class CoarseLevel:
    smoothing = Precision.SINGLE

    def __init__(self, sites: CoarseLattice, couplings: Couplings) -> None:
        self.sites, self.lattice, self._couplings = sites, sites.spaces[ODD], couplings
        self._fine, self._scratch = sites.fine, Scratch(sites.spaces[sites.facing(ODD)])
        self._rows = {p: self._fine.device.upload(each) for p, each in sites.sites.items()}
        self._diagonals = {p: couplings.diagonal[rows] for p, rows in self._rows.items()}
        self._results: dict[tuple[int, int], Packed] = {}

    def _stacked(self, part: int, directions: Sequence[Direction]) -> Array:
        """[site, (chirality, direction, vector), to]"""
        rows, n = self._rows[part], self.sites.vectors
        out = self._fine.device.empty((len(rows), 2, len(directions), n, 2 * n), np.complex64)
        for k, direction in enumerate(directions):
            out[:, :, k] = self._couplings.hops[direction][rows].reshape(len(rows), 2, n, 2 * n)
        return out.reshape(len(rows), 2 * len(directions) * n, 2 * n)

    @cached_property
    def _inverses(self) -> dict[int, Array]:
        return {p: inverse(self._fine, each) for p, each in self._diagonals.items()}

    @cached_property
    def _divided(self) -> dict[int, Array]:
        directions = self.sites.directions
        return {
            p: product(self._fine, self._stacked(p, directions), t)
            for p, t in self._inverses.items()
        }

    def _bind(
        self,
        part: int,
        matrices: Array,
        directions: Sequence[Direction],
        source: SiteArray,
        sink: Sink,
        active: Array = None,
        *,
        factor: float = 1.0,
        plus: SiteArray | None = None,
        rough: bool = False,
    ) -> Step:
        gather, gathered = self.sites.bind_gather(part, directions, source, active)
        if (key := (part, source.columns)) not in self._results:
            self._results[key] = self.sites.results(*key)
        results, space = self._results[key], self.sites.spaces[part]
        multiply = bind_product(
            self._fine, results.matrices, gathered.matrices, matrices, rough=rough
        )
        return (
            gather
            + multiply
            + bind_each(space, _finish, source, results, factor, plus, sink, active=active)
        )

    def bind_diagonal(
        self,
        part: int,
        source: SiteArray,
        sink: Sink,
        active: Array = None,
        *,
        inverted: bool = False,
    ) -> Step:
        matrices = (self._inverses if inverted else self._diagonals)[part]
        return self._bind(part, matrices, (), source, sink, active)

    def bind_hops(self, part: int, source: SiteArray, sink: Sink, only: Direction | None) -> Step:
        directions = [only] if only else self.sites.directions
        return self._bind(part, self._stacked(part, directions), directions, source, sink)

    def bind_divided(
        self,
        part: int,
        source: SiteArray,
        sink: Sink,
        active: Array,
        plus: SiteArray | None,
        factor: float = -1.0,
    ) -> Step:
        """plus + factor * T^-1 Y source"""
        given = part, self._divided[part], self.sites.directions, source, sink, active
        return self._bind(*given, factor=factor, plus=plus, rough=True)

    def bind_extension(self, source: SiteArray, sink: Sink) -> Step:
        return self.bind_divided(EVEN, source, sink, None, None)

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        if not self.sites.bipartite:
            return self.bind_divided(ODD, source, sink, active, source, 1.0)
        between = self._scratch.like(source, "between")
        first = self.bind_divided(EVEN, source, Store(between), active, None, 1.0)
        return first + self.bind_divided(ODD, between, sink, active, source)


Level = FineLevel | CoarseLevel
