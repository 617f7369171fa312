"""The checksums of gauge files. Each can be taken piece by piece, on any rank, in any order."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.comm.communicator import Communicator
from distqcd.comm.files import Bytes
from distqcd.fields.layout import Ints

Words = npt.NDArray[np.uint32]
_MODULI = (29, 31)


def _rotated_left(words: Words, bits: npt.NDArray[np.integer]) -> Words:
    doubled = words.astype(np.uint64) << bits.astype(np.uint64)
    return np.asarray(doubled | doubled >> np.uint64(32)).astype(np.uint32)


def scidac_sums(data: Bytes, sites: Ints, _byte_order: str) -> Words:
    """The XOR over sites of their CRC-32, rotated by the site's number modulo 29 and 31."""
    crcs = np.fromiter(map(zlib.crc32, data), np.uint32, len(data))
    return np.array([np.bitwise_xor.reduce(_rotated_left(crcs, sites % m)) for m in _MODULI])


def milc_sums(data: Bytes, sites: Ints, byte_order: str) -> Words:
    """The XOR of all 32-bit words, each rotated by its number in the file modulo 29 and 31."""
    words, sums = data.view(byte_order + "u4"), []
    per_site = words.shape[1]
    for modulus in _MODULI:
        # Sites with equal number modulo `modulus` rotate alike, so they are XORed first.
        classes = sites % modulus
        merged = np.array([np.bitwise_xor.reduce(words[classes == k]) for k in range(modulus)])
        numbers = np.arange(modulus * per_site).reshape(merged.shape)
        sums.append(np.bitwise_xor.reduce(_rotated_left(merged, numbers % modulus), axis=None))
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
