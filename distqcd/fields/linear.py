"""What solvers need of an operator, and the pieces that fuse their work into its last kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import numpy.typing as npt

from distqcd.fields.lattice import Lattice
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Tensor, settled

# Receives an operator's result at each site. It may store and sum, but not write what it reads.
Sink = Callable[[Site, Tensor], None]


@dataclass(frozen=True)
class Store:
    out: SiteArray

    def __call__(self, site: Site, value: Tensor) -> None:
        site.store(self.out, value)


@dataclass(frozen=True)
class Residual:
    source: SiteArray
    out: SiteArray

    def __call__(self, site: Site, product: Tensor) -> None:
        site.store(self.out, site.load(self.source) - product)


class LinearOperator(Protocol):
    """A square matrix on one parity or on both. It computes in the precision of its source."""

    @property
    def lattice(self) -> Lattice: ...

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step: ...


class Scratch:
    """Intermediate vectors, shared by the steps of one operator since those run one at a time."""

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._arrays: dict[tuple[str, Record, int], SiteArray] = {}

    def like(self, array: SiteArray, name: str) -> SiteArray:
        key = name, array.record, array.columns
        if key not in self._arrays:
            self._arrays[key] = self._lattice.like(array)
        return self._arrays[key]


class Product:
    """left @ right; with right = left^+, the matrix of the normal equations."""

    def __init__(self, left: LinearOperator, right: LinearOperator) -> None:
        self.lattice = left.lattice
        self._left, self._right, self._scratch = left, right, Scratch(left.lattice)

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        middle = self._scratch.like(source, "middle")
        return self._right.bind(source, Store(middle), active) + self._left.bind(
            middle, sink, active
        )


@dataclass(frozen=True)
class _AddShift:
    source: SiteArray
    shifts: Array
    sink: Sink

    def __call__(self, site: Site, value: Tensor) -> None:
        self.sink(site, settled(value + site.load(self.source) * self.shifts[site.column]))


class Shifted:
    """operator + shifts[column]"""

    def __init__(self, operator: LinearOperator, shifts: npt.ArrayLike) -> None:
        self.lattice, self._operator, self._shifts = operator.lattice, operator, shifts

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        shifts = self.lattice.device.upload(np.full(source.columns, self._shifts, np.float64))
        return self._operator.bind(source, _AddShift(source, shifts, sink), active)
