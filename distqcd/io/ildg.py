"""ILDG files, and the SciDAC files that differ from them only in their records' names."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, BinaryIO
from xml.sax.saxutils import escape, unescape

import numpy as np

from distqcd.comm.grid import show
from distqcd.errors import InputError, NewerFormatError
from distqcd.gauge.field import GaugeField
from distqcd.io import lime
from distqcd.io.checksums import SCIDAC
from distqcd.io.header import Frame, Header, Hints, measurement, number

# Of the <distqcd> element in scidac-file-xml.
FORMAT_VERSION = 1
COLORS, BITS = (2, 3), (32, 64)
_BY_SITE_BYTES = {n * n * bits: (n, bits) for n in (2, 3) for bits in (32, 64)}
_XML = '<?xml version="1.0" encoding="UTF-8"?>'


def recognises(opening: bytes, _size: int = 0) -> bool:
    return opening.startswith(lime.MAGIC)


def _element(xml: str, name: str) -> str | None:
    """An element's text. Real files hold XML that no parser accepts, so this only searches."""
    found = re.search(f"<{name}>([^<]*)</{name}>", xml)
    return found[1].strip() if found else None


def _from_ildg_format(xml: str) -> tuple[tuple[int, ...], int, int, int]:
    field = _element(xml, "field") or "su3gauge"
    if field not in ("su2gauge", "su3gauge"):
        raise InputError(f"it holds the field {field[:40]!r}, not su2gauge or su3gauge")
    lattice = tuple(number(_element(xml, f"l{axis}"), f"<l{axis}>") for axis in "xyzt")
    rows = number(_element(xml, "rows") or field[2], "<rows>")
    return lattice, int(field[2]), rows, number(_element(xml, "precision"), "<precision>")


def _from_scidac(file_xml: str, record_xml: str) -> tuple[tuple[int, ...], int, int, int]:
    lattice = tuple(number(n, "<dims>") for n in (_element(file_xml, "dims") or "").split())
    colors = number(_element(record_xml, "colors"), "<colors>")
    return lattice, colors, colors, 64 if _element(record_xml, "precision") == "D" else 32


def _own_element(xml: str) -> str:
    """The text if distqcd wrote it, in a version that this release knows."""
    version = _element(xml, "formatVersion") if "<distqcd>" in xml else None
    if version and number(version, "<formatVersion>") > FORMAT_VERSION:
        raise NewerFormatError(f"it has the format version {version}, which needs a newer distqcd")
    return xml if version else ""


def stored_checksum(xml: str) -> tuple[int, ...]:
    return tuple(number(_element(xml, name), f"<{name}>", 16) for name in ("suma", "sumb"))


def read_header(file: BinaryIO, hints: Hints) -> Header:
    records = lime.records(file)

    def text(name: str, among: list[lime.Record]) -> str:
        return next((record.text(file) for record in among if record.name == name), "")

    payloads = [i for i, record in enumerate(records) if record.name.endswith("-binary-data")]
    fields = [i for i in payloads if records[i].name == "ildg-binary-data"] or [
        i
        for i in payloads
        if _element(text("scidac-private-record-xml", records[i::-1]), "datacount") == "4"
    ]
    if len(fields) != 1:
        cause = "several gauge fields" if fields else "no gauge field: it may be truncated"
        raise InputError(f"it holds {cause}")
    (at,) = fields
    data, before = records[at], records[at::-1]
    after = records[at : next((i for i in payloads if i > at), None)]

    plaquette = _element(_own_element(text("scidac-file-xml", before)), "plaquette")
    if noted := re.search(r"plaquette\s*=\s*([-+.\deE]+)", text("xlf-info", records)):
        plaquette = noted[1]
    scidac_file = text("scidac-private-file-xml", before)
    if ildg_format := text("ildg-format", before) or text("ildg-format", after):
        lattice, colors, rows, bits = _from_ildg_format(ildg_format)
    elif scidac_file:
        record_xml = text("scidac-private-record-xml", before)
        lattice, colors, rows, bits = _from_scidac(scidac_file, record_xml)
    elif hints.lattice is None:
        raise InputError("it has no ildg-format record, so give its extents with --lattice")
    else:
        lattice = hints.lattice
        colors, bits = _BY_SITE_BYTES.get(data.length // math.prod(lattice), (3, 64))
        rows = colors
    if bits not in (32, 64) or colors not in (2, 3) or rows not in (colors - 1, colors):
        raise InputError(f"its header is corrupt: {bits} bits, {colors} colours and {rows} rows")

    stored = None
    if checksum := text("scidac-checksum", after):
        stored = stored_checksum(checksum)
    elif scidac_file:
        raise InputError("it is truncated: the checksum that SciDAC files end with is missing")
    name = data.name.partition("-")[0]
    header = Header(name, lattice, colors, rows, f">f{bits // 8}", data.offset, SCIDAC, stored)
    if data.length != header.data_bytes:
        raise InputError(
            f"it is corrupt: the lattice {show(lattice)} needs {header.data_bytes} bytes of links,"
            f" but their record has {data.length}"
        )
    return replace(header, plaquette=measurement(plaquette, "the plaquette"))


def read_provenance(file: BinaryIO) -> dict[str, Any]:
    """What `begin` was told; empty for files of other programs."""
    texts = [record.text(file) for record in lime.records(file) if record.name == "scidac-file-xml"]
    found = _element(_own_element(texts[0]), "provenance") if texts else None
    try:
        return dict(json.loads(unescape(found or "{}")))
    except (TypeError, ValueError):
        raise InputError("its provenance record is corrupt") from None


def _for_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _elements(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def begin(
    links: GaugeField, _name: str, bits: int, provenance: Mapping[str, Any]
) -> tuple[Header, Frame]:
    """The records are in the order that QIO writes and expects."""
    colors, plaquette = links.colors, links.plaquette()
    header = Header("ildg", links.lattice.shape, colors, colors, f">f{bits // 8}", 0, SCIDAC, None)
    letter = "D" if bits == 64 else "F"
    private_file = _elements(
        version=1.1, spacetime=4, dims=" ".join(map(str, header.lattice)), volfmt=0
    )
    own = _elements(
        formatVersion=FORMAT_VERSION,
        plaquette=plaquette,
        provenance=json.dumps(dict(provenance), default=_for_json),
    )
    private_record = _elements(
        version=1.1,
        date=f"{datetime.now(UTC).ctime()} UTC",
        recordtype=0,
        datatype=f"QDP_{letter}{colors}_ColorMatrix",
        precision=letter,
        colors=colors,
        spins=1,
        typesize=header.site_bytes // 4,
        datacount=4,
    )
    extents = {f"l{axis}": n for axis, n in zip("xyzt", header.lattice, strict=True)}
    ildg = _elements(version=1.0, field=f"su{colors}gauge", precision=bits, **extents)
    texts = [
        ("scidac-private-file-xml", f"<scidacFile>{private_file}</scidacFile>", lime.MESSAGE_BEGIN),
        ("scidac-file-xml", f"<distqcd>{own}</distqcd>", lime.MESSAGE_END),
        (
            "scidac-private-record-xml",
            f"<scidacRecord>{private_record}</scidacRecord>",
            lime.MESSAGE_BEGIN,
        ),
        ("scidac-record-xml", "<info>gauge links</info>", 0),
        ("ildg-format", f'<ildgFormat xmlns="http://www.lqcd.org/ildg">{ildg}</ildgFormat>', 0),
    ]
    records = b"".join(lime.text_record(name, _XML + xml, flags) for name, xml, flags in texts)
    records += lime.record_header("ildg-binary-data", header.data_bytes)
    return replace(header, offset=len(records)), lambda sums: (records, checksum_record(sums))


def checksum_record(checksum: tuple[int, ...]) -> bytes:
    sums = _elements(version=1.0, suma=f"{checksum[0]:08x}", sumb=f"{checksum[1]:08x}")
    xml = f"{_XML}<scidacChecksum>{sums}</scidacChecksum>"
    return lime.text_record("scidac-checksum", xml, lime.MESSAGE_END)
