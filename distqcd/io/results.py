"""A campaign's results: one JSON file per configuration in X.parts, gathered into X.h5."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from distqcd.comm.console import announce
from distqcd.errors import InputError, NewerFormatError
from distqcd.io.atomic import exclusive, replacing
from distqcd.io.documents import changes, digest, plain, write_json

FORMAT_VERSION = 1
Document = dict[str, Any]
Label = tuple[str, int]
_SUFFIXES = ".h5", ".hdf5"
_LABELS = "configuration", "replica", "file", "checksum"
_LOCK_SECONDS = 300


def printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def label_of(name: str) -> Label:
    """The last number in a name, short of an ending such as .su3, and the rest of the name."""
    found = re.fullmatch(
        r"(.*?)([0-9]{1,18})([^0-9/]*(?:\.[a-z]{2,4}[0-9]{1,2})?)", name, re.DOTALL
    )
    return (f"{found[1]}#{found[3]}", int(found[2])) if found else (name, 0)


def file_stamp(path: Path) -> list[int] | None:
    """It changes with the file's content."""
    with suppress(OSError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return None


def _same_links(part: Document, other: Document) -> bool:
    return part["checksum"] == other["checksum"] and bool(
        abs(part["plaquette"] - other["plaquette"]) < 1e-10
    )


class Results:
    """Several jobs may add to one campaign at a time. Nothing here is collective."""

    def __init__(self, out: Path, parameters: Mapping[str, Any], replica: str | None) -> None:
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"the output {out} must end in {' or '.join(_SUFFIXES)}")
        self.out, self.folder, self._replica = out, out.with_suffix(".parts"), replica
        self._parameters = json.loads(json.dumps(plain(parameters)))
        # The facts of each part: all but its results and parameters.
        self.known: dict[Path, Document] = {}
        self._scan()
        if out.exists() and not self.known:
            raise InputError(
                f"{out} exists, but {self.folder} holds no results: choose another --out"
            )

    def _read(self, path: Path) -> Document:
        try:
            part = dict(json.loads(path.read_bytes()))
            if part["format_version"] > FORMAT_VERSION:
                raise NewerFormatError(f"{path} has a format version that needs a newer distqcd")
            if part.pop("digest") != digest(part):
                raise ValueError
        except NewerFormatError:
            raise
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(
                f"{path} is damaged: delete it to measure that configuration again"
            ) from None
        if differences := list(changes(part["parameters"], self._parameters)):
            raise InputError(
                f"the results in {self.folder} have other parameters:"
                f" {'; '.join(differences[:3])}. Choose another --out"
            )
        return part

    def _facts(self, part: Path) -> Document:
        """Read again only if another job has replaced it."""
        written = file_stamp(part)
        if part not in self.known or self.known[part]["written"] != written:
            self.known[part] = self._read(part) | {
                "results": None,
                "parameters": None,
                "written": written,
            }
        return self.known[part]

    def _scan(self) -> None:
        self.known = {part: self._facts(part) for part in self.folder.glob("[!.]*.result.json")}

    def _label(self, path: Path) -> Label:
        name = os.path.relpath(path.parent.resolve() / path.name, self.out.parent.resolve())
        replica, number = label_of(printable(name))
        return printable(self._replica or replica), number

    def _part_for(self, path: Path) -> Path:
        replica, number = self._label(path)
        return self.folder / f"{number:06d}.{digest(replica)[:12]}.result.json"

    def facts_of(self, path: Path) -> Document | None:
        return self._facts(part) if (part := self._part_for(path)).exists() else None

    def stored(self, path: Path) -> Document | None:
        """The part with this file's replica and number."""
        return self._read(part) if (part := self._part_for(path)).exists() else None

    def with_same_links(self, path: Path, facts: Document) -> Document | None:
        """A part that spares measuring this file. Its own, if there is one, must be such a part."""
        if (own := self.stored(path)) and not _same_links(own, facts):
            raise InputError(
                f"{path} is not the configuration {own['configuration']} that was measured before:"
                f" delete {self._part_for(path)}, or choose another --out"
            )
        others = (self._read(part) for part, each in self.known.items() if _same_links(each, facts))
        return own or next(others, None)

    def add(self, path: Path, part: Document) -> None:
        (replica, number), destination = self._label(path), self._part_for(path)
        for each in self.known.values():
            if (
                each["configuration"] == number
                and each["replica"] != replica
                and _same_links(each, part)
            ):
                announce(f"{path} is stored already, in the replica {each['replica']}")
                return
        labels = {"replica": replica, "configuration": number, "parameters": self._parameters}
        part = plain({"format_version": FORMAT_VERSION, **labels, **part})
        with exclusive(self.folder, _LOCK_SECONDS):
            if not self.known:
                self._scan()  # Another job may have begun with other parameters.
            write_json(destination, part | {"digest": digest(part)})
        self._facts(destination)

    def _require_complete(self, parts: list[Document]) -> None:
        import h5py

        if len(kinds := sorted({part["kind"] for part in parts})) > 1:
            raise InputError(f"the results in {self.folder} are for {' and for '.join(kinds)}")
        rows = 0
        with suppress(OSError, KeyError), h5py.File(self.out, locking=False) as file:
            rows = len(file["configuration"])
        if rows > len(parts):
            raise InputError(
                f"{self.out} has {rows} configurations, and {self.folder} only {len(parts)}:"
                f" measure the others again, or delete {self.out}"
            )

    def gather(self, arrays: Callable[[Document], Document], shared: Mapping[str, Any]) -> None:
        """Stack the `arrays` of all parts, in the order of replica and configuration."""
        import h5py

        with exclusive(self.folder, _LOCK_SECONDS):
            self._scan()
            known = self.known
            paths = sorted(known, key=lambda p: (known[p]["replica"], known[p]["configuration"]))
            if not (parts := [known[path] for path in paths]):
                return
            self._require_complete(parts)
            with replacing(self.out) as draft, h5py.File(draft, "w", locking=False) as file:
                file.attrs.update(
                    format_version=FORMAT_VERSION, parameters=json.dumps(self._parameters)
                )
                file.update(
                    {**shared, **{name: [part[name] for part in parts] for name in _LABELS}}
                )
                datasets: dict[str, Any] = {}
                for row, path in enumerate(paths):
                    for name, values in arrays(self._read(path)).items():
                        array = np.asarray(values)
                        if not row:
                            datasets[name] = file.create_dataset(
                                name, (len(parts), *array.shape), array.dtype
                            )
                        datasets[name][row] = array
        if (count := len({part["replica"] for part in parts})) > 1:
            announce(f"{self.out} holds {count} replicas; --replica gives files a common one")
