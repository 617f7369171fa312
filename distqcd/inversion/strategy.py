"""Which methods and precisions a column tries, fastest first."""

from __future__ import annotations

from typing import NamedTuple

from distqcd.errors import InputError
from distqcd.fields.precision import Precision, PrecisionLike, precision_named

METHODS = ("auto", "bicgstab", "cg")
_ASCENDING = (Precision.HALF, Precision.SINGLE, Precision.DOUBLE)


class Rung(NamedTuple):
    method: str
    precision: Precision

    @property
    def patience(self) -> int:
        """Iterations without progress before a column moves on. CG's residual has long plateaus."""
        if self.precision is Precision.HALF:
            return 100
        return 5000 if self.method == "cg" else 400

    def __str__(self) -> str:
        return f"{self.method} {self.precision.value}"


def ladder(method: str, precision: PrecisionLike) -> list[Rung]:
    """`precision` is the lowest to use."""
    if method not in METHODS:
        raise InputError(f"the solver must be one of {', '.join(METHODS)}, not {method!r}")
    if precision == "auto":
        precision = Precision.SINGLE if method == "cg" else Precision.HALF
    precisions = _ASCENDING[_ASCENDING.index(precision_named(precision)) :]
    if method != "auto":
        return [Rung(method, each) for each in precisions]
    # What stops BiCGstab in fp32 is the spectrum, which more digits do not cure.
    return [Rung("bicgstab", each) for each in precisions[:-1] or precisions] + [
        Rung("cg", each) for each in precisions if each is not Precision.HALF
    ]
