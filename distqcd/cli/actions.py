"""Quark actions by name, and the options that carry their parameters."""

from __future__ import annotations

import inspect
from typing import Any

import click

from distqcd.cli.options import Command, choice
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import HISQ, Asqtad, Staggered
from distqcd.dirac.twisted import TwistedDoublet, TwistedMass
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import InputError

ACTIONS: dict[str, type[DiracOperator]] = {
    "wilson": Wilson,
    "clover": Clover,
    "twisted-mass": TwistedMass,
    "twisted-doublet": TwistedDoublet,
    "staggered": Staggered,
    "asqtad": Asqtad,
    "hisq": HISQ,
    "gorkov": Gorkov,
}
_PARAMETERS = {
    "kappa": "The hopping parameter.",
    "mass": "The staggered mass; or a Wilson mass in place of --kappa, which divides M by 2 kappa.",
    "csw": "The standard clover coefficient, 1 at tree level. su2hmc's c_sw is twice this.",
    "mu": "The twisted mass.",
    "epsilon": "The doublet's splitting.",
    "u0": "The tadpole factor of asqtad.",
    "naik_epsilon": "HISQ's correction to the Naik term.",
    "chemical_potential": "In lattice units; su2hmc's mu.",
    "diquark": "The diquark source; su2hmc's jqq.",
}
Parameters = dict[str, float]


def _flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _numbers(
    _context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[float]:
    words = [word for text in given for word in text.split(",")]
    return [click.FLOAT(word, option) for word in words]


def action_options(command: Command) -> Command:
    """Add --action, and each parameter as a list of numbers."""
    for name, text in reversed(_PARAMETERS.items()):
        option = click.option(
            _flag(name), multiple=True, callback=_numbers, metavar="X[,X...]", help=text
        )
        command = option(command)
    return click.option("--action", required=True, type=choice(*ACTIONS))(command)


def parameter_sets(action: str, options: dict[str, Any]) -> list[Parameters]:
    """One set per quark: lists go in step, and a single value serves all."""
    given = {name: options[name] for name in _PARAMETERS if options[name]}
    accepted = inspect.signature(ACTIONS[action]).parameters
    for name in _PARAMETERS:
        if name in given and name not in accepted:
            raise InputError(f"{_flag(name)} is no parameter of the action {action}")
    for name in _PARAMETERS:
        if (
            name not in given
            and name in accepted
            and accepted[name].default is inspect.Parameter.empty
        ):
            raise InputError(f"the action {action} needs {_flag(name)}")
    if len(given.keys() & {"kappa", "mass"}) != 1:
        raise InputError(f"the action {action} needs either --kappa or --mass")
    count = max(map(len, given.values()))
    for name, values in given.items():
        if len(values) not in (1, count):
            raise InputError(f"{_flag(name)} needs one value or {count}, not {len(values)}")
    return [{name: values[k % len(values)] for name, values in given.items()} for k in range(count)]


def describe(parameters: Parameters) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in parameters.items())
