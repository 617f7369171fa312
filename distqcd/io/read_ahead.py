"""Read, sum and decode this rank's part of the next file on a thread, which makes no MPI call."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distqcd.comm.communicator import communicator
from distqcd.comm.files import read_alone
from distqcd.comm.grid import Extents, choose_grid, local_extents, position_of
from distqcd.io.formats import read_header
from distqcd.io.header import Header
from distqcd.io.pieces import Piece, blocks_of, read_pieces


class ReadAhead:
    """It holds the part in host memory until `pieces` is called."""

    def __init__(self, path: Path, lattice: Extents | None, placement: dict[str, Any]) -> None:
        self._comm, pool = communicator(placement.get("comm")), ThreadPoolExecutor(1)
        self._future = pool.submit(self._read, path, lattice, placement.get("grid"))
        pool.shutdown(wait=False)

    def _read(self, path: Path, lattice: Extents | None, wanted: Any) -> tuple[Header, list[Piece]]:
        header = read_header(path, lattice)
        grid = choose_grid(header.lattice, self._comm.size, wanted)
        local = local_extents(header.lattice, grid)
        origin = np.multiply(local, position_of(self._comm.rank, grid)).tolist()
        blocks = blocks_of(header, local, origin)
        with path.open("rb", buffering=0) as file:
            readers = [partial(read_alone, file, block) for block in blocks]
            return header, list(read_pieces(header, blocks, readers))

    def pieces(self, header: Header) -> list[Piece] | None:
        """None unless all ranks read this. The usual reader then names any fault. Collective."""
        failed = self._future.exception() is not None or self._future.result()[0] != header
        return None if self._comm.max(int(failed)) else self._future.result()[1]
