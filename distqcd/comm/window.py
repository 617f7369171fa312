"""Memory that the ranks of a node write into directly: CUDA IPC, or shared pages on a CPU."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from distqcd.comm.communicator import Communicator
from distqcd.kernels.arguments import address_of
from distqcd.kernels.device import Device
from distqcd.kernels.memory import Array

_EPOCHS = 128
# Each flag has a cache line of its own.
FLAG_BYTES = 128


class Window:
    """Zeroed bytes on every rank, and the addresses at which this rank sees those of `peers`.

    They start with a flag for each rank, which holds the last epoch that it announced here.
    """

    def __init__(self, comm: Communicator, device: Device, size: int, peers: Iterable[int]) -> None:
        self._device, self._header = device, FLAG_BYTES * comm.size
        size += self._header
        with comm.agreed():
            own, handle = device.shareable(size)
        device.synchronize()
        handles = comm.gather(handle)
        with comm.agreed():
            self._views = {
                rank: own if rank == comm.rank else device.open_shared(handles[rank], size)
                for rank in {*peers, comm.rank}
            }
        self._flags = own[: self._header].view(np.int64)
        # Counts the uses, by kernels on the device, so that they can be replayed in a graph.
        self.epochs = device.zeros((_EPOCHS,), np.int64)

    def payload(self, rank: int) -> Array:
        return self._views[rank][self._header :]

    def flag(self, owner: int, sender: int) -> int:
        return address_of(self._views[owner]) + sender * FLAG_BYTES

    def close(self, comm: Communicator) -> None:
        """Peers must let go of this rank's memory before it is freed. Collective."""
        self._device.synchronize()
        self._views = {comm.rank: self._views[comm.rank]}
        comm.barrier()

    def is_awaited(self) -> bool:
        """Whether a peer has gone on to an epoch that this rank has not reached."""
        return bool(self._device.to_host(self._flags).max() > self._device.to_host(self.epochs)[0])


def window(
    comm: Communicator, device: Device, purpose: Hashable, size: int, peers: Iterable[int]
) -> Window:
    """A window of at least `size` bytes, shared by all users with this purpose and similar size.

    It lives as long as the communicator, since no rank can tell when the others are done with it.
    """
    rounded = 1 << max(9, (size - 1).bit_length())
    if (key := (device, purpose, rounded)) not in comm.windows:
        comm.windows[key] = Window(comm, device, rounded, peers)
    found: Window = comm.windows[key]
    return found
