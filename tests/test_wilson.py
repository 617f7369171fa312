import numpy as np
import pytest
import reference
from support import (
    ACCURACY,
    ALL_LANES,
    GRID,
    GRIDS,
    SOME_LANES,
    distance,
    extents,
    name,
    random_field,
    random_quarks,
    tiled,
    tiled_boundary,
)  # fmt: skip

import distqcd as dq
from distqcd.fields.precision import Precision
from distqcd.kernels import device

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_equals_quda(arrays, grid):
    quda = arrays("quda_wilson")
    U = dq.GaugeField.from_numpy(tiled(quda["U"], grid), grid=grid)
    W = dq.Wilson(U, kappa=0.135, boundary=tiled_boundary(grid))
    C = dq.Clover(U, kappa=0.135, csw=1.3, boundary=tiled_boundary(grid))
    psi = tiled(quda["chi"][..., 0, :, :], grid, -1)
    for key, M in {"wilson": W, "wilson_dag": W.dagger, "clover": C}.items():
        assert abs((M @ M.field(psi)).to_numpy() - tiled(quda[key], grid, -1)).max() < 1e-13
    assert abs(C.clover_blocks() - tiled(quda["clover_packed"], grid)).max() < 1e-13
    schur = (dq.EvenOdd(C, "odd") @ C.field(psi)).to_numpy()[reference.odd_sites(psi)[..., 0, 0]]
    expected = tiled(quda["clover_pc_asym_oo"], grid, -1)
    assert abs(schur - expected.reshape(schur.shape)).max() < 1e-13


def test_plane_waves_on_the_free_field():
    lattice, angles = extents(SOME_LANES, GRID), np.array([0.4, 0, -0.9, np.pi])
    M = dq.Clover(
        dq.GaugeField.unit(lattice, grid=GRID), mass=0.3, csw=2, boundary=np.exp(1j * angles)
    )
    p = (2 * np.pi * np.array([1, 0, 2, 1]) + angles) / lattice
    wave = np.exp(1j * np.tensordot(p[::-1], np.indices(lattice[::-1]), 1))[..., None, None]
    spinor = reference.gaussian((4, 3), np.random.default_rng(0))
    kernel = (0.3 + (1 - np.cos(p)).sum()) * np.eye(4) + 1j * np.tensordot(
        np.sin(p), reference.GAMMA, 1
    )
    assert distance(M @ M.field(wave * spinor), wave * (kernel @ spinor)) < 1e-14


@pytest.mark.parametrize("precision", ACCURACY)
@pytest.mark.parametrize("compress", [True, False])
def test_full_and_compressed_links_with_phases(compress, precision):
    links, U = random_field(ALL_LANES)
    boundary = 1j, 1, -1, np.exp(0.7j)
    M = dq.Wilson(U, kappa=0.13, boundary=boundary, compress=compress)
    psi = random_quarks(M)
    assert M.hop(0, Precision(precision), 1.0).links.form.rows == 3 - compress
    expected = reference.clover(links, psi, 0.13, boundary=boundary)
    assert distance(M.apply(M.field(psi), precision), expected) < ACCURACY[precision]


@pytest.mark.parametrize("flaw", ["single precision", "determinant"])
def test_links_are_compressed_only_where_that_is_exact(flaw):
    links, _ = random_field()
    links = links.astype(np.complex64) if flaw == "single precision" else links * np.exp(0.3j)
    M = dq.Wilson(dq.GaugeField.from_numpy(links, grid=GRID), kappa=0.13)
    psi = random_quarks(M)
    for precision in ("fp64", "fp32"):
        assert (
            distance(M.apply(M.field(psi), precision), reference.clover(links, psi, 0.13))
            < ACCURACY[precision]
        )


@pytest.mark.parametrize("csw", [1.5, 12.0], ids=["positive", "indefinite"])
def test_log_determinant(csw):
    links, U = random_field()
    logarithms = np.linalg.slogdet(reference.clover_term(links, 0.13, csw))[1]
    M = dq.Clover(U, kappa=0.13, csw=csw)
    assert M.site_log_determinant() == pytest.approx(logarithms.sum(), rel=1e-11)
    odd = logarithms[reference.odd_sites(logarithms)].sum()
    assert M.site_log_determinant("odd") == pytest.approx(odd, rel=1e-11)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "either kappa or mass"),
        ({"kappa": 0.1, "mass": 0.1}, "not both"),
        ({"kappa": float("nan")}, "kappa must be a finite"),
        ({"mass": -4}, "no kappa"),
        ({"kappa": 0.1, "boundary": "open"}, "boundary must be"),
        ({"kappa": 0.1, "boundary": (0, 0, 0, np.pi)}, "modulus 1"),
    ],
)
def test_bad_parameters_are_refused(parameters, cause):
    with pytest.raises(dq.InputError, match=cause):
        dq.Wilson(random_field()[1], **parameters)


def test_generated_links_are_unitary_enough_to_compress(monkeypatch):
    U = dq.GaugeField.random(extents((8, 8, 8, 8), GRID), seed=1)
    monkeypatch.setattr(U.lattice.device, "shrinks_links", True)
    M = dq.Wilson(U, kappa=0.1)
    for sweep in range(2):
        assert M.hop(0, Precision.DOUBLE, 1.0).links.form.eight
        dq.heatbath(U, 6.0, seed=1, sweep=sweep)


@pytest.mark.parametrize("precision", ["fp64", "fp32"])
@pytest.mark.parametrize("phase", [1, np.exp(0.4j)], ids=["SU(3)", "U(3)"])
def test_eight_real_links_are_exact_even_at_their_poles(phase, precision, monkeypatch):
    lattice, rng = extents((2, 6, 2, 2), GRID), np.random.default_rng(4)
    poles = np.array([np.diag(d) for d in ([1, 1, 1], [-1, -1, 1], [-1, 1, -1], [1, -1, -1])])
    roughness = rng.choice([0, 1e-17, 1e-12, 1e-8, 1e-4, 1e-2, 10], (*lattice[::-1], 4, 1, 1))
    links = poles[rng.integers(0, 4, roughness.shape[:5])] @ reference.random_links(
        lattice, 3, roughness
    )
    links[..., 2, :] *= phase
    M = dq.Wilson(dq.GaugeField.from_numpy(links, grid=GRID), kappa=1)
    monkeypatch.setattr(M.lattice.device, "shrinks_links", True)
    psi = random_quarks(M)
    assert M.hop(0, Precision(precision), 1.0).links.array.record.shape == (8, 4 + (phase != 1))
    error = M.apply(M.field(psi), precision).to_numpy() - reference.clover(links, psi, 1)
    assert abs(error).max() < 100 * Precision(precision).epsilon


@pytest.mark.parametrize("precision", ACCURACY)
def test_the_kernel_for_large_cpu_lattices(precision, monkeypatch):
    monkeypatch.setattr(device, "_STREAMED_SITES", 0)
    links, U = random_field(ALL_LANES)
    M = dq.Wilson(U, kappa=0.13)
    psi = random_quarks(M)
    assert (
        distance(M.apply(M.field(psi), precision), reference.clover(links, psi, 0.13))
        < ACCURACY[precision]
    )
