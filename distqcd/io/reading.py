"""Load a gauge file: recognise it by content, read it in parallel and verify it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from distqcd.comm.communicator import communicator
from distqcd.comm.grid import Extents, ExtentsLike, parse_extents, show
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.gauge.field import GaugeField
from distqcd.io import ildg, milc, nersc, su2hmc
from distqcd.io.checksums import hexadecimal
from distqcd.io.header import Header, Hints
from distqcd.io.payload import read_links

PathLike = str | os.PathLike[str]
# su2hmc has no magic number, so it comes last.
_FORMATS = ildg, nersc, milc, su2hmc
# Headers give as few as six digits, often computed in single precision.
_MEASUREMENT_TOLERANCE = 1e-5


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is not a regular file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise type(error)(f"cannot read {path}: {error}") from None


def read_header(path: Path, lattice: Extents | None = None) -> Header:
    """The header, checked against the file's size and the extents expected. Not collective."""
    with _opened(path) as file:
        opening, size = file.read(64), file.seek(0, os.SEEK_END)
        module = next((each for each in _FORMATS if each.recognises(opening, size)), None)
        if module is None:
            kinds = "no ILDG, SciDAC, NERSC or MILC file, and no whole su2hmc file"
            raise InputError(f"it is {kinds if size else 'empty'}")
        file.seek(0)
        header: Header = module.read_header(file, Hints(path.name, size, lattice))
        parse_extents(header.lattice, "lattice in its header")
        if lattice not in (None, header.lattice):
            raise InputError(f"its lattice is {show(header.lattice)}, not {show(lattice or ())}")
        present = size - header.offset
        if present < header.data_bytes or (module in (nersc, milc) and present > header.data_bytes):
            raise InputError(
                f"it is {'truncated' if present < header.data_bytes else 'corrupt'}: the lattice"
                f" {show(header.lattice)} needs {header.data_bytes} bytes of links, and it has"
                f" {present}"
            )
    return header


def read_provenance(path: Path) -> dict[str, Any]:
    """How distqcd made the file, if it did. Not collective."""
    with _opened(path) as file:
        return ildg.read_provenance(file) if ildg.recognises(file.read(4)) else {}


def load_with_header(
    path: PathLike, lattice: ExtentsLike | None = None, **placement: Any
) -> tuple[GaugeField, Header]:
    path, comm = Path(path), communicator(placement.get("comm"))
    comm.require_same(file=str(path))
    extents = None if lattice is None else parse_extents(lattice, "lattice")
    header = comm.on_root(lambda: read_header(path, extents))
    links = GaugeField(Lattice(header.lattice, **placement), header.colors)
    return links, _read_verified(links, path, header)


def read_into(links: GaugeField, path: Path) -> None:
    """Fill a new field from a file of its shape. Collective."""
    header = links.lattice.comm.on_root(lambda: read_header(path, links.lattice.shape))
    if header.colors != links.colors:
        raise InputError(f"{path} has {header.colors} colours, not {links.colors}")
    _read_verified(links, path, header)


def _read_verified(links: GaugeField, path: Path, header: Header) -> Header:
    checksum = read_links(links, path, header)
    if header.stored_checksum not in (None, checksum):
        raise InputError(
            f"{path} is corrupt: its links have the checksum {hexadecimal(checksum)}, but it stores"
            f" {hexadecimal(header.stored_checksum or ())}"
        )
    links.require_unitary(str(path))
    for name, stored, measure in (
        ("plaquette", header.plaquette, links.plaquette),
        ("link trace", header.link_trace, links.link_trace),
    ):
        if stored is not None and not abs((found := measure()) - stored) < _MEASUREMENT_TOLERANCE:
            raise InputError(
                f"{path} is corrupt: its {name} is {found:.8f}, but it stores {stored}"
            )
    return replace(header, found_checksum=checksum)


def load(path: PathLike, lattice: ExtentsLike | None = None, **placement: Any) -> GaugeField:
    """Read an ILDG, SciDAC, NERSC, MILC or su2hmc file; each rank reads only its part. Collective.

    `lattice` gives the extents of a file that does not state them. The other keywords (grid,
    device, comm, ...) are those of `Lattice`.
    """
    return load_with_header(path, lattice, **placement)[0]
