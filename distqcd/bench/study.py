"""A scaling study's folder: its points, their results, and the tables made from them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from distqcd.bench.measurements import Result
from distqcd.bench.model import Model, Network
from distqcd.bench.scaling_point import Work, measure_point
from distqcd.comm.communicator import communicator
from distqcd.comm.console import announce
from distqcd.comm.grid import Extents, choose_grid, local_extents, parse_extents, show
from distqcd.errors import DistqcdError, InputError, NewerFormatError
from distqcd.io.atomic import require_writable
from distqcd.io.documents import write_csv, write_json

FORMAT_VERSION = 1
LADDERS = "strong", "weak"
# Between the points of a strong ladder, whose solves agree to their tolerance of 1e-10.
_AGREEMENT = 1e-7


class Point(NamedTuple):
    ladder: str
    lattice: Extents
    grid: Extents

    @property
    def ranks(self) -> int:
        return math.prod(self.grid)

    @property
    def local(self) -> Extents:
        return local_extents(self.lattice, self.grid)

    @property
    def name(self) -> str:
        return f"{self.ladder}-{self.ranks:04d}"

    def row(self, kind: str) -> Result:
        shapes = {"lattice": self.lattice, "grid": self.grid, "local_lattice": self.local}
        return {"ladder": self.ladder, "kind": kind, "ranks": self.ranks} | {
            k: show(v) for k, v in shapes.items()
        }


def _read(path: Path) -> dict[str, Any]:
    try:
        document = dict(json.loads(path.read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if document.pop("format_version", 0) > FORMAT_VERSION:
        raise NewerFormatError(f"{path} has a format version that needs a newer distqcd")
    return document


def _write(path: Path, document: dict[str, Any]) -> None:
    require_writable(path)
    write_json(path, {"format_version": FORMAT_VERSION, **document})


@dataclass(frozen=True)
class Study:
    """The strong ladder splits `lattice`, and the weak one repeats `local`.

    With `predict`, the model covers the powers of two up to that many ranks.
    """

    folder: Path
    lattice: str
    local: str
    ranks: list[int]
    ladders: list[str]
    work: Work
    predict: int
    network: Network

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "folder"}

    @staticmethod
    def load(folder: Path) -> Study:
        stored = _read(folder / "study.json")
        try:
            stored.update(work=Work(**stored["work"]), network=Network(**stored["network"]))
            return Study(folder, **stored)
        except (KeyError, TypeError):
            raise InputError(f"{folder / 'study.json'} is no scaling study") from None

    @staticmethod
    def begun_in(folder: Path) -> Study | None:
        """The study there, if it has a result."""
        return Study.load(folder) if any(folder.glob("points/*.json")) else None

    def continuing(self, old: Study) -> Study:
        """More ranks, another ladder or another network are welcome. Other work is not."""
        was, now = old._settings(), self._settings()
        for key in ("lattice", "local", "work"):
            if was[key] != now[key]:
                raise InputError(
                    f"the study in {self.folder} has {key} = {was[key]}: choose another --out"
                )
        ladders = [each for each in LADDERS if each in old.ladders + self.ladders]
        return replace(self, ranks=sorted({*old.ranks, *self.ranks}), ladders=ladders)

    def save(self) -> None:
        old, modelled = Study.begun_in(self.folder), attrgetter("predict", "network", "ladders")
        if old and modelled(old) != modelled(self):
            self._path("model").unlink(missing_ok=True)
        _write(self.folder / "study.json", self._settings())

    def point(self, ladder: str, ranks: int) -> Point:
        if ladder == "strong":
            lattice = parse_extents(self.lattice, "lattice")
            return Point(ladder, lattice, choose_grid(lattice, ranks))
        local = parse_extents(self.local, "local lattice")
        grid = choose_grid((2 * ranks,) * 4, ranks)
        lattice = parse_extents([n * cut for n, cut in zip(local, grid, strict=True)], "lattice")
        return Point(ladder, lattice, choose_grid(lattice, ranks, grid))

    def points(self) -> list[Point]:
        return [self.point(ladder, ranks) for ladder in self.ladders for ranks in self.ranks]

    def launches(self) -> dict[str, int]:
        """The ranks of each, by name."""
        return {point.name: point.ranks for point in self.points()} | (
            {"model": 1} if self.predict else {}
        )

    def _path(self, name: str) -> Path:
        return self.folder / "points" / f"{name}.json"

    def missing(self) -> dict[str, int]:
        return {
            name: ranks for name, ranks in self.launches().items() if not self._path(name).exists()
        }

    def _predictions(self) -> Iterator[Result]:
        model = Model(self.work, self.network)
        for ladder in self.ladders:
            for ranks in (1 << k for k in range(self.predict.bit_length())):
                # Some counts fit no grid, and the smallest may not fit in memory.
                try:
                    point = self.point(ladder, ranks)
                    yield point.row("prediction") | model.predict(point.local, point.grid)
                except (DistqcdError, MemoryError) as error:
                    announce(f"no {ladder} prediction for {ranks} ranks: {error}")

    def measure(self, name: str) -> None:
        """One of `launches`. Collective."""
        comm = communicator()
        if self.launches().get(name) != comm.size:
            raise InputError(f"the study in {self.folder} has no point {name} on {comm.size} ranks")
        comm.on_root(lambda: require_writable(self._path(name)))
        rows = list(self._predictions()) if name == "model" else []
        for point in self.points():
            if point.name == name:
                work = replace(self.work, placement=self.work.placement | {"grid": point.grid})
                rows.append(point.row("measured") | measure_point(work, show(point.lattice)))
        comm.on_root(lambda: _write(self._path(name), {"rows": rows}))

    def collect(self) -> dict[str, Any]:
        """Write scaling.json and scaling.csv from the points that are there."""
        missing = self.missing()
        stored = [
            row
            for name in self.launches()
            if name not in missing
            for row in _read(self._path(name))["rows"]
        ]
        rows = [
            row
            for ladder in self.ladders
            for row in _compared([r for r in stored if r["ladder"] == ladder])
        ]
        if len(devices := sorted({row["device"] for row in rows})) > 1:
            raise InputError(
                f"the points in {self.folder / 'points'} ran on different devices,"
                f" {' and '.join(devices)}: delete those of one kind, and run the study again"
            )
        document = {**self._settings(), "points": rows, "missing": list(missing)}
        _write(self.folder / "scaling.json", document)
        flat = [
            {**{k: v for k, v in row.items() if k != "machine"}, "format_version": FORMAT_VERSION}
            for row in rows
        ]
        write_csv(
            self.folder / "scaling.csv", list(dict.fromkeys(k for row in flat for k in row)), flat
        )
        return {"format_version": FORMAT_VERSION, **document}


def _compared(rows: list[Result]) -> Iterator[Result]:
    """One ladder against its first measured point. A weak ladder's solves compare per iteration."""
    base = next((row for row in rows if row["kind"] == "measured"), None)
    if base is None:
        return
    volume = math.prod(parse_extents(base["lattice"], "lattice"))
    for row in rows:
        strong, growth = row["ladder"] == "strong", row["ranks"] / base["ranks"]
        if row["kind"] == "prediction":
            row["solve_seconds"] = row["iteration_seconds"] * base["iterations"]
        else:
            row["iteration_seconds"] = row["solve_seconds"] / row["iterations"]
            answers = ("plaquette", "solution_norm") if strong else ()
            row["correct"] = all(math.isclose(row[k], base[k], rel_tol=_AGREEMENT) for k in answers)
            if strong and "trajectory_dH" in row:
                gap = abs(row["trajectory_dH"] - base["trajectory_dH"])
                row["correct"] &= gap < max(1e-3, volume * _AGREEMENT / 10)
        timed = {
            "hop": "hop_seconds",
            "solve": "solve_seconds" if strong else "iteration_seconds",
            "trajectory": "trajectory_seconds",
        }
        for name, key in timed.items():
            if key in row:
                row[f"{name}_speedup"] = base[key] / row[key] * (1 if strong else growth)
                row[f"{name}_efficiency"] = row[f"{name}_speedup"] / growth
        yield row | {"gpu_hours_per_solve": row["ranks"] * row["solve_seconds"] / 3600}
