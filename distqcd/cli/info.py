"""`distqcd info`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import numpy as np

from distqcd.bench.memory import link_bytes
from distqcd.cli.dry_run import DryRun
from distqcd.cli.options import PATH, common_options, lattice_option
from distqcd.cli.output import print_json
from distqcd.cli.resident import configuration
from distqcd.comm import console
from distqcd.comm.grid import show
from distqcd.io.checksums import hexadecimal
from distqcd.io.reading import read_provenance


@click.command()
@click.argument("file", type=PATH)
@lattice_option
@common_options
def info(
    file: Path,
    lattice: str | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
) -> None:
    """Read and verify a gauge file, and describe it."""
    if dry_run:
        outline = dry_run.links_in(file, lattice)
        dry_run.report(outline, link_bytes(outline.colors))
        return
    links, header, _ = configuration(file, lattice, placement)
    plaquettes = links.plaquettes()
    facts = {
        "file": str(file),
        "format": header.format,
        "lattice": header.lattice,
        "colors": header.colors,
        "bits": 8 * np.dtype(header.number_type).itemsize,
        "checksum": header.stored_checksum and hexadecimal(header.stored_checksum),
        "plaquette": plaquettes.mean(),
        "plaquette_spatial": plaquettes[:3].mean(),
        "plaquette_temporal": plaquettes[3:].mean(),
        "link_trace": links.link_trace(),
        "provenance": links.lattice.comm.on_root(lambda: read_provenance(file)),
    }
    if as_json:
        print_json(facts)
        return
    facts["lattice"] = show(header.lattice)
    facts["checksum"] = f"{facts['checksum']} (verified)" if facts["checksum"] else "none stored"
    for name, value in facts.items():
        if value != {}:
            console.print(f"{name.replace('_', ' '):20}{value}")
