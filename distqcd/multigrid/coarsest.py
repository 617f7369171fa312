"""A small coarsest level is solved exactly: every rank holds its inverse."""

from __future__ import annotations

import math

import numpy as np

from distqcd.fields.step import Step
from distqcd.kernels.memory import Array
from distqcd.multigrid.aggregates import Parts
from distqcd.multigrid.coarse_lattice import CoarseLattice
from distqcd.multigrid.levels import Couplings
from distqcd.multigrid.matrices import ABSENT, Table, bind_product, inverse


def dense_matrix(sites: CoarseLattice, couplings: Couplings) -> Array:
    """[(chirality, site, vector) from, the same to], for the whole lattice. Collective."""
    device, comm, n, volume = (
        sites.fine.device,
        sites.fine.comm,
        sites.vectors,
        math.prod(sites.shape),
    )
    matrix = device.zeros((volume, volume, 2 * n, 2 * n), np.complex64)

    def of_all_ranks(local: Array) -> Array:
        return device.shared(np.concatenate(comm.gather_arrays(local)))

    targets = of_all_ranks(sites.global_sites()[:, None])[:, 0]
    for direction, blocks in (((0, 0), couplings.diagonal), *couplings.hops.items()):
        origins = of_all_ranks(sites.global_sites(direction)[:, None])[:, 0]
        matrix[origins, targets] += (
            of_all_ranks(device.to_host(blocks)) if comm.size > 1 else blocks
        )
    size = 2 * n * volume
    return (
        matrix.reshape(volume, volume, 2, n, 2, n).transpose(2, 0, 3, 4, 1, 5).reshape(size, size)
    )


class DenseInverse:
    def __init__(self, sites: CoarseLattice, couplings: Couplings) -> None:
        self.sites, self._lattice, self._tables = sites, sites.fine, {}
        self._inverse = inverse(sites.fine, dense_matrix(sites, couplings))[None]
        for part in sites.spaces:
            places = np.full((math.prod(sites.shape), sites.vectors), ABSENT)
            places[sites.global_sites()] = sites.places(part, sites.points)
            self._tables[part] = Table(sites.fine, places.reshape(1, -1))

    def bind_solve(self, sources: Parts, active: Array) -> tuple[Step, Parts]:
        lattice, (part, like) = self._lattice, next(iter(sources.items()))
        own, summed, result = (self._tables[part].buffer(like, 1) for _ in range(3))
        solutions, step = {p: self.sites.empty(p, like.columns) for p in sources}, Step()
        for p, table in self._tables.items():
            step += table.bind_pack(own, sources[p], active)

        def share() -> None:
            lattice.device.copy(
                summed.numbers, lattice.comm.sum(lattice.device.to_host(own.numbers))
            )

        whole = summed if lattice.comm.size > 1 else own
        step += Step((share,) * (whole is summed), needs_host=whole is summed)
        step += bind_product(lattice, result.matrices, whole.matrices, self._inverse)
        for p, table in self._tables.items():
            step += table.bind_unpack(solutions[p], result, active)
        return step, solutions
