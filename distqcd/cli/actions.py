"""Quark actions by name, and the options that carry their parameters."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import click

from distqcd.cli.options import Command, choice
from distqcd.dirac.boundary import boundary_phases
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import HISQ, Asqtad, Staggered
from distqcd.dirac.twisted import TwistedDoublet, TwistedMass
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import InputError
from distqcd.gauge.stout import Stout

ACTIONS: dict[str, type[DiracOperator]] = {
    kind.action: kind
    for kind in (Wilson, Clover, TwistedMass, TwistedDoublet, Staggered, Asqtad, HISQ, Gorkov)
}
_PARAMETERS = {
    "kappa": "The hopping parameter.",
    "mass": "The staggered mass; or a Wilson mass in place of --kappa, which divides M by 2 kappa.",
    "csw": "The standard clover coefficient, 1 at tree level. su2hmc's c_sw is twice this.",
    "xi0": "The bare gauge anisotropy.",
    "nu": "The bare speed of light of anisotropic quarks.",
    "csw_t": "Their clover coefficient in time.  [default: --csw]",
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


def operator_maker(action: str, options: dict[str, Any]) -> partial[DiracOperator]:
    """It takes the links and one of `parameter_sets`."""
    rho, steps = options["stout_rho"], options["stout_steps"]
    if rho is None and steps is not None:
        raise InputError("--stout-steps needs --stout-rho")
    smearing = None if rho is None else Stout(rho, steps or 1)
    return partial(
        ACTIONS[action], boundary=boundary_phases(options["boundary"]), smearing=smearing
    )


def action_options(command: Command) -> Command:
    """Add --action, each parameter as a list of numbers, the boundary and the smearing."""
    for shared in (
        click.option("--stout-steps", type=click.IntRange(1), help="[default: 1]"),
        click.option("--stout-rho", type=float, help="Smear the links under the quarks."),
        click.option(
            "--boundary",
            default="antiperiodic",
            help="antiperiodic (in time), periodic, or four phases: 1,1,0.6+0.8j,-1.",
        ),
    ):
        command = shared(command)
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
        raise InputError(
            f"the action {action} needs either --kappa or --mass" + ", not both" * ("mass" in given)
        )
    count = max(map(len, given.values()))
    for name, values in given.items():
        if len(values) not in (1, count):
            raise InputError(f"{_flag(name)} needs one value or {count}, not {len(values)}")
    return [{name: values[k % len(values)] for name, values in given.items()} for k in range(count)]


def describe(parameters: Parameters) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in parameters.items())
