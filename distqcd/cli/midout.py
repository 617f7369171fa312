"""su2hmc's input file as a job: twelve numbers, and then text that is ignored."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from distqcd.comm.console import announce
from distqcd.errors import InputError

_NAMES = "dt beta kappa jqq c_sw mu unused steps trajectories start save resume".split()  # noqa: SIM905


def recognises(content: bytes) -> bool:
    return bool(
        re.match(r"\s*[-+]?[\d.][-+\d.eE]*\s+[-+\d.]", content.decode("utf-8-sig", "replace"))
    )


def _configuration(folder: Path, given: dict[str, float]) -> Path:
    name = "config.b{:03.0f}k{:04.0f}mu{:04.0f}j{:03.0f}".format(
        100 * given["beta"], 1e4 * given["kappa"], 1e3 * given["mu"], 1e3 * given["jqq"]
    )
    name += f"c{100 * given['c_sw']:03.0f}" * bool(given["c_sw"]) + f"s*t*.{given['resume']:06.0f}"
    if len(found := list(folder.glob(name))) != 1:
        raise InputError(f"midout resumes from {folder / name}, but {len(found)} files match that")
    return found[0]


def as_job(content: bytes, path: Path) -> dict[str, Any]:
    try:
        words = content.decode("utf-8-sig", "replace").split()[: len(_NAMES)]
        given = dict(zip(_NAMES, map(float, words), strict=True))
        steps, trajectories, save = (int(given[k]) for k in ("steps", "trajectories", "save"))
    except (ValueError, OverflowError):
        raise InputError(
            f"{path} looks like su2hmc's midout, which needs these 12 numbers: {', '.join(_NAMES)}"
        ) from None
    if given["c_sw"]:
        announce(
            f"su2hmc's c_sw of {given['c_sw']:g} is a standard csw of {given['c_sw'] / 2:g}. If"
            " this midout is older than su2hmc's clover term, set its fifth number to 0"
        )
    quarks = {
        "action": "gorkov",
        "kappa": given["kappa"],
        "chemical_potential": given["mu"],
        "diquark": given["jqq"],
        "csw": given["c_sw"] / 2,
    }
    job = {
        "colors": 2,
        "trajectories": trajectories,
        "length": given["dt"] * steps,
        "steps": steps,
        "integrator": "omelyan",
        "start": "hot" if given["start"] > 0 else "cold",
        "save_every": save,
        "gauge": {"action": "wilson", "beta": given["beta"]},
        "quarks": [quarks] * bool(given["kappa"]),
    }
    if given["resume"]:
        return job | {"start": _configuration(path.parent, given), "thermalize": 0}
    if given["start"] < 0:
        raise InputError(f"{path} asks for a start from a file, but its last number names none")
    return job
