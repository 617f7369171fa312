"""Save a gauge field. The file appears under its name only when it is complete."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField
from distqcd.io import ildg, su2hmc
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
    format: str = "ildg",
    bits: int = 64,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write an "ildg" or "su2hmc" file, replacing any at `path`. Collective.

    ILDG has SciDAC records and a checksum, and keeps `provenance` as JSON for `distqcd info`.
    """
    path, comm = Path(path), links.lattice.comm
    module = {"ildg": ildg, "su2hmc": su2hmc}.get(format)
    if module is None:
        raise InputError(f"the format must be ildg or su2hmc, not {format!r}")
    header, opening = module.begin(links, path.name, bits, provenance or {})
    draft = comm.on_root(lambda: path.parent / f".{path.name[:100]}.{secrets.token_hex(4)}.part")

    def begin() -> None:
        with writing(path):
            draft.write_bytes(opening)

    def finish(checksum: tuple[int, ...]) -> None:
        with writing(path):
            with draft.open("ab") as file:
                if file.tell() != header.offset + header.data_bytes:
                    raise InputError(f"cannot write all of {path}: the disk may be full")
                file.write(module.ending(checksum))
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
