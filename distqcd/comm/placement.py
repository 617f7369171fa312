"""Which device each rank computes on, and how much memory it may count on."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from distqcd.comm.communicator import Communicator, live
from distqcd.comm.launcher import launched
from distqcd.comm.library import is_cuda_aware
from distqcd.comm.window import Window
from distqcd.errors import InputError, SetupError
from distqcd.kernels.cpu import cpu
from distqcd.kernels.device import Device
from distqcd.kernels.discovery import open_gpu, why_no_gpu

# Asking for the free memory takes longer than a small solve.
_NEGLIGIBLE_BYTES = 1 << 23
DEVICES = ("auto", "cpu", "gpu")
TRANSPORTS = ("auto", "direct", "mpi", "staged")


@dataclass(frozen=True)
class Placement:
    """The same on all ranks, but for `device` and the number of ranks `sharing` its memory.

    If `direct`, halos between ranks with the same entry in `nodes` bypass MPI. If `staged`, what
    MPI carries goes through the host.
    """

    comm: Communicator
    device: Device
    direct: bool
    staged: bool
    nodes: tuple[int, ...]
    vector_bytes: int
    sharing: int

    def is_direct(self, rank: int) -> bool:
        return self.direct and self.nodes[rank] == self.nodes[self.comm.rank]

    @property
    def all_direct(self) -> bool:
        return self.direct and len(set(self.nodes)) == 1

    def describe_transport(self) -> str:
        on_gpu = self.device.kind == "gpu"
        near = "CUDA IPC" if on_gpu else "shared memory"
        far = "host staging" if self.staged else "CUDA-aware MPI" if on_gpu else "MPI"
        if self.direct and not self.all_direct:
            return f"{near} within nodes and {far} between them"
        return near if self.direct else far

    def free_bytes(self) -> int:
        """The memory that every rank can still take. Collective."""
        return -int(self.comm.max(-(self.device.free_bytes() // self.sharing)))

    def require_memory(self, needed: int, purpose: str) -> None:
        """Refuse, on all ranks, to allocate `needed` bytes per rank if they are not there."""
        if needed > _NEGLIGIBLE_BYTES and needed > (free := self.free_bytes()):
            raise SetupError(
                f"not enough {self.device.kind.upper()} memory for {purpose}: it needs"
                f" {needed / 1e9:.3g} GB per rank and {free / 1e9:.3g} GB are free."
                " Use more nodes or GPUs, or a smaller lattice"
            )


def setting(name: str, given: str | None) -> str:
    """The device or the transport. "auto" defers to DISTQCD_DEVICE and DISTQCD_TRANSPORT."""
    choices = {"device": DEVICES, "transport": TRANSPORTS}[name]
    value = "auto" if given is None else given
    if value == "auto":
        value = os.environ.get(f"DISTQCD_{name.upper()}") or "auto"
    if value not in choices:
        raise InputError(f"the {name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def place(comm: Communicator, device: str | None, transport: str | None) -> Placement:
    """Bind this rank to a device."""
    with comm.agreed():
        kind = setting("device", device)
        route = setting("transport", transport)
    comm.require_same(device=kind, transport=route)

    obstacles = comm.gather(why_no_gpu() if kind != "cpu" else "the CPU was asked for")
    obstacle = next(filter(None, obstacles), None)
    if obstacle and kind == "gpu":
        raise SetupError(f"a GPU was asked for, but {obstacle}")
    if obstacle and not all(obstacles):
        raise SetupError(
            f"only some ranks have a GPU; on rank {obstacles.index(obstacle)}, {obstacle}"
        )
    with comm.agreed():
        local_rank = launched().local_rank
        if local_rank is None:  # Groups side by side share the node's GPUs.
            local_rank = max(live, key=lambda each: each.size).node_rank
        chosen = cpu() if obstacle else open_gpu(local_rank)

    takes_pointers = chosen.kind == "cpu" or is_cuda_aware()
    memory = comm.node_leader, chosen.memory_id
    aware, widths, memories = zip(
        *comm.gather((takes_pointers, chosen.vector_bytes, memory)), strict=True
    )
    if route == "mpi" and not all(aware):
        raise SetupError(
            "the transport mpi hands GPU memory to MPI, but this MPI does not report CUDA support."
            " Use the transport staged, or set DISTQCD_CUDA_AWARE=1 if you know better"
        )
    nodes, direct = tuple(node for node, _ in memories), route == "direct"
    # Ranks that share a GPU take turns on it, so they would wait out each other's time slices.
    takes_turns = chosen.kind == "gpu" and len(set(memories)) < comm.size
    if direct or (route == "auto" and not takes_turns):
        try:
            _try_shared_memory(comm, chosen, nodes)
            direct = True
        except SetupError:
            if direct:
                raise
    staged = route == "staged" or not all(aware)
    return Placement(comm, chosen, direct, staged, nodes, min(widths), memories.count(memory))


def _try_shared_memory(comm: Communicator, device: Device, nodes: tuple[int, ...]) -> None:
    """Every rank writes a byte to each rank of its node, and must find theirs."""
    if device in comm.sharing_devices:
        return
    near = [rank for rank, node in enumerate(nodes) if node == nodes[comm.rank]]
    shared = Window(comm, device, comm.size, near)
    for rank in near:
        device.copy(shared.payload(rank)[comm.rank : comm.rank + 1], np.ones(1, np.uint8))
    shared.close(comm)
    with comm.agreed():
        if not device.to_host(shared.payload(comm.rank))[near].all():
            raise SetupError("the ranks of a node do not see each other's writes")
    comm.sharing_devices.add(device)
