"""Move links between a file and the ranks' devices, a bounded piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.comm.files import Block, BlockFile, Bytes, pieces
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import Ints, lexicographic
from distqcd.fields.transfer import copy_sites
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import last_row
from distqcd.io.header import Header


@contextmanager
def _planes(
    lattice: Lattice, path: Path, header: Header, *, write: bool
) -> Iterator[list[BlockFile]]:
    """One file view, or for a planar format one per direction and column, in that order."""
    numbers = [0]
    if header.planar:
        numbers = [4 * column + mu for mu in range(4) for column in range(header.colors)]
    site_bytes = header.site_bytes // len(numbers)
    extents = lattice.shape, lattice.local_shape, lattice.origin
    blocks = [
        Block(header.offset + n * site_bytes * lattice.volume, site_bytes, *extents)
        for n in numbers
    ]
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(BlockFile(lattice.comm, path, block, write=write)))
            for block in blocks
        ]


def _global_sites(lattice: Lattice, sites: range) -> Ints:
    local = np.unravel_index(np.arange(sites.start, sites.stop), lattice.local_shape, order="F")
    return lexicographic(local + np.array(lattice.origin)[:, None], lattice.shape)


@np.errstate(invalid="ignore", over="ignore")
def _decoded(data: Bytes, header: Header) -> npt.NDArray[Any]:
    """Real numbers [site, direction, ...] in the machine's byte order, with every row."""
    numbers = data.view(header.number_type).reshape(len(data), 4, -1)
    if header.rows == header.colors:
        return numbers.astype(header.number_type[1:], copy=False)
    rows = numbers.astype(np.float64).view(np.complex128).reshape(-1, header.rows, header.colors)
    last = np.stack(last_row(rows.transpose(1, 2, 0)), axis=-1)
    return np.concatenate([rows, last[:, None]], axis=1).view(np.float64).reshape(len(data), 4, -1)


def checksum_of(
    lattice: Lattice, path: Path, header: Header, use: Callable[[range, Bytes], None] | None = None
) -> tuple[int, ...]:
    """Read the file, handing each piece of this rank's sites to `use`. Collective."""
    sums = []
    with _planes(lattice, path, header, write=False) as files:
        for sites in pieces(lattice.local_volume, header.site_bytes):
            parts = [file.read(sites) for file in files]
            data = np.hstack(parts) if header.planar else parts[0]
            numbers = _global_sites(lattice, sites)
            sums.append(header.checksum.of_piece(data, numbers, header.number_type[0]))
            if use:
                use(sites, data)
    return header.checksum.of_file(lattice.comm, sums)


def read_links(links: GaugeField, path: Path, header: Header) -> tuple[int, ...]:
    """Fill a new field from the file, and return the checksum of what was read. Collective."""
    lattice = links.lattice

    def upload(sites: range, data: Bytes) -> None:
        plain = lattice.device.upload(_decoded(data, header))
        copy_sites(lattice, links.halves, plain, into_plain=False, column_first=False, sites=sites)

    return checksum_of(lattice, path, header, upload)


def write_links(links: GaugeField, path: Path, header: Header) -> tuple[int, ...]:
    """Write the links into an existing file, and return their checksum. Collective."""
    lattice, sums = links.lattice, []
    with _planes(lattice, path, header, write=True) as files:
        for sites in pieces(lattice.local_volume, header.site_bytes):
            plain = lattice.device.empty((len(sites), 4, links.halves[0].record.reals), np.float64)
            copy_sites(
                lattice, links.halves, plain, into_plain=True, column_first=False, sites=sites
            )
            stored = lattice.device.to_host(plain)[..., : 2 * header.rows * header.colors]
            values = stored.astype(header.number_type)
            data = values.reshape(len(sites), -1).view(np.uint8)
            numbers = _global_sites(lattice, sites)
            sums.append(header.checksum.of_piece(data, numbers, header.number_type[0]))
            for file, part in zip(files, np.hsplit(data, len(files)), strict=True):
                file.write(np.ascontiguousarray(part))
    return header.checksum.of_file(lattice.comm, sums)
