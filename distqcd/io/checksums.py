"""The checksums of gauge files. Each can be taken piece by piece, on any rank, in any order."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.comm.communicator import Communicator
from distqcd.comm.files import Bytes
from distqcd.fields.layout import Ints

Words = npt.NDArray[np.uint32]
_MODULI = (29, 31)


def _rotated_left(words: npt.NDArray[np.integer], bits: npt.NDArray[np.integer]) -> Words:
    doubled = words.astype(np.uint64) << bits.astype(np.uint64)
    return np.asarray(doubled | doubled >> np.uint64(32)).astype(np.uint32)


def _by_residue(data: Bytes, sites: Ints) -> Iterator[tuple[int, Bytes, Ints]]:
    """Sites with equal number modulo 29, or 31, rotate alike. Yields their XOR and their count."""
    period, words = math.prod(_MODULI), data.view(np.uint64)
    residues = (sites % period).astype(np.int16)
    counts, merged = (
        np.bincount(residues, minlength=period),
        np.zeros((period, words.shape[1]), "u8"),
    )
    # Each run of consecutive sites has consecutive residues until they wrap.
    starts = np.flatnonzero(np.diff(residues, prepend=-2) != 1)
    for first, run in zip(residues[starts].tolist(), np.split(words, starts[1:]), strict=True):
        merged[first : first + len(run)] ^= run
    for m in _MODULI:
        rows = np.bitwise_xor.reduce(merged.reshape(period // m, m, -1)).view(np.uint8)
        yield m, rows, counts.reshape(-1, m).sum(0)


def scidac_sums(data: Bytes, sites: Ints, _byte_order: str) -> Words:
    """The XOR over sites of their CRC-32, rotated by the site's number modulo 29 and 31.

    A CRC is linear but for that of zeros, so sites are XORed before it is taken.
    """
    of_zeros, sums = zlib.crc32(bytes(data.shape[1])), []
    for modulus, rows, counts in _by_residue(data, sites):
        crcs = np.fromiter(map(zlib.crc32, rows), np.int64) ^ of_zeros * (1 - counts % 2)
        sums.append(np.bitwise_xor.reduce(_rotated_left(crcs, np.arange(modulus))))
    return np.array(sums)


def milc_sums(data: Bytes, sites: Ints, byte_order: str) -> Words:
    """The XOR of all 32-bit words, each rotated by its number in the file modulo 29 and 31."""
    sums = []
    for modulus, rows, _ in _by_residue(data, sites):
        words = rows.view(byte_order + "u4").ravel()
        sums.append(np.bitwise_xor.reduce(_rotated_left(words, np.arange(len(words)) % modulus)))
    return np.array(sums)


def nersc_sum(data: Bytes, _sites: Ints, byte_order: str) -> Words:
    """The sum of all 32-bit words modulo 2^32."""
    return np.array([data.view(byte_order + "u4").sum(dtype=np.uint32)])


class Checksum(NamedTuple):
    """`of_piece(data[site, byte], global site numbers, byte order)`, and how pieces add up."""

    of_piece: Callable[[Bytes, Ints, str], Words]
    additive: bool = False

    def of_file(self, comm: Communicator, pieces: list[Words]) -> tuple[int, ...]:
        if self.additive:
            words = comm.sum(np.sum(pieces, axis=0, dtype=np.uint64)) % (1 << 32)
        else:
            words = comm.xor(np.bitwise_xor.reduce(pieces))
        return tuple(map(int, words))


SCIDAC, MILC, NERSC = Checksum(scidac_sums), Checksum(milc_sums), Checksum(nersc_sum, additive=True)


def hexadecimal(words: tuple[int, ...]) -> str:
    return " ".join(f"{word:08x}" for word in words)
