"""Save a gauge field as ILDG. The file appears under its name only when it is complete."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField
from distqcd.io import ildg
from distqcd.io.checksums import SCIDAC
from distqcd.io.header import Header
from distqcd.io.payload import write_links
from distqcd.io.reading import PathLike


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors into ones that name `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def save(
    links: GaugeField,
    path: PathLike,
    *,
    bits: int = 64,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write ILDG with SciDAC records and checksum, replacing any file at `path`. Collective.

    `provenance` is stored as JSON, and `distqcd info` shows it.
    """
    if bits not in (32, 64):
        raise InputError(f"an ILDG file has 32 or 64 bits, not {bits!r}")
    path, comm, colors = Path(path), links.lattice.comm, links.colors
    header = Header("ildg", links.lattice.shape, colors, colors, f">f{bits // 8}", 0, SCIDAC, None)
    opening = ildg.opening_records(header, links.plaquette(), provenance or {})
    header = replace(header, offset=len(opening))
    draft = comm.on_root(lambda: path.parent / f".{path.name[:100]}.{secrets.token_hex(4)}.part")

    def begin() -> None:
        with writing(path):
            draft.write_bytes(opening)

    def finish(checksum: tuple[int, ...]) -> None:
        with writing(path):
            with draft.open("ab") as file:
                if file.tell() != header.offset + header.data_bytes:
                    raise InputError(f"cannot write all of {path}: the disk may be full")
                file.write(ildg.closing_record(checksum))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    try:
        comm.on_root(begin)
        checksum = write_links(links, draft, header)
        comm.on_root(lambda: finish(checksum))
    finally:
        if comm.rank == 0:
            with suppress(OSError):
                draft.unlink()
