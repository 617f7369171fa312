"""A lattice of blocks, split over the ranks like the fine one. Its local extents may be odd or 1.

A site holds `vectors` records of two numbers, one per chirality. If the lattice is bipartite, its
sites form an EVEN and an ODD part. Otherwise all count as ODD, the part that solvers iterate on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distqcd.comm.exchange import Exchange, Message
from distqcd.comm.grid import Extents
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import ODD, PARITIES, Ints, grid_points, lexicographic
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray, dense
from distqcd.fields.transfer import bind_copy
from distqcd.kernels.memory import Array
from distqcd.multigrid.matrices import ABSENT, Packed, Table, packed

Direction = tuple[int, int]
RECORD = Record((2,), Precision.SINGLE)


class CoarseLattice:
    def __init__(self, fine: Lattice, local: Extents, vectors: int) -> None:
        self.fine, self.local, self.vectors = fine, local, vectors
        self.shape = tuple(np.multiply(local, fine.grid).tolist())
        # Along an extent of 1, a site is its own neighbour.
        self.directions = [(mu, sign) for mu, sign in DIRECTIONS if self.shape[mu] > 1]
        self.bipartite = all(n % 2 == 0 or n == 1 for n in self.shape)
        self.points, self._origin = grid_points(local), np.multiply(local, fine.position)[:, None]
        parities = (self.points + self._origin).sum(0) % 2
        self._parts = parities if self.bipartite else np.full_like(parities, ODD)
        self.sites = {
            p: np.flatnonzero(self._parts == p) for p in (PARITIES if self.bipartite else (ODD,))
        }
        self._indices = np.empty_like(parities)
        for sites in self.sites.values():
            self._indices[sites] = np.arange(len(sites))
        self.spaces = {p: fine.flat(max(1, len(each) * vectors)) for p, each in self.sites.items()}
        self._gathers: dict[tuple[int, tuple[Direction, ...]], _Gather] = {}

    def empty(self, part: int, columns: int) -> SiteArray:
        return self.spaces[part].empty(RECORD, columns).zeroed()

    def facing(self, part: int) -> int:
        """The part that holds the neighbours."""
        return 1 - part if self.bipartite else part

    def records(self, indices: Ints) -> Ints:
        """[..., vector]"""
        spread = indices[..., None] * self.vectors + np.arange(self.vectors)
        return np.where(indices[..., None] < 0, ABSENT, spread)

    def places(self, part: int, points: Ints) -> Ints:
        """[..., record] for local coordinates, or ABSENT for a site of the other part."""
        sites = lexicographic(points, self.local)
        return self.records(np.where(self._parts[sites] == part, self._indices[sites], ABSENT))

    def global_sites(self, direction: Direction = (0, 0)) -> Ints:
        """The numbers in the whole lattice of the local sites, or of their neighbours."""
        moved = self.points + self._origin + direction[1] * (np.arange(4) == direction[0])[:, None]
        return lexicographic(moved % np.array(self.shape)[:, None], self.shape)

    def bind_gather(
        self, part: int, directions: Sequence[Direction], source: SiteArray, active: Array
    ) -> tuple[Step, Packed]:
        """For each site of the part, its neighbours in `source` or, without directions, itself."""
        if (key := (part, tuple(directions))) not in self._gathers:
            self._gathers[key] = _Gather(self, part, directions)
        return self._gathers[key].bind(source, active)

    def results(self, part: int, columns: int) -> Packed:
        return packed(self.fine, (len(self.sites[part]), self.vectors), 2, columns, 1)


class _Gather:
    """A face's message has room for all its sites, since ranks differ in which are even."""

    def __init__(self, coarse: CoarseLattice, part: int, directions: Sequence[Direction]) -> None:
        self._fine, self._messages = coarse.fine, list[Message]()
        points, extents = coarse.points[:, coarse.sites[part]], np.array(coarse.local)[:, None]
        near = [] if directions else [coarse.places(part, points)]
        far, sent, start = [], [], 0
        for mu, sign in directions:
            axis = np.arange(4) == mu
            moved = points + sign * axis[:, None]
            leaves = ((moved < 0) | (moved >= extents)).any(0) & self._fine.partitioned[mu]
            near.append(
                np.where(
                    leaves[:, None], ABSENT, coarse.places(coarse.facing(part), moved % extents)
                )
            )
            face = np.flatnonzero(coarse.points[mu] == (0 if sign > 0 else coarse.local[mu] - 1))
            slots = start + np.searchsorted(face, lexicographic(moved % extents, coarse.local))
            far.append(coarse.records(np.where(leaves, slots, ABSENT)))
            if self._fine.partitioned[mu]:
                sent.append(
                    coarse.places(coarse.facing(part), coarse.points[:, face]).clip(0).ravel()
                )
                peers = (self._fine.rank_towards(way * axis) for way in (-sign, sign))
                first, start = start, start + len(face)
                self._messages.append(
                    Message(first * coarse.vectors, start * coarse.vectors, *peers)
                )
        self._near = Table(self._fine, np.hstack(near))
        if sent:
            self._far = Table(self._fine, np.hstack(far))
            self._sent = self._fine.device.upload(np.concatenate(sent).astype(np.int32))
        self._buffers: dict[int, tuple[Packed, list[SiteArray], Exchange | None]] = {}

    def _allocate(self, like: SiteArray) -> tuple[Packed, list[SiteArray], Exchange | None]:
        if not self._messages:
            return self._near.buffer(like, 1), [], None
        shape = len(self._sent), like.columns, RECORD.reals
        outgoing, incoming = (self._fine.device.zeros(shape, np.float32) for _ in range(2))
        ends = [dense(each, RECORD, column_first=False) for each in (outgoing, incoming)]
        return (
            self._near.buffer(like, 1),
            ends,
            Exchange(self._fine.placement, outgoing, incoming, self._messages),
        )

    def bind(self, source: SiteArray, active: Array) -> tuple[Step, Packed]:
        if source.columns not in self._buffers:
            self._buffers = {source.columns: self._allocate(source)}
        out, ends, exchange = self._buffers[source.columns]
        step = self._near.bind_pack(out, source, active)
        if exchange:
            pack = bind_copy(self._fine, ends[0], source, self._sent, into_plain=True)
            step = Step((pack, exchange.start, step, exchange.finish), needs_host=True)
            step += self._far.bind_pack(out, ends[1], active)
        return step, out
