"""Move links between a file and the ranks' devices, a bounded piece at a time."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.comm.files import Block, BlockFile, Bytes
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import Ints, lexicographic
from distqcd.fields.transfer import copy_sites
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import last_row
from distqcd.io.header import Header


def _block(lattice: Lattice, header: Header) -> Block:
    return Block(
        header.offset, header.site_bytes, lattice.shape, lattice.local_shape, lattice.origin
    )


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


def read_links(links: GaugeField, path: Path, header: Header) -> tuple[int, ...]:
    """Fill a new field from the file, and return the checksum of what was read. Collective."""
    lattice, sums = links.lattice, []
    block = _block(lattice, header)
    with closing(BlockFile(lattice.comm, path, block, write=False)) as file:
        for sites in block.pieces():
            data = file.read(sites)
            numbers = _global_sites(lattice, sites)
            sums.append(header.checksum.of_piece(data, numbers, header.number_type[0]))
            plain = lattice.device.upload(_decoded(data, header))
            copy_sites(
                lattice, links.halves, plain, into_plain=False, column_first=False, sites=sites
            )
    return header.checksum.of_file(lattice.comm, sums)


def write_links(links: GaugeField, path: Path, header: Header) -> tuple[int, ...]:
    """Write all rows of the links into an existing file, and return their checksum. Collective."""
    lattice, sums = links.lattice, []
    block = _block(lattice, header)
    with closing(BlockFile(lattice.comm, path, block, write=True)) as file:
        for sites in block.pieces():
            plain = lattice.device.empty((len(sites), 4, links.halves[0].record.reals), np.float64)
            copy_sites(
                lattice, links.halves, plain, into_plain=True, column_first=False, sites=sites
            )
            values = lattice.device.to_host(plain).astype(header.number_type)
            data = values.reshape(len(sites), -1).view(np.uint8)
            numbers = _global_sites(lattice, sites)
            sums.append(header.checksum.of_piece(data, numbers, header.number_type[0]))
            file.write(data)
    return header.checksum.of_file(lattice.comm, sums)
