"""Stochastic traces of the propagator, as disconnected diagrams need them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from distqcd.dirac.operator import DiracOperator, quarks_of
from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.inversion.solve import solve
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.memory import Pointer
from distqcd.kernels.numbers import dot, settled
from distqcd.measure.kinematics import AT_REST, ORIGIN, Complexes, GammaLike, gamma_matrix
from distqcd.measure.mesons import spin_matrix
from distqcd.measure.projection import projected


def _overlaps(
    site: Site, out: SiteArray, noise: SiteArray, x: SiteArray, count: Int, matrices: Pointer
) -> None:
    def term(column: Int) -> Any:
        values = site.load(x, column=column)
        if values.ndim > 1:
            values = settled(spin_matrix(matrices + 32 * site.column) @ values)
        return dot(site.load(noise, column=column), values)

    site.store(out, summed(count, 0j, term))


def _matrices(noise: QuarkField, gammas: Sequence[GammaLike]) -> Complexes:
    if isinstance(gammas, str) or not len(gammas):
        raise InputError(f"the gammas must be a list of one or more, not {gammas!r}")
    matrices = np.array(list(map(gamma_matrix, gammas)))
    if len(noise.record.shape) == 1 and (matrices != np.eye(4)).any():
        raise InputError("staggered quarks have no spin, so their only gamma is 1")
    return matrices


def trace_estimate(
    noise: QuarkField,
    solution: QuarkField,
    gammas: Sequence[GammaLike],
    momenta: Sequence[Sequence[float]] = (AT_REST,),
) -> Complexes:
    lattice, halves = noise.lattice, list(zip(noise.halves, solution.halves, strict=True))
    tables = np.int32(noise.columns), lattice.device.upload(_matrices(noise, gammas).view(float))
    return projected(
        lattice, _overlaps, len(gammas), lambda p: (*halves[p], *tables), momenta, ORIGIN
    )


def stochastic_traces(
    operator: DiracOperator,
    noise: QuarkField,
    gammas: Sequence[GammaLike] = ("1",),
    momenta: Sequence[Sequence[float]] = (AT_REST,),
    **settings: Any,
) -> Complexes:
    """One estimate [gamma, momentum, t] of sum_x exp(-i p x) tr[Gamma M^-1(x, x)]. Collective.

    The columns of `noise` are the parts of one diluted vector. The settings are those of `solve`.
    """
    quarks_of(operator).require_field(noise)
    _matrices(noise, gammas)
    return trace_estimate(noise, solve(operator, noise, **settings), gammas, momenta)
