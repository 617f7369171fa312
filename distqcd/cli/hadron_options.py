"""The options of `spectrum` that choose sources, sinks and channels."""

from __future__ import annotations

import re
from typing import Any

import click

from distqcd.cli.options import choice, options_from
from distqcd.errors import InputError
from distqcd.gauge.projected_smearing import APE
from distqcd.measure.kinematics import ORIGIN
from distqcd.measure.spectroscopy import SINKS, SOURCES, Spectroscopy

_COUNT = click.IntRange(1, 10_000)
_OPTIONS: dict[str, dict[str, Any]] = {
    "source": {"type": choice(*SOURCES), "default": "point", "help": "A wall is in Coulomb gauge."},
    "position": {
        "metavar": "X,Y,Z,T|random",
        "help": "[default: the origin, or random for several]",
    },
    "sources": {"type": _COUNT, "default": 1, "help": "Per configuration. They are averaged."},
    "seed": {"type": click.IntRange(0, 2**63), "help": "For positions and noise.  [default: 0]"},
    "smear-width": {"type": float, "help": "Smear the sources, as Chroma's wvf_param."},
    "smear-steps": {"type": _COUNT, "help": "[default: 3 width^2]"},
    "ape-alpha": {"type": float, "help": "APE-smear the links in that smearing."},
    "ape-steps": {"type": _COUNT, "help": "[default: 1]"},
    "sink": {"type": choice(*SINKS), "default": "point"},
    "momentum": {"multiple": True, "metavar": "NX,NY,NZ", "help": "Besides zero. Repeat for more."},
    "gammas": {"multiple": True, "metavar": "SINK,SOURCE", "help": "Another meson, as gtg5,g5."},
    "unequal-masses": {"is_flag": True, "help": "Also pair each quark with those before it."},
}
hadron_options = options_from(_OPTIONS)


def _groups(texts: tuple[str, ...], size: int, what: str, kind: Any) -> tuple[Any, ...]:
    """A job file's list may hold the groups, or the members of one."""
    words = re.findall(r"[^\s,\[\]'\"]+", " ".join(texts).lower())
    try:
        return tuple(zip(*[map(kind, words)] * size, strict=True))
    except ValueError:
        members = "whole numbers" if kind is int else "names"
        raise InputError(
            f"{what} is {size} {members} with commas, not {' '.join(texts)!r}"
        ) from None


def spectroscopy(options: dict[str, Any]) -> Spectroscopy:
    position, alpha = options["position"], options["ape_alpha"]
    if position is None:
        position = ORIGIN if options["sources"] == 1 else None
    elif position.strip().lower() == "random":
        position = None
    else:
        position = sum(_groups((position,), 4, "a position", int), ()) or (-1,)
    if options["ape_steps"] and alpha is None:
        raise InputError("--ape-steps needs --ape-alpha")
    return Spectroscopy(
        source=options["source"],
        position=position,
        sources=options["sources"],
        seed=options["seed"] or 0,
        width=options["smear_width"],
        steps=options["smear_steps"],
        ape=None if alpha is None else APE(alpha, options["ape_steps"] or 1, "xyz"),
        sink=options["sink"],
        momenta=_groups(options["momentum"], 3, "a momentum", int),
        gammas=_groups(options["gammas"], 2, "a pair of gammas", str),
        unequal=options["unequal_masses"],
    )
