"""Memory that the ranks of a node write into directly: CUDA IPC, or shared pages on a CPU."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from distqcd.comm.communicator import Communicator
from distqcd.kernels.arguments import address_of
from distqcd.kernels.device import Device

EPOCHS = 512


class Window:
    """Zeroed bytes on every rank, and the addresses at which this rank sees those of `peers`."""

    def __init__(self, comm: Communicator, device: Device, size: int, peers: Iterable[int]) -> None:
        with comm.agreed():
            self.own, handle = device.shareable(size)
        device.synchronize()
        handles = comm.gather(handle)
        with comm.agreed():
            self.views = {
                rank: self.own if rank == comm.rank else device.open_shared(handles[rank], size)
                for rank in set(peers)
            }
        # Counts the uses, by kernels on the device, so that they can be replayed in a graph.
        self.epochs = device.zeros((EPOCHS,), np.int64)

    def address(self, rank: int) -> int:
        return address_of(self.views[rank])


def window(
    comm: Communicator, device: Device, purpose: Hashable, size: int, peers: Iterable[int]
) -> Window:
    """A window of at least `size` bytes, shared by all users with this purpose and similar size.

    It lives as long as the communicator, since no rank can tell when the others are done with it.
    """
    rounded = 1 << (size - 1).bit_length()
    if (key := (device, purpose, rounded)) not in comm.windows:
        comm.windows[key] = Window(comm, device, rounded, peers)
    found: Window = comm.windows[key]
    return found
