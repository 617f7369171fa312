"""The NERSC archive format: a text header, then the links with or without their last row."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from distqcd.errors import InputError, NewerFormatError
from distqcd.gauge.field import GaugeField
from distqcd.io.checksums import NERSC
from distqcd.io.header import Frame, Header, Hints, measurement, number

_LONGEST_HEADER = 1 << 20
FORMAT_VERSION = 1
COLORS, BITS = (2, 3), (32, 64)


def recognises(opening: bytes, _size: int = 0) -> bool:
    return opening.lstrip().startswith(b"BEGIN_HEADER")


@np.errstate(invalid="ignore", over="ignore")
def _number_type(name: str, first_row: bytes, colors: int) -> str:
    """Writers disagree on the byte order of a bare IEEE32, so the first row's length decides."""
    if (kind := re.fullmatch("IEEE(32|64)(BIG|LITTLE|)", name)) is None:
        raise InputError(f"its FLOATING_POINT {name[:40]!r} is unknown")
    size = f"f{int(kind[1]) // 8}"
    row = np.frombuffer(first_row.ljust(16 * colors, b"\0"), "<" + size, 2 * colors)
    little = kind[2] == "LITTLE" if kind[2] else abs(row @ row - 1) < 1e-5
    return ("<" if little else ">") + size


def read_header(file: BinaryIO, _hints: Hints) -> Header:
    start = file.read(_LONGEST_HEADER)
    if (end := re.search(rb"\nEND_HEADER[ \t\r]*\n", start)) is None:
        raise InputError("it is truncated or corrupt: its header has no END_HEADER")
    lines = (line.partition("=") for line in start[: end.start()].decode("latin-1").splitlines())
    entries = {key.strip(): value.strip() for key, _, value in lines}

    datatype = entries.get("DATATYPE", "")
    if (kind := re.fullmatch(r"4D_SU([23])_GAUGE(_\1x\1)?", datatype)) is None:
        raise InputError(f"its DATATYPE {datatype[:40]!r} is no SU(2) or SU(3) gauge field")
    if number(entries.get("DISTQCD_FORMAT_VERSION", "0"), "the format version") > FORMAT_VERSION:
        raise NewerFormatError("its format version needs a newer distqcd")
    colors = int(kind[1])
    return Header(
        "nersc",
        tuple(number(entries.get(f"DIMENSION_{mu}"), f"DIMENSION_{mu}") for mu in (1, 2, 3, 4)),
        colors,
        colors if kind[2] else colors - 1,
        _number_type(entries.get("FLOATING_POINT", "IEEE32BIG"), start[end.end() :], colors),
        end.end(),
        NERSC,
        (number(entries["CHECKSUM"], "CHECKSUM", 16),) if "CHECKSUM" in entries else None,
        measurement(entries.get("PLAQUETTE"), "PLAQUETTE"),
        measurement(entries.get("LINK_TRACE"), "LINK_TRACE"),
    )


def begin(
    links: GaugeField, _name: str, bits: int, _provenance: Mapping[str, Any]
) -> tuple[Header, Frame]:
    n, lattice = links.colors, links.lattice.shape
    entries = {
        "HDR_VERSION": "1.0",
        "DATATYPE": f"4D_SU{n}_GAUGE_{n}x{n}",
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{mu}": extent for mu, extent in enumerate(lattice, 1)},
        "LINK_TRACE": f"{links.link_trace():.15f}",
        "PLAQUETTE": f"{links.plaquette():.15f}",
        **{f"BOUNDARY_{mu}": "PERIODIC" for mu in (1, 2, 3)},
        "BOUNDARY_4": "OPEN" if links.open_in_time else "PERIODIC",
        "SEQUENCE_NUMBER": 1,
        "CREATOR": "distqcd",
        "DISTQCD_FORMAT_VERSION": FORMAT_VERSION,
        "FLOATING_POINT": f"IEEE{bits}BIG",
    }

    def frame(checksum: tuple[int, ...]) -> tuple[bytes, bytes]:
        lines = [f"{key} = {value}" for key, value in entries.items()]
        lines = ["BEGIN_HEADER", *lines, f"CHECKSUM = {checksum[0]:08x}", "END_HEADER", ""]
        return "\n".join(lines).encode(), b""

    return Header("nersc", lattice, n, n, f">f{bits // 8}", len(frame((0,))[0]), NERSC), frame
