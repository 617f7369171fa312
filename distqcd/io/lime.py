"""LIME, the container of ILDG and SciDAC files: a chain of named records."""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

from distqcd.errors import InputError

MAGIC = b"\x45\x67\x89\xab"
MESSAGE_BEGIN, MESSAGE_END = 0x80, 0x40
_HEADER = struct.Struct(">4sHBxQ128s")
_LONGEST_TEXT, _MOST_RECORDS = 1 << 20, 10_000


class Record(NamedTuple):
    name: str
    offset: int
    length: int

    def text(self, file: BinaryIO) -> str:
        file.seek(self.offset)
        return file.read(min(self.length, _LONGEST_TEXT)).decode("utf-8", "replace")


def records(file: BinaryIO) -> list[Record]:
    """All records. Real files may lack their last padding, or end in a few stray bytes."""
    size, position = file.seek(0, os.SEEK_END), 0
    found: list[Record] = []
    while size - position >= len(MAGIC):
        file.seek(position)
        raw = file.read(_HEADER.size)
        if not raw.startswith(MAGIC) or len(found) == _MOST_RECORDS:
            raise InputError(f"it is corrupt: no LIME record starts at byte {position}")
        if len(raw) < _HEADER.size:
            raise InputError("it is truncated inside a record's header")
        *_, length, name = _HEADER.unpack(raw)
        record = Record(name.split(b"\0")[0].decode("latin-1"), position + _HEADER.size, length)
        if (missing := record.offset + length - size) > 0:
            raise InputError(f"it is truncated: the record {record.name!r} lacks {missing} bytes")
        found.append(record)
        position = record.offset + length + -length % 8
    return found


def record_header(name: str, length: int, flags: int = 0) -> bytes:
    return _HEADER.pack(MAGIC, 1, flags, length, name.encode())


def text_record(name: str, text: str, flags: int = 0) -> bytes:
    payload = text.encode()
    return record_header(name, len(payload), flags) + payload + bytes(-len(payload) % 8)
