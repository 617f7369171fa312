"""How Python values become a kernel's arguments.

Arrays, floats, complex numbers and NumPy integers are passed at run time. Tuples and dataclasses
are searched for them. Everything else (functions, Python integers, strings, named tuples, None)
is compiled in and selects a variant.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from distqcd.kernels.integers import Int
from distqcd.kernels.memory import C_TYPES, Pointer
from distqcd.kernels.numbers import Complex, Real


@cache
def _traced_fields(kind: Any) -> tuple[str, ...] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


def _is_array(node: object) -> bool:
    return isinstance(node, np.ndarray) or hasattr(type(node), "__cuda_array_interface__")


def address_of(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


class _Flattened(NamedTuple):
    array_type: type
    members: list[int]
    values: list[int | float]
    signature: Hashable


class Arguments:
    """One call's run-time `values`, and the `signature` that says which variant they fit."""

    def __init__(self, tree: tuple[object, ...], array_type: type) -> None:
        self.tree = tree
        self.values: list[int | float] = []
        self._array_type = array_type
        self._seen: dict[int, int] = {}
        self._repeats = 0
        self.signature = self._flatten(tree)

    def _flatten(self, node: Any) -> Hashable:
        kind: type = type(node)
        if kind is tuple:
            return tuple(map(self._flatten, node))
        if (names := _traced_fields(kind)) is not None:
            return self._flatten_dataclass(node, names) if names else (kind,)
        if isinstance(node, float):
            self.values.append(node)
            return float
        if isinstance(node, np.integer):
            self.values.append(int(node))
            return kind
        if isinstance(node, complex):
            self.values += (node.real, node.imag)
            return complex
        if _is_array(node):
            self.values.append(self._address(node))
            return Pointer, node.dtype
        return kind, node

    def _flatten_dataclass(self, node: Any, names: tuple[str, ...]) -> Hashable:
        """An object that appears twice is passed once, so that its loads are shared.

        Being frozen, one without such repeats remembers its result, to make the next bind quicker.
        """
        seen = self._seen
        if id(node) in seen:
            self._repeats += 1
            return "again", seen[id(node)]
        seen[id(node)] = len(seen)
        first_member, first_value, repeats = len(seen), len(self.values), self._repeats
        known: _Flattened | None = vars(node).get("_flattened")
        if known and known.array_type is self._array_type and seen.keys().isdisjoint(known.members):
            seen.update(zip(known.members, itertools.count(first_member)))
            self.values += known.values
            return known.signature
        signature = type(node), *[self._flatten(getattr(node, name)) for name in names]
        if repeats == self._repeats:
            members, values = list(seen)[first_member:], self.values[first_value:]
            vars(node)["_flattened"] = _Flattened(self._array_type, members, values, signature)
        return signature

    def _address(self, array: Any) -> int:
        if not issubclass(type(array), self._array_type):
            raise TypeError("an array passed to a kernel is on another device")
        if not (array.flags.c_contiguous and array.dtype.isnative):
            raise TypeError("a kernel needs contiguous arrays in the machine's byte order")
        return address_of(array)


class Parameters:
    """The members of a kernel's argument struct, in the order of `Arguments.values`."""

    def __init__(self, arithmetic: np.dtype[Any]) -> None:
        self.arithmetic = arithmetic
        self.declarations: list[str] = []
        self.dtypes: list[np.dtype[Any]] = []
        self._seen: dict[int, object] = {}

    def _member(self, ctype: str, dtype: np.dtype[Any]) -> str:
        name = f"m{len(self.dtypes)}"
        self.declarations.append(f"{ctype} {name};")
        self.dtypes.append(dtype)
        return f"a->{name}"

    def _real(self) -> Real:
        return Real.named(f"splat({self._member('scalar', self.arithmetic)})")

    def traced(self, node: Any) -> Any:
        """A copy of `node` with every run-time value replaced by its traced stand-in."""
        if isinstance(node, np.integer):
            return Int(self._member(C_TYPES[node.dtype.name], node.dtype), node.itemsize == 8)
        if isinstance(node, float):
            return self._real()
        if isinstance(node, complex):
            return Complex(self._real(), self._real())
        if type(node) is tuple:
            return tuple(self.traced(child) for child in node)
        if (names := _traced_fields(node.__class__)) is not None:
            if id(node) not in self._seen:
                self._seen[id(node)] = type(node)(*(self.traced(getattr(node, n)) for n in names))
            return self._seen[id(node)]
        if _is_array(node):
            if node.dtype.name not in C_TYPES:
                raise TypeError(f"a kernel cannot take an array of {node.dtype}")
            name = self._member(C_TYPES[node.dtype.name] + "*", np.dtype(np.uintp))
            return Pointer(name, node.dtype)
        return node


def arrays_in(node: Any) -> list[Any]:
    """The arrays that a kernel given `node` can reach."""
    if _is_array(node):
        return [node]
    children = [getattr(node, name) for name in _traced_fields(node.__class__) or ()]
    return [
        array for child in (node if type(node) is tuple else children) for array in arrays_in(child)
    ]
