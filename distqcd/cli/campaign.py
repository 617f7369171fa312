"""Measure many gauge files, skipping finished ones and carrying on past bad ones."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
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
from distqcd.io.results import Document, Results, file_stamp, printable


class UnfinishedError(ConvergenceError):
    """The `results` that a file did give are reported, but not stored as finished."""

    def __init__(self, cause: str, results: list[Document]) -> None:
        super().__init__(cause)
        self.results = results


def _kind(links: GaugeField) -> str:
    return (
        f"SU({links.colors}) on {show(links.lattice.shape)}" + ", open in time" * links.open_in_time
    )


def _require_alike(path: Path, kind: str, first: Document | None) -> None:
    if first and first["kind"] != kind:
        raise InputError(f"{path} is {kind}, but {first['file']} is {first['kind']}")


class Campaign:
    """`done` holds what is kept of each configuration, and `failures` why others are missing."""

    def __init__(
        self, options: dict[str, Any], placement: dict[str, Any], parameters: Document
    ) -> None:
        """It takes the `campaign_options` out of `options`."""
        self._files, self._out = options.pop("files"), options.pop("out")
        self._reading = {name: options.pop(name) for name in ("lattice", "verify")}
        self._reader = GaugeFiles(**self._reading, placement=placement)
        self._open = partial(Results, self._out, parameters, options.pop("replica"))
        self._first: Document | None = None
        self.done: list[Document] = []
        self.failures: list[str] = []

    def outline(self, run: DryRun) -> Outline:
        if self._out:
            require_creatable(self._open().folder / "part")
        first, *others = (run.links_in(path, self._reading["lattice"]) for path in self._files)
        for path, links in zip(self._files[1:], others, strict=True):
            _require_alike(path, _kind(links), {"file": self._files[0], "kind": _kind(first)})
        return first

    def _begin(self) -> Document | None:
        self._results = self._open()
        for path in (self._out, self._results.folder / "part"):
            require_writable(path)
        return next(iter(self._results.known.values()), None)

    def _stored(self, question: Callable[..., Any], *arguments: object) -> Any:
        return (
            communicator().on_root(lambda: question(self._results, *arguments))
            if self._out
            else None
        )

    def _stamp(self, path: Path) -> Document:
        return {"file": file_stamp(path), **self._reading}

    def _is_finished(self, results: Results, path: Path) -> bool:
        """Without reading the gauge file."""
        return (results.facts_of(path) or {}).get("stamp") == self._stamp(path)

    def _parts(
        self, path: Path, following: Path | None, measure: Callable[[Loaded], Any]
    ) -> Iterator[Document]:
        """The file's one part. If it is unfinished, its error follows it."""
        if self._stored(self._is_finished, path):
            yield self._stored(Results.stored, path)
            return
        stamp = communicator().on_root(lambda: self._stamp(path))
        loaded = self._reader.read(path, following)
        links = loaded.links
        _require_alike(path, _kind(links), self._first)
        facts = {
            "file": printable(path),
            "stamp": stamp,
            "kind": _kind(links),
            "checksum": hexadecimal(loaded.header.found_checksum),
            "plaquette": links.derived.get(links.version, "plaquette", links.plaquette),
        }
        earlier = self._stored(Results.with_same_links, path, facts)
        try:
            part = facts | {"results": earlier["results"] if earlier else measure(loaded)}
        except UnfinishedError as error:
            if error.results:
                self._first = self._first or facts
                yield facts | {"results": error.results}
            raise
        self._stored(Results.add, path, part)
        self._first = self._first or facts
        yield part

    def run(self, measure: Callable[[Loaded], Any], keep: Callable[[Document], Document]) -> None:
        """`keep` takes what the report needs from a part."""
        on_root, faults = communicator().on_root, defaultdict[str, list[str]](list)
        self._first = on_root(self._begin) if self._out else None
        files = on_root(lambda: list({path.absolute(): path for path in self._files}.values()))
        todo = self._stored(lambda results: [p for p in files if not self._is_finished(results, p)])
        todo = files if todo is None else todo
        if skipped := len(files) - len(todo):
            console.announce(f"{skipped} of {len(files)} files are finished already")
        following = dict(itertools.pairwise(todo))
        with console.progress(
            len(files), "configurations", unit="file", hidden=len(todo) < 2
        ) as bar:
            for path in files:
                try:
                    for part in self._parts(path, following.get(path), measure):
                        self.done.append(keep(part))
                except DistqcdError as error:
                    faults[str(error)].append(str(path))
                    if path in following:
                        console.announce(f"going on without {path}")
                except KeyboardInterrupt:
                    faults["interrupted"].append(str(path))
                    break
                bar.update()
        for cause, (first, *others) in faults.items():
            more = f" and {len(others)} more" * bool(others)
            self.failures.append(cause if first in cause else f"{first}{more}: {cause}")

    def gather(self, arrays: Callable[[Document], Document], shared: Mapping[str, Any]) -> None:
        try:
            self._stored(Results.gather, arrays, shared)
        except InputError as error:
            self.failures.append(str(error))

    def raise_failures(self) -> None:
        if self.failures:
            raise InputError("\n".join(self.failures))
