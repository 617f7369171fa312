"""Prepared work: kernels and exchanges that run in order, any number of times."""

from __future__ import annotations

from dataclasses import dataclass, replace

from distqcd.kernels.device import Call
from distqcd.kernels.memory import Array


@dataclass(frozen=True)
class Step:
    """`partials` are the sums of its last kernel, by parity and by interior and exterior.

    One that `needs_host` makes MPI calls, so it cannot be replayed as a graph.
    """

    calls: tuple[Call, ...] = ()
    partials: tuple[Array, ...] = ()
    needs_host: bool = False

    def __call__(self) -> None:
        for call in self.calls:
            call()

    def __add__(self, later: Step) -> Step:
        return Step(self.calls + later.calls, later.partials, self.needs_host or later.needs_host)

    def __or__(self, beside: Step) -> Step:
        """Both steps, as two parts of one sum."""
        return replace(self + beside, partials=self.partials + beside.partials)
