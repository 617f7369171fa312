import numpy as np
import pytest
import reference
from support import (
    GRID,
    GRIDS,
    SOME_LANES,
    distance,
    extents,
    name,
    random_field,
    tiled,
    tiled_boundary,
)

import distqcd as dq

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_equals_quda(arrays, grid):
    quda = arrays("quda_wilson")
    U = dq.GaugeField.from_numpy(tiled(quda["U"], grid), grid=grid)
    common = {"kappa": 0.135, "mu": 0.21, "boundary": tiled_boundary(grid)}
    D, DC = (dq.TwistedDoublet(U, epsilon=0.13, csw=csw, **common) for csw in (0, 1.3))
    chi = tiled(quda["chi"], grid, -1)
    odd, f = reference.odd_sites(chi), D.field(chi)

    def check(key, field, sites=...):
        expected = tiled(quda[key], grid, -1)
        assert abs(field.to_numpy()[sites].reshape(expected.shape) - expected).max() < 1e-13

    for key, csw in (("tm", 0), ("tmc", 1.3)):
        M = dq.TwistedMass(U, csw=csw, **common)
        check(key, M @ M.field(chi[..., 0, :, :]))
    for key, M in {"ndeg": D, "ndeg_dag": D.dagger, "ndeg_clover": DC}.items():
        check(key, M @ f)
    odd_sites, only_odd = odd[..., 0, 0, 0], D.field(odd * chi)
    check("ndeg_pc_sym_ee", dq.EvenOdd(D, "even", symmetric=True) @ f, ~odd_sites)
    check("ndeg_clover_pc_asym_oo", dq.EvenOdd(DC, "odd") @ f, odd_sites)
    check("ndeg_dslash_eo", D.apply_site_matrix(D @ only_odd, inverse=True) / -0.135, ~odd_sites)
    check(
        "ndeg_dslash_eo_dag",
        D.dagger @ D.dagger.apply_site_matrix(only_odd, inverse=True) / -0.135,
        ~odd_sites,
    )


def test_free_dispersion_of_the_doublet():
    """M^+ M has the eigenvalues sin^2 p + (sqrt(w^2 + mu^2) +- epsilon)^2."""
    lattice, mass, mu, epsilon = extents(SOME_LANES, GRID), 0.2, 0.3, 0.1
    M = dq.TwistedDoublet(dq.GaugeField.unit(lattice, grid=GRID), mass=mass, mu=mu, epsilon=epsilon)
    p = (2 * np.pi * np.array([1, 0, 2, 1]) + [0, 0, 0, np.pi]) / lattice
    wave = np.exp(1j * np.tensordot(p[::-1], np.indices(lattice[::-1]), 1))
    basis = np.eye(24).reshape(24, 1, 1, 1, 1, 2, 4, 3) * wave[..., None, None, None]
    kernel = (M @ M.field(basis)).to_numpy()[:, 0, 0, 0, 0].reshape(24, 24)
    w, s2 = mass + (1 - np.cos(p)).sum(), (np.sin(p) ** 2).sum()
    levels = [s2 + (np.hypot(w, mu) + sign * epsilon) ** 2 for sign in (-1, 1)]
    assert distance(np.sort(np.linalg.svd(kernel)[1] ** 2), np.repeat(levels, 12)) < 1e-13


@pytest.mark.parametrize("csw", [0, 1.3])
def test_log_determinants(csw):
    links, U = random_field()
    A = reference.clover_term(links, 0.125, csw) + np.zeros((*links.shape[:4], 1, 1))
    twist = 0.1j * np.kron(reference.GAMMA5, np.eye(3))
    single = dq.TwistedMass(U, kappa=0.125, mu=0.4, csw=csw).site_log_determinant()
    assert single == pytest.approx(np.linalg.slogdet(A + twist)[1].sum(), rel=1e-11)
    split = -0.05 * np.eye(12) + 0 * A
    doublet = dq.TwistedDoublet(U, kappa=0.125, mu=0.4, epsilon=0.2, csw=csw).site_log_determinant()
    expected = np.linalg.slogdet(np.block([[A + twist, split], [split, A - twist]]))[1].sum()
    assert doublet == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("csw", [0, 1])
def test_a_singular_site_matrix_is_refused(csw):
    U = dq.GaugeField.unit(extents((2, 2, 2, 2), GRID))
    with pytest.raises(dq.InputError, match="singular"):
        dq.TwistedDoublet(U, kappa=0.125, mu=3, epsilon=5, csw=csw)


def test_a_small_twisted_mass_near_the_critical_kappa_converges():
    links, U = random_field((2, 2, 2, 2), roughness=0.05)
    M = dq.TwistedMass(U, kappa=0.1255, mu=1e-3, csw=1.1, boundary="periodic")
    b = dq.point_source(M)[0]
    x = dq.solve(M, b).to_numpy()
    assert (
        distance(
            reference.twisted(links, x, 0.1255, 1e-3, csw=1.1, boundary=M.boundary), b.to_numpy()
        )
        <= 1e-10
    )
