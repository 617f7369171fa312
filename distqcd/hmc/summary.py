"""Means over a chain after its thermalisation, with errors by the Gamma method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from distqcd.hmc.history import Row
from distqcd.measure.statistics import estimate

FORMAT_VERSION = 1
_BOOKKEEPING = (
    "trajectory",
    "seconds",
    "thermalizing",
    "steps",
    "format_",
    "spectrum_",
    "reversal_",
)


def column(rows: Sequence[Row], name: str) -> tuple[list[int], list[float]]:
    """The trajectories that have it, and its values."""
    filled = [row for row in rows if row.get(name)]
    return [int(row["trajectory"]) for row in filled], [float(row[name]) for row in filled]


def _term(rows: Sequence[Row]) -> dict[str, float]:
    columns = {name: column(rows, name)[1] for name in ("force", "forces", "iterations", "seconds")}
    return {name: float(np.mean(values or np.nan)) for name, values in columns.items()}


@np.errstate(over="ignore", invalid="ignore")
def summarize(history: Sequence[Row], terms: Sequence[Row], thermalize: int) -> dict[str, Any]:
    """Costs are per trajectory, and include thermalisation until there is nothing else."""
    tuning = (int(row["trajectory"]) for row in history if row["thermalizing"] == "1")
    last_thermalizing = max([thermalize, *tuning])
    kept, kept_terms = (
        [row for row in rows if int(row["trajectory"]) > last_thermalizing]
        for rows in (history, terms)
    )
    names = [name for name in (kept[0] if kept else ()) if not name.startswith(_BOOKKEEPING)]
    samples = {name: values for name in names if (values := column(kept, name)[1])}
    if kept:
        samples["exp_minus_dH"] = np.exp(-np.array(samples["dH"])).tolist()
    timed = kept_terms or terms
    return {
        "format_version": FORMAT_VERSION,
        "trajectories": len(history),
        "measured": len(kept),
        "observables": {name: estimate(values) for name, values in samples.items()},
        "terms": {
            name: _term([row for row in timed if row["term"] == name])
            for name in dict.fromkeys(row["term"] for row in timed)
        },
    }
