"""The NERSC archive format: a text header, then the links with or without their last row."""

from __future__ import annotations

import re
from typing import BinaryIO

from distqcd.errors import InputError
from distqcd.io.checksums import NERSC
from distqcd.io.header import Header, Hints, number

_LONGEST_HEADER = 1 << 20
# A bare IEEE32 or IEEE64 is big-endian for most writers; the checksum exposes the others.
_NUMBER_TYPES = {
    f"IEEE{bits}{name}": f"{order}f{bits // 8}"
    for bits in (32, 64)
    for name, order in (("BIG", ">"), ("LITTLE", "<"), ("", ">"))
}


def recognises(opening: bytes, _size: int = 0) -> bool:
    return opening.lstrip().startswith(b"BEGIN_HEADER")


def _measurement(entries: dict[str, str], key: str) -> float | None:
    try:
        return float(entries[key]) if key in entries else None
    except ValueError:
        raise InputError(f"its header is corrupt: {key} is {entries[key][:40]!r}") from None


def read_header(file: BinaryIO, _hints: Hints) -> Header:
    start = file.read(_LONGEST_HEADER)
    if (end := re.search(rb"\nEND_HEADER[ \t\r]*\n", start)) is None:
        raise InputError("it is truncated or corrupt: its header has no END_HEADER")
    lines = (line.partition("=") for line in start[: end.start()].decode("latin-1").splitlines())
    entries = {key.strip(): value.strip() for key, _, value in lines}

    datatype = entries.get("DATATYPE", "")
    if (kind := re.fullmatch(r"4D_SU([23])_GAUGE(_\1x\1)?", datatype)) is None:
        raise InputError(f"its DATATYPE {datatype[:40]!r} is no SU(2) or SU(3) gauge field")
    floating_point = entries.get("FLOATING_POINT", "IEEE32BIG")
    if floating_point not in _NUMBER_TYPES:
        raise InputError(f"its FLOATING_POINT {floating_point[:40]!r} is unknown")
    colors = int(kind[1])
    return Header(
        "nersc",
        tuple(number(entries.get(f"DIMENSION_{mu}"), f"DIMENSION_{mu}") for mu in (1, 2, 3, 4)),
        colors,
        colors if kind[2] else colors - 1,
        _NUMBER_TYPES[floating_point],
        end.end(),
        NERSC,
        (number(entries["CHECKSUM"], "CHECKSUM", 16),) if "CHECKSUM" in entries else None,
        _measurement(entries, "PLAQUETTE"),
        _measurement(entries, "LINK_TRACE"),
    )
