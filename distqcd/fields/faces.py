"""Stencils along the axes, whose halos travel while the interior is computed.

One kernel packs every face. The site function then runs as the interior kernel on sites that touch
no partitioned face, and once the ghosts are in, as the exterior kernel on the others. Each site is
computed whole by one of the two, so on a GPU they can run side by side.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any, Protocol

import numpy as np

from distqcd.comm.direct import DirectMessages
from distqcd.comm.exchange import Exchange
from distqcd.fields.face_tables import DIRECTIONS, FACE_BITS, FaceTables, legs
from distqcd.fields.lattice import Lattice
from distqcd.fields.precision import Precision
from distqcd.fields.site import Location, Site
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.kernels.arguments import address_of
from distqcd.kernels.control import Variable, return_if, when
from distqcd.kernels.device import Device
from distqcd.kernels.integers import Int, RuntimeInt
from distqcd.kernels.memory import Array, pointer_at
from distqcd.kernels.numbers import settled, where
from distqcd.kernels.packed import narrowed
from distqcd.kernels.tape import tape


class Stencil(Protocol):
    """What a site takes from its neighbours."""

    @property
    def reach(self) -> tuple[int, ...]:
        """The distances of the neighbours: odd, ascending and at most 3."""

    def message_record(self, source: Record) -> Record: ...

    def message(self, record: Any, mu: int, sign: int) -> Any:
        """Traced: the part of a record that a site looking along sign * mu needs."""


@dataclass(frozen=True)
class Buffer:
    """Messages lie in `plain`, or at addresses[2 * number + parity of the epoch]."""

    plain: SiteArray
    addresses: Array
    epochs: Array

    def part(self, number: RuntimeInt, epochs_ahead: int) -> SiteArray:
        address = self.addresses[2 * number + ((self.epochs[0] + epochs_ahead) & 1)]
        return replace(self.plain, data=pointer_at(address, self.plain.data.dtype))


class FaceBuffers:
    """The buffers of one kind of message, and the transports between them."""

    def __init__(self, lattice: Lattice, tables: FaceTables, record: Record, columns: int) -> None:
        placement, upload = lattice.placement, lattice.device.upload
        outgoing, incoming = (
            lattice.empty(record, columns, indices=tables.indices, message=True) for _ in range(2)
        )
        destinations = np.full((len(tables.messages), 2), address_of(outgoing.zeroed().data))
        origins = np.full((2, 2), address_of(incoming.data))
        self.transports: list[Exchange | DirectMessages] = []
        epochs = lattice.device.zeros((1,), np.int64)
        if placement.direct:
            purpose = lattice.grid, lattice.partitioned, lattice.local_shape, tables.reach
            direct = DirectMessages(placement, purpose, incoming.data.nbytes, tables.messages)
            halves, epochs = np.array([0, direct.half_bytes]), direct.epochs
            origins[1] = address_of(direct.incoming) + halves
            for number, message in enumerate(tables.messages):
                if placement.is_direct(message.destination):
                    destinations[number] = (
                        address_of(direct.window.payload(message.destination)) + halves
                    )
            self.transports.append(direct)
        self.exchange = None
        if not placement.all_direct:
            buffers = outgoing.data, incoming.data
            self.exchange = Exchange(placement, *buffers, tables.messages, placement.is_direct)
            self.transports.insert(0, self.exchange)
        self.outgoing = Buffer(outgoing, upload(destinations), epochs)
        self.incoming = Buffer(incoming, upload(origins), epochs)

    def start(self) -> None:
        for transport in self.transports:
            transport.start()

    def finish(self) -> None:
        for transport in self.transports:
            transport.finish()


@dataclass(frozen=True)
class Ghosts:
    """Received messages, and `FaceTables.ghosts` with its number of `sites`."""

    messages: Buffer
    table: Array
    sites: RuntimeInt

    def entries(self, site: Site, stencil: Stencil) -> dict[tuple[int, int], Int]:
        """All are read at the first fetch, ahead of the ghosts that depend on them."""
        return {
            leg: (self.table + self.sites.widened() * k).read_if(site.wraps(*leg), site.index, -1)
            for k, leg in enumerate(legs(stencil.reach))
        }


@dataclass(frozen=True)
class Neighbours:
    """A site function's access to the other parity, local or not."""

    source: SiteArray
    stencil: Stencil
    ghosts: Ghosts | None = None

    def fetch(self, site: Site, mu: int, steps: int) -> Any:
        """The stencil's message from the site `steps` along mu."""
        at, entries = (
            site.neighbour(mu, steps),
            self.ghosts and self.ghosts.entries(site, self.stencil),
        )
        record = narrowed(site.load(self.source, at))
        local = site.aligned(settled(self.stencil.message(record, mu, 1 if steps > 0 else -1)), at)
        if not (self.ghosts and entries):
            return local
        entry = entries[mu, steps]
        by_mpi, direct = (self.ghosts.messages.part(number, 0) for number in range(2))
        message = Variable(local)
        with when(entry >= 0):
            at = Location(entry >> 1, at.swap)
            messages = replace(by_mpi, data=by_mpi.data.replaced_if(entry & 1, direct.data))
            remote = site.aligned(site.load(messages, at), at)
            message.set(
                remote if tape().lanes == 1 else where(site.leaves_rank(mu, steps), remote, local)
            )
        return message.get()


def _pack(site: Site, source: SiteArray, stencil: Stencil, routes: Array, buffer: Buffer) -> None:
    record, item = narrowed(site.load(source)), site.thread.item
    out, face = buffer.part(routes[item] >> FACE_BITS, 1), routes[item] & (1 << FACE_BITS) - 1
    for number, (mu, sign) in enumerate(DIRECTIONS):
        with when(face.equals(number)):
            site.store(out, stencil.message(record, mu, sign), Location(item))


def _interior(
    site: Site, margins: tuple[RuntimeInt, ...], function: Callable[..., None], *arguments: object
) -> None:
    spans = zip(site.coordinates, margins, site.geometry.extents, strict=True)
    return_if(reduce(or_, [(c < margin) | (c + margin >= extent) for c, margin, extent in spans]))
    function(site, *arguments)


@dataclass(frozen=True)
class HaloStencil:
    """A stencil's phases. It runs the interior on the main stream, and the rest beside it.

    Without overlap there is no interior, and the exterior kernel covers all sites.
    """

    device: Device
    pack: Step
    buffers: FaceBuffers
    interior: Step | None
    exterior: Step

    def __call__(self) -> None:
        if self.interior is None:
            for phase in (self.pack, self.buffers.start, self.buffers.finish, self.exterior):
                phase()
            return
        with self.device.side_stream(after_main=True):
            self.pack()
            self.buffers.start()
        self.interior()
        with self.device.side_stream(after_main=False):
            self.buffers.finish()
            self.exterior()
        self.device.join_side_stream()


def bind_stencil(
    lattice: Lattice,
    function: Callable[..., None],
    parity: int,
    precision: Precision,
    neighbours: Neighbours,
    *arguments: object,
    active: Array = None,
) -> Step:
    """Prepare `function(site, neighbours, *arguments)` on `parity`, with its halo exchange."""
    source, stencil = neighbours.source, neighbours.stencil
    bind = partial(lattice.bind, active=active)
    shape = parity, source.columns, precision
    margins = tuple(np.int32(stencil.reach[-1] * cut) for cut in lattice.partitioned)
    bind_interior = partial(
        bind, _interior, *shape, margins, function, neighbours, *arguments, tuned=True
    )
    if not any(lattice.partitioned):
        return bind_interior()

    key = "faces", parity, stencil.reach
    record = stencil.message_record(source.record)
    if lattice.reproducible and precision is Precision.HALF and not lattice.device.packs_halves:
        record = record.at(Precision.SINGLE)  # Local neighbours are not rounded after projection.
    tables = lattice.plan(key, lambda: FaceTables(lattice, parity, stencil.reach))
    buffers = lattice.plan(
        (key, record, source.columns), lambda: FaceBuffers(lattice, tables, record, source.columns)
    )
    packing = source, stencil, tables.routes, buffers.outgoing
    pack = bind(_pack, 1 - parity, source.columns, precision, *packing, sites=tables.packed)
    ghosts = Ghosts(buffers.incoming, tables.ghosts, np.int32(lattice.layout.indices))
    bind_exterior = partial(bind, function, *shape, Neighbours(source, stencil, ghosts), *arguments)
    interior = (
        bind_interior(poll=buffers.exchange and buffers.exchange.progress)
        if lattice.overlap
        else None
    )
    exterior = bind_exterior(sites=tables.exterior) if interior else bind_exterior(tuned=True)
    return Step(
        (HaloStencil(lattice.device, pack, buffers, interior, exterior),),
        ((interior or Step()) | exterior).partials,
        needs_host=buffers.exchange is not None,
    )
