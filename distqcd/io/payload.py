"""Move a field between a file and the ranks' devices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from distqcd.comm.files import Block, BlockFile, pieces
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import EVEN, ODD
from distqcd.fields.precision import Precision
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray, dense
from distqcd.fields.transfer import bind_copy, copy_sites
from distqcd.gauge.link_field import LinkField
from distqcd.io.header import Header, Order
from distqcd.io.pieces import Piece, blocks_of, checksum_of_piece, encoded, read_pieces
from distqcd.kernels.memory import Array

Field = LinkField | QuarkField


@contextmanager
def _opened(
    lattice: Lattice, path: Path, header: Header, *, write: bool
) -> Iterator[tuple[list[Block], list[BlockFile]]]:
    blocks = blocks_of(header, lattice.local_shape, lattice.origin)
    with ExitStack() as stack:
        files = (BlockFile(lattice.comm, path, block, write=write) for block in blocks)
        yield blocks, [stack.enter_context(closing(file)) for file in files]


def _pieces_in(lattice: Lattice, path: Path, header: Header) -> Iterator[Piece]:
    with _opened(lattice, path, header, write=False) as (blocks, files):
        yield from read_pieces(header, blocks, [file.read for file in files])


def _copy(
    lattice: Lattice, halves: Sequence[SiteArray], plain: Array, sites: range, *, into_plain: bool
) -> None:
    """`halves` are both parities, or one array with openQCD's eight links of the odd sites."""
    if len(halves) == 2:
        copy_sites(lattice, halves, plain, into_plain=into_plain, column_first=False, sites=sites)
        return
    shape = np.roll(lattice.local_shape, 1).tolist()
    t, x, y, z = np.unravel_index(np.arange(sites.start, sites.stop, 2), shape)
    places = lattice.layout.place(np.array([x, y, z + (t + x + y + 1) % 2, t])).astype(np.int32)
    view = dense(plain.reshape(len(places), 8, -1), halves[0].record, column_first=False)
    bind_copy(lattice, view, halves[0], lattice.device.upload(places), into_plain=into_plain)()


def _to_eight(site: Site, eight: SiteArray, links: Surroundings) -> None:
    mu, slot = site.column, 2 * ((site.column + 1) & 3)
    site.store(eight, links.load(site, mu), column=slot)
    site.store(eight, links.load(site, mu, [(mu, -1)]), column=slot + 1)


def _from_eight(site: Site, out: SiteArray, eight: Surroundings, parity: int) -> None:
    mu, slot = site.column, 2 * ((site.column + 1) & 3)
    site.store(out, eight.load(site, slot) if parity else eight.load(site, slot + 1, [(mu, 1)]))


def checksum_of(lattice: Lattice, path: Path, header: Header) -> tuple[int, ...]:
    """Collective."""
    sums = [piece.checksum for piece in _pieces_in(lattice, path, header)]
    return header.checksum.of_file(lattice.comm, sums)


def read_field(
    field: Field, path: Path, header: Header, ready: Iterable[Piece] | None = None
) -> tuple[int, ...]:
    """Fill a new field from the file, or from pieces that are `ready`. Returns their checksum."""
    lattice, halves, sums = field.lattice, field.halves, []
    if header.order is Order.ODD_SITES:
        eight = LinkField(lattice, header.colors, 8)
        halves = (eight.halves[ODD],)
    for sites, numbers, checksum in _pieces_in(lattice, path, header) if ready is None else ready:
        _copy(lattice, halves, lattice.device.shared(numbers), sites, into_plain=False)
        sums.append(checksum)
    if header.order is Order.ODD_SITES:
        for p in (EVEN, ODD):
            arguments = field.halves[p], eight.around(p, 1, 1), p
            lattice.bind(_from_eight, p, 4, Precision.DOUBLE, *arguments)()
    return header.checksum.of_file(lattice.comm, sums)


def write_field(field: Field, path: Path, header: Header) -> tuple[int, ...]:
    """Write into an existing file, and return the checksum. Collective."""
    lattice, halves, sums = field.lattice, field.halves, []
    record = halves[0].record
    if header.order is Order.ODD_SITES and isinstance(field, LinkField):
        halves = (lattice.empty(record, 8),)
        lattice.bind(_to_eight, ODD, 4, Precision.DOUBLE, *halves, field.around(ODD))()
    with _opened(lattice, path, header, write=True) as (blocks, files):
        for sites in pieces(lattice.local_volume, header.site_bytes):
            plain = lattice.device.empty((len(sites), header.columns, record.reals), np.float64)
            _copy(lattice, halves, plain, sites, into_plain=True)
            data = encoded(lattice.device.to_host(plain), header)
            sums.append(checksum_of_piece(header, blocks[0], sites, data))
            for file, part in zip(files, np.hsplit(data, len(files)), strict=True):
                file.write(np.ascontiguousarray(part))
    return header.checksum.of_file(lattice.comm, sums)
