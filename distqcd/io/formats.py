"""Recognise a gauge file by its content, and check its header. Nothing here is collective."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from distqcd.comm.grid import Extents, parse_extents, show
from distqcd.errors import InputError
from distqcd.io import ildg, milc, nersc, openqcd, su2hmc
from distqcd.io.header import Header, Hints

# The last two have no magic number.
FORMATS = {"ildg": ildg, "nersc": nersc, "milc": milc, "openqcd": openqcd, "su2hmc": su2hmc}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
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
    """The header, checked against the file's size and the extents expected."""
    with opened(path) as file:
        opening, size = file.read(64), file.seek(0, os.SEEK_END)
        module = next((each for each in FORMATS.values() if each.recognises(opening, size)), None)
        if module is None:
            kinds = "no ILDG, SciDAC, NERSC, MILC or openQCD file, and no whole su2hmc file"
            raise InputError(f"it is {kinds if size else 'empty'}")
        file.seek(0)
        header: Header = module.read_header(file, Hints(path.name, size, lattice))
        parse_extents(header.lattice, "lattice in its header")
        if (other := header.look_alike) and lattice and other.lattice != header.lattice:
            header = other if other.lattice == lattice else replace(header, look_alike=None)
        if lattice not in (None, header.lattice):
            raise InputError(f"its lattice is {show(header.lattice)}, not {show(lattice or ())}")
        present, ends_there = size - header.offset, module not in (ildg, su2hmc)
        if present < header.data_bytes or (ends_there and present > header.data_bytes):
            raise InputError(
                f"it is {'truncated' if present < header.data_bytes else 'corrupt'}: the lattice"
                f" {show(header.lattice)} needs {header.data_bytes} bytes of links, and it has"
                f" {max(0, present)}"
            )
    return header


def read_provenance(path: Path) -> dict[str, Any]:
    """How distqcd made the file, if it did."""
    with opened(path) as file:
        return ildg.read_provenance(file) if ildg.recognises(file.read(4)) else {}
