"""openQCD's export format, and DDalphaAMG's, which has the same header and size."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from distqcd.comm.grid import Extents
from distqcd.gauge.field import GaugeField
from distqcd.io.checksums import NERSC
from distqcd.io.header import Frame, Header, Hints, Order

COLORS, BITS = (3,), (64,)
# The extents, time first, and three times the plaquette.
_HEADER = struct.Struct("<4id")


def _header(lattice: Extents, plaquette: float) -> Header:
    header = Header("openqcd", lattice, 3, 3, "<f8", _HEADER.size, NERSC, order=Order.ODD_SITES)
    # The plaquette must tell even random links from misread ones.
    return replace(header, plaquette=plaquette, tolerance=1e-9)


def recognises(opening: bytes, size: int) -> bool:
    *extents, plaquette = _HEADER.unpack(opening[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    plausible = all(0 < n <= 1 << 16 and n % 2 == 0 for n in extents) and abs(plaquette) < 3.001
    return plausible or (min(extents) > 0 and size == _HEADER.size + 576 * math.prod(extents))


def read_header(file: BinaryIO, _hints: Hints) -> Header:
    t, x, y, z, plaquette = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    header = _header((x, y, z, t), plaquette / 3)
    other = replace(header, format="ddalphaamg", lattice=(z, y, x, t), order=Order.TIME_FIRST)
    return replace(header, look_alike=other)


def begin(
    links: GaugeField, _name: str, _bits: int, _provenance: Mapping[str, Any]
) -> tuple[Header, Frame]:
    (x, y, z, t), plaquette = links.lattice.shape, links.plaquette()
    return _header((x, y, z, t), plaquette), lambda _: (
        _HEADER.pack(t, x, y, z, 3 * plaquette),
        b"",
    )
