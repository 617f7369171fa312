"""Traced loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.kernels.integers import Index, Int, integer
from distqcd.kernels.numbers import Real
from distqcd.kernels.packed import widened_half, word_of
from distqcd.kernels.tape import tape

# A NumPy or CuPy array on the host, which the kernel receives as a Pointer.
Array = Any
C_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "int64",
}
_MEMBERS = "xyzw"


class Pointer:
    """An address in an array. Stored numbers are converted to and from the kernel's arithmetic."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self.name, self.dtype, self.ctype = name, dtype, C_TYPES[dtype.name]

    def _derived(self, expression: str) -> Pointer:
        return Pointer(tape().let(f"{self.ctype}*", expression), self.dtype)

    def __add__(self, offset: Index) -> Pointer:
        return self._derived(f"{self.name} + {offset}")

    def replaced_if(self, condition: Int, other: Pointer) -> Pointer:
        return self._derived(f"{condition} ? {other.name} : {self.name}")

    def __getitem__(self, index: Index) -> Any:
        """One element: an Int, or a Real that is the same in every lane."""
        element = f"{self.name}[{index}]"
        if self.dtype.kind == "f":
            return Real.let(f"splat({element})", reads_memory=True)
        return Int(tape().let(self.ctype, element, reads_memory=True), self.dtype.itemsize == 8)

    def __setitem__(self, index: Index, value: Real | float) -> None:
        (self + index).store(0, [Real.of(value)])

    def read_if(self, condition: Int, index: Index, otherwise: int) -> Int:
        return integer(f"{condition} ? {self.name}[{index}] : {otherwise}")

    def is_zero(self, index: Index) -> Int:
        return Int(tape().let("int", f"{self.name}[{index}] == 0", reads_memory=True))

    def _packet(self, count: int) -> str:
        return f"uint{count // 2}" if self.ctype == "half" else f"{self.ctype}{count}"

    def load(self, offset: int, count: int, *, once: bool = False) -> list[Real]:
        """`count` adjacent numbers in one access; in a SIMD kernel, one number per lane.

        `once` says that no other site needs them, so that they need not stay in the cache.
        """
        address = f"{self.name} + {offset}"
        if count == 1:
            return [Real.let(f"load_{self.ctype}({address})", reads_memory=True)]
        ctype, load = self._packet(count), "LOAD_ONCE" if once else "LOAD"
        packet = tape().let(ctype, f"{load}({ctype}, {address})", reads_memory=True)
        if self.ctype == "half":
            words = _MEMBERS[: count // 2]
            return [widened_half(f"{packet}.{m}", end) for m in words for end in ("low", "high")]
        return [Real.let(f"{packet}.{member}") for member in _MEMBERS[:count]]

    def store(self, offset: int, values: Sequence[Real]) -> None:
        address, names = f"{self.name} + {offset}", [value.name for value in values]
        if len(names) == 1:
            tape().store(f"store_{self.ctype}({address}, {names[0]});")
            return
        ctype = self._packet(len(names))
        if self.ctype == "half":
            members = list(map(word_of, values[::2], values[1::2]))
        else:
            members = [f"({self.ctype}){name}" for name in names]
        packet = tape().declare(f"{ctype} const", "{" + ", ".join(members) + "}")
        tape().store(f"STORE({ctype}, {address}, {packet});")


def swap_lanes(value: Real, bits: Int) -> Real:
    """Lane l takes the value of lane l ^ bits."""
    return Real.let(f"swap_lanes({value.name}, {bits})")


def uniforms(key: Int, step: Int, draw: Index, site: Int, lane_sites: Pointer) -> list[Real]:
    """Four numbers in (0, 1) that depend only on key, step, draw and site + lane_sites[lane]."""
    block = tape().let("real4", f"uniforms({key}, {step}, {draw}, {site}, {lane_sites.name})")
    return [Real.let(f"{block}.v[{i}]") for i in range(4)]


def pointer_at(address: Int, dtype: npt.DTypeLike) -> Pointer:
    ctype = C_TYPES[np.dtype(dtype).name]
    return Pointer(tape().let(f"{ctype}*", f"({ctype}*){address}"), np.dtype(dtype))


def advance(counter: Pointer) -> Int:
    """Add one to a 64-bit counter that only this thread uses, and return it."""
    return Int(tape().declare("int64 const", f"++*{counter.name}"), wide=True)


def fence() -> None:
    """Other processes see this thread's earlier stores before its later ones."""
    tape().store("FENCE();")


def raise_flag(flag: Pointer, epoch: Int) -> None:
    tape().store(f"*(volatile int64*){flag.name} = {epoch};")


def await_flag(flag: Pointer, epoch: Int) -> None:
    """Wait until another process has raised the flag, and see what it stored before."""
    tape().store(f"while (*(volatile int64*){flag.name} < {epoch}) PAUSE();")
    fence()
