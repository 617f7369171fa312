"""Branches, loops and the variables that carry values out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from distqcd.kernels.integers import Index, Int
from distqcd.kernels.numbers import Real, Tensor, has_complex, reals, tensor
from distqcd.kernels.packed import Packed, narrowed
from distqcd.kernels.tape import tape


class Variable:
    """A number or tensor that can be reassigned inside `when` and `loop`."""

    def __init__(self, initial: Any) -> None:
        self._shape, self._complex = np.shape(initial), has_complex(initial)
        self._packed = all(isinstance(value, Packed) for value in np.ravel(initial))
        self._ctype = "unsigned" if self._packed else "real"
        self._names = [tape().declare(self._ctype, name) for name in self._parts(initial)]

    def _parts(self, values: Any) -> list[str]:
        if self._packed:
            return [value.word for value in np.ravel(narrowed(values))]
        return [part.name for part in reals(values, as_complex=self._complex)]

    def get(self) -> Any:
        copies = [tape().declare(f"{self._ctype} const", name) for name in self._names]
        if self._packed:
            return np.reshape(np.array(list(map(Packed.named, copies))), self._shape)
        return tensor(map(Real.named, copies), self._shape, as_complex=self._complex)

    def set(self, values: Any) -> None:
        for name, part in zip(self._names, self._parts(values), strict=True):
            tape().emit(f"{name} = {part};")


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


def summed(count: Index, initial: Any, term: Callable[[Int], Any]) -> Tensor:
    """initial + the sum of term(i) for i below `count`, with the term recorded once."""
    total = Variable(initial)
    with loop(count) as i:
        total.set(total.get() + term(i))
    result: Tensor = total.get()
    return result
