"""A fixed set of messages between two device buffers, sent while the device computes."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distqcd.comm.library import mpi
from distqcd.comm.placement import Placement
from distqcd.kernels.device import Call
from distqcd.kernels.memory import Array

# MPI counts are 32-bit.
MAX_MESSAGE_BYTES = 1 << 30


class Message(NamedTuple):
    """The range `start:stop` of the buffers' first axis, sent to one rank and got from another.

    Every rank lists its messages in the same order.
    """

    start: int
    stop: int
    destination: int
    source: int


def _free(requests: list[Any]) -> None:
    if not mpi().Is_finalized():
        for request in requests:
            request.Free()


class Exchange:
    """Persistent requests on `outgoing` and `incoming`, or on pinned copies of them."""

    def __init__(
        self, placement: Placement, outgoing: Array, incoming: Array, messages: Sequence[Message]
    ) -> None:
        self._comm, self._device = placement.comm, placement.device
        self._staged = placement.transport == "staged"
        self._outgoing, self._incoming = outgoing, incoming
        self._sent, self._received = (
            self._device.pinned(buffer.shape, buffer.dtype) if self._staged else buffer
            for buffer in (outgoing, incoming)
        )
        handle, row_bytes = self._comm.handle, outgoing[0].nbytes
        self._requests: list[Any] = []
        for tag, (start, stop, destination, source) in enumerate(messages):
            for first in range(start * row_bytes, stop * row_bytes, MAX_MESSAGE_BYTES):
                piece = first, min(MAX_MESSAGE_BYTES, stop * row_bytes - first)
                self._requests.append(handle.Recv_init(_bytes(self._received, *piece), source, tag))
                self._requests.append(
                    handle.Send_init(_bytes(self._sent, *piece), destination, tag)
                )
        # Receives are posted first, in order.
        self._requests = self._requests[::2] + self._requests[1::2]
        weakref.finalize(self, _free, self._requests)

    def __call__(self, pack: Call, meanwhile: Call = lambda: None) -> None:
        """Run `pack`, then move the messages while `meanwhile` runs. Later kernels see them."""
        device = self._device
        with device.side_stream(after_main=True):
            pack()
            if self._staged:
                device.copy(self._sent, self._outgoing)
        if device.kind == "gpu":
            meanwhile()
            # MPI knows nothing of streams. This also waits for the last reader of `incoming`.
            with device.side_stream(after_main=False):
                device.synchronize()
            self._start()
        else:
            self._start()
            meanwhile()
        self._comm.wait(self._requests)
        if self._staged:
            with device.side_stream(after_main=False):
                device.copy(self._incoming, self._received)
            device.join_side_stream()

    def _start(self) -> None:
        # MPI_Startall may start requests in any order, which would mix up a message's pieces.
        for request in self._requests:
            request.Start()


def _bytes(array: Array, first: int, count: int) -> list[Any]:
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return [mpi().buffer.fromaddress(address + first, count), mpi().BYTE]
