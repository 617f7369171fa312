"""Save a field. The file appears under its name only when it is complete."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.io.atomic import draft_of, publish, writing
from distqcd.io.formats import FORMATS
from distqcd.io.header import Frame, Header
from distqcd.io.payload import Field, checksum_of, write_field
from distqcd.io.reading import PathLike


def write_file(
    field: Field,
    path: Path,
    header: Header,
    frame: Frame,
    *,
    verify: bool = False,
    previous: Path | None = None,
) -> None:
    comm = field.lattice.comm
    draft = comm.on_root(lambda: draft_of(path))

    def begin() -> None:
        with writing(path):
            draft.write_bytes(bytes(header.offset))

    def finish(opening: bytes, ending: bytes) -> None:
        with writing(path):
            with draft.open("r+b") as file:
                file.write(opening)
                if file.seek(0, os.SEEK_END) != header.offset + header.data_bytes:
                    raise InputError(f"cannot write all of {path}: the disk may be full")
                file.write(ending)
            publish(draft, path, previous)

    try:
        comm.on_root(begin)
        checksum = write_field(field, draft, header)
        if verify and checksum_of(field.lattice, draft, header) != checksum:
            raise InputError(
                f"cannot write {path}: it reads back differently; the disk may be full"
            )
        comm.on_root(lambda: finish(*frame(checksum)))
    finally:
        if comm.rank == 0:
            with suppress(OSError):
                draft.unlink()


def bits_for(format: str, colors: int, bits: int | None) -> int:
    """By default the most that the format holds."""
    if (module := FORMATS.get(format)) is None:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    if colors not in module.COLORS:
        raise InputError(f"the format {format} holds {module.COLORS[0]} colours, not {colors}")
    if bits not in (None, *module.BITS):
        sizes = " or ".join(map(str, module.BITS))
        raise InputError(f"the format {format} holds numbers of {sizes} bits, not {bits!r}")
    return int(bits or max(module.BITS))


def format_of(path: PathLike) -> str:
    """The format that a name ends in, or ILDG."""
    ending = Path(path).suffix[1:].lower().replace("oqcd", "openqcd")
    return ending if ending in FORMATS else "ildg"


def save(
    links: GaugeField,
    path: PathLike,
    *,
    format: str | None = None,
    bits: int | None = None,
    provenance: Mapping[str, Any] | None = None,
    verify: bool = False,
    previous: Path | None = None,
) -> None:
    """Write "ildg", "nersc", "milc", "openqcd" or "su2hmc", replacing any file. Collective.

    The default format is the one that the name ends in, or ILDG.
    ILDG has SciDAC records and a checksum, and keeps `provenance` as JSON for `distqcd info`.
    With `verify` the links are read back first. A replaced file can be kept as `previous`.
    """
    require_gauge_field(links, "save", allow_open=True)
    format = format or format_of(path)
    path, bits = Path(path), bits_for(format, links.colors, bits)
    if provenance and format != "ildg":
        raise InputError(f"the format {format} holds no provenance")
    header, frame = FORMATS[format].begin(links, path.name, bits, provenance or {})
    write_file(links, path, header, frame, verify=verify, previous=previous)
