"""A rank's part of a file, a bounded piece at a time, on the host."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.comm.files import Block, Bytes, pieces
from distqcd.comm.grid import Extents
from distqcd.gauge.group import last_row
from distqcd.io.checksums import Words
from distqcd.io.header import Header, Order

Numbers = npt.NDArray[Any]


class Piece(NamedTuple):
    """numbers[site, column, ...] of the local `sites`, which count in the file's order."""

    sites: range
    numbers: Numbers
    checksum: Words


def file_axes(header: Header) -> tuple[int, ...]:
    """The directions, fastest first."""
    return (2, 1, 0, 3) if header.order is Order.ODD_SITES else (0, 1, 2, 3)


def blocks_of(header: Header, local: Extents, origin: Extents) -> list[Block]:
    """One, or for a planar format one per direction and column, in that order."""
    planes = [0]
    if header.order is Order.PLANAR:
        planes = [4 * column + mu for mu in range(4) for column in range(header.colors)]
    box = [tuple(each[mu] for mu in file_axes(header)) for each in (header.lattice, local, origin)]
    size, site_bytes = header.data_bytes // len(planes), header.site_bytes // len(planes)
    return [Block(header.offset + plane * size, site_bytes, *box) for plane in planes]


def checksum_of_piece(header: Header, block: Block, sites: range, data: Bytes) -> Words:
    return header.checksum.of_piece(data, block.numbers_of(sites), header.number_type[0])


@np.errstate(invalid="ignore", over="ignore")
def _decoded(data: Bytes, header: Header) -> Numbers:
    """Real numbers in the machine's byte order, with every row."""
    numbers = data.view(header.number_type).reshape(len(data), header.columns, -1)
    numbers = numbers[:, ::-1] if header.order is Order.TIME_FIRST else numbers
    if not header.unitary or header.rows == header.colors:
        return np.ascontiguousarray(numbers, header.number_type[1:])
    links = np.empty((len(data) * 4, header.colors, header.colors), complex)
    flat = links.view(np.float64).reshape(len(data), 4, -1)
    flat[..., : numbers.shape[-1]] = numbers
    for column, entries in enumerate(last_row(links[:, :-1].transpose(1, 2, 0))):
        links[:, -1, column] = entries
    return flat


def encoded(numbers: Numbers, header: Header) -> Bytes:
    stored = numbers[..., : 2 * header.rows * header.colors].astype(header.number_type)
    return stored.reshape(len(numbers), -1).view(np.uint8)


def read_pieces(
    header: Header, blocks: Sequence[Block], readers: Sequence[Callable[[range], Bytes]]
) -> Iterator[Piece]:
    for sites in pieces(blocks[0].volume, header.site_bytes):
        parts = [read(sites) for read in readers]
        data = np.hstack(parts) if len(parts) > 1 else parts[0]
        yield Piece(
            sites, _decoded(data, header), checksum_of_piece(header, blocks[0], sites, data)
        )
