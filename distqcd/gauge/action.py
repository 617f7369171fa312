"""Gauge actions made of plaquettes, 2x1 rectangles and parallelograms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.sums import total
from distqcd.gauge.algebra import AlgebraField, coefficients
from distqcd.gauge.field import GaugeField, require_special
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import Sum
from distqcd.gauge.paths import other_direction, path_product, zero_matrix
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.numbers import Real, Tensor
from distqcd.parameters import real_number, tadpole_factor

# Each shape's loops per site, and links per loop.
SHAPES = {"plaquette": (6, 4), "rectangle": (12, 6), "parallelogram": (16, 6)}
_RECTANGLE_WEIGHTS = {"wilson": 0.0, "symanzik": -1 / 12, "iwasaki": -0.331, "dbw2": -1.4088}
# The factors of ln u0 in the rectangle and the parallelogram, by number of HISQ flavours.
_MILC: dict[str, Callable[[float], tuple[float, float]]] = {
    "milc-tree": lambda _: (0, 0),
    "milc-asqtad": lambda _: (0.6264, 0.04335),
    "milc-hisq": lambda flavors: (0.6264 - 1.1746 * flavors, 0.0433 - 0.0156 * flavors),
}
GAUGE_ACTIONS = (*_RECTANGLE_WEIGHTS, *_MILC)
# A further weight for flat loops, by their sideways direction.
ByPlane = Callable[[Int], Real] | None


def weighted_staples(
    site: Site, links: Surroundings, weights: Sequence[Real], by_plane: ByPlane = None
) -> Tensor:
    """All paths from x to x + mu that close a loop, for the first one, two or three shapes."""
    mu, path = site.column, partial(path_product, site, links, special=True)
    ahead, behind = (mu, 1), (mu, -1)

    def planar(sign: int, group: int, n: Int) -> Any:
        nu = other_direction(mu, n)
        out, back = (nu, sign), (nu, -sign)
        # Each group has a loop of its own, since together they would spill a GPU's registers.
        paths = [
            [[out, ahead, back], [out, ahead, ahead, back, behind]][: len(weights)],
            [[out, out, ahead, back, back]],
            [[behind, out, ahead, ahead, back]],
        ][group]
        scale = by_plane(nu) if by_plane else 1
        return sum(path(steps) * (weights[len(steps) > 3] * scale) for steps in paths)

    def bent(first: int, second: int, k: Int) -> Any:
        n = k >> 1
        nu, rho = other_direction(mu, n), other_direction(mu, (n + 1 + (k & 1)) % 3)
        return path([(nu, first), (rho, second), ahead, (nu, -first), (rho, -second)]) * weights[2]

    staples, signs = zero_matrix(links), (1, -1)
    for sign, group in itertools.product(signs, range(3 if len(weights) > 1 else 1)):
        staples = summed(3, staples, partial(planar, sign, group))
    for pair in itertools.product(signs, signs if len(weights) > 2 else ()):
        staples = summed(6, staples, partial(bent, *pair))
    return staples


def links_for_shapes(links: GaugeField, shapes: int, parity: int) -> Surroundings:
    return links.around(parity, min(shapes, 2), max(shapes, 2))


def loops_from_link(
    site: Site, links: Surroundings, weights: Sequence[Real], by_plane: ByPlane = None
) -> Tensor:
    staples = weighted_staples(site, links, weights, by_plane)
    return path_product(site, links, [(site.column, 1)], special=True) @ adjoint(staples)


def _add_gradient(site: Site, out: Sum, links: Surroundings, weights: tuple[Real, ...]) -> None:
    out.add(site, coefficients(loops_from_link(site, links, weights)))


def _add_traces(site: Site, links: Surroundings, weights: tuple[Real, ...]) -> None:
    site.add(np.trace(loops_from_link(site, links, weights)).real)


def _loop_sum(links: GaugeField, weights: Sequence[float]) -> float:
    """The sum of weight * Re tr loop / N. Each loop is met once from each of its links."""
    shares = tuple(w / length for w, (_, length) in zip(weights, SHAPES.values(), strict=False))
    steps = [
        links.lattice.bind(
            _add_traces, p, 4, Precision.DOUBLE, links_for_shapes(links, len(shares), p), shares
        )
        for p in PARITIES
    ]
    return float(total(links.lattice, *steps).sum()) / links.colors


class GaugeAction:
    """S = beta * the sum over loops of their `weights` times 1 - Re tr / N.

    MILC's actions take the tadpole factor `u0`, and "milc-hisq" the number of `flavors`.
    """

    def __init__(
        self, name: str = "wilson", *, beta: float, u0: float | None = None, flavors: float = 0
    ) -> None:
        if name not in GAUGE_ACTIONS:
            raise InputError(
                f"the gauge action must be one of {', '.join(GAUGE_ACTIONS)}, not {name!r}"
            )
        if (u0 is None) == (name in _MILC):
            raise InputError(f"the gauge action {name} {'needs' if u0 is None else 'takes no'} u0")
        self.name, self.beta = name, real_number(beta, "beta")
        if self.beta < 0:
            raise InputError(f"beta must not be negative, not {beta}")
        if u0 is None:
            self.weights = [1 - 8 * _RECTANGLE_WEIGHTS[name], _RECTANGLE_WEIGHTS[name]]
        else:
            u0 = tadpole_factor(u0)
            flat, bent = (c * math.log(u0) for c in _MILC[name](real_number(flavors, "flavors")))
            self.weights = [1, -(1 - flat) / (20 * u0**2), bent / u0**2]
        while not self.weights[-1]:
            self.weights.pop()

    def value(self, links: GaugeField) -> float:
        require_special(links, "a gauge action")
        counts = (count for count, _ in SHAPES.values())
        free = links.lattice.volume * sum(w * n for w, n in zip(self.weights, counts, strict=False))
        return self.beta * (free - _loop_sum(links, self.weights))

    def add_gradient(self, links: GaugeField, weight: float, into: AlgebraField) -> None:
        """For links that are known to be in SU(N)."""
        weights = tuple(-weight * self.beta / links.colors * w for w in self.weights)
        into.accumulate(
            _add_gradient, lambda p: (links_for_shapes(links, len(weights), p), weights)
        )

    def gradient(self, links: GaugeField) -> AlgebraField:
        require_special(links, "a gauge action")
        gradient = AlgebraField.zeros(links)
        self.add_gradient(links, 1, gradient)
        return gradient

    def loops(self, links: GaugeField) -> dict[str, float]:
        """The mean Re tr / N of each shape in this action."""
        require_special(links, "a gauge action")
        rows = zip(SHAPES.items(), np.eye(len(self.weights)).tolist(), strict=False)
        return {
            name: _loop_sum(links, weights) / (count * links.lattice.volume)
            for (name, (count, _)), weights in rows
        }
