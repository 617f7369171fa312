"""How numbers are stored, and in which type they are computed."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np

from distqcd.errors import InputError


class Precision(Enum):
    """HALF is IEEE fp16; its users keep their values in its range."""

    DOUBLE = "fp64"
    SINGLE = "fp32"
    HALF = "half"

    @property
    def storage(self) -> np.dtype[Any]:
        return np.dtype({"fp64": np.float64, "fp32": np.float32, "half": np.float16}[self.value])

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.storage).eps)


def widest(*precisions: Precision) -> Precision:
    return min(precisions, key=lambda each: each.epsilon)


PrecisionLike = Precision | str
PRECISION_NAMES = tuple(precision.value for precision in Precision)


def precision_named(precision: PrecisionLike) -> Precision:
    if not isinstance(precision, Precision) and precision not in PRECISION_NAMES:
        raise InputError(f"the precision must be one of {PRECISION_NAMES}, not {precision!r}")
    return Precision(precision)
