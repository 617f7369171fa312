"""MILC's binary format, in either byte order."""

from __future__ import annotations

import struct
from typing import BinaryIO

from distqcd.errors import InputError
from distqcd.io.checksums import MILC
from distqcd.io.header import Header, Hints

_MAGIC, _OLD_MAGIC = 20103, 59354
# Magic, extents, time stamp, site order, checksums. The old header ends in two floats.
_LAYOUTS = {_MAGIC: "5i64xi2I", _OLD_MAGIC: "5i8x"}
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
    lattice, rest = tuple(values[:4]), values[4:]
    if rest and rest[0]:
        raise InputError("its sites are not in MILC's natural order; save it with save_serial")
    return Header("milc", lattice, 3, 3, order + "f4", layout.size, MILC, tuple(rest[1:]) or None)
