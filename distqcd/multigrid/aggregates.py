"""The prolongator P: near-null vectors, cut into blocks and chiralities and made orthonormal."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from distqcd.comm.grid import Extents, local_extents
from distqcd.fields.layout import ODD, Ints, grid_points
from distqcd.fields.linear import Sink, Store
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Array
from distqcd.multigrid.coarse_lattice import CoarseLattice, Direction
from distqcd.multigrid.levels import Couplings, FineSites, Level
from distqcd.multigrid.matrices import ABSENT, Packed, Table, bind_product, inverse, product

# One array for each part of a level.
Parts = dict[int, SiteArray]
# Cholesky's method needs a shift if the vectors are nearly dependent, and then further passes.
_SHIFTS = 3e-5, 3e-5, 3e-7


def _compacted(places: Ints) -> Ints:
    """From [block, site, record] to [block, k], with as few ABSENT as can be."""
    absent = places[..., 0] == ABSENT
    order = np.argsort(absent, axis=1, kind="stable")[:, : max(1, (~absent).sum(1).max())]
    return np.take_along_axis(places, order[..., None], axis=1).reshape(len(places), -1)


class Blocks:
    """Which records of a level lie in each block, and on each of its faces."""

    def __init__(self, sites: FineSites | CoarseLattice, block: Extents, vectors: int) -> None:
        self.sites, self.lattice = sites, sites.fine
        self.coarse = coarse = CoarseLattice(sites.fine, local_extents(sites.local, block), vectors)
        within = grid_points(block)
        points = (coarse.points * np.array(block)[:, None])[:, :, None] + within[:, None]
        on_face = {(mu, s): within[mu] == (block[mu] - 1) * (s > 0) for mu, s in coarse.directions}
        self.tables: dict[Direction | None, dict[int, Table]] = {d: {} for d in (None, *on_face)}
        for part in sites.spaces:
            places = sites.places(part, points)
            for direction, tables in self.tables.items():
                chosen = places[:, on_face[direction]] if direction else places
                tables[part] = Table(self.lattice, _compacted(chosen))
        self.ends = {p: Table(self.lattice, coarse.places(p, coarse.points)) for p in coarse.spaces}


class Prolongator:
    """rows[part] is [(block, chirality), vector, component]."""

    def __init__(self, blocks: Blocks, vectors: Parts) -> None:
        self.blocks, self._lattice, self._whole = blocks, blocks.lattice, blocks.tables[None]
        self._rows = {p: table.packed(vectors[p]) for p, table in self._whole.items()}
        unit = self._lattice.device.upload(np.eye(blocks.coarse.vectors, dtype=np.float32))
        for shift in _SHIFTS:
            rows = [each.matrices for each in self._rows.values()]
            gram = sum(product(self._lattice, each, each, adjoint=True) for each in rows)
            factor = inverse(self._lattice, gram + (gram * shift + 1e-30) * unit, of_cholesky=True)
            for each in rows:
                self._lattice.device.copy(each, product(self._lattice, factor, each))

    def bind_transfers(
        self,
        fine: SiteArray,
        sources: Parts,
        solutions: Parts,
        active: Array = None,
        part: int = ODD,
        rough: bool = False,
    ) -> tuple[Step, Step]:
        """sources = P^+ fine, and fine = P solutions, for one part of the finer level."""
        lattice, table, ends, rows = (
            self._lattice,
            self._whole[part],
            self.blocks.ends,
            self._rows[part].matrices,
        )
        wide, narrow = table.buffer(fine, 2), ends[ODD].buffer(sources[ODD], 2)
        down = table.bind_pack(wide, fine, active)
        down += bind_product(
            lattice, narrow.matrices, wide.matrices, rows, adjoint=True, rough=rough
        )
        up = Step()
        for p, end in ends.items():
            down += end.bind_unpack(sources[p], narrow, active)
            up += end.bind_pack(narrow, solutions[p], active)
        up += bind_product(lattice, wide.matrices, narrow.matrices, rows, rough=rough)
        return down, up + table.bind_unpack(fine, wide, active)

    def restricted(self, vectors: Parts) -> Parts:
        coarse, columns = self.blocks.coarse, vectors[ODD].columns
        out = {p: coarse.empty(p, columns) for p in coarse.spaces}
        narrow = self.blocks.ends[ODD].buffer(out[ODD], 2)
        for p, array in vectors.items():
            wide = self._whole[p].packed(array).matrices
            narrow.matrices[...] += product(
                self._lattice, wide, self._rows[p].matrices, adjoint=True
            )
        for p, end in self.blocks.ends.items():
            end.bind_unpack(out[p], narrow)()
        return out

    def galerkin(self, level: Level) -> Couplings:
        """P^+ (T + Y) P. Hops through a block's face couple it to that neighbour."""
        blocks, sites, lattice = self.blocks, self.blocks.sites, self._lattice
        count, n = blocks.coarse.points.shape[1], blocks.coarse.vectors
        vectors, images = ({p: sites.empty(p, n) for p in sites.spaces} for _ in range(2))
        # [block, chirality from, vector from, chirality to, vector to]
        sums = {d: lattice.device.zeros((count, 2, n, 2, n), np.complex64) for d in blocks.tables}

        def unpack(weights: tuple[float, float]) -> None:
            for p, table in self._whole.items():
                table.bind_unpack(vectors[p], self._rows[p], weights=weights)()

        unpack((1.0, 1.0))
        left: dict[Direction | None, dict[int, Packed]] = {None: self._rows}
        for face in blocks.coarse.directions:
            left[face] = {p: table.packed(vectors[p]) for p, table in blocks.tables[face].items()}

        def add(d: Direction | None, p: int, chirality: int, bind: Callable[[Sink], Step]) -> None:
            bind(Store(images[p]))()
            right = blocks.tables[d][p].packed(images[p]).matrices
            found = product(lattice, right, left[d][p].matrices, adjoint=True)
            sums[d][:, chirality] += found.reshape(count, 2, n, n).swapaxes(1, 2)

        for chirality in range(2):
            unpack((1.0 - chirality, float(chirality)))
            for p in sites.spaces:
                add(None, p, chirality, partial(level.bind_diagonal, p, vectors[p]))
                for d in blocks.tables:
                    add(
                        d,
                        p,
                        chirality,
                        partial(level.bind_hops, p, vectors[sites.facing(p)], only=d),
                    )
        whole = {d: each.reshape(count, 2 * n, 2 * n) for d, each in sums.items()}
        hops = {d: whole[d] for d in blocks.coarse.directions}
        return Couplings(whole[None] - sum(hops.values()), hops)
