import numpy as np
import pytest
import reference
from support import GRIDS, LOCALS, distance, name, random_field, random_quarks

import distqcd as dq


@pytest.mark.mpi
@pytest.mark.parametrize("grid", GRIDS[-2:], ids=name)
@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_all_sixteen_equal_the_reference(local, grid):
    M = dq.Wilson(random_field(local, grid)[1], kappa=0.1)
    S = random_quarks(M, 12)
    expected = [reference.meson(S, number) for number in range(16)]
    assert distance(list(dq.mesons(M.field(S)).values()), expected) < 1e-13
    assert distance(dq.meson(M.field(S)), (abs(S) ** 2).sum((0, 2, 3, 4, 5, 6))) < 1e-13
    assert distance(dq.meson(M.field(S), "rho"), sum(expected[n] for n in (1, 2, 4)) / 3) < 1e-12


@pytest.mark.parametrize("mass", [0.01, 0.4, 3.0, 12.0])
def test_effective_mass_of_a_cosh(mass):
    correlator = -3 * np.cosh(mass * (np.arange(32) - 16))
    assert dq.effective_mass(correlator) == pytest.approx(np.full(16, mass), rel=1e-9)


def test_effective_mass_is_nan_where_none_fits():
    assert np.isnan(dq.effective_mass([1, 2, -1, 0, -1, 2])).all()


def test_jackknife_error_matches_the_spread_of_masses():
    masses = np.random.default_rng(1).normal(0.5, 0.002, 200)
    mass, error = dq.plateau_mass(np.cosh(np.outer(masses, np.arange(24) - 12)))
    assert mass == pytest.approx(masses.mean(), abs=1e-4)
    assert error == pytest.approx(masses.std(ddof=1) / 200**0.5, rel=0.02)
