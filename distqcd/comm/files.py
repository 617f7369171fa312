"""MPI-IO on each rank's block of a lattice stored site by site, x fastest."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.comm.communicator import Communicator
from distqcd.comm.grid import Extents
from distqcd.comm.library import mpi
from distqcd.errors import InputError

# Bounds the host memory of a transfer, and keeps far from the 2 GiB at which MPI-IO breaks.
MAX_TRANSFER_BYTES = 1 << 23
Bytes = npt.NDArray[np.uint8]


class Block(NamedTuple):
    """A rank's part of the data that starts `offset` bytes into a file."""

    offset: int
    site_bytes: int
    lattice: Extents
    local: Extents
    origin: Extents

    @property
    def volume(self) -> int:
        return math.prod(self.local)

    def numbers_of(self, sites: range) -> npt.NDArray[np.int64]:
        """The places of some local sites in the whole file."""
        width = self.local[0]
        first, skipped = divmod(sites.start, width)
        rows = np.unravel_index(np.arange(first, -(-sites.stop // width)), self.local[1:], "F")
        corners = np.add([0 * rows[0], *rows], np.array(self.origin)[:, None])
        starts = np.ravel_multi_index(tuple(corners), self.lattice, order="F")
        return np.ravel(np.add.outer(starts, np.arange(width)))[skipped : skipped + len(sites)]


def pieces(volume: int, site_bytes: int) -> list[range]:
    """The local sites in runs of even length, one per transfer."""
    step = 2 * max(1, MAX_TRANSFER_BYTES // site_bytes // 2)
    return [range(first, min(first + step, volume)) for first in range(0, volume, step)]


def read_alone(file: BinaryIO, block: Block, sites: range) -> Bytes:
    """What `BlockFile.read` gives, without MPI."""
    data, numbers = np.empty((len(sites), block.site_bytes), np.uint8), block.numbers_of(sites)
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    for number, run in zip(numbers[starts].tolist(), np.split(data, starts[1:]), strict=True):
        if (
            os.preadv(file.fileno(), [run.data], block.offset + number * block.site_bytes)
            < run.nbytes
        ):
            raise InputError("it is truncated")
    return data


class BlockFile:
    """Reads or writes the pieces of a block, in order. Every method is collective."""

    def __init__(self, comm: Communicator, path: Path, block: Block, *, write: bool) -> None:
        self._comm, self._path, self._block = comm, path, block
        self._verb = "write" if write else "read"
        comm.barrier()
        with self._checked():
            mode = mpi().MODE_WRONLY if write else mpi().MODE_RDONLY
            self._file = mpi().File.Open(comm.handle, _mpi_name(path), mode)
        site = mpi().BYTE.Create_contiguous(block.site_bytes)
        view = site.Create_subarray(block.lattice, block.local, block.origin, mpi().ORDER_FORTRAN)
        self._file.Set_view(block.offset, mpi().BYTE, view.Commit())
        view.Free()
        site.Free()

    @contextmanager
    def _checked(self) -> Iterator[None]:
        with self._comm.agreed():
            try:
                yield
            except mpi().Exception as error:
                cause = str(error).splitlines()[0]
                cause += "; the disk may be full" * (self._verb == "write")
                raise InputError(f"cannot {self._verb} {self._path}: {cause}") from None

    def _transfer(self, operation: Any, data: Bytes) -> None:
        status = mpi().Status()
        with self._checked():
            operation([data, mpi().BYTE], status)
            if status.Get_count() != data.nbytes:
                raise InputError(f"cannot {self._verb} all of {self._path}")

    def read(self, sites: range) -> Bytes:
        data = np.empty((len(sites), self._block.site_bytes), np.uint8)
        self._transfer(self._file.Read_all, data)
        return data

    def write(self, data: Bytes) -> None:
        self._transfer(self._file.Write_all, data)

    def close(self) -> None:
        with self._checked():
            if self._verb == "write":
                self._file.Sync()
            self._file.Close()


def _mpi_name(path: Path) -> str:
    """MPICH and its derivatives take the text before a colon for a file system's name."""
    name = str(path.absolute())
    return f"ufs:{name}" if ":" in name and mpi().get_vendor()[0] != "Open MPI" else name
