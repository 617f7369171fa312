"""Fields computed from links, which cannot outlive a change of those links."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Derived:
    """With a `limit`, only that many of the latest values are kept."""

    def __init__(self, limit: int | None = None) -> None:
        self._version, self._limit = -1, limit
        self._values: dict[Hashable, Any] = {}

    def holds(self, version: int, key: Hashable) -> bool:
        return version == self._version and key in self._values

    def get(self, version: int, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` returns for this version of the links."""
        if version != self._version:
            self._version, self._values = version, {}
        if key not in self._values:
            if len(self._values) == self._limit:
                del self._values[next(iter(self._values))]
            self._values[key] = build()
        value: T = self._values[key]
        return value
