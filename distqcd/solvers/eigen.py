"""The lowest modes of a Hermitian positive operator A, by thick-restart block Lanczos.

It iterates a Chebyshev polynomial in A, which stays within 1 above a cut and grows below it. The
block finds eigenvalues that are degenerate, as they are for two colours.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distqcd.comm.console import progress
from distqcd.comm.groups import cancellation_point
from distqcd.errors import InputError
from distqcd.fields.basis import Matrix, mix, orthonormalise, overlaps
from distqcd.fields.blas import bind_dot, combine, converted, norms
from distqcd.fields.linear import LinearOperator, Store
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total
from distqcd.kernels.numbers import Scalar, Tensor, settled
from distqcd.solvers.lanczos import cut_and_top

BLOCK = 4
# The polynomial is the cosh of this at the lowest mode.
_GROWTH, _HIGHEST_DEGREE, _MOST_RESTARTS = 5.0, 2000, 50


class Modes(NamedTuple):
    """`residuals` are |A v - value v| over the largest eigenvalue."""

    values: Floats
    vectors: SiteArray
    residuals: Floats


@dataclass(frozen=True)
class _Recurrence:
    last: SiteArray
    earlier: SiteArray
    weights: tuple[Scalar, ...]
    out: SiteArray

    def __call__(self, site: Site, product: Tensor) -> None:
        terms = product, site.load(self.last), site.load(self.earlier)
        site.store(self.out, settled(sum(t * w for t, w in zip(terms, self.weights, strict=True))))


class _Chebyshev:
    def __init__(
        self, operator: LinearOperator, like: SiteArray, bounds: tuple[float, ...]
    ) -> None:
        (lowest, cut, top), lattice = bounds, operator.lattice
        growth = math.acosh(1 + 2 * max(cut - lowest, 1e-9 * top) / (top - cut))
        self._rounds = min(math.ceil(_GROWTH / growth / 3), _HIGHEST_DEGREE // 3)
        ring = [lattice.like(like).zeroed() for _ in range(3)]
        self.source = ring[0]
        slope, offset = -2 / (top - cut), (top + cut) / (top - cut)

        def step(k: int, weights: tuple[float, ...]) -> Step:
            last, out, earlier = (ring[(k + i) % 3] for i in range(3))
            return operator.bind(last, _Recurrence(last, earlier, weights, out))

        later = [step(k, (2 * slope, 2 * offset, -1.0)) for k in range(3)]
        rounds = [
            first + later[1] + later[2] for first in (step(0, (slope, offset, 0.0)), later[0])
        ]
        self._first, self._later = (
            each if each.needs_host else lattice.device.replayed(each) for each in rounds
        )

    def __call__(self) -> None:
        """In place, on `source`."""
        self._first()
        for _ in range(self._rounds - 1):
            self._later()


def _checked(operator: LinearOperator, vectors: SiteArray, cut: float, top: float) -> Modes:
    """Above the cut the polynomial does not keep the order, so no mode there counts as found."""
    lattice, values, residuals = operator.lattice, [], []
    source, image = (lattice.like(vectors, columns=BLOCK).zeroed() for _ in range(2))
    apply = operator.bind(source, Store(image)) + bind_dot(lattice, source, image)
    for first in range(0, vectors.columns, BLOCK):
        lattice.device.copy(source.data, vectors[first : first + BLOCK].data)
        values.append(total(lattice, apply)[:, 0])
        combine(lattice, image, (1, image), (-values[-1], source))
        residuals.append(np.where(values[-1] < cut, norms(lattice, image) / top, np.inf))
    return Modes(np.concatenate(values), vectors, np.concatenate(residuals))


def _in_blocks(count: float) -> int:
    return BLOCK * math.ceil(count / BLOCK)


def most_modes(dimension: int) -> int:
    return max(0, dimension // 2 - 4 * BLOCK) // 2


def lowest_modes(
    operator: LinearOperator,
    noises: Iterator[SiteArray],
    count: int,
    tolerance: float,
    *,
    confirm: bool,
) -> Modes:
    """In the precision of the `noises`, of `BLOCK` columns. The caller checks the residuals.

    To `confirm` that no degenerate mode was missed, it goes on from new noise until none is added.
    """
    noise, confirmed = next(noises), np.full(count, np.inf)
    lattice = operator.lattice
    dimension = lattice.volume * math.prod(noise.record.shape) // (2 - noise.whole)
    if not 0 < count <= most_modes(dimension):
        raise InputError(
            f"this operator allows from 1 to {most_modes(dimension)} modes, not {count}"
        )
    wanted, kept = _in_blocks(count), _in_blocks(1.2 * count + BLOCK)
    size = _in_blocks(max(2 * count, kept + 4 * BLOCK))
    needed = (size + kept + 8 * BLOCK) * noise.data.nbytes // BLOCK
    lattice.placement.require_memory(needed, f"finding {count} modes")
    start = converted(lattice, noise[:1], Precision.DOUBLE)
    bounds = cut_and_top(operator, start, (1.3 * kept + 4 * math.sqrt(kept) + 8) / dimension)
    polynomial = _Chebyshev(operator, noise, bounds)
    basis, ritz = (lattice.like(noise, columns=n) for n in (size + BLOCK, kept))
    projected, w, first = np.zeros((size, size), complex), polynomial.source, 0
    orthonormalise(lattice, w, noise)
    orthonormalise(lattice, basis[:BLOCK], w)

    def append(block: SiteArray, end: int) -> Matrix:
        """Orthonormalise it to the basis so far, and return their overlaps."""
        known, new, found = basis[:end], basis[end : end + BLOCK], []
        # An exhausted Krylov space leaves only rounding errors, which take more than two sweeps.
        for sweep in range(5):
            found.append(overlaps(lattice, known, block))
            mix(lattice, block, known, -found[-1], add=True)
            if orthonormalise(lattice, new, block) < 2 and sweep and abs(found[-1]).max() < 0.1:
                break
            lattice.device.copy(block.data, new.data)
        return found[0]

    with progress(0, "low modes", unit="vector") as bar:
        for _ in range(_MOST_RESTARTS):
            for end in range(first + BLOCK, size + 1, BLOCK):
                cancellation_point()
                lattice.device.copy(w.data, basis[end - BLOCK : end].data)
                polynomial()
                projected[:end, end - BLOCK : end] = append(w, end)
                bar.update(BLOCK)
            values, rotation = np.linalg.eigh(projected, "U")
            mix(lattice, ritz, basis[:size], rotation[:, : -kept - 1 : -1])
            modes = _checked(operator, ritz[:wanted], *bounds[1:])
            converged, first = modes.residuals[:count].max() <= tolerance, kept
            unchanged = abs(modes.values[:count] - confirmed).max() < tolerance * bounds[2]
            if converged and (unchanged or not confirm):
                break
            lattice.device.copy(basis[:kept].data, ritz.data)
            projected[:kept, :kept] = np.diag(values[: -kept - 1 : -1])
            if modes.residuals.max() <= tolerance:
                confirmed, first = modes.values[:count], wanted
                append(next(noises), first)
            else:
                lattice.device.copy(basis[kept : kept + BLOCK].data, basis[size:].data)
    return Modes(modes.values[:count], ritz[:count], modes.residuals[:count])
