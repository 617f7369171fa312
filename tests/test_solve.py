import json

import numpy as np
import pytest
import reference
from support import (
    ALL_LANES,
    FILE_COMM,
    GRID,
    GRIDS,
    NO_LANES,
    RANKS,
    distance,
    extents,
    name,
    random_field,
    random_quarks,
)

import distqcd as dq
from distqcd.fields.precision import Precision
from distqcd.inversion import batches
from distqcd.inversion.even_odd_refinement import EvenOddRefinement

pytestmark = pytest.mark.mpi


def clover(local=NO_LANES, grid=GRID, kappa=0.13, **options):
    links, U = random_field(local, grid, **options)
    return links, dq.Clover(U, kappa=kappa, csw=1.2)


def true_residual(links, M, solution, source):
    return distance(reference.clover(links, solution, M.kappa, M.csw, M.boundary), source)


@pytest.mark.parametrize("precision", ["half", "fp32", "fp64"])
@pytest.mark.parametrize("method", ["bicgstab", "cg"])
def test_every_method_and_precision_on_zero_tiny_and_huge_sources(method, precision):
    links, M = clover()
    psi, scales = random_quarks(M), np.array([1, 0, 1e-30, 1e30, 1e-200, 1e200])
    x = dq.solve(M, M.field(np.multiply.outer(scales, psi)), method=method, precision=precision)
    assert set(x.methods) == {f"{method} {precision}"}
    for scale, column, reported in zip(scales, x.to_numpy(), x.residuals, strict=True):
        if scale:
            assert reported <= 1e-10
            assert true_residual(links, M, column / scale, psi) == pytest.approx(reported, rel=1e-3)
        else:
            assert not column.any()


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("position", [(0, 0, 0, 0), (1, 2, 3, 3)], ids=["even", "odd"])
def test_point_sources(position, grid):
    links, M = clover(ALL_LANES, grid)
    source = dq.point_source(M, position)
    expected = np.zeros((12, *links.shape[:4], 12))
    expected[(slice(None), *position[::-1])] = np.eye(12)
    assert np.array_equal(source.to_numpy().reshape(expected.shape), expected)
    x = dq.solve(M, source[7], tolerance=1e-13).to_numpy()
    assert true_residual(links, M, x, source[7].to_numpy()) <= 1e-13


def test_residual_is_true_on_links_from_single_precision():
    links = random_field()[0].astype(np.complex64).astype(complex)
    M = dq.Clover(dq.GaugeField.from_numpy(links, grid=GRID), kappa=0.13, csw=1.2)
    psi = random_quarks(M)
    assert (
        true_residual(links, M, dq.solve(M, M.field(psi), tolerance=1e-13).to_numpy(), psi) <= 1e-13
    )


def test_a_column_does_not_depend_on_its_batch(monkeypatch):
    _, M = clover()
    sources = M.field(np.concatenate([random_quarks(M, 3), dq.point_source(M).to_numpy()[:2]]))
    together = dq.solve(M, sources)
    monkeypatch.setattr(batches, "WIDEST_BATCH", 2)
    apart = dq.solve(M, sources)
    assert np.array_equal(together.to_numpy(), apart.to_numpy())
    assert np.array_equal(together.iterations, apart.iterations)


def test_batches_are_cut_to_fit_the_memory(monkeypatch):
    _, M = clover()
    sources, widths, start = dq.point_source(M), [], EvenOddRefinement.__init__
    expected = dq.solve(M, sources).to_numpy()
    room = 70 * M.lattice.bytes_per_parity(M.record) * M.lattice.placement.sharing
    monkeypatch.setattr(M.lattice.device, "free_bytes", lambda: room)

    def recording(self, operator, source, *rest, **options):
        widths.append(source.columns)
        start(self, operator, source, *rest, **options)

    monkeypatch.setattr(EvenOddRefinement, "__init__", recording)
    assert np.array_equal(dq.solve(M, sources).to_numpy(), expected)
    assert widths == [4, 4, 4]


def test_method_changes_where_bicgstab_cannot_converge():
    """Far beyond the critical kappa, the spectrum surrounds the origin."""
    links, M = clover((2, 2, 2, {1: 6, 2: 4}.get(RANKS, 2)), kappa=0.3, roughness=10)
    psi = random_quarks(M)
    x = dq.solve(M, M.field(psi))
    assert x.methods[0].startswith("cg")
    assert true_residual(links, M, x.to_numpy(), psi) <= 1e-10


def test_precision_rises_when_fp16_overflows():
    links, M = clover()
    M = dq.Clover(M.links, kappa=0.1, csw=1.2)
    blocks = M.site_matrix(0, Precision.HALF, inverse=True).blocks
    blocks.data.fill(np.inf)
    psi = random_quarks(M)
    x = dq.solve(M, M.field(psi), precision="half")
    assert x.methods == ["bicgstab fp32"]
    assert true_residual(links, M, x.to_numpy(), psi) <= 1e-10


@pytest.mark.parametrize("position", [(0, 0, 0, 0), (1, 0, 0, 0)], ids=["even", "odd"])
def test_heavy_quarks_are_right_on_the_farthest_time_slice(position):
    links, U = random_field((2, 2, 2, 48 // RANKS), (1, 1, 1, RANKS))
    M = dq.Wilson(U, kappa=0.04)
    source = dq.point_source(M, position)[0]
    term = expected = source.to_numpy()
    for _ in range(120):  # The hopping expansion keeps its relative accuracy at any distance.
        term = 0.04 * reference.hop(links, term, M.boundary)
        expected = expected + term
    x = dq.solve(M, source).to_numpy()
    assert np.linalg.norm(expected[24]) < 1e-20
    assert max(map(distance, x, expected)) < 1e-6


def test_failure_raises():
    _, M = clover()
    psi = random_quarks(M)
    with pytest.raises(dq.ConvergenceError, match="iteration limit"):
        dq.solve(M, M.field(psi), max_iterations=3)
    psi[0, 0, 0, 0] = np.nan
    with pytest.raises(dq.InputError, match="NaN"):
        dq.solve(M, M.field(psi))
    singular = dq.Wilson(
        dq.GaugeField.unit(extents(NO_LANES, GRID), grid=GRID), mass=0, boundary="periodic"
    )
    with pytest.raises(dq.ConvergenceError, match="did not converge"):
        dq.solve(singular, dq.point_source(singular)[0], max_iterations=300)


def test_milc_pion(data):
    milc = json.loads((data / "measurements/clover_point_milc.json").read_text())
    M = dq.Clover(
        dq.load(data / "gauge" / milc["gauge"], comm=FILE_COMM),
        kappa=0.124,
        csw=1.476,
        boundary="periodic",
    )
    S = dq.solve(M, dq.point_source(M))
    assert dq.meson(S, "pion") == pytest.approx(milc["upstream"]["pion"], rel=1e-6)


def test_a_guess_saves_work_and_cannot_spoil_the_answer():
    links, M = clover()
    psi = random_quarks(M, 3) * np.reshape([1, 1, 0], (3, *[1] * 6))
    exact = dq.solve(M, M.field(psi))
    guess = exact + M.field(random_quarks(M, 3, seed=2)) * [0, 1e-6, 1]
    x = dq.solve(M, M.field(psi), guess=guess)
    assert x.iterations[0] == 0 < x.iterations[1] < exact.iterations[1]
    assert true_residual(links, M, x[1].to_numpy(), psi[1]) <= 1e-10
    assert not x[2].to_numpy().any()


def test_a_kept_solver_follows_links_and_parameters():
    _, M = clover()
    psi = random_quarks(M)
    first = dq.solve(M, M.field(psi))
    assert np.array_equal(dq.solve(M, M.field(psi)).to_numpy(), first.to_numpy())
    dq.overrelax(M.links)
    for kappa in (0.13, 0.11):
        A = M if kappa == M.kappa else dq.Clover(M.links, kappa=kappa, csw=M.csw)
        assert (
            true_residual(M.links.to_numpy(), A, dq.solve(A, M.field(psi)).to_numpy(), psi) <= 1e-10
        )
    with pytest.raises(AttributeError, match="kappa is fixed"):
        M.kappa = 0.1
