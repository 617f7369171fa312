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

from distqcd.errors import InputError, NewerFormatError
from distqcd.io.atomic import exclusive, replacing
from distqcd.io.documents import changes, plain, write_json

FORMAT_VERSION = 1
Document = dict[str, Any]
_SUFFIXES = ".h5", ".hdf5"
_LABELS = "configuration", "replica", "file", "checksum"
_NEEDED = {*_LABELS, "parameters", "kind", "stamp", "plaquette", "results"}
_GATHERING_SECONDS = 300


def printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def label_of(name: str) -> tuple[str, int]:
    """The last number in a file's name is its configuration, and the rest its replica."""
    found = re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9/]*)", name, re.DOTALL)
    return (f"{found[1]}#{found[3]}", int(found[2])) if found else (name, 0)


def file_stamp(path: Path) -> list[int] | None:
    """It changes with the file's content, but not when its folder is moved."""
    with suppress(OSError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return None


def _read(path: Path) -> Document:
    try:
        part = dict(json.loads(path.read_bytes()))
        if part["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(f"{path} has a format version that needs a newer distqcd")
        return {key: part[key] for key in _NEEDED}
    except NewerFormatError:
        raise
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(
            f"cannot read {path}: delete it to measure that configuration again"
        ) from None


class Results:
    """Several jobs may add to one campaign at a time. Nothing here is collective."""

    def __init__(self, out: Path, parameters: Mapping[str, Any]) -> None:
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"the output {out} must end in {' or '.join(_SUFFIXES)}")
        self.out, self.folder = out, out.with_suffix(".parts")
        self._parameters = json.loads(json.dumps(plain(parameters)))
        self.parts = self._load()
        if out.exists() and not self.parts:
            raise InputError(
                f"{out} exists, but {self.folder} holds no results: choose another --out"
            )

    def _load(self) -> dict[tuple[str, int], Document]:
        parts = {}
        for path in self.folder.glob("*.json"):
            part = _read(path)
            if differences := list(changes(part["parameters"], self._parameters)):
                raise InputError(
                    f"the results in {self.folder} have other parameters:"
                    f" {'; '.join(differences[:3])}. Choose another --out"
                )
            parts[part["replica"], part["configuration"]] = part
        return parts

    def _label(self, path: Path) -> tuple[str, int]:
        name = os.path.relpath(path.parent.resolve() / path.name, self.out.parent.resolve())
        return label_of(printable(name))

    def finished(self, path: Path) -> Document | None:
        """Without reading the file."""
        part = self.parts.get(self._label(path))
        return part if part and part["stamp"] == file_stamp(path) else None

    def finished_as(self, path: Path, facts: Document) -> Document | None:
        """The result for the same links, under any name."""
        for part in self.parts.values():
            if (
                part["checksum"] == facts["checksum"]
                and abs(part["plaquette"] - facts["plaquette"]) < 1e-10
            ):
                return part
        if other := self.parts.get(label := self._label(path)):
            raise InputError(
                f"{path} is not the configuration {label[1]} that was measured before, whose"
                f" checksum was {other['checksum']}: choose another --out"
            )
        return None

    def add(self, path: Path, part: Document) -> None:
        replica, number = label = self._label(path)
        labels = {"replica": replica, "configuration": number, "parameters": self._parameters}
        self.parts[label] = part = {"format_version": FORMAT_VERSION, **labels, **part}
        name = f"{path.name[-100:].lstrip('.')}.{part['checksum'].replace(' ', '')}.json"
        write_json(self.folder / name, part)

    def gather(self, arrays: Callable[[Document], Document], shared: Mapping[str, Any]) -> None:
        """Stack the `arrays` of all parts, in the order of replica and configuration."""
        import h5py

        with exclusive(self.folder, _GATHERING_SECONDS):
            parts = [part for _, part in sorted(self._load().items())]
            if not parts:
                return
            if len(kinds := sorted({part["kind"] for part in parts})) > 1:
                raise InputError(f"the results in {self.folder} are for {' and for '.join(kinds)}")
            rows = list(map(arrays, parts))
            with replacing(self.out) as draft, h5py.File(draft, "w", locking=False) as file:
                file.attrs.update(
                    format_version=FORMAT_VERSION, parameters=json.dumps(self._parameters)
                )
                file.update({name: [part[name] for part in parts] for name in _LABELS})
                file.update({name: np.array([row[name] for row in rows]) for name in rows[0]})
                file.update(shared)
