"""Sums whose bits do not depend on the order of their terms, after Demmel and Nguyen.

A term is cut at fixed powers of 2^22 into whole numbers, which add exactly for up to 2^32 terms. A
sum is five numbers: the largest unit that any term needs, and the counts of it and of the next
three. So it reaches 66 bits below its largest term. The device's part is in prelude/binned.h.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

PIECES, BINNED, BIN = 4, 5, 2.0**22


def value_of(numbers: Sequence[Any]) -> Any:
    """From the five numbers, traced or as arrays."""
    unit, *pieces, total = numbers
    for piece in pieces[::-1]:
        total = piece + total * (1 / BIN)
    return total * unit


@np.errstate(over="ignore")
def pieces_in(unit: npt.NDArray[np.float64], sums: npt.NDArray[np.float64]) -> Any:
    """The counts of sums[..., 5], for a unit that is at least their own."""
    pieces = np.zeros_like(sums[..., 1:])
    for shift in range(PIECES):
        fits = (sums[..., 0] * BIN**shift == unit)[..., None]
        pieces[..., shift:] += np.where(fits, sums[..., 1 : BINNED - shift], 0)
    return pieces
