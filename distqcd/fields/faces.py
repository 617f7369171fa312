"""Stencils along the axes, whose halos travel while the interior is computed.

One kernel packs every face. The site function then runs as the interior kernel on sites that touch
no partitioned face, and once the ghosts are in, as the exterior kernel on the others. Each site is
computed whole by one of the two.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any, Protocol

import numpy as np

from distqcd.comm.exchange import Exchange, Message
from distqcd.fields.lattice import Lattice
from distqcd.fields.precision import Precision
from distqcd.fields.site import Location, Site
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.kernels.control import Variable, return_if, when
from distqcd.kernels.integers import RuntimeInt
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import settled, where
from distqcd.kernels.packed import narrowed
from distqcd.kernels.tape import tape

DIRECTIONS = tuple(itertools.product(range(4), (1, -1)))


class Stencil(Protocol):
    """What a site takes from its neighbours."""

    @property
    def reach(self) -> tuple[int, ...]:
        """The distances of the neighbours: odd, ascending and at most 3."""

    def message_record(self, source: Record) -> Record: ...

    def message(self, record: Any, mu: int, sign: int) -> Any:
        """Traced: the part of a record that a site looking along sign * mu needs."""


def _legs(reach: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(mu, sign * distance) for mu, sign in DIRECTIONS for distance in reach]


class FaceTables:
    """Which sites are packed and which read ghosts, for results on one parity."""

    def __init__(self, lattice: Lattice, parity: int, reach: tuple[int, ...]) -> None:
        layout, legs = lattice.layout, _legs(reach)
        targets, sources = layout.coordinates(parity), layout.coordinates(1 - parity)
        ghosts = np.full((len(legs), layout.indices), -1, np.int32)
        packed: list[Array] = []
        faces: list[Array] = []
        self.messages: list[Message] = []
        self.indices = 0
        for face, (mu, sign) in enumerate(DIRECTIONS):
            if not lattice.partitioned[mu]:
                continue
            extent = layout.extents[mu]
            depths = sources[mu] if sign > 0 else extent - 1 - sources[mu]
            # A reach beyond the extent takes a second message, from the next sub-lattice but one.
            for lap in range(-(-reach[-1] // extent)):
                sent = np.flatnonzero(depths < reach[-1] - lap * extent)
                for distance in reach:
                    moved = targets + sign * distance * (np.arange(4) == mu)[:, None]
                    outside = np.flatnonzero(moved[mu] // extent == sign * (lap + 1))
                    position = np.searchsorted(sent, layout.index(moved[:, outside]))
                    ghosts[legs.index((mu, sign * distance)), outside] = self.indices + position
                first, count = layout.blocks(self.indices), layout.blocks(len(sent))
                padded = count * layout.indices_per_block
                packed.append(np.resize(sent, padded))
                faces.append(np.full(padded, face))
                self.indices += padded
                ranks = sign * (1 if layout.lane_bits[mu] else lap + 1) * (np.arange(4) == mu)
                peers = lattice.rank_towards(-ranks), lattice.rank_towards(ranks)
                self.messages.append(Message(first, first + count, *peers))

        exterior = np.flatnonzero((ghosts >= 0).any(0))
        self.packed, self.faces, self.exterior, self.ghosts = (
            lattice.device.upload(table.astype(np.int32))
            for table in (
                np.concatenate(packed),
                np.concatenate(faces),
                exterior,
                ghosts[:, exterior],
            )
        )


class FaceBuffers:
    def __init__(self, lattice: Lattice, tables: FaceTables, record: Record, columns: int) -> None:
        self.outgoing, self.incoming = (
            lattice.empty(record, columns, indices=tables.indices, message=True) for _ in range(2)
        )
        self.outgoing.zeroed()
        self.exchange = Exchange(
            lattice.placement, self.outgoing.data, self.incoming.data, tables.messages
        )


@dataclass(frozen=True)
class Ghosts:
    """Received messages, and table[leg, exterior site]: an index into them, or -1."""

    messages: SiteArray
    table: Array
    sites: RuntimeInt


@dataclass(frozen=True)
class Neighbours:
    """A site function's access to the other parity, local or not."""

    source: SiteArray
    stencil: Stencil
    ghosts: Ghosts | None = None

    def fetch(self, site: Site, mu: int, steps: int) -> Any:
        """The stencil's message from the site `steps` along mu."""
        at = site.neighbour(mu, steps)
        record = narrowed(site.load(self.source, at))
        local = site.aligned(settled(self.stencil.message(record, mu, 1 if steps > 0 else -1)), at)
        if self.ghosts is None:
            return local
        leg = _legs(self.stencil.reach).index((mu, steps))
        index = self.ghosts.table[self.ghosts.sites.widened() * leg + site.thread.item]
        message = Variable(local)
        with when(index >= 0):
            at = Location(index, at.swap)
            remote = site.aligned(site.load(self.ghosts.messages, at), at)
            message.set(
                remote if tape().lanes == 1 else where(site.leaves_rank(mu, steps), remote, local)
            )
        return message.get()


def _pack(site: Site, source: SiteArray, stencil: Stencil, faces: Array, out: SiteArray) -> None:
    record, item = narrowed(site.load(source)), site.thread.item
    face = faces[item]
    for number, (mu, sign) in enumerate(DIRECTIONS):
        with when(face.equals(number)):
            site.store(out, stencil.message(record, mu, sign), Location(item))


def _interior(
    site: Site, margins: tuple[RuntimeInt, ...], function: Callable[..., None], *arguments: object
) -> None:
    spans = zip(site.coordinates, margins, site.geometry.extents, strict=True)
    return_if(reduce(or_, [(c < margin) | (c + margin >= extent) for c, margin, extent in spans]))
    function(site, *arguments)


def bind_stencil(
    lattice: Lattice,
    function: Callable[..., None],
    parity: int,
    precision: Precision,
    neighbours: Neighbours,
    *arguments: object,
    active: Array = None,
    tuned: bool = True,
) -> Step:
    """Prepare `function(site, neighbours, *arguments)` on `parity`, with its halo exchange."""
    source, stencil = neighbours.source, neighbours.stencil
    bind = partial(lattice.bind, active=active)
    shape = parity, source.columns, precision
    margins = tuple(np.int32(stencil.reach[-1] * cut) for cut in lattice.partitioned)
    interior = bind(_interior, *shape, margins, function, neighbours, *arguments, tuned=tuned)
    if not any(lattice.partitioned):
        return interior

    key = "faces", parity, stencil.reach
    record = stencil.message_record(source.record)
    tables = lattice.plan(key, lambda: FaceTables(lattice, parity, stencil.reach))
    buffers = lattice.plan(
        (key, record, source.columns), lambda: FaceBuffers(lattice, tables, record, source.columns)
    )
    packing = source, stencil, tables.faces, buffers.outgoing
    pack = bind(_pack, 1 - parity, source.columns, precision, *packing, sites=tables.packed)
    ghosts = Ghosts(buffers.incoming, tables.ghosts, np.int32(len(tables.exterior)))
    exterior = bind(
        function, *shape, Neighbours(source, stencil, ghosts), *arguments, sites=tables.exterior
    )
    return Step(
        (partial(buffers.exchange, pack, interior), exterior),
        interior.partials + exterior.partials,
        communicates=True,
    )
