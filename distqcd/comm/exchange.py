"""A fixed set of MPI messages between two device buffers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from distqcd.comm.library import mpi
from distqcd.comm.placement import Placement
from distqcd.kernels.arguments import address_of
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


class _Transfer(NamedTuple):
    rows: slice
    requests: list[Any]


def _free(requests: list[Any]) -> None:
    if not mpi().Is_finalized():
        for request in requests:
            request.Free()


class Exchange:
    """Persistent requests on `outgoing` and `incoming`, or on pinned copies of them.

    It works on the current stream. Messages to and from ranks that are `skipped` are left out.
    """

    def __init__(
        self,
        placement: Placement,
        outgoing: Array,
        incoming: Array,
        messages: Sequence[Message],
        skipped: Callable[[int], bool] = lambda _rank: False,
    ) -> None:
        self._comm, self._device, self._staged = placement.comm, placement.device, placement.staged
        self._outgoing, self._incoming = outgoing, incoming
        self._sent, self._received = (
            self._device.pinned(buffer.shape, buffer.dtype) if self._staged else buffer
            for buffer in (outgoing, incoming)
        )
        handle = self._comm.handle
        self._sends = [
            _transfer(handle.Send_init, self._sent, message, message.destination, tag)
            for tag, message in enumerate(messages)
            if not skipped(message.destination)
        ]
        self._receives = [
            _transfer(handle.Recv_init, self._received, message, message.source, tag)
            for tag, message in enumerate(messages)
            if not skipped(message.source)
        ]
        self._requests = [r for each in self._receives + self._sends for r in each.requests]
        self._ready: list[Call] = []
        self._arriving: list[_Transfer] = []
        weakref.finalize(self, _free, self._requests)

    def start(self) -> None:
        """Call this behind the kernel that fills `outgoing`. It does not wait for a GPU."""
        for send in self._sends:
            if self._staged:
                self._device.copy(self._sent[send.rows], self._outgoing[send.rows])
            if self._staged or not self._ready:
                self._ready.append(self._device.mark())
        if self._device.kind == "cpu":
            self._post()

    def _post(self) -> None:
        # MPI knows nothing of streams. The first wait also covers the last reader of `incoming`.
        # MPI_Startall may reorder requests, which would mix up the pieces of a message.
        for k, send in enumerate(self._sends):
            if k < len(self._ready):
                self._ready[k]()
            if k == 0:
                self._arriving = list(self._receives) if self._staged else []
                for request in (r for receive in self._receives for r in receive.requests):
                    request.Start()
            for request in send.requests:
                request.Start()
            self._upload_arrivals()
        self._ready = []

    def _upload_arrivals(self) -> None:
        while self._arriving and mpi().Request.Testall(self._arriving[0].requests):
            rows = self._arriving.pop(0).rows
            self._device.copy(self._incoming[rows], self._received[rows])

    def progress(self) -> None:
        """Let MPI move the messages along."""
        mpi().Request.Testall(self._requests)

    def finish(self) -> None:
        """Later work on the current stream sees the messages."""
        if self._device.kind == "gpu":
            self._post()
        self._comm.wait(self._requests, self._upload_arrivals)
        self._upload_arrivals()


def _transfer(create: Any, array: Array, message: Message, peer: int, tag: int) -> _Transfer:
    first, end = (
        address_of(array) + row * array[0].nbytes for row in (message.start, message.stop)
    )
    pieces = [
        mpi().buffer.fromaddress(address, min(MAX_MESSAGE_BYTES, end - address))
        for address in range(first, end, MAX_MESSAGE_BYTES)
    ]
    requests = [create([piece, mpi().BYTE], peer, tag) for piece in pieces]
    return _Transfer(slice(message.start, message.stop), requests)
