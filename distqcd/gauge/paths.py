"""Products of links along paths, in site functions. Directions may be run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import matmul

import numpy as np

from distqcd.fields.shell import Offset, Surroundings
from distqcd.fields.site import Site
from distqcd.gauge.group import adjoint
from distqcd.kernels.control import Variable, loop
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
    site: Site, links: Surroundings, steps: Sequence[tuple[Index, int]], start: Offset = ()
) -> Tensor:
    """The product along steps (direction, +1 or -1) from the site, or from `start` beside it."""
    offset = start

    def link(step: tuple[Index, int]) -> Tensor:
        nonlocal offset
        mu, sign = step
        before, offset = offset, _moved(offset, mu, sign)
        forward: Tensor = links.load(site, mu, before if sign > 0 else offset)
        return forward if sign > 0 else adjoint(forward)

    return reduce(matmul, map(link, steps))


def other_direction(mu: Index, number: Index) -> Index:
    """The three directions besides mu, by `number` from 0 to 2."""
    return (mu + number + 1) & 3


def staple_pair(
    site: Site, links: Surroundings, mu: Index, nu: Index, middle: Surroundings, column: Index
) -> Tensor:
    """The two paths (+-nu, mu, -+nu) from x to x + mu, with `middle`'s column as their mu link."""
    total = np.zeros(())
    for sign in (1, -1):
        out = path_product(site, links, [(nu, sign)]) @ middle.load(site, column, [(nu, sign)])
        back = path_product(site, links, [(nu, -sign)], [(mu, 1), (nu, sign)])
        total = settled(total + out @ back)
    return total


def staple_sum(site: Site, links: Surroundings, mu: Int) -> Tensor:
    """The six staples from x to x + mu."""
    total = Variable(np.zeros(links.halves[0].record.shape, complex))
    with loop(3) as other:
        total.set(total.get() + staple_pair(site, links, mu, other_direction(mu, other), links, mu))
    staples: Tensor = total.get()
    return staples
