"""Four colour matrices per site, in fp64: gauge links, or links made from them."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from distqcd.comm.grid import show
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.shell import Shell, Surroundings
from distqcd.fields.storage import Record
from distqcd.fields.transfer import export_local, gather_whole
from distqcd.gauge.derived import Derived
from distqcd.kernels.memory import Array


class LinkField:
    """Matrices [t, z, y, x, direction, row, column]. Every method but `local` is collective."""

    def __init__(
        self, lattice: Lattice, colors: int, columns: int = 4, purpose: str = "a link field"
    ) -> None:
        self.lattice, self.colors = lattice, colors
        record = Record((colors, colors))
        needed = 2 * lattice.bytes_per_parity(record, columns)
        lattice.placement.require_memory(needed, f"{purpose} on {show(lattice.shape)}")
        self.halves = tuple(lattice.empty(record, columns) for _ in PARITIES)
        # Counts changes, so that whatever was derived from the links can tell that it is stale.
        self.version = 0
        # Shared by all operators on this field.
        self.derived = Derived()
        # Those that depend on a parameter, which a scan would pile up.
        self.variants, self.workspaces = Derived(limit=2), Derived(limit=2)
        self._shells: dict[tuple[int, int], Shell] = {}

    @property
    def local(self) -> Array:
        """A NumPy or CuPy copy of this rank's part."""
        return export_local(self.lattice, self.halves, column_first=False)

    def to_numpy(self) -> npt.NDArray[np.complex128]:
        """The whole field, on every rank."""
        return gather_whole(self.lattice, self.local, 0)

    def around(self, parity: int, reach: int = 1, corners: int = 2) -> Surroundings:
        """The links up to `reach` steps from the sites, in at most `corners` directions at once."""
        if (reach, corners) not in self._shells:
            self._shells[reach, corners] = Shell(self.lattice, self.halves, reach, corners)
        return self._shells[reach, corners].around(parity)

    def changed(self, parity: int, mu: int) -> None:
        """Whoever writes links that may have been used calls this afterwards."""
        self.version += 1
        self._shells = {key: shell for key, shell in self._shells.items() if key == (1, 2)}
        for shell in self._shells.values():
            shell.refresh(parity, range(mu, mu + 1))
