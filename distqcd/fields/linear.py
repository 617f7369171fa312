"""What solvers need of an operator, and the pieces that fuse their work into its last kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from distqcd.fields.lattice import Lattice
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Tensor

# Receives an operator's result at each site. It may store and sum, but not write what it reads.
Sink = Callable[[Site, Tensor], None]


@dataclass(frozen=True)
class Store:
    out: SiteArray

    def __call__(self, site: Site, value: Tensor) -> None:
        site.store(self.out, value)


class LinearOperator(Protocol):
    """A square matrix on the sites of one parity. It computes in the precision of its source."""

    @property
    def lattice(self) -> Lattice: ...

    @property
    def parity(self) -> int: ...

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step: ...


class Scratch:
    """Intermediate vectors, shared by the steps of one operator since those run one at a time."""

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._arrays: dict[tuple[str, Record, int], SiteArray] = {}

    def like(self, array: SiteArray, name: str) -> SiteArray:
        key = name, array.record, array.columns
        if key not in self._arrays:
            self._arrays[key] = self._lattice.empty(array.record, array.columns)
        return self._arrays[key]


class Product:
    """left @ right; with right = left^+, the matrix of the normal equations."""

    def __init__(self, left: LinearOperator, right: LinearOperator) -> None:
        self.lattice, self.parity = left.lattice, left.parity
        self._left, self._right, self._scratch = left, right, Scratch(left.lattice)

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        middle = self._scratch.like(source, "middle")
        return self._right.bind(source, Store(middle), active) + self._left.bind(
            middle, sink, active
        )
