"""Forces as reverse passes.

A field L that is built from links has a cotangent `bar`, with dS = sum Re tr(bar^+ dL). A step's
pullback takes the cotangent of its result and adds `into` that of its input. On unitary links this
ends as the gradient G, with dS = sum tr(X G) for dU = X U. Pullbacks gather and never scatter.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.gauge.algebra import AlgebraField, coefficients
from distqcd.gauge.group import adjoint
from distqcd.gauge.link_field import LinkField, Sum
from distqcd.gauge.paths import other_direction, staple_pair, zero_matrix
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import Tensor

F = TypeVar("F", bound=LinkField)
# Each direction mu, with the number n of each other one.
SIDEWAYS = tuple(itertools.product(range(4), range(3)))


class Gradient:
    """Adds to `total`. Terms first pool their cotangents, so each step is pulled back once."""

    def __init__(self, total: AlgebraField) -> None:
        self.total = total
        self._stages: dict[Hashable, tuple[Any, Callable[[Any], None]]] = {}

    def stage(self, key: Hashable, zeros: Callable[[], F], pull: Callable[[F], None]) -> F:
        """The field that `finish` will `pull` back, into a stage that was made before this one."""
        if key not in self._stages:
            self._stages[key] = zeros(), pull
        field: F = self._stages[key][0]
        return field

    def cotangent(
        self, links: LinkField, step: Hashable, pull: Callable[[LinkField], None]
    ) -> LinkField:
        """That of the result of `step` on `links`."""
        return self.stage((links, step), partial(LinkField.zeros, links), pull)

    def finish(self) -> AlgebraField:
        while self._stages:
            field, pull = self._stages.popitem()[1]
            pull(field)
        return self.total


def _add_tangent_part(site: Site, total: Sum, links: SiteArray, bar: SiteArray) -> None:
    total.add(site, coefficients(site.load(links) @ adjoint(site.load(bar))))


def add_to_algebra(links: LinkField, bar: LinkField, into: AlgebraField) -> None:
    into.accumulate(_add_tangent_part, lambda p: (links.halves[p], bar.halves[p]), tuned=False)


def _add_sides(
    site: Site,
    total: Sum,
    links: Surroundings,
    fields: tuple[Surroundings, Surroundings],
    table: Pointer,
    weights: Pointer,
    count: Int,
) -> None:
    def staples(k: Int) -> Tensor:
        row = site.column * count + k
        mu, one, other = (
            table[3 * row],
            *((f, table[3 * row + 1 + i]) for i, f in enumerate(fields)),
        )
        both = sum(
            staple_pair(site, links, site.column, mu, replaced={0: out, 2: back})
            for out, back in ((one, other), (other, one))
        )
        weighted: Tensor = both * weights[row]
        return weighted

    total.add(site, summed(count, zero_matrix(links), staples))


def pull_back_sides(
    links: LinkField,
    bar: LinkField,
    middle: LinkField,
    terms: Sequence[tuple[int, int, int, int, float]],
    into: LinkField,
) -> None:
    """Pull staple pairs back to their side links; `bar` and `middle` may be swapped.

    A term is (mu, n, column of bar, column of middle, weight). Each side has equally many.
    """
    by_side = sorted(terms, key=lambda term: other_direction(*term[:2]))
    upload = links.lattice.device.upload
    table = upload(np.array([(mu, *columns) for mu, _, *columns, _ in by_side], np.int32))
    rest = table, upload(np.array([term[-1] for term in by_side], float)), np.int32(len(terms) // 4)
    into.accumulate(
        _add_sides, lambda p: (links.around(p), (bar.around(p), middle.around(p)), *rest)
    )
