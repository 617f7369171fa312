"""Load a gauge file in parallel, and verify it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from distqcd.comm.communicator import communicator
from distqcd.comm.console import announce
from distqcd.comm.grid import ExtentsLike, parse_extents
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.gauge.field import GaugeField
from distqcd.io.checksums import hexadecimal
from distqcd.io.formats import read_header
from distqcd.io.header import Header
from distqcd.io.payload import read_field
from distqcd.io.read_ahead import ReadAhead

PathLike = str | os.PathLike[str]


def _read(links: GaugeField, path: Path, header: Header, ahead: ReadAhead | None = None) -> Header:
    checksum = read_field(links, path, header, ahead.pieces(header) if ahead else None)
    return replace(header, found_checksum=checksum)


def _mismatch(links: GaugeField, header: Header) -> str | None:
    if header.stored_checksum not in (None, header.found_checksum):
        return (
            f"its links have the checksum {hexadecimal(header.found_checksum)}, but it stores"
            f" {hexadecimal(header.stored_checksum or ())}"
        )
    if links.census().not_unitary:
        return None
    for name, stored, measure in (
        ("plaquette", header.plaquette, links.plaquette),
        ("link trace", header.link_trace, links.link_trace),
    ):
        if stored is not None and not abs((found := measure()) - stored) < header.tolerance:
            return f"its {name} is {found:.10f}, but it stores {stored:.10f}"
    if count := links.census().not_special:
        return f"{count} links have a determinant other than 1, as if saved with boundary phases"
    return None


def _verify(
    links: GaugeField, path: Path, header: Header, *, strict: bool, advice: str = ""
) -> None:
    mismatch = _mismatch(links, header)
    if mismatch and strict:
        raise InputError(f"{path} is corrupt: {mismatch}{advice}")
    links.require_unitary(str(path))
    if mismatch:
        announce(f"using {path} as {header.format}, although {mismatch}")


def load_with_header(
    path: PathLike,
    lattice: ExtentsLike | None = None,
    *,
    verify: bool = True,
    ahead: ReadAhead | None = None,
    **placement: Any,
) -> tuple[GaugeField, Header]:
    path, comm = Path(path), communicator(placement.get("comm"))
    comm.require_same(file=str(path), verify=verify)
    extents = None if lattice is None else parse_extents(lattice, "lattice")

    def reading(header: Header) -> tuple[GaugeField, Header]:
        links = GaugeField(Lattice(header.lattice, **placement), header.colors)
        return links, _read(links, path, header, ahead)

    links, header = reading(comm.on_root(lambda: read_header(path, extents)))
    if header.look_alike and _mismatch(links, header):
        other = reading(header.look_alike)
        # If neither has the stored plaquette, the misread links are the rougher ones.
        if not _mismatch(*other) or other[0].plaquette() > links.plaquette():
            links, header = other
    _verify(links, path, header, strict=verify, advice=". To use it anyway, give --no-verify")
    return links, header


def read_into(links: GaugeField, path: Path) -> None:
    """Fill a new field from a file of its shape. Collective."""
    header = links.lattice.comm.on_root(lambda: read_header(path, links.lattice.shape))
    if header.colors != links.colors:
        raise InputError(f"{path} has {header.colors} colours, not {links.colors}")
    _verify(links, path, _read(links, path, header), strict=True)


def load(
    path: PathLike, lattice: ExtentsLike | None = None, *, verify: bool = True, **placement: Any
) -> GaugeField:
    """Read a gauge file of any known format; each rank reads only its part. Collective.

    `lattice` gives the extents of a file that does not state them. Without `verify`, a wrong stored
    checksum or plaquette is only reported. The other keywords are those of `Lattice`.
    """
    return load_with_header(path, lattice, verify=verify, **placement)[0]
