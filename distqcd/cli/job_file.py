"""Job files, whose keys are a command's options, and options whose values are tables."""

from __future__ import annotations

import difflib
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from distqcd.cli import midout
from distqcd.errors import InputError

_LARGEST_BYTES = 1 << 24


class Listed(click.ParamType[list[Any]]):
    """Values with commas between them."""

    name = "list"

    def __init__(self, kind: click.ParamType[Any]) -> None:
        self._kind = kind

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[Any]:
        return [self._kind(word.strip(), param, ctx) for word in value.split(",") if word.strip()]


class Table(click.ParamType[dict[str, Any]]):
    """The options of `command`: a table in a job file, or "key=value key=value" as a flag."""

    name = "table"

    def __init__(self, command: click.Command) -> None:
        self.command = command

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> dict[str, Any]:
        where = f"the table {self.command.name}"
        try:
            if not isinstance(value, Mapping):
                value = {k: v for k, v in (word.split("=", 1) for word in shlex.split(value))}  # noqa: C416
        except ValueError:
            raise InputError(f"{where} takes words such as action=wilson, not {value!r}") from None
        defaults = as_defaults(value, self.command, where, ctx.command if ctx else None)
        try:
            return self.command.make_context(where, [], default_map=defaults).params
        except click.UsageError as error:
            raise InputError(f"in {where}: {error.format_message().replace('--', '')}") from None


def _by_key(command: click.Command) -> dict[str, click.Parameter]:
    return {p.opts[0].lstrip("-"): p for p in command.params if p.expose_value}


def _as_typed(value: object, parameter: click.Parameter) -> object:
    """A job file's value as it would stand on the command line, so that both are checked alike."""
    values = value if isinstance(value, list) else [value]
    words = [each if isinstance(each, Mapping) else str(each) for each in values]
    if parameter.multiple or parameter.nargs == -1:
        return words
    return words[0] if len(words) == 1 else ",".join(map(str, words))


def as_defaults(
    job: Mapping[str, Any], command: click.Command, where: str, outer: click.Command | None = None
) -> dict[str, object]:
    known, defaults = _by_key(command), dict[str, object]()
    for key, value in job.items():
        spelt = key.lower().replace("_", "-")
        if (parameter := known.get(spelt)) is None:
            (nearest,) = difflib.get_close_matches(key, known, 1, 0)
            misplaced = outer and spelt in _by_key(outer)
            hint = "it belongs above the first table" if misplaced else f"the nearest is {nearest}"
            raise InputError(f"{where} has the unknown key {key!r}; {hint}")
        values = value if isinstance(value, list) else [value]
        tables = sum(isinstance(each, Mapping) for each in values)
        allowed = isinstance(parameter.type, Table) and (parameter.multiple or len(values) == 1)
        if parameter.name in defaults or (tables and not allowed):
            raise InputError(f"{where} must give {key!r} exactly one value")
        defaults[str(parameter.name)] = _as_typed(value, parameter)
    return defaults


def read_job(path: Path, command: click.Command) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_BYTES + 1)
        if len(content) > _LARGEST_BYTES:
            raise InputError(f"the job file {path} is larger than {_LARGEST_BYTES >> 20} MiB")
        if "gauge" in _by_key(command) and midout.recognises(content):
            return midout.as_job(content, path)
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the job file {path}: {error.strerror}") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the job file {path} is not TOML in UTF-8: {error}") from None
