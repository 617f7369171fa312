"""The two-point functions of one configuration, for several quarks, sources, sinks and momenta."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import uniform
from distqcd.fields.sums import Floats
from distqcd.gauge.fixing import coulomb_gauge
from distqcd.gauge.projected_smearing import APE
from distqcd.inversion.batches import Solution
from distqcd.measure.kinematics import AT_REST, ORIGIN, gamma_matrix, site_of
from distqcd.measure.mesons import AXIAL_CURRENT, Channel, meson_correlators, meson_names
from distqcd.measure.nucleon import nucleon
from distqcd.measure.quark_smearing import QuarkSmearing, smearing_steps
from distqcd.measure.sources import noise_source, point_source, wall_source

SOURCES, SINKS = ("point", "wall", "noise"), ("point", "smeared", "both")
# Given a source, its number and its position, the solution for each quark.
Solve = Callable[[QuarkField, int, tuple[int, ...]], Iterator[Solution]]


@dataclass(frozen=True)
class Spectroscopy:
    """Without a `position`, each of the `sources` has a random one. A `width` smears them."""

    source: str = "point"
    position: tuple[int, ...] | None = ORIGIN
    sources: int = 1
    seed: int = 0
    width: float | None = None
    steps: int | None = None
    ape: APE | None = None
    sink: str = "point"
    momenta: tuple[tuple[int, ...], ...] = ()
    gammas: tuple[tuple[str, str], ...] = ()
    unequal: bool = False

    def __post_init__(self) -> None:
        if self.width is not None:
            smearing_steps(self.width, self.steps)
        elif self.steps or self.ape or self.sink != "point":
            raise InputError(
                "smearing steps, smeared links and smeared sinks need a smearing width"
            )
        if self.momenta and self.source != "point":
            raise InputError(f"a {self.source} source is at rest, so it takes no momenta")
        if self.sources > 1 and self.position and self.source != "noise":
            raise InputError("several sources need random positions")
        for pair in self.gammas:
            list(map(gamma_matrix, pair))

    @property
    def is_random(self) -> bool:
        return self.position is None or self.source == "noise"

    def require_suited(self, operator: DiracOperator) -> None:
        site_of(operator.lattice.shape, self.position or ORIGIN)
        if self.gammas and len(operator.record.shape) == 1:
            raise InputError("staggered quarks have no spin, so they take no gamma pairs")

    def _sources(
        self, operator: DiracOperator, key: int, smear: QuarkSmearing | None
    ) -> Iterator[tuple[QuarkField, tuple[int, ...]]]:
        back = coulomb_gauge(operator.gauge_field).inverse if self.source == "wall" else None
        for hit in range(self.sources):
            at = self.position or tuple(
                int(n * uniform(self.seed, f"source {hit} {mu}", key))
                for mu, n in enumerate(operator.lattice.shape)
            )
            if back:
                source = back(wall_source(operator, at))
            elif self.source == "noise":
                step, parts = (key + hit) % (1 << 32), ("spin", "color")
                source = noise_source(operator, seed=self.seed, step=step, dilution=parts, t=at[3])
            else:
                source = point_source(operator, at)
            yield smear(source) if smear else source, at

    def _channels(self, operator: DiracOperator, propagator: QuarkField) -> dict[str, Channel]:
        names, local = meson_names(propagator), self.source == "point" and self.width is None
        # An extended staggered source lacks the other tastes' signs.
        channels: dict[str, Channel] = {
            name: name for name in (names if local or "a0" in names else ["pion"])
        }
        if isinstance(operator, Wilson | Clover):
            channels["axial"] = AXIAL_CURRENT
        return channels | {f"{sink}-{source}": (sink, source) for sink, source in self.gammas}

    def _contract(
        self, operator: DiracOperator, quark: QuarkField, others: Sequence[QuarkField], at: Any
    ) -> Iterator[tuple[str, Floats]]:
        momenta, channels = (
            list(dict.fromkeys((AT_REST, *self.momenta))),
            self._channels(operator, quark),
        )
        tags = ["", *(".p{}_{}_{}".format(*momentum) for momentum in momenta[1:])]
        found: dict[str, Any] = {}
        for tag, other in [("", quark), *((f".with{k}", each) for k, each in enumerate(others))]:
            values = meson_correlators(
                quark, [*channels.values()], momenta, antiquark=other, origin=at
            )
            found |= {name + tag: each for name, each in zip(channels, values, strict=True)}
        if "axial" in channels and quark.record.shape[-1] == 3 and self.source != "noise":
            found["nucleon"] = nucleon(
                quark, momentum=momenta, origin=at, boundary=operator.boundary
            )
        # The mean of a channel with two different gammas may be imaginary.
        found |= {f"{name}.imag": each.imag for name, each in found.items() if "-" in name}
        for name, by_momentum in found.items():
            yield from zip((name + tag for tag in tags), by_momentum.real, strict=True)

    def measure(
        self, operators: Sequence[DiracOperator], key: int, solve: Solve
    ) -> tuple[list[dict[str, Any]], str | None]:
        """Means over the sources for each quark before any that fails, and why that one failed.

        `key` sets the random numbers.
        """
        first, smear, failure = operators[0], None, None
        self.require_suited(first)
        if self.width is not None:
            links = self.ape(first.gauge_field) if self.ape else first.gauge_field
            smear = QuarkSmearing(links, self.width, self.steps, boundary=first.boundary)
        sinks = (
            {"": None, ".smeared": smear}
            if self.sink == "both"
            else {"": smear if self.sink == "smeared" else None}
        )
        results: list[dict[str, Any]] = [
            {
                "correlators": defaultdict(float),
                "positions": [],
                "residuals": [],
                "methods": [],
                "iterations": 0,
                "seconds": 0,
            }
            for _ in operators
        ]
        for hit, (source, at) in enumerate(self._sources(first, key, smear)):
            earlier: dict[str, list[QuarkField]] = {tag: [] for tag in sinks}
            solutions = solve(source, hit, at)
            for k, (operator, result) in enumerate(zip(operators, results, strict=False)):
                try:
                    solution = next(solutions)
                except ConvergenceError as error:
                    results, failure = results[:k], str(error)
                    break
                for tag, sink in sinks.items():
                    quark = sink(solution) if sink else solution
                    for name, values in self._contract(operator, quark, earlier[tag], at):
                        result["correlators"][name + tag] += values / self.sources
                    earlier[tag] += [quark] * self.unequal
                result["positions"].append(at)
                result["residuals"].append(solution.residuals)
                result["methods"] = sorted({*result["methods"], *solution.methods})
                result["iterations"] = max(result["iterations"], solution.iterations.max())
                result["seconds"] += solution.seconds
                del solution, quark
            if not results:
                break
        return [{**each, "residual": np.max(each["residuals"])} for each in results], failure
