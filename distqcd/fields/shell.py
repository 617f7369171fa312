"""Stencils that reach around corners, such as staples.

A field keeps a shell of ghost sites, filled straight from the ranks that own them. A table maps
each point of the padded sub-lattice to a local or a ghost site, so directions may be
run-time values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distqcd.comm.exchange import Exchange, Message
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES, Ints, grid_points, strides
from distqcd.fields.site import Location, Site
from distqcd.fields.storage import SiteArray, dense
from distqcd.fields.transfer import bind_copy
from distqcd.kernels.device import Call
from distqcd.kernels.integers import Index, RuntimeInt, choose
from distqcd.kernels.memory import Array
from distqcd.kernels.tape import tape

# Steps as (direction, signed length).
Offset = Sequence[tuple[Index, int]]
_LANE_BITS = 4


class ShellTables:
    """For points up to `reach` outside the sub-lattice, in at most `corners` directions at once."""

    def __init__(self, lattice: Lattice, reach: int, corners: int) -> None:
        layout = lattice.layout
        padded = tuple(n + 2 * reach for n in layout.extents)
        points = grid_points(padded) - reach
        outside = (points < 0) | (points >= np.array(layout.extents)[:, None])
        is_ghost = outside[np.array(lattice.partitioned)].any(0) & (outside.sum(0) <= corners)
        table = layout.index(points) << _LANE_BITS | layout.lane(points)
        self.routes = []
        for parity in PARITIES if is_ghost.any() else ():
            ghosts = np.flatnonzero(is_ghost & (points.sum(0) % 2 == parity))
            table[ghosts] = ~np.arange(len(ghosts)) << _LANE_BITS
            self.routes.append(_Route(lattice, points[:, ghosts]))
        self.table = lattice.device.upload(table.astype(np.int32))
        self.strides = tuple(map(np.int32, strides(padded)))
        self.corner = np.int32(reach * strides(padded).sum())


class _Route:
    """Where the ghosts of one parity come from.

    The lattice is the same around every rank: what a rank needs from the one at some offset, it
    sends to the one at the opposite offset.
    """

    def __init__(self, lattice: Lattice, points: Ints) -> None:
        layout, grid = lattice.layout, np.array(lattice.grid)[:, None]
        wanted = (points[:, :, None] + layout.lane_origins[:, None, :]).reshape(4, -1)
        offsets = wanted // np.array(lattice.local_shape)[:, None] % grid
        codes = strides(lattice.grid) @ offsets
        order = np.argsort(codes, kind="stable")
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        self.messages = [
            Message(
                int(start), int(stop), lattice.rank_towards(-offset), lattice.rank_towards(offset)
            )
            for start, stop, offset in zip(
                starts, [*starts[1:], len(order)], offsets[:, order[starts]].T, strict=True
            )
        ]
        self.indices = points.shape[1]
        self.sent = lattice.device.upload(layout.place(wanted[:, order]).astype(np.int32))
        self.received = lattice.device.upload(order.astype(np.int32))


@dataclass(frozen=True)
class Surroundings:
    """A site function's access to a field near the site. Pairs are (this parity, the other)."""

    halves: tuple[SiteArray, ...]
    ghosts: tuple[SiteArray, ...]
    table: Array
    strides: tuple[RuntimeInt, ...]
    corner: RuntimeInt

    def load(self, site: Site, column: Index, offset: Offset = ()) -> Any:
        side = sum(length for _, length in offset) % 2
        array = self.halves[side]
        if not offset:
            return site.load(array, column=column)
        point = self.corner + sum(
            c * s for c, s in zip(site.coordinates, self.strides, strict=True)
        )
        entry = self.table[point + sum(choose(mu, self.strides) * n for mu, n in offset)]
        index = entry >> _LANE_BITS
        # A ghost's index is stored inverted.
        at = Location(
            index ^ index >> 31, entry & ((1 << _LANE_BITS) - 1) if tape().lanes > 1 else 0
        )
        own, ghost = (each.data + each.column_offset(column) for each in (array, self.ghosts[side]))
        chosen = replace(array, data=own.replaced_if(index < 0, ghost))
        return site.aligned(site.load(chosen, at, column=0), at)


class Shell:
    """The ghosts of a field with both parities. Its owner calls `refresh` after changing it."""

    def __init__(
        self, lattice: Lattice, halves: Sequence[SiteArray], reach: int = 1, corners: int = 2
    ) -> None:
        self._lattice, self._halves, self._key = lattice, tuple(halves), ("shell", reach, corners)
        self._tables = lattice.plan(self._key, lambda: ShellTables(lattice, reach, corners))
        record, columns = halves[0].record, halves[0].columns
        counts = [route.indices for route in self._tables.routes] or [1, 1]
        self._ghosts = tuple(lattice.empty(record, columns, indices=count) for count in counts)
        self._refreshers: dict[tuple[int, range], tuple[Call, ...]] = {}
        self.refresh_all()

    def refresh_all(self) -> None:
        for parity in PARITIES:
            self.refresh(parity, range(self._halves[0].columns))

    def _buffers(self, parity: int, columns: int) -> tuple[SiteArray, SiteArray, Exchange]:
        lattice, route, record = self._lattice, self._tables.routes[parity], self._halves[0].record
        shape = len(route.sent), columns, record.reals
        outgoing, incoming = (
            dense(lattice.device.empty(shape, record.precision.storage), record, column_first=False)
            for _ in range(2)
        )
        exchange = Exchange(lattice.placement, outgoing.data, incoming.data, route.messages)
        return outgoing, incoming, exchange

    def refresh(self, parity: int, columns: range) -> None:
        """Fetch the ghosts of some columns on one parity. Collective."""
        if not self._tables.routes:
            return
        if (parity, columns) not in self._refreshers:
            lattice, route = self._lattice, self._tables.routes[parity]
            key = self._key, parity, self._halves[0].record, len(columns)
            buffers = partial(self._buffers, parity, len(columns))
            outgoing, incoming, exchange = lattice.plan(key, buffers)
            chosen = slice(columns.start, columns.stop)
            own, ghosts = self._halves[parity][chosen], self._ghosts[parity][chosen]
            pack = bind_copy(lattice, outgoing, own, route.sent, into_plain=True)
            unpack = bind_copy(lattice, incoming, ghosts, route.received, into_plain=False)
            self._refreshers[parity, columns] = pack, exchange.start, exchange.finish, unpack
        for call in self._refreshers[parity, columns]:
            call()

    def around(self, parity: int) -> Surroundings:
        order, tables = 1 if parity == 0 else -1, self._tables
        return Surroundings(
            self._halves[::order],
            self._ghosts[::order],
            tables.table,
            tables.strides,
            tables.corner,
        )
