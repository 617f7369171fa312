"""Measure many gauge files, skipping finished ones and carrying on past bad ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from distqcd.cli.dry_run import DryRun, Outline, require_creatable
from distqcd.cli.resident import GaugeFiles, Loaded
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import show
from distqcd.errors import ConvergenceError, DistqcdError, InputError
from distqcd.gauge.field import GaugeField
from distqcd.io.atomic import require_writable
from distqcd.io.checksums import hexadecimal
from distqcd.io.documents import plain
from distqcd.io.results import Document, Results, file_stamp, printable


def _kind(links: GaugeField) -> str:
    return (
        f"SU({links.colors}) on {show(links.lattice.shape)}" + ", open in time" * links.open_in_time
    )


def _require_alike(path: Path, kind: str, before: str | None) -> None:
    if before not in (None, kind):
        raise InputError(f"{path} is {kind}, but the files before are {before}")


def outline_of(
    run: DryRun, files: Sequence[Path], lattice: str | None, out: Path | None, parameters: Document
) -> Outline:
    """The dry run of a campaign."""
    if out:
        require_creatable(Results(out, parameters).folder / "part")
    first = run.links_in(files[0], lattice)
    for path in files[1:]:
        _require_alike(path, _kind(run.links_in(path, lattice)), _kind(first))
    return first


class Campaign:
    """`done` holds each file's facts and `results`, and `failures` why others are missing."""

    def __init__(self, reader: GaugeFiles, out: Path | None, parameters: Document) -> None:
        self._reader, self._comm, self._out = reader, communicator(), out
        self.done: list[Document] = []
        self.failures: list[str] = []
        self._kind = self._comm.on_root(lambda: self._open(out, parameters)) if out else None

    def _open(self, out: Path, parameters: Document) -> str | None:
        self._results = Results(out, parameters)
        for path in (out, self._results.folder / "part"):
            require_writable(path)
        return next((part["kind"] for part in self._results.parts.values()), None)

    def _stored(self, question: Callable[[Results], Any]) -> Any:
        return self._comm.on_root(lambda: question(self._results)) if self._out else None

    def _measure(
        self, path: Path, following: Path | None, measure: Callable[[Loaded], Any]
    ) -> Document:
        stamp = self._comm.on_root(lambda: file_stamp(path))
        loaded = self._reader.read(path, following)
        links = loaded.links
        _require_alike(path, _kind(links), self._kind)
        part = {
            "file": printable(path),
            "stamp": stamp,
            "kind": _kind(links),
            "checksum": hexadecimal(loaded.header.found_checksum),
            "plaquette": links.derived.get(links.version, "plaquette", links.plaquette),
        }
        if earlier := self._stored(lambda results: results.finished_as(path, part)):
            console.announce(f"{path} was measured before, as {earlier['file']}")
            return dict(earlier)
        part["results"] = plain(measure(loaded))
        self._stored(lambda results: results.add(path, part))
        self._kind = _kind(links)
        return part

    def run(self, files: Sequence[Path], measure: Callable[[Loaded], Any]) -> None:
        parts = self._stored(lambda results: list(map(results.finished, files))) or [None] * len(
            files
        )
        todo = [k for k, part in enumerate(parts) if not part]
        if skipped := len(files) - len(todo):
            console.announce(f"{skipped} of {len(files)} files are finished already")
        with console.progress(
            len(todo), "configurations", unit="file", hidden=len(todo) < 2
        ) as bar:
            for k, following in zip(todo, [*(files[k] for k in todo[1:]), None], strict=False):
                try:
                    parts[k] = self._measure(files[k], following, measure)
                except ConvergenceError as error:
                    self.failures.append(f"{files[k]}: {error}")
                except DistqcdError as error:
                    self.failures.append(str(error))
                except KeyboardInterrupt:
                    self.failures.append(f"interrupted at {files[k]}")
                    break
                bar.update()
        # A configuration that is named twice counts once.
        self.done = list({(p["checksum"], p["plaquette"]): p for p in parts if p}.values())
        self.failures = list(dict.fromkeys(self.failures))

    def gather(self, arrays: Callable[[Document], Document], shared: Mapping[str, Any]) -> None:
        self._stored(lambda results: results.gather(arrays, shared))

    def raise_failures(self) -> None:
        if self.failures:
            raise InputError("\n".join(self.failures))
