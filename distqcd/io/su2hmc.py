"""su2hmc's configurations: a rank count, the first rows of the links, and a seed per rank.

The file holds neither extents nor a checksum. Its name ends in sNStNT and the trajectory's number.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from distqcd.comm.grid import Extents, show
from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField, require_special
from distqcd.io.checksums import NERSC
from distqcd.io.header import Frame, Header, Hints, Order

COLORS, BITS = (2,), (64,)
_RANKS, _SEED = struct.Struct("<i"), struct.Struct("<q")
_SITE_BYTES = 128


def _volume(opening: bytes, size: int) -> float:
    (ranks,) = _RANKS.unpack(opening[: _RANKS.size].ljust(_RANKS.size, b"\0"))
    volume = (size - _RANKS.size - ranks * _SEED.size) / _SITE_BYTES
    return float(volume) if 0 < ranks <= volume else 0.0


def recognises(opening: bytes, size: int) -> bool:
    return _volume(opening, size) > 0 and _volume(opening, size) % 1 == 0


def _named_lattice(name: str) -> Extents | None:
    found = re.search(r"s(\d{2,3})t(\d{2,3})(?!\d)", name)
    return found and (int(found[1]),) * 3 + (int(found[2]),)


def _header(lattice: Extents) -> Header:
    return Header("su2hmc", lattice, 2, 1, "<f8", _RANKS.size, NERSC, order=Order.PLANAR)


def read_header(file: BinaryIO, hints: Hints) -> Header:
    volume = int(_volume(file.read(_RANKS.size), hints.size))
    named = _named_lattice(hints.name)
    lattice = named if named and math.prod(named) == volume else hints.lattice or named
    if lattice is None:
        raise InputError(
            f"it looks like an su2hmc file of {volume} sites, but its name has no extents (such as"
            " s08t16): give them with --lattice"
        )
    if math.prod(lattice) != volume:
        raise InputError(
            f"it is truncated or not {show(lattice)}: as su2hmc's, it has {volume} sites"
        )
    return _header(lattice)


def begin(
    links: GaugeField, name: str, _bits: int, _provenance: Mapping[str, Any]
) -> tuple[Header, Frame]:
    require_special(links, "the format su2hmc", allow_open=True)
    if _named_lattice(name) not in (None, links.lattice.shape):
        raise InputError(f"the name {name} states other extents than {show(links.lattice.shape)}")
    return _header(links.lattice.shape), lambda _: (_RANKS.pack(1), _SEED.pack(1))
