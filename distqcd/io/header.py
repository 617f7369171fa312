"""What a file of lattice fields says about itself, whatever its format."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from distqcd.comm.grid import Extents
from distqcd.errors import InputError
from distqcd.io.checksums import Checksum


class Order(Enum):
    """How the numbers lie in a file, slowest first. Each ends in re/im."""

    STANDARD = auto()  # t, z, y, x, direction, row, column
    TIME_FIRST = auto()  # The same, with the directions t, z, y, x.
    PLANAR = auto()  # column, direction, t, z, y, x, of a single row
    ODD_SITES = auto()  # t, x, y, z of odd sites, direction t, x, y, z, ahead/behind, row, column


@dataclass(frozen=True)
class Header:
    """At `offset`, each site has `columns` matrices of `rows` by `colors` complex numbers."""

    format: str
    lattice: Extents
    colors: int
    rows: int
    number_type: str
    offset: int
    checksum: Checksum
    stored_checksum: tuple[int, ...] | None = None
    # The stored plaquette and link trace, where the format defines them.
    plaquette: float | None = None
    link_trace: float | None = None
    # How closely they must agree. Text gives as few as six digits.
    tolerance: float = 1e-5
    # Whether the matrices are links, whose last row follows from the others.
    unitary: bool = True
    order: Order = Order.STANDARD
    columns: int = 4
    # Another reading of the same bytes, which only the plaquette tells from this one.
    look_alike: Header | None = None
    # Of the links as they were read, whether or not the file stores one.
    found_checksum: tuple[int, ...] = ()

    @property
    def bits(self) -> int:
        return 8 * np.dtype(self.number_type).itemsize

    @property
    def site_bytes(self) -> int:
        return self.columns * self.rows * self.colors * self.bits // 4

    @property
    def data_bytes(self) -> int:
        return math.prod(self.lattice) * self.site_bytes


# What stands before and after the data of a file, given their checksum.
Frame = Callable[[tuple[int, ...]], tuple[bytes, bytes]]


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


def measurement(text: str | None, name: str) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"its header is corrupt: {name} is {str(text)[:40]!r}") from None
