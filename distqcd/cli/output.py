"""Results on standard output: tables for people, JSON for programs."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from distqcd.comm import console
from distqcd.io.writing import writing


def _plain(value: Any) -> Any:
    """JSON has no NaN, so that becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(document: Mapping[str, Any]) -> None:
    console.print(json.dumps(_plain(document)))


def print_table(columns: Mapping[str, Any], formats: str | list[str] = ".8g") -> None:
    console.print(tabulate(_plain(columns), "keys", floatfmt=formats, missingval="-"), end="\n\n")


def require_writable(path: Path) -> None:
    """Make the folder of `path` and try it, to find a fault before the work. Not collective."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
            pass
