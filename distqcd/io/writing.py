"""Save a gauge field. The file appears under its name only when it is complete."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField
from distqcd.io import ildg, su2hmc
from distqcd.io.atomic import draft_of, publish, writing
from distqcd.io.payload import checksum_of, write_links
from distqcd.io.reading import PathLike


def save(
    links: GaugeField,
    path: PathLike,
    *,
    format: str = "ildg",
    bits: int = 64,
    provenance: Mapping[str, Any] | None = None,
    verify: bool = False,
    previous: Path | None = None,
) -> None:
    """Write an "ildg" or "su2hmc" file, replacing any at `path`. Collective.

    ILDG has SciDAC records and a checksum, and keeps `provenance` as JSON for `distqcd info`.
    With `verify` the links are read back first. A replaced file can be kept as `previous`.
    """
    path, comm = Path(path), links.lattice.comm
    module = {"ildg": ildg, "su2hmc": su2hmc}.get(format)
    if module is None:
        raise InputError(f"the format must be ildg or su2hmc, not {format!r}")
    header, opening = module.begin(links, path.name, bits, provenance or {})
    draft = comm.on_root(lambda: draft_of(path))

    def begin() -> None:
        with writing(path):
            draft.write_bytes(opening)

    def finish(checksum: tuple[int, ...]) -> None:
        with writing(path):
            with draft.open("ab") as file:
                if file.tell() != header.offset + header.data_bytes:
                    raise InputError(f"cannot write all of {path}: the disk may be full")
                file.write(module.ending(checksum))
            publish(draft, path, previous)

    try:
        comm.on_root(begin)
        checksum = write_links(links, draft, header)
        if verify and checksum_of(links.lattice, draft, header) != checksum:
            raise InputError(
                f"cannot write {path}: it reads back differently; the disk may be full"
            )
        comm.on_root(lambda: finish(checksum))
    finally:
        if comm.rank == 0:
            with suppress(OSError):
                draft.unlink()
