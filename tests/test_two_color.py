import numpy as np
import pytest
import reference
from support import FILE_COMM, GRIDS, distance, name, random_field, tiled, tiled_boundary

import distqcd as dq
from distqcd.fields.precision import Precision

pytestmark = pytest.mark.mpi
# Between su2hmc's gamma basis and DeGrand-Rossi.
BASIS = reference.GAMMA[0] @ reference.GAMMA[2]


@pytest.fixture
def su2hmc(data, arrays):
    U = dq.load(data / "operators/config.b190k1680mu0500j200s04t04.000250", comm=FILE_COMM)
    return {**arrays("su2hmc_operators"), "U": U}


def gorkov(su2hmc, grid, clover):
    U = dq.GaugeField.from_numpy(tiled(su2hmc["U"].to_numpy(), grid), grid=grid)
    K = dq.Gorkov(
        U,
        kappa=float(su2hmc["kappa"]),
        chemical_potential=float(su2hmc["mu"]),
        diquark=float(su2hmc["jqq"]),
        csw=clover * float(su2hmc["csw_su2hmc"]) / 2,
        boundary=tiled_boundary(grid),
    )
    return K, BASIS @ tiled(su2hmc["psi"], grid, -1)


def test_plaquettes_of_su2hmcs_file(su2hmc):
    planes = su2hmc["U"].plaquettes()
    assert [planes[:3].mean(), planes[3:].mean()] == pytest.approx(su2hmc["bosonic"][1:3], abs=1e-6)


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_operator_equals_su2hmc(su2hmc, grid):
    (K, psi), (KC, _) = (gorkov(su2hmc, grid, clover) for clover in (False, True))
    for key, A, accuracy in (
        ("dslash", K, 1e-14),
        ("dslashd", K.dagger, 1e-14),
        ("dslash_clover", KC, 1e-7),
    ):
        assert distance(A @ K.field(psi), BASIS @ tiled(su2hmc[key], grid, -1)) < accuracy
    assert K.hop(0, Precision.DOUBLE, 1.0).links.array.record.shape == (8, 2)


@pytest.mark.parametrize("clover", [False, True])
def test_observables_and_upper_block_equal_su2hmc(su2hmc, clover):
    K, psi = gorkov(su2hmc, GRIDS[-1], clover)
    observables = dq.two_color_observables(K, K.field(psi))
    expected = su2hmc["measure_clover" if clover else "measure"]
    assert np.ravel(list(observables.values())) == pytest.approx(expected, rel=1e-5)
    X = K.upper_block.field(psi[..., 0, :, :])
    action = X.dot(dq.solve(K.upper_block, X)).real / K.lattice.comm.size
    assert action == pytest.approx(su2hmc["pf_action"][int(clover)], rel=1e-7)


def dense(A, sites=...):
    operator = getattr(A, "quarks", getattr(A, "operator", A))
    shape = (*operator.lattice.shape[::-1], *operator.record.shape)
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    kept = np.flatnonzero(np.broadcast_to(True if sites is ... else sites, shape))
    return (A @ operator.field(basis[kept])).to_numpy().reshape(len(kept), -1)[:, kept]


@pytest.mark.parametrize("csw", [0, 1])
def test_all_forms_have_the_same_determinant(csw):
    links, U = random_field((2, 2, 2, 2), colors=2, roughness=1)
    K = dq.Gorkov(U, kappa=0.17, chemical_potential=0.5, diquark=0.4, csw=csw)
    sign, whole = np.linalg.slogdet(dense(K))
    assert sign == pytest.approx(1)
    assert np.linalg.slogdet(dense(K.upper_block))[1] == pytest.approx(whole, rel=1e-10)
    schur = np.linalg.slogdet(dense(dq.EvenOdd(K, "odd"), reference.odd_sites(links)))[1]
    assert schur + K.site_log_determinant("even") == pytest.approx(whole, rel=1e-10)


def test_three_colours_are_refused():
    with pytest.raises(dq.InputError, match="gorkov needs two colours"):
        dq.Gorkov(random_field()[1], kappa=0.1, chemical_potential=0, diquark=0)


@pytest.mark.parametrize("clover", [False, True])
def test_forces_equal_su2hmc(su2hmc, clover):
    K, psi = gorkov(su2hmc, GRIDS[-1], clover)
    gauge, M = dq.GaugeAction(beta=float(su2hmc["beta"])), K.upper_block.operator
    X = M.field(psi[..., 0, :, :])
    pure = gauge.gradient(K.links).to_numpy()
    both = pure + M.gradient(M @ X, X, -2).to_numpy()
    for key, G in (("force_gauge", pure), ("force_clover" if clover else "force", both)):
        components = np.einsum("aij,...ji->...a", 1j * reference.PAULI, G)
        assert distance(components, tiled(su2hmc[key], GRIDS[-1])) < 1e-6
    action, *_, polyakov = su2hmc["bosonic"]
    U = su2hmc["U"]
    assert gauge.value(U) - 6 * 256 * gauge.beta == pytest.approx(action, rel=1e-6)
    assert dq.polyakov_loop(U) == pytest.approx(polyakov, abs=1e-6)
