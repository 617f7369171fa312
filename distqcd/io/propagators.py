"""Quark fields in LIME files: a JSON description, the data and a SciDAC checksum."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distqcd.comm.grid import show
from distqcd.errors import InputError, NewerFormatError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.storage import Record
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.io import ildg, lime
from distqcd.io.checksums import SCIDAC
from distqcd.io.documents import plain
from distqcd.io.formats import opened
from distqcd.io.header import Header
from distqcd.io.payload import read_field
from distqcd.io.reading import PathLike
from distqcd.io.writing import bits_for, write_file

FORMAT_VERSION = 1
_DESCRIPTION, _DATA = "distqcd-propagator", "scidac-binary-data"
_COMPONENTS = [[*spins, colors] for spins in ([], [4], [2, 4]) for colors in (2, 3)]


def _header(facts: Mapping[str, Any], offset: int, stored: tuple[int, ...] | None) -> Header:
    (*spins, colors), number_type = facts["components"], f">f{facts['bits'] // 8}"
    shape = tuple(facts["lattice"]), colors, math.prod(spins)
    kind = {"columns": facts["columns"], "unitary": False}
    return Header("propagator", *shape, number_type, offset, SCIDAC, stored, **kind)


def save_propagator(
    field: QuarkField,
    path: PathLike,
    *,
    bits: int = 64,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write any quark field, replacing a file that is there. Collective."""
    if not isinstance(field, QuarkField):
        raise InputError(f"save_propagator takes a quark field, not {type(field).__name__}")
    facts = {
        "format_version": FORMAT_VERSION,
        "lattice": field.lattice.shape,
        "components": field.record.shape,
        "columns": field.columns,
        "batched": field.batched,
        "bits": bits_for("ildg", 3, bits),
        "provenance": provenance or {},
    }
    text = json.dumps(plain(facts), default=str)
    opening = lime.text_record(_DESCRIPTION, text, lime.MESSAGE_BEGIN)
    opening += lime.record_header(_DATA, _header(facts, 0, None).data_bytes)
    header = _header(facts, len(opening), None)
    write_file(field, Path(path), header, lambda sums: (opening, ildg.checksum_record(sums)))


def _read_facts(path: Path) -> tuple[dict[str, Any], Header]:
    with opened(path) as file:
        records = {record.name: record for record in lime.records(file)}
        if _DESCRIPTION not in records:
            raise InputError("it is no propagator written by distqcd")
        try:
            facts = dict(json.loads(records[_DESCRIPTION].text(file)))
            if facts["format_version"] > FORMAT_VERSION:
                raise NewerFormatError("its format version needs a newer distqcd")
            stored = ildg.stored_checksum(records["scidac-checksum"].text(file))
            header = _header(facts, records[_DATA].offset, stored)
            sound = facts["components"] in _COMPONENTS and header.bits in (32, 64)
            if sound and "batched" in facts and header.data_bytes == records[_DATA].length:
                return facts, header
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError("it is truncated or corrupt")


def load_propagator(path: PathLike, links: GaugeField) -> QuarkField:
    """The field in a file of `save_propagator`, split as `links` are. Collective."""
    require_gauge_field(links, "load_propagator", allow_open=True)
    path, lattice = Path(path), links.lattice
    facts, header = lattice.comm.on_root(lambda: _read_facts(path))
    if (header.lattice, header.colors) != (lattice.shape, links.colors):
        raise InputError(
            f"{path} has {header.colors} colours on {show(header.lattice)}, but the links have"
            f" {links.colors} on {show(lattice.shape)}"
        )
    columns = header.columns if facts["batched"] else None
    field = QuarkField.zeros(lattice, Record(tuple(facts["components"])), columns)
    if read_field(field, path, header) != header.stored_checksum:
        raise InputError(f"{path} is corrupt: its checksum does not match")
    return field
