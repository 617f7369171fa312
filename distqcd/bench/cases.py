"""The named benchmark cases."""

from __future__ import annotations

import difflib
import fnmatch
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from distqcd.bench.measurements import Bench, MakeOperator, Result, hop, propagator, sweep
from distqcd.comm.placement import Placement
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import InputError
from distqcd.fields.precision import Precision

_LARGE, _SMALL = "32x32x32x32", "8x8x8x8"


class Case(NamedTuple):
    lattice: str
    measure: Callable[[Bench, str], Result]


def _clover(kappa: float) -> MakeOperator:
    return partial(Clover, kappa=kappa, csw=1.769)


# With the conventional count of floating-point operations per site.
_HOPS = {
    "wilson": partial(hop, make=partial(Wilson, kappa=0.12), flops=1320),
    "clover": partial(hop, make=partial(Clover, kappa=0.12, csw=1.0), flops=1824),
}


def _halo(transport: str, columns: int) -> Case:
    options = {"transport": transport, "self_exchange": "xyzt"}
    return Case(
        _LARGE, partial(_HOPS["wilson"], precision=Precision.SINGLE, columns=columns, **options)
    )


def _cases() -> Iterator[tuple[str, Case]]:
    for (name, measure), columns, precision in itertools.product(_HOPS.items(), (1, 12), Precision):
        case = Case(_LARGE, partial(measure, precision=precision, columns=columns))
        yield f"hop-{name}-{precision.value}-{columns}", case
    for name, lattice, kappa, columns_solved in (
        ("24x48", "24x24x24x48", 0.1342, None),
        ("24x48-light", "24x24x24x48", 0.1348, None),
        ("24x48-single", "24x24x24x48", 0.1342, 1),
        ("32x64", "32x32x32x64", 0.1342, None),
        ("8", _SMALL, 0.1342, None),
        ("8-single", _SMALL, 0.1342, 1),
    ):
        solve = partial(propagator, make=_clover(kappa), columns=columns_solved)
        yield f"solve-clover-{name}", Case(lattice, solve)
    yield "halo-staged-32", _halo("staged", 1)
    yield "halo-mpi-32", _halo("mpi", 1)
    yield "halo-mpi-32-12", _halo("mpi", 12)
    yield "sweep-heatbath", Case(_LARGE, partial(sweep, reflecting=False))
    yield "sweep-overrelax", Case(_LARGE, partial(sweep, reflecting=True))


CASES = dict(_cases())


def matching(patterns: Sequence[str]) -> list[str]:
    names: list[str] = []
    for pattern in patterns:
        if not (found := fnmatch.filter(CASES, pattern)):
            (nearest,) = difflib.get_close_matches(pattern, CASES, 1, 0)
            raise InputError(f"there is no case {pattern!r}; the nearest is {nearest}")
        names += found
    return list(dict.fromkeys(names))


def default_cases(placement: Placement) -> dict[str, Case]:
    """On a GPU, all that its MPI allows. On a CPU, those that make sense on a small lattice."""
    if placement.device.kind == "gpu":
        direct = placement.transport == "mpi"
        return {name: case for name, case in CASES.items() if direct or "halo-mpi" not in name}
    return {
        name: case._replace(lattice=_SMALL)
        for name, case in CASES.items()
        if case.lattice == _SMALL or name.startswith(("hop-", "sweep-"))
    }
