"""Branches, loops and the variables that carry values out of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from distqcd.kernels.integers import Index, Int
from distqcd.kernels.numbers import Real, has_complex, reals, tensor
from distqcd.kernels.tape import tape


class Variable:
    """A number or tensor that can be reassigned inside `when` and `loop`."""

    def __init__(self, initial: Any) -> None:
        self._shape, self._complex = np.shape(initial), has_complex(initial)
        parts = reals(initial, as_complex=self._complex)
        self._names = [tape().declare("real", part.name) for part in parts]

    def get(self) -> Any:
        copies = [Real.named(tape().declare("real const", name)) for name in self._names]
        return tensor(copies, self._shape, as_complex=self._complex)

    def set(self, values: Any) -> None:
        for name, part in zip(self._names, reals(values, as_complex=self._complex), strict=True):
            tape().emit(f"{name} = {part.name};")


def when(condition: Int) -> AbstractContextManager[None]:
    return tape().block(f"if ({condition})")


@contextmanager
def loop(count: Index) -> Iterator[Int]:
    """Record the body once and run it `count` times. Yields the counter."""
    counter = f"i{len(tape().lines)}"
    with tape().block(f"ROLLED for (int {counter} = 0; {counter} < {count}; {counter}++)"):
        yield Int(counter)


def break_if(condition: Int) -> None:
    tape().emit(f"if ({condition}) break;")


def return_if(condition: Int) -> None:
    tape().emit(f"if ({condition}) return;")
