"""Results on standard output: tables for people, JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

from distqcd.comm import console
from distqcd.io.documents import plain
from distqcd.measure.statistics import Estimate


def with_error(estimate: Estimate, digits: int) -> str:
    value, error = estimate
    spread = f" +- {error:.{digits}f}" * bool(np.isfinite(error))
    return f"{value:.{digits}f}{spread}" if np.isfinite(value) else "none found"


def print_json(document: Mapping[str, Any]) -> None:
    console.print(json.dumps(plain(document)))


def print_table(columns: Mapping[str, Any], formats: str | list[str] = ".8g") -> None:
    console.print(tabulate(plain(columns), "keys", floatfmt=formats, missingval="-"), end="\n\n")
