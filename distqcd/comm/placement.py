"""Which device each rank computes on, and how much memory it may count on."""

from __future__ import annotations

import os
from dataclasses import dataclass

from distqcd.comm.communicator import Communicator
from distqcd.comm.launcher import launched
from distqcd.comm.library import is_cuda_aware
from distqcd.errors import InputError, SetupError
from distqcd.kernels.cpu import cpu
from distqcd.kernels.device import Device
from distqcd.kernels.discovery import open_gpu, why_no_gpu

DEVICES = ("auto", "cpu", "gpu")
TRANSPORTS = ("auto", "mpi", "staged")


@dataclass(frozen=True)
class Placement:
    """The same on all ranks, but for `device` and the number of ranks `sharing` its memory."""

    comm: Communicator
    device: Device
    transport: str
    vector_bytes: int
    sharing: int

    def describe_transport(self) -> str:
        if self.transport == "staged":
            return "host staging"
        return "CUDA-aware MPI" if self.device.kind == "gpu" else "MPI"

    def free_bytes(self) -> int:
        """The memory that every rank can still take. Collective."""
        return -int(self.comm.max(-(self.device.free_bytes() // self.sharing)))

    def require_memory(self, needed: int, purpose: str) -> None:
        """Refuse, on all ranks, to allocate `needed` bytes per rank if they are not there."""
        if needed > (free := self.free_bytes()):
            raise SetupError(
                f"not enough {self.device.kind.upper()} memory for {purpose}: it needs"
                f" {needed / 1e9:.3g} GB per rank and {free / 1e9:.3g} GB are free."
                " Use more nodes or GPUs, or a smaller lattice"
            )


def _setting(name: str, given: str | None, choices: tuple[str, ...]) -> str:
    value = "auto" if given is None else given
    if value == "auto":
        value = os.environ.get(f"DISTQCD_{name.upper()}") or "auto"
    if value not in choices:
        raise InputError(f"the {name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def place(comm: Communicator, device: str | None, transport: str | None) -> Placement:
    """Bind this rank to a device. "auto" defers to DISTQCD_DEVICE and DISTQCD_TRANSPORT."""
    with comm.agreed():
        kind = _setting("device", device, DEVICES)
        route = _setting("transport", transport, TRANSPORTS)
    if len(set(comm.gather((kind, route)))) > 1:
        raise InputError("the ranks were given different devices or transports")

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
        chosen = (
            cpu() if obstacle else open_gpu(comm.node_rank if local_rank is None else local_rank)
        )

    takes_pointers = chosen.kind == "cpu" or is_cuda_aware()
    memory = comm.node_leader, chosen.memory_id
    aware, widths, memories = zip(
        *comm.gather((takes_pointers, chosen.vector_bytes, memory)), strict=True
    )
    if route == "auto":
        route = "mpi" if all(aware) else "staged"
    elif route == "mpi" and not all(aware):
        raise SetupError(
            "the transport mpi hands GPU memory to MPI, but this MPI does not report CUDA support."
            " Use the transport staged, or set DISTQCD_CUDA_AWARE=1 if you know better"
        )
    return Placement(comm, chosen, route, min(widths), memories.count(memory))
