"""The same-node transport: kernels write into a neighbour's memory and signal it in stream order.

Each use of a window has a number, its epoch, and writes the half of the window that the epoch's
parity names. A rank cannot be two epochs ahead of a peer that it waits for, so nothing is
overwritten before it is read. No host call is involved, so all of this runs inside a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distqcd.comm.exchange import Message
from distqcd.comm.placement import Placement
from distqcd.comm.window import window
from distqcd.kernels.arguments import address_of
from distqcd.kernels.control import loop, summed
from distqcd.kernels.integers import Int, RuntimeInt
from distqcd.kernels.memory import (
    Array,
    Pointer,
    advance,
    await_flag,
    fence,
    pointer_at,
    raise_flag,
)
from distqcd.kernels.numbers import Real
from distqcd.kernels.program import Domain, Thread

# A rank's share of a sum: the numbers, and last their flag.
_SLOT = 48
# Each column is a block that waits for other GPUs, so all must fit on a GPU at once.
MOST_SUMMED_COLUMNS = 48


def _meet(thread: Thread, epochs: Pointer, theirs: Pointer | None, mine: Pointer | None) -> None:
    i = thread.item
    epoch = epochs[i] if theirs is None else advance(epochs + i)
    if theirs is not None:
        fence()
        raise_flag(pointer_at(theirs[i], np.int64), epoch)
    if mine is not None:
        await_flag(pointer_at(mine[i], np.int64), epoch)


class DirectMessages:
    """Those of a halo's messages that stay on the node. Offsets are those of the plain buffers."""

    def __init__(
        self, placement: Placement, purpose: object, size: int, messages: Sequence[Message]
    ) -> None:
        comm, device = placement.comm, placement.device
        # Halos are symmetric, so these are also the ranks that write here.
        peers = sorted({m.destination for m in messages if placement.is_direct(m.destination)})
        self.window = shared = window(comm, device, purpose, 2 * size, peers)
        self.incoming, self.epochs = shared.payload(comm.rank), shared.epochs
        # Whatever the size of a user's buffers, the halves must not overlap between users.
        self.half_bytes = len(self.incoming) // 2
        theirs = device.upload(np.array([shared.flag(peer, comm.rank) for peer in peers], np.int64))
        mine = device.upload(np.array([shared.flag(comm.rank, peer) for peer in peers], np.int64))
        meet = partial(device.bind, _meet, Domain(1, len(peers)), np.float64, self.epochs)
        # A GPU waits on its side stream at once. A CPU has the interior to do first.
        on_gpu = device.kind == "gpu"
        self.start = meet(theirs, mine if on_gpu else None)
        self.finish = (lambda: None) if on_gpu else meet(None, mine, poll=comm.progress)


@dataclass(frozen=True)
class Mailbox:
    """Every rank's slots [column, half, sender, number], for sums over the ranks of one node."""

    addresses: Array
    epochs: Array
    rank: RuntimeInt
    size: RuntimeInt

    def slot(self, owner: Int, column: Int, epoch: Int, sender: Int) -> Pointer:
        offset: Int = ((2 * column + (epoch & 1)) * self.size + sender) * _SLOT
        return pointer_at(self.addresses[owner], np.float64) + offset


def mailbox(placement: Placement) -> Mailbox:
    comm, ranks = placement.comm, range(placement.comm.size)
    shared = window(
        comm, placement.device, "sums", MOST_SUMMED_COLUMNS * 2 * comm.size * _SLOT * 8, ranks
    )
    addresses = placement.device.upload(
        np.array([address_of(shared.payload(r)) for r in ranks], np.int64)
    )
    return Mailbox(addresses, shared.epochs, np.int32(comm.rank), np.int32(comm.size))


def _post(thread: Thread, box: Mailbox) -> Callable[[Int], list[Real]]:
    """Send a fold's numbers to every rank. The result waits for a sender's and returns them."""
    column, count = thread.column, len(thread.numbers)
    assert count < _SLOT
    epoch = advance(box.epochs + column)
    with loop(box.size) as owner:
        for k, value in enumerate(thread.numbers):
            box.slot(owner, column, epoch, box.rank)[k] = value
    fence()
    with loop(box.size) as owner:
        raise_flag(box.slot(owner, column, epoch, box.rank) + (_SLOT - 1), epoch)

    def received(sender: Int) -> list[Real]:
        slot = box.slot(box.rank, column, epoch, sender)
        await_flag(slot + (_SLOT - 1), epoch)
        return [slot[k] for k in range(count)]

    return received


def with_global_totals(
    thread: Thread, box: Mailbox, function: Callable[..., None], *arguments: object
) -> None:
    """A fold that adds its totals over the ranks, in rank order, before it calls `function`."""
    thread.totals = list(summed(box.size, np.zeros(thread.sums), _post(thread, box)))
    function(thread, *arguments)


def gather_numbers(thread: Thread, box: Mailbox, out: Pointer) -> None:
    """A fold that fills out[column, sum, rank, number]."""
    received, count = _post(thread, box), len(thread.numbers) // thread.sums
    with loop(box.size) as sender:
        for k, value in enumerate(received(sender)):
            row = thread.column * thread.sums + k // count
            out[(row * box.size + sender) * count + k % count] = value
