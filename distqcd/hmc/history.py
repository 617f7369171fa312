"""A chain's CSV files, which grow by a few rows per trajectory. Only one rank uses them."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distqcd.errors import InputError
from distqcd.io.atomic import sync, writing
from distqcd.io.documents import write_csv

FORMAT_VERSION = 1
# It ends each row, so a row that lacks it was cut short.
_VERSION = "format_version"
Row = Mapping[str, Any]


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: list[str] = []

    def rows(self) -> list[Row]:
        """The whole ones."""
        try:
            with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
                rows = list(csv.DictReader(file))
        except FileNotFoundError:
            return []
        except (OSError, csv.Error) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None
        whole: list[Row] = [
            row
            for row in rows
            if None not in row
            and all((row.get(key) or "").isdecimal() for key in (_VERSION, "trajectory"))
        ]
        if any(int(row[_VERSION]) > FORMAT_VERSION for row in whole):
            raise InputError(f"{self.path} has a format version that needs a newer distqcd")
        return whole

    def until(self, trajectory: int) -> list[Row]:
        return [row for row in self.rows() if int(row["trajectory"]) <= trajectory]

    def rewrite(self, rows: Sequence[Row]) -> None:
        names = dict.fromkeys(name for row in rows for name in row if name != _VERSION)
        self._columns = [*names, _VERSION]
        write_csv(self.path, self._columns, rows)

    def append(self, rows: Sequence[Row]) -> None:
        """New keys become new columns."""
        rows = [{**row, _VERSION: FORMAT_VERSION} for row in rows]
        if any(row.keys() - self._columns for row in rows):
            self.rewrite([*self.rows(), *rows])
            return
        with writing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerows(rows)

    def sync(self) -> None:
        with writing(self.path):
            sync(self.path)
