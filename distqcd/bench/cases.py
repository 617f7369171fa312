"""The named benchmark cases."""

from __future__ import annotations

import difflib
import fnmatch
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from distqcd.bench.analysis import GAUGE_TASKS, QUARK_TASKS, read_file, timed
from distqcd.bench.dynamics import gauge_force, quark_force, trajectory
from distqcd.bench.light_quarks import accelerated
from distqcd.bench.measurements import (
    Bench,
    Result,
    fatten,
    hop,
    hop_with_breakdown,
    propagator,
)
from distqcd.comm.placement import Placement
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.staggered import HISQ, Asqtad, Staggered
from distqcd.dirac.twisted import TwistedDoublet, TwistedMass
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.gauge.action import GaugeAction
from distqcd.hmc.quarks import Quarks

_LARGE, _SMALL = "32x32x32x32", "8x8x8x8"


class Case(NamedTuple):
    lattice: str
    measure: Callable[[Bench, str], Result]


DOUBLET = partial(TwistedDoublet, kappa=0.1342, mu=0.05, epsilon=0.03)
_GORKOV = partial(Gorkov, kappa=0.168, chemical_potential=0.5, diquark=0.04)
_CLOVER = partial(Clover, kappa=0.1342, csw=1.769)
# With the conventional count of floating-point operations per site.
WILSON_HOP: dict[str, Any] = {"make": partial(Wilson, kappa=0.12), "flops": 1320}
_HOPS = {
    "wilson": partial(hop, **WILSON_HOP),
    "clover": partial(hop, make=partial(Clover, kappa=0.12, csw=1.0), flops=1824),
    "doublet": partial(hop, make=DOUBLET, flops=2880),
    "hisq": partial(hop, make=partial(HISQ, mass=0.5), flops=1146),
}
_FP32_HOPS = {
    "su2": partial(hop, make=partial(Wilson, kappa=0.12), flops=624, colors=2),
    "gorkov": partial(hop, make=_GORKOV, flops=1344, colors=2),
    "temporal": partial(hop, **WILSON_HOP, temporal=True),
}
_MEDIUM, _SIXTEEN = "24x24x24x48", "16x16x16x16"
_SOLVES: dict[str, tuple[str, dict[str, Any]]] = {
    "clover-24x48": (_MEDIUM, {"make": _CLOVER}),
    "clover-24x48-light": (_MEDIUM, {"make": partial(_CLOVER, kappa=0.1348)}),
    "clover-24x48-single": (_MEDIUM, {"make": _CLOVER, "columns": 1}),
    "clover-32x64": ("32x32x32x64", {"make": _CLOVER}),
    "clover-16": (_SIXTEEN, {"make": _CLOVER}),
    "clover-16-direct": (
        _SIXTEEN,
        {"make": _CLOVER, "transport": "direct", "self_exchange": "xyzt"},
    ),
    "clover-8": (_SMALL, {"make": _CLOVER}),
    "clover-8-single": (_SMALL, {"make": _CLOVER, "columns": 1}),
}
# On one field each.
_OTHER_SOLVES: dict[str, dict[str, Any]] = {
    "wilson": {"make": partial(Wilson, kappa=0.155)},
    "twisted": {"make": partial(TwistedMass, kappa=0.157, mu=0.02)},
    "twisted-clover": {"make": partial(TwistedMass, kappa=0.1352, mu=0.02, csw=1.769)},
    "doublet": {"make": partial(DOUBLET, kappa=0.157)},
    "staggered": {"make": partial(Staggered, mass=0.01)},
    "asqtad": {"make": partial(Asqtad, mass=0.01, u0=0.878)},
    "hisq": {"make": partial(HISQ, mass=0.01)},
    "gorkov": {"make": partial(_GORKOV, kappa=0.14, chemical_potential=0.2), "colors": 2},
}
_LIGHT = partial(_CLOVER, kappa=0.1348)
_LIGHT_SOLVES: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"multigrid-clover-24x48-{kappa}": (
            _MEDIUM,
            {"make": partial(_CLOVER, kappa=kappa), "compare": True},
        )
        for kappa in (0.1333, 0.1342, 0.1348)
    },
    "multigrid-clover-24x48-light": (_MEDIUM, {"make": _LIGHT, "seeds": (1, 2, 3)}),
    "multigrid-twisted-clover-24x48": (
        _MEDIUM,
        {"make": partial(TwistedMass, kappa=0.1352, mu=0.002, csw=1.769)},
    ),
    "deflation-hisq-24x48": (
        _MEDIUM,
        {"make": partial(HISQ, mass=0.005), "method": "deflation", "compare": True},
    ),
    "multigrid-clover-32x64": ("32x32x32x64", {"make": _LIGHT}),
}

_HISQ_SEA = ((2, 0.02, 0.0, (0.1,)), (1, 0.1, 0.0, ()), (1, 0.635, -0.2308, ()))
SHORT_TRAJECTORY: dict[str, Any] = {
    "gauge": GaugeAction(beta=5.7),
    "length": 0.05,
    "steps": 5,
    "integrator": "force-gradient",
}
_TRAJECTORIES: dict[str, tuple[str, dict[str, Any]]] = {
    "clover-24x48": (
        _MEDIUM,
        {**SHORT_TRAJECTORY, "sea": lambda links: [Quarks(_CLOVER(links))], "sweeps": 300},
    ),
    "hisq-16": (
        _SIXTEEN,
        {
            "gauge": GaugeAction("milc-hisq", beta=6.0, u0=0.864, flavors=4),
            "sea": lambda links: [
                Quarks(HISQ(links, mass=mass, naik_epsilon=naik), flavors=flavors, hasenbusch=split)
                for flavors, mass, naik, split in _HISQ_SEA
            ],
        },
    ),
    "gorkov-16": (
        _SIXTEEN,
        {
            "gauge": GaugeAction(beta=2.1),
            "sea": lambda links: [Quarks(_GORKOV(links, kappa=0.14, chemical_potential=0.2))],
            "colors": 2,
        },
    ),
}


def _halo(transport: str, columns: int, lattice: str = _LARGE) -> Case:
    options = {**WILSON_HOP, "precision": Precision.SINGLE, "columns": columns}
    return Case(
        lattice, partial(hop_with_breakdown, self_exchange="xyzt", transport=transport, **options)
    )


def _cases() -> Iterator[tuple[str, Case]]:
    for name, measure in (_HOPS | _FP32_HOPS).items():
        precisions = list(Precision) if name in _HOPS else [Precision.SINGLE]
        for columns, precision in itertools.product((1, 12), precisions):
            case = Case(_LARGE, partial(measure, precision=precision, columns=columns))
            yield f"hop-{name}-{precision.value}-{columns}", case
    for name, (lattice, options) in _SOLVES.items():
        yield f"solve-{name}", Case(lattice, partial(propagator, seeds=(1, 2, 3), **options))
    for name, options in _OTHER_SOLVES.items():
        yield f"solve-{name}-24x48", Case(_MEDIUM, partial(propagator, seeds=(1,), **options))
    for name, (lattice, options) in _LIGHT_SOLVES.items():
        yield name, Case(lattice, partial(accelerated, **{"method": "multigrid", **options}))
    yield "halo-staged-32", _halo("staged", 1)
    yield "halo-mpi-32", _halo("mpi", 1)
    yield "halo-mpi-32-12", _halo("mpi", 12)
    yield "halo-direct-32", _halo("direct", 1)
    yield "halo-direct-16", _halo("direct", 1, _SIXTEEN)
    yield "fatten-asqtad", Case(_LARGE, partial(fatten, make=partial(Asqtad, mass=0.1, u0=0.878)))
    yield "fatten-hisq", Case(_LARGE, partial(fatten, make=partial(HISQ, mass=0.1)))
    for name in ("wilson", "symanzik"):
        yield f"force-{name}", Case(_LARGE, partial(gauge_force, action=name))
    yield "force-clover", Case(_LARGE, partial(quark_force, make=_CLOVER))
    yield (
        "force-asqtad",
        Case(_LARGE, partial(quark_force, make=partial(Asqtad, mass=0.1, u0=0.878))),
    )
    yield "force-hisq", Case(_LARGE, partial(quark_force, make=partial(HISQ, mass=0.1)))
    for name, (lattice, options) in _TRAJECTORIES.items():
        yield f"trajectory-{name}", Case(lattice, partial(trajectory, **options))
    for lattice, tasks in ((_LARGE, GAUGE_TASKS), (_MEDIUM, QUARK_TASKS)):
        for name, task in tasks.items():
            yield name, Case(lattice, partial(timed, task=task))
    for name in ("ildg", "nersc", "milc", "openqcd"):
        yield f"read-{name}", Case(_MEDIUM, partial(read_file, format=name))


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
        aware = not placement.staged
        return {name: case for name, case in CASES.items() if aware or "halo-mpi" not in name}
    return {
        name: case._replace(lattice=_SMALL)
        for name, case in CASES.items()
        if case.lattice == _SMALL or name.startswith(("hop-wilson", "hop-clover", "sweep-"))
    }
