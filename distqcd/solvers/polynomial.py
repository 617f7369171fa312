"""Polynomials in K = 1 - B, which damp the bulk of B's spectrum without any global sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distqcd.fields.basis import mix, overlaps
from distqcd.fields.linear import LinearOperator, Residual, Sink, Store
from distqcd.fields.precision import Precision
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Scalar, Tensor, settled


@dataclass(frozen=True)
class _Horner:
    """factor * K last + coefficient * source"""

    last: SiteArray
    source: SiteArray
    factor: Scalar
    coefficient: Scalar
    sink: Sink

    def __call__(self, site: Site, product: Tensor) -> None:
        hopped = settled(site.load(self.last) - product)
        self.sink(site, settled(hopped * self.factor + site.load(self.source) * self.coefficient))


def bind_polynomial(
    operator: LinearOperator,
    coefficients: Floats,
    source: SiteArray,
    spares: Sequence[SiteArray],
    sink: Sink,
    active: Array = None,
) -> Step:
    """sink(sum of coefficients[k] K^k source), with two spare vectors."""
    *lower, factor = coefficients.tolist()
    step, last = Step(), source
    # A view, so that the first step is the same kernel as the others.
    source = source[:]
    for k in reversed(range(len(lower))):
        out = spares[k % 2]
        step += operator.bind(
            last, _Horner(last, source, factor, lower[k], Store(out) if k else sink), active
        )
        last, factor = out, 1.0
    return step


def least_residual(operator: LinearOperator, vectors: SiteArray, degree: int) -> Floats:
    """The real p with p(B = 0) = 1 that shrinks the sum of the vectors most, as in GMRES."""
    lattice = operator.lattice
    powers = lattice.like(vectors, Precision.SINGLE, degree + 1)
    mix(lattice, powers[:1], vectors, np.ones((vectors.columns, 1), complex))
    for k in range(degree):
        last = powers[k : k + 1]
        operator.bind(last, Residual(last, powers[k + 1 : k + 2]))()
    gram = overlaps(lattice, powers, powers).real
    scales = (gram.diagonal() + 1e-12 * gram[0, 0]) ** -0.5
    solution = scales * np.linalg.solve(
        gram * np.outer(scales, scales) + 1e-6 * np.eye(len(gram)), scales
    )
    return np.asarray(solution / solution.sum())


def approximate_inverse(residual: Floats) -> Floats:
    """q with 1 - B q = `residual`."""
    return 1 - np.cumsum(residual)[:-1]
