"""What a gauge file says about itself, whatever its format."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distqcd.comm.grid import Extents
from distqcd.errors import InputError
from distqcd.io.checksums import Checksum


@dataclass(frozen=True)
class Header:
    """The links lie at `offset` as [t, z, y, x, direction, row, column, re/im] of `number_type`.

    If `planar`, they lie as [column, direction, t, z, y, x, re/im], with a single row.
    """

    format: str
    lattice: Extents
    colors: int
    rows: int
    number_type: str
    offset: int
    checksum: Checksum
    stored_checksum: tuple[int, ...] | None
    # The stored plaquette and link trace, where the format defines them.
    plaquette: float | None = None
    link_trace: float | None = None
    planar: bool = False
    # Of the links as they were read, whether or not the file stores one.
    found_checksum: tuple[int, ...] = ()

    @property
    def site_bytes(self) -> int:
        return 4 * self.rows * self.colors * 2 * np.dtype(self.number_type).itemsize

    @property
    def data_bytes(self) -> int:
        return math.prod(self.lattice) * self.site_bytes


class Hints(NamedTuple):
    """What is known of a file besides its content."""

    name: str
    size: int
    lattice: Extents | None


def number(text: str | None, name: str, base: int = 10) -> int:
    if text is None:
        raise InputError(f"its header lacks {name}")
    try:
        return int(text, base)
    except ValueError:
        raise InputError(f"its header is corrupt: {name} is {text[:40]!r}") from None
