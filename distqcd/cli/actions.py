"""Quark actions by name, and the options that carry their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import InputError
from distqcd.gauge.field import GaugeField

ACTIONS: dict[str, type[DiracOperator]] = {"wilson": Wilson, "clover": Clover}


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def operator_factory(action: str, given: dict[str, Any]) -> Callable[[GaugeField], DiracOperator]:
    """The action's constructor with its parameters, which must be exactly those it takes."""
    _links, *accepted = inspect.signature(ACTIONS[action]).parameters.values()
    for name in given.keys() - {parameter.name for parameter in accepted}:
        raise InputError(f"{flag(name)} is no parameter of the action {action}")
    for parameter in accepted:
        if parameter.default is parameter.empty and parameter.name not in given:
            raise InputError(f"the action {action} needs {flag(parameter.name)}")
    return partial(ACTIONS[action], **given)
