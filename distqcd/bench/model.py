"""Predict a rank count that was not run, from one device and a stated network.

The device runs the local lattice and exchanges with itself, which measures every kernel and all
software overhead. The network adds the part of a halo's journey that the interior does not hide,
and one latency for each level of a global sum's tree.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.bench.measurements import Bench, Result, face_bytes
from distqcd.bench.scaling_point import Work, time_hop, time_solve
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import Extents, cut_axes, position_of, rank_at, show
from distqcd.comm.placement import place
from distqcd.fields.layout import Layout

_HOPS_PER_ITERATION, _SUMS_PER_ITERATION = 4, 2


@dataclass(frozen=True)
class Network:
    """Between nodes. The bandwidth is what each rank can send while all do."""

    latency_us: float
    gb_per_s: float
    ranks_per_node: int


def bytes_leaving_node(local: Extents, grid: Extents, ranks_per_node: int, lanes: int = 1) -> int:
    """Per column of an fp32 hop, from the rank that sends the most."""
    halved = Layout(local, tuple(ranks > 1 for ranks in grid), lanes).lane_bits

    def sent(rank: int) -> int:
        position = np.array(position_of(rank, grid))
        return sum(
            face_bytes(local, mu) * (2 if halved[mu] else 1)
            for mu, sign in itertools.product(range(4), (1, -1))
            if rank_at(list(position + sign * (np.arange(4) == mu)), grid) // ranks_per_node
            != rank // ranks_per_node
        )

    return max(map(sent, range(math.prod(grid))))


class Model:
    def __init__(self, work: Work, network: Network) -> None:
        self._work, self._network = work, network
        self._measured: dict[tuple[Extents, str, bool], Result] = {}
        self._placement = place(
            communicator(), work.placement["device"], work.placement["transport"]
        )

    def _measure(self, local: Extents, cut: str, between_nodes: bool) -> Result:
        work = self._work
        placement: dict[str, Any] = {"self_exchange": cut}
        if between_nodes:
            placement["transport"] = "staged" if self._placement.staged else "mpi"
        links = Bench(work.placement, 1.0).generated_field(show(local), work.sweeps, **placement)
        return time_hop(work, show(local), split=bool(cut), **placement) | time_solve(work, links)

    def predict(self, local: Extents, grid: Extents) -> Result:
        """The seconds of a hop per column, and of a solver iteration."""
        network, columns = self._network, self._work.columns
        nodes = math.ceil(math.prod(grid) / network.ranks_per_node)
        key = local, cut_axes(grid), nodes > 1
        if key not in self._measured:
            self._measured[key] = self._measure(*key)
        alone, latency = self._measured[key], network.latency_us * 1e-6 * (nodes > 1)
        lanes = self._placement.vector_bytes // 4
        transfer = (
            bytes_leaving_node(local, grid, network.ranks_per_node, lanes) / network.gb_per_s / 1e9
        )

        def exposed(scale: float) -> float:
            return float(max(0, latency + scale * columns * (transfer - alone.get("interior", 0))))

        iteration = (
            alone["solve_seconds"] / alone["iterations"]
            + _HOPS_PER_ITERATION * exposed(0.5 if alone["half"] else 1)
            + _SUMS_PER_ITERATION * latency * math.ceil(math.log2(nodes))
        )
        return {
            "device": self._placement.device.description,
            "hop_seconds": alone["seconds"] + exposed(1) / columns,
            "iteration_seconds": iteration,
        }
