"""A lattice split over ranks: it allocates fields and prepares kernels on them."""

from __future__ import annotations

import copy
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from distqcd.comm.communicator import communicator
from distqcd.comm.console import announce
from distqcd.comm.grid import (
    ExtentsLike,
    choose_grid,
    local_extents,
    parse_extents,
    partitioned_axes,
    position_of,
    rank_at,
    show,
)
from distqcd.comm.placement import place
from distqcd.errors import InputError, SetupError
from distqcd.fields.layout import PARITIES, Layout, strides
from distqcd.fields.precision import Precision
from distqcd.fields.site import Geometry, on_sites
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.kernels.binned import BINNED
from distqcd.kernels.device import Call
from distqcd.kernels.integers import Divisor
from distqcd.kernels.memory import Array
from distqcd.kernels.program import Domain

T = TypeVar("T")
# Site tables hold 32-bit numbers with four bits for the lane.
MAX_LOCAL_VOLUME = 1 << 27
MAX_COLUMNS = 1 << 15
_PLANS_KEPT = 48


def require_addressable(shape: Sequence[int], local_volume: int) -> None:
    if local_volume > MAX_LOCAL_VOLUME:
        raise SetupError(
            f"the lattice {show(shape)} cannot fit in memory: each rank would hold"
            f" {local_volume:.3g} sites, and the limit is 2^27. Use more ranks"
        )


class Lattice:
    """Extents (x, y, z, t), their split over the ranks of `comm`, and each rank's device.

    `self_exchange` names directions, such as "zt", in which a rank sends halos to itself although
    it holds the whole extent. `overlap` says whether the interior runs while halos travel. If
    `reproducible`, results have the same bits on every grid.
    Lattices made with equal arguments are equal. Collective.
    """

    def __init__(
        self,
        shape: ExtentsLike,
        *,
        grid: ExtentsLike | None = None,
        device: str | None = None,
        comm: Any = None,
        transport: str | None = None,
        self_exchange: str = "",
        overlap: bool | None = None,
        reproducible: bool = False,
    ) -> None:
        self.comm = communicator(comm)
        with self.comm.agreed():
            self.shape = parse_extents(shape, "lattice")
            self.grid = choose_grid(self.shape, self.comm.size, grid)
            self.partitioned = partitioned_axes(self.grid, self_exchange)
        self.reproducible = bool(reproducible)
        self.comm.require_same(
            lattice=self.shape,
            grid=self.grid,
            self_exchange=self.partitioned,
            reproducible=self.reproducible,
        )
        self.position = position_of(self.comm.rank, self.grid)
        self.local_shape = local_extents(self.shape, self.grid)
        self.origin = tuple(n * p for n, p in zip(self.local_shape, self.position, strict=True))
        self.volume, self.local_volume = math.prod(self.shape), math.prod(self.local_shape)
        require_addressable(self.shape, self.local_volume)

        self.placement = place(self.comm, device, transport)
        self.device = self.placement.device
        # Faces in x cut through cache lines, and reading those twice outweighs a direct halo.
        self.overlap = (
            not (self.placement.all_direct and self.partitioned[0]) if overlap is None else overlap
        )
        self.layout = Layout(self.local_shape, self.partitioned, self.placement.vector_bytes // 4)
        self._geometries = [self._geometry(parity) for parity in PARITIES]
        self._plans: OrderedDict[Hashable, Any] = OrderedDict()
        self._identity = self.shape, self.grid, self.partitioned, self.placement, self.reproducible
        ranks = f"{self.comm.size} rank{'s' * (self.comm.size > 1)}"
        halos = f", halos by {self.placement.describe_transport()}" * any(self.partitioned)
        announce(f"distqcd: {ranks} on {self.device.description}{halos}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lattice) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        where = self.device.kind + ", reproducible" * self.reproducible
        return f"Lattice({show(self.shape)}, grid {show(self.grid)}, {where})"

    def _geometry(self, parity: int) -> Geometry:
        extents = self.layout.extents
        steps = strides(extents) // 2
        return Geometry(
            np.int32(parity),
            tuple(map(np.int32, extents)),
            tuple(map(np.int32, steps)),
            tuple(map(np.int32, self.layout.lane_bits)),
            tuple(Divisor.of(int(n)) for n in (steps[1], extents[1], steps[3])),
        )

    def flat(self, records: int) -> Lattice:
        """The same ranks with a plain list of `records` each, for BLAS and sums."""
        flat = copy.copy(self)
        flat.layout = Layout((2 * records, 1, 1, 1), (False,) * 4, 1)
        flat._geometries = [flat._geometry(parity) for parity in PARITIES]
        return flat

    def rank_towards(self, offset: Sequence[int]) -> int:
        return rank_at([p + d for p, d in zip(self.position, offset, strict=True)], self.grid)

    def plan(self, key: Hashable, build: Callable[[], T]) -> T:
        """Tables and buffers that are built once and kept while they are in frequent use."""
        if key not in self._plans:
            self._plans[key] = build()
            if len(self._plans) > _PLANS_KEPT:
                self._plans.popitem(last=False)
        self._plans.move_to_end(key)
        kept: T = self._plans[key]
        return kept

    def bytes_per_parity(self, record: Record, columns: int = 1) -> int:
        return record.nbytes * columns * self.local_volume // 2

    def empty(
        self,
        record: Record,
        columns: int = 1,
        *,
        whole: bool = False,
        indices: int | None = None,
        message: bool = False,
    ) -> SiteArray:
        """An array for one parity, for both if `whole`, or for `indices` sites of a halo."""
        if not 0 < columns <= MAX_COLUMNS:
            raise InputError(f"a batch holds from 1 to {MAX_COLUMNS} columns, not {columns}")
        layout = self.layout
        per_parity = layout.blocks(layout.indices if indices is None else indices)
        blocks, packet = per_parity * (1 + whole), record.packet if layout.lanes == 1 else 1
        outer = (blocks, columns) if message else (columns, blocks)
        shape = (*outer, record.reals * layout.slots)
        data = self.device.empty(shape, record.precision.storage)
        steps = (np.int32(1), np.int32(columns)) if message else (np.int32(blocks), 1)
        parity_step = np.int32(per_parity) if whole else None
        run = (
            min(layout.lanes, self.placement.vector_bytes // data.itemsize)
            if layout.lanes > 1
            else layout.slots
        )
        return SiteArray(data, record, layout.slots, run, packet, steps[0], steps[1], parity_step)

    def like(
        self, array: SiteArray, precision: Precision | None = None, columns: int | None = None
    ) -> SiteArray:
        record = array.record.at(precision or array.record.precision)
        return self.empty(record, columns or array.columns, whole=array.whole)

    def bind(
        self,
        function: Callable[..., None],
        parity: int,
        columns: int,
        precision: Precision,
        *arguments: object,
        active: Array = None,
        sites: Array = None,
        tuned: bool = False,
        poll: Call | None = None,
    ) -> Step:
        """Prepare `function(site, *arguments)` for all sites of a parity, or those in `sites`.

        Columns whose entry in `active` is zero when the step runs are skipped. A `tuned` kernel may
        already run here, to find its best launch shape, so its output must hold nothing yet.
        """
        x, y, z, t = self.layout.extents
        if sites is None:
            domain = Domain(t, x * y * z // 2, columns, x * y // 2 if tuned else 0)
        else:
            domain = Domain(1, len(sites), columns)
        launch = self.device.bind(
            on_sites,
            domain,
            precision.storage,
            *(function, self._geometries[parity], sites, *arguments),
            active=active,
            poll=poll,
            lanes=self.layout.lanes,
            vector_bytes=self.placement.vector_bytes,
            numbers=BINNED if self.reproducible else 1,
        )
        return Step((launch,), () if launch.partials is None else (launch.partials,))
