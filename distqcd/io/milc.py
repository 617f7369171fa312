"""MILC's binary format, in either byte order."""

from __future__ import annotations

import struct
import time
from collections.abc import Mapping
from typing import Any, BinaryIO

from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField
from distqcd.io.checksums import MILC
from distqcd.io.header import Frame, Header, Hints

COLORS, BITS = (3,), (32,)
_MAGIC, _OLD_MAGIC = 20103, 59354
# Magic, extents, time stamp, site order, checksums. The old header ends in two floats.
_LAYOUTS = {_MAGIC: "5i64si2I", _OLD_MAGIC: "5i8x"}
_OPENINGS = {
    struct.pack(order + "i", magic): (order, magic) for order in "<>" for magic in _LAYOUTS
}


def recognises(opening: bytes, _size: int = 0) -> bool:
    return opening[:4] in _OPENINGS


def read_header(file: BinaryIO, _hints: Hints) -> Header:
    order, magic = _OPENINGS[file.read(4)]
    layout = struct.Struct(order + _LAYOUTS[magic])
    file.seek(0)
    if len(raw := file.read(layout.size)) < layout.size:
        raise InputError("it is truncated inside its header")
    _, *values = layout.unpack(raw)
    lattice, rest = tuple(values[:4]), values[5:]
    if rest and rest[0]:
        raise InputError("its sites are not in MILC's natural order; save it with save_serial")
    return Header("milc", lattice, 3, 3, order + "f4", layout.size, MILC, tuple(rest[1:]) or None)


def begin(
    links: GaugeField, _name: str, _bits: int, _provenance: Mapping[str, Any]
) -> tuple[Header, Frame]:
    layout, lattice = struct.Struct("<" + _LAYOUTS[_MAGIC]), links.lattice.shape
    header = Header("milc", lattice, 3, 3, "<f4", layout.size, MILC)
    return header, lambda sums: (
        layout.pack(_MAGIC, *lattice, time.ctime().encode(), 0, *sums),
        b"",
    )
