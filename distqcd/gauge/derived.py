"""Fields computed from links, which cannot outlive a change of those links."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Derived:
    def __init__(self) -> None:
        self._version = -1
        self._values: dict[Hashable, Any] = {}

    def get(self, version: int, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` returns for this version of the links, computed at most once."""
        if version != self._version:
            self._version, self._values = version, {}
        if key not in self._values:
            self._values[key] = build()
        value: T = self._values[key]
        return value
