"""`distqcd convert`"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import link_bytes
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.options import PATH, choice, common_options, reading_options
from distqcd.cli.output import print_json
from distqcd.cli.resident import GaugeFiles
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.errors import InputError
from distqcd.io.atomic import require_writable
from distqcd.io.formats import FORMATS, read_provenance
from distqcd.io.writing import bits_for, format_of, save


def _require_free(path: Path, overwrite: bool, require_room: Callable[[Path], None]) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: give --overwrite to replace it")
    require_room(path)


@click.command()
@click.argument("file", type=PATH)
@click.argument("out", type=PATH)
@click.option(
    "--format", type=choice(*FORMATS), help="[default: the one that OUT ends in, or ildg]"
)
@click.option("--bits", type=int, help="32 or 64.  [default: the most that the format holds]")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
@reading_options
@common_options
def convert(
    file: Path,
    out: Path,
    format: str | None,
    bits: int | None,
    overwrite: bool,
    lattice: str | None,
    verify: bool,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
) -> None:
    """Write the gauge field in FILE to OUT in another format, and read it back to check it."""
    format = format or format_of(out)
    if dry_run:
        _require_free(out, overwrite, require_creatable)
        outline = dry_run.links_in(file, lattice)
        bits_for(format, outline.colors, bits)
        dry_run.report(outline, 3 * link_bytes(outline.colors))
        return
    comm = communicator()
    comm.on_root(lambda: _require_free(out, overwrite, require_writable))
    links, header, _ = GaugeFiles(lattice, verify, placement).read(file)
    provenance = comm.on_root(lambda: read_provenance(file)) if format == "ildg" else None
    bits = bits_for(format, links.colors, bits)
    save(links, out, format=format, bits=bits, provenance=provenance, verify=True)
    facts = {"file": str(out), "format": format, "bits": bits, "plaquette": links.plaquette()}
    if as_json:
        print_json(facts)
    else:
        console.print(
            f"{file} ({header.format}, {header.bits} bits) -> {out} ({format}, {bits} bits)"
        )
