"""Trace a Python function into a program, and print that as C or CUDA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import numpy as np

from distqcd.kernels.arguments import Parameters
from distqcd.kernels.binned import value_of
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import C_TYPES
from distqcd.kernels.numbers import Real
from distqcd.kernels.tape import Tape, tape

Target = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Domain:
    """What a kernel runs over: `rows` of `items`, for each column of a batch.

    `plane` is the distance between items that are neighbours in z. Stencils give it, so that the
    GPU can tile them.
    """

    rows: int
    items: int
    columns: int = 1
    plane: int = 0


class Thread:
    """A kernel function's first argument: its place in the domain, and its share of the sums."""

    def __init__(self, sums: int, numbers: int) -> None:
        self.row, self.item, self.column = Int("row"), Int("item"), Int("column")
        self.first_lane = Int("first_lane")
        self.sums = sums
        # In a fold: the numbers that hold this column's sums, and their values.
        self.numbers = [Real.named(f"sums[{i}]") for i in range(sums * numbers)]
        by_sum = [self.numbers[i * numbers : (i + 1) * numbers] for i in range(sums)]
        self.totals = [value_of(each).settled() if numbers > 1 else each[0] for each in by_sum]

    def add(self, values: Sequence[Real]) -> None:
        """Contribute to the sums over the domain, which are kept apart by column and row."""
        for value in values:
            tape().emit(f"sums[{self.sums}] = {value.name};")
            self.sums += 1


@dataclass(frozen=True)
class Variant:
    """What selects a program besides its arguments. `folds` is the count of sums it receives.

    A sum is held in this many `numbers`: one, or those of binned.py.
    """

    function: Callable[..., None]
    arithmetic: np.dtype[Any]
    lanes: int = 1
    width: int = 1
    folds: int = 0
    packs: bool = False
    streams: bool = False
    numbers: int = 1


@cache
def _prelude(name: str) -> str:
    return (files("distqcd.kernels") / "prelude" / f"{name}.h").read_text()


class Program:
    """A traced kernel, independent of the target when it has one lane."""

    def __init__(self, variant: Variant, tree: tuple[object, ...]) -> None:
        recorded = Tape(variant.lanes, variant.width, variant.packs, variant.streams)
        parameters = Parameters(variant.arithmetic)
        with recorded.recording():
            thread = Thread(variant.folds, variant.numbers)
            variant.function(thread, *parameters.traced(tree))
        self.variant, self.sums = variant, thread.sums
        self.record = np.dtype([("", dtype) for dtype in parameters.dtypes], align=True)
        self._members = " ".join(parameters.declarations)
        self._body = "\n".join(recorded.lines)

    def source(self, target: Target) -> str:
        variant = self.variant
        numbers = variant.numbers if self.sums else 1
        return "\n".join(
            [
                f"#define LANES {variant.lanes}\n#define WIDTH {variant.width}",
                f"#define SUMS {self.sums}\n#define FOLD {int(variant.folds > 0)}",
                f"typedef {C_TYPES[variant.arithmetic.name]} scalar;",
                f"#define SCALAR_BYTES {variant.arithmetic.itemsize}",
                f"#define STREAMS {int(variant.streams)}",
                f"#define NUMBERS {numbers}",
                _prelude(target),
                _prelude("simd" if variant.width > 1 else "scalar"),
                _prelude("common") + _prelude("binned") * (numbers > 1),
                f"typedef struct {{ {self._members} }} arguments;",
                "INLINE void body(const arguments* a, int row, int item, int column,"
                " int first_lane, real* sums) {",
                self._body,
                "}",
                _prelude(f"{target}_driver"),
            ]
        )
