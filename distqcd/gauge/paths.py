"""Products of links along paths, in site functions. Directions may be run-time values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import matmul
from typing import Any

import numpy as np

from distqcd.fields.shell import Offset, Surroundings
from distqcd.fields.site import Site
from distqcd.gauge.group import adjoint, completed
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Index, Int, choose
from distqcd.kernels.numbers import Tensor, settled

# The six planes (mu, nu) with mu < nu; the first three are spatial.
PLANES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))


def plane_directions(plane: Int) -> tuple[Index, Index]:
    first, second = zip(*PLANES, strict=True)
    return choose(plane, first), choose(plane, second)


def _moved(offset: Offset, mu: Index, sign: int) -> Offset:
    lengths = dict(offset)
    lengths[mu] = lengths.get(mu, 0) + sign
    return [(nu, length) for nu, length in lengths.items() if length]


def path_product(
    site: Site,
    links: Surroundings,
    steps: Sequence[tuple[Index, int]],
    start: Offset = (),
    *,
    replaced: Mapping[int, tuple[Surroundings, Index]] | None = None,
    special: bool = False,
) -> Tensor:
    """The product along steps (direction, +1 or -1) from the site, or from `start` beside it.

    A step whose number is in `replaced` takes that field and column. If the links are known to be
    `special`, in SU(N), last rows are neither read nor multiplied.
    """
    offset = start

    def link(number: int) -> Tensor:
        nonlocal offset
        mu, sign = steps[number]
        before, offset = offset, _moved(offset, mu, sign)
        field, column = (replaced or {}).get(number, (links, mu))
        forward: Tensor = field.load(site, column, before if sign > 0 else offset)
        forward = completed(forward[:-1]) if special else forward
        return forward if sign > 0 else adjoint(forward)

    factors = map(link, range(len(steps)))
    if special:
        return completed(settled(reduce(matmul, factors, next(factors)[:-1])))
    return reduce(matmul, factors)


def other_direction(mu: Any, number: Index) -> Any:
    """The three directions besides mu, by `number` from 0 to 2."""
    return (mu + number + 1) & 3


def staple_pair(site: Site, links: Surroundings, mu: Index, nu: Index, **options: Any) -> Tensor:
    """The two paths (+-nu, mu, -+nu) from x to x + mu. The options are `path_product`'s."""
    total = np.zeros(())
    for sign in (1, -1):
        staple = path_product(site, links, [(nu, sign), (mu, 1), (nu, -sign)], **options)
        total = settled(total + staple)
    return total


def zero_matrix(links: Surroundings) -> Tensor:
    return np.zeros((links.halves[0].record.shape[-1],) * 2, complex)


def staple_sum(site: Site, links: Surroundings, mu: Int) -> Tensor:
    """The six staples from x to x + mu, of links in SU(N)."""
    pair = partial(staple_pair, site, links, mu, special=True)
    return summed(3, zero_matrix(links), lambda n: pair(other_direction(mu, n)))
