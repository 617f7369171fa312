"""`distqcd info`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import link_bytes
from distqcd.cli.dry_run import DryRun
from distqcd.cli.options import PATH, common_options, reading_options
from distqcd.cli.output import print_json
from distqcd.cli.resident import GaugeFiles
from distqcd.comm import console
from distqcd.comm.grid import show
from distqcd.io.checksums import hexadecimal
from distqcd.io.formats import read_provenance
from distqcd.measure.energy import gauge_observables


@click.command()
@click.argument("file", type=PATH)
@reading_options
@common_options
def info(
    file: Path,
    lattice: str | None,
    verify: bool,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
) -> None:
    """Read and verify a gauge file, and describe it."""
    if dry_run:
        outline = dry_run.links_in(file, lattice)
        dry_run.report(outline, link_bytes(outline.colors))
        return
    links, header, _ = GaugeFiles(lattice, verify, placement).read(file)
    plaquettes = links.plaquettes()
    facts = {
        "file": str(file),
        "format": header.format,
        "lattice": header.lattice,
        "colors": header.colors,
        "bits": header.bits,
        "boundary": "open" if links.open_in_time else "periodic",
        "checksum": header.stored_checksum and hexadecimal(header.stored_checksum),
        "plaquette": plaquettes.mean(),
        "plaquette_spatial": plaquettes[:3].mean(),
        "plaquette_temporal": plaquettes[3:].mean(),
        "link_trace": links.link_trace(),
        "provenance": links.lattice.comm.on_root(lambda: read_provenance(file)),
    }
    if links.open_in_time:
        facts["plaquette_open"] = gauge_observables(links)["plaquette"]
    if as_json:
        print_json(facts)
        return
    facts["lattice"] = show(header.lattice)
    verdict = "verified" if header.found_checksum == header.stored_checksum else "WRONG"
    facts["checksum"] = f"{facts['checksum']} ({verdict})" if facts["checksum"] else "none stored"
    for name, value in facts.items():
        if value != {}:
            console.print(f"{name.replace('_', ' '):20}{value}")
