"""Which sites a stencil along the axes packs, and which read ghosts."""

from __future__ import annotations

import itertools

import numpy as np

from distqcd.comm.exchange import Message
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import Ints

DIRECTIONS = tuple(itertools.product(range(4), (1, -1)))
FACE_BITS = 3


def legs(reach: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(mu, sign * distance) for mu, sign in DIRECTIONS for distance in reach]


class FaceTables:
    """For results on one parity.

    `packed[i]` is the site that goes to index i of the buffers, and `routes[i]` its message number
    and face. `ghosts[leg, i]` is -1 or, for the site of index i, twice its neighbour's index in
    the buffers, plus one if that arrives directly. `exterior` lists the sites with a ghost.
    """

    def __init__(self, lattice: Lattice, parity: int, reach: tuple[int, ...]) -> None:
        layout, self.reach = lattice.layout, reach
        targets, sources = layout.coordinates(parity), layout.coordinates(1 - parity)
        ghosts = np.full((len(legs(reach)), layout.indices), -1, np.int32)
        packed: list[Ints] = []
        routes: list[Ints] = []
        self.messages: list[Message] = []
        self.indices = 0
        for face, (mu, sign) in enumerate(DIRECTIONS):
            if not lattice.partitioned[mu]:
                continue
            extent, axis = layout.extents[mu], np.arange(4) == mu
            depths = sources[mu] if sign > 0 else extent - 1 - sources[mu]
            # A reach beyond the extent takes a second message, from the next sub-lattice but one.
            for lap in range(-(-reach[-1] // extent)):
                sent = np.flatnonzero(depths < reach[-1] - lap * extent)
                ranks = sign * (1 if layout.lane_bits[mu] else lap + 1) * axis
                peers = lattice.rank_towards(-ranks), lattice.rank_towards(ranks)
                for distance in reach:
                    outside = np.flatnonzero(
                        (targets[mu] + sign * distance) // extent == sign * (lap + 1)
                    )
                    moved = targets[:, outside] + sign * distance * axis[:, None]
                    index = self.indices + np.searchsorted(sent, layout.index(moved))
                    entries = 2 * index + lattice.placement.is_direct(peers[1])
                    ghosts[legs(reach).index((mu, sign * distance)), outside] = entries
                first = layout.blocks(self.indices)
                stop = first + layout.blocks(len(sent))
                # With one or two ranks along an axis, both of its faces travel together.
                if (sign < 0 or lap) and self.messages[-1][2:] == peers:
                    first = self.messages.pop().start
                padded = stop * layout.indices_per_block - self.indices
                packed.append(np.resize(sent, padded))
                routes.append(np.full(padded, len(self.messages) << FACE_BITS | face))
                self.messages.append(Message(first, stop, *peers))
                self.indices += padded

        exterior = np.flatnonzero((ghosts >= 0).any(0))
        tables = np.concatenate(packed), np.concatenate(routes), exterior, ghosts
        self.packed, self.routes, self.exterior, self.ghosts = (
            lattice.device.upload(table.astype(np.int32)) for table in tables
        )
