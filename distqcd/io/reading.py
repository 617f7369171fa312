"""Load a gauge file: recognise it by content, read it in parallel and verify it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from distqcd.comm.communicator import communicator
from distqcd.comm.grid import parse_extents, show
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.gauge.field import GaugeField
from distqcd.io import ildg, milc, nersc
from distqcd.io.checksums import hexadecimal
from distqcd.io.header import Header
from distqcd.io.payload import read_links

PathLike = str | os.PathLike[str]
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
        raise InputError(f"cannot read {path}: {error}") from None


def read_header(path: Path) -> Header:
    """The header, checked against the file's size. Not collective."""
    with _opened(path) as file:
        opening = file.read(64)
        module = next((each for each in (ildg, nersc, milc) if each.recognises(opening)), None)
        if module is None:
            raise InputError(
                "it is no ILDG, SciDAC, NERSC or MILC file" if opening else "it is empty"
            )
        file.seek(0)
        header: Header = module.read_header(file)
        parse_extents(header.lattice, "lattice in its header")
        present = file.seek(0, os.SEEK_END) - header.offset
        if present < header.data_bytes or (module is not ildg and present > header.data_bytes):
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


def load_with_header(path: PathLike, **placement: Any) -> tuple[GaugeField, Header]:
    path, comm = Path(path), communicator(placement.get("comm"))
    if len(set(comm.gather(path))) > 1:
        raise InputError("the ranks were given different files; to split a job, pass comm=")
    header = comm.on_root(lambda: read_header(path))
    links = GaugeField(Lattice(header.lattice, **placement), header.colors)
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
    return links, header


def load(path: PathLike, **placement: Any) -> GaugeField:
    """Read an ILDG, SciDAC, NERSC or MILC file; each rank reads only its part. Collective.

    The keywords (grid, device, comm, ...) are those of `Lattice`.
    """
    return load_with_header(path, **placement)[0]
