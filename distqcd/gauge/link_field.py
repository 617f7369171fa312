"""Four colour matrices per site, in fp64: gauge links, or links made from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from distqcd.comm.grid import show
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Shell, Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.transfer import export_local, gather_whole
from distqcd.gauge.derived import Derived
from distqcd.kernels.integers import Index
from distqcd.kernels.memory import Array

# A site function's arguments, for the sites of a parity.
Arguments = Callable[[int], tuple[object, ...]]


@dataclass(frozen=True)
class Sum:
    """Adds to a field out of place, so that the kernel can be run for tuning."""

    out: SiteArray
    before: SiteArray

    def add(self, site: Site, values: Any, column: Index | None = None) -> None:
        before = site.load(self.before, column=column, once=True)
        site.store(self.out, before + values, column=column)


class LinkField:
    """Matrices [t, z, y, x, direction, row, column]. Every method but `local` is collective."""

    def __init__(
        self, lattice: Lattice, colors: int, columns: int = 4, purpose: str = "a link field"
    ) -> None:
        self.lattice, self.colors = lattice, colors
        record = self._record()
        needed = 2 * lattice.bytes_per_parity(record, columns)
        lattice.placement.require_memory(needed, f"{purpose} on {show(lattice.shape)}")
        self.halves = tuple(lattice.empty(record, columns) for _ in PARITIES)
        # Counts changes, so that whatever was derived from the links can tell that it is stale.
        self.version = 0
        # Shared by all operators on this field.
        self.derived = Derived()
        # Those that depend on a parameter, which a scan would pile up.
        self.variants, self.workspaces = Derived(limit=2), Derived(limit=2)
        # Multigrid's and deflation's, each with the version that it is for.
        self.setups: dict[Hashable, Any] = {}
        self._shells: dict[tuple[int, int], Shell] = {}
        self._stale_shells: set[tuple[int, int]] = set()

    def _record(self) -> Record:
        return Record((self.colors, self.colors))

    @classmethod
    def zeros(cls, like: LinkField, columns: int = 4) -> Self:
        field = cls(like.lattice, like.colors, columns)
        for half in field.halves:
            half.zeroed()
        return field

    @property
    def local(self) -> Array:
        """A NumPy or CuPy copy of this rank's part."""
        return export_local(self.lattice, self.halves, column_first=False)

    def to_numpy(self) -> npt.NDArray[np.complex128]:
        """The whole field, on every rank."""
        return gather_whole(self.lattice, self.local, 0)

    def around(self, parity: int, reach: int = 1, corners: int = 2) -> Surroundings:
        """The links up to `reach` steps from the sites, in at most `corners` directions at once."""
        if (key := (reach, corners)) not in self._shells:
            self._shells[key] = Shell(self.lattice, self.halves, reach, corners)
        elif key in self._stale_shells:
            self._shells[key].refresh_all()
        self._stale_shells.discard(key)
        return self._shells[key].around(parity)

    def changed(self, parity: int | None = None, mu: int = 0) -> None:
        """Whoever writes links that may have been used calls this afterwards.

        If that was one parity and direction, the ghosts of `around(parity)` follow at once.
        """
        self.version += 1
        current = self._shells.keys() - self._stale_shells
        self._stale_shells = set(self._shells)
        if parity is not None and (1, 2) in current:
            self._shells[1, 2].refresh(parity, range(mu, mu + 1))
            self._stale_shells.remove((1, 2))

    def assign(self, source: LinkField) -> Self:
        for destination, half in zip(self.halves, source.halves, strict=True):
            self.lattice.device.copy(destination.data, half.data)
        self.changed()
        return self

    def exchange_with(self, other: Self) -> None:
        """Swap the two fields' contents, without copying."""
        self.halves, other.halves = other.halves, self.halves
        self._shells, other._shells = other._shells, self._shells
        self.changed()
        other.changed()

    def copy(self) -> Self:
        return type(self)(self.lattice, self.colors).assign(self)

    def fill(self, function: Callable[..., None], arguments: Arguments, *, tuned: bool) -> Self:
        """Run function(site, out, *arguments(parity)) for every column. See `Lattice.bind`."""
        for parity, half in enumerate(self.halves):
            shape = parity, half.columns, Precision.DOUBLE
            self.lattice.bind(function, *shape, half, *arguments(parity), tuned=tuned)()
        self.changed()
        return self

    def accumulate(
        self,
        function: Callable[..., None],
        arguments: Arguments,
        *,
        per_site: bool = False,
        tuned: bool = True,
    ) -> None:
        """Run function(site, Sum, *arguments(parity)), which adds once to every column.

        It runs for each column, or once `per_site`.
        """
        outs = tuple(map(self.lattice.like, self.halves))
        for parity, out in enumerate(outs):
            shape = parity, 1 if per_site else out.columns, Precision.DOUBLE
            given = Sum(out, self.halves[parity]), *arguments(parity)
            self.lattice.bind(function, *shape, *given, tuned=tuned)()
        self.halves, self._shells = outs, {}
        self.changed()
