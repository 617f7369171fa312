"""On a reproducible lattice, all ranks together give the bits of one rank alone."""

import math

import numpy as np
import pytest
import reference
from mpi4py import MPI
from operators import QUARKS
from support import GRID, NO_LANES, RANKS, SOME_LANES, extents

import distqcd as dq
from distqcd.hmc.observables import observables

pytestmark = pytest.mark.mpi
# On one rank, exchanging with itself stands in for another grid.
SPLIT = {"grid": GRID, "self_exchange": "xt" * (RANKS == 1)}


def on_both(compute, local, colors=3, **placement):
    links = reference.random_links(extents(local, GRID), colors)
    places = {"comm": MPI.COMM_SELF}, SPLIT | placement
    return [compute(dq.GaugeField.from_numpy(links, reproducible=True, **each)) for each in places]


@pytest.mark.parametrize("local", [NO_LANES, SOME_LANES])
@pytest.mark.parametrize("spread", [0, 8, 120])
def test_sums_are_accurate_and_ignore_the_order(local, spread):
    rng, shape = np.random.default_rng(spread), extents(local, GRID)[::-1]
    terms = rng.normal(size=math.prod(shape)) * 10 ** rng.uniform(-spread, spread, math.prod(shape))

    def sums(U):
        M, ones = dq.Staggered(U, mass=1), np.broadcast_to([1, 0, 0], (*shape, 3))
        orders = terms, np.sort(terms), terms[::-1]
        return [M.field(ones).dot(M.field(each.reshape(*shape, 1) * ones)) for each in orders]

    (found,) = set(np.ravel(on_both(sums, local)))
    assert abs(found - math.fsum(terms)) <= abs(found) * 2**-51 + abs(terms).max() * 2**-58


def test_nan_and_zero_survive_a_sum():
    def norms(U):
        values = np.zeros((3, *U.lattice.shape[::-1], 3))
        values[1, -1, -1, -1, -1], values[2, 0, 0, 0, 0] = np.nan, np.inf
        return dq.Staggered(U, mass=1).field(values).norm()

    for found in on_both(norms, NO_LANES):
        assert found[0] == 0
        assert not np.isfinite(found[1:]).any()


@pytest.mark.parametrize(
    ("quarks", "precision", "placement"),
    [
        ("clover", "half", {}),
        ("clover", "half", {"transport": "staged", "overlap": False}),
        ("hisq", "auto", {"transport": "direct"}),
    ],
)
def test_solves(quarks, precision, placement):
    def solved(U):
        M = QUARKS[quarks].make(U)
        S = dq.solve(M, dq.point_source(M), precision=precision, tolerance=1e-7)
        return S.to_numpy(), S.iterations, S.residuals, dq.meson(S)

    for alone, together in zip(*on_both(solved, (4, 2, 2, 2), **placement), strict=True):
        assert np.array_equal(alone, together)


def test_hmc():
    def evolved(U):
        sea = [dq.Quarks(dq.Clover(U, kappa=0.1, csw=1), flavors=3)]
        hmc = dq.HMC(U, dq.GaugeAction(beta=2), sea, seed=1, steps=1, length=0.1)
        return hmc.trajectory().dH, observables(hmc, 1), U.to_numpy().tobytes()

    alone, together = on_both(evolved, (2, 2, 2, 2), colors=2)
    assert alone == together
