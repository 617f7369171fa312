import numpy as np
import pytest
import reference
from operators import QUARKS
from support import FILE_COMM, distance, invoke, random_field

import distqcd as dq


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("kind", "colors", "form"),
    [
        ("staggered", 3, lambda M: dq.Normal(M, parity="even")),
        ("hisq", 2, lambda M: dq.Normal(M, parity="odd", shift=1)),
        ("gorkov", 2, lambda M: dq.Normal(dq.EvenOdd(M))),
        ("wilson", 2, dq.Normal),
    ],
)
def test_eigenvalues_equal_a_dense_solvers(kind, colors, form):
    M = QUARKS[kind].make(
        random_field((2, 2, 2, 2) if kind in ("gorkov", "wilson") else (4, 2, 6, 2), colors=colors)[
            1
        ]
    )
    A, shape = form(M), (*M.lattice.shape[::-1], *M.record.shape)
    inside = np.isin(np.indices(shape)[:4].sum(0) % 2, A.parities).ravel()
    units = np.eye(inside.size)[inside]
    matrix = (A @ M.field(units.reshape(-1, *shape))).to_numpy().reshape(units.shape)[:, inside].T
    values, modes = dq.eigenmodes(A, 10)
    assert values == pytest.approx(np.linalg.eigvalsh(matrix)[:10], rel=1e-11)
    vectors = modes.to_numpy().reshape(10, -1)[:, inside].T
    assert distance(vectors.conj().T @ vectors, np.eye(10)) < 1e-12
    assert distance(matrix @ vectors, vectors * values) < 1e-7


def test_free_quarks_whose_modes_are_highly_degenerate():
    M = dq.Staggered(dq.GaugeField.unit("4x4x4x4"), mass=0.1)
    values, _ = dq.eigenmodes(dq.Normal(M, parity="even"), 12)
    assert values == pytest.approx(np.full(12, 0.04 + 2))
    with pytest.raises(dq.InputError, match="from 1 to 88 modes"):
        dq.eigenmodes(dq.Normal(M, parity="even"), 300)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("kind", "masses"),
    [
        ("staggered", [{"mass": 0.004}, {"mass": 0.002}]),
        ("gorkov", [{"diquark": 0.02}, {"diquark": 0.01}]),
    ],
)
def test_one_set_of_modes_speeds_up_all_sources_and_masses(kind, masses):
    links = reference.random_links((4, 4, 4, 4), QUARKS[kind].colors, 0.5)
    U = dq.GaugeField.from_numpy(links, comm=FILE_COMM)
    extra = {"kappa": 0.2, "chemical_potential": 0.1} if kind == "gorkov" else {}
    operators, method = [QUARKS[kind].make(U, **each, **extra) for each in masses], dq.Deflation(88)
    modes = dq.set_up(operators[0], method)
    for M, position in zip(operators, [(0, 0, 0, 0), (1, 0, 0, 0)], strict=True):
        source = dq.point_source(M, position)[:2]
        plain, deflated = (dq.solve(M, source, method=each) for each in ("cg", method))
        assert ((deflated - plain).norm() < 1e-7 * plain.norm()).all()
        assert set(deflated.methods) == {"deflation fp32"}
        assert deflated.iterations.max() < plain.iterations.max() / 2
        assert dq.set_up(M, method) is modes
    dq.overrelax(U)
    assert dq.set_up(M, method) is not modes


@pytest.mark.mpi
@pytest.mark.parametrize("method", ["krylov", "deflation"])
def test_a_tiny_mass_reaches_the_tolerance_from_either_parity(method):
    M = dq.Staggered(random_field((4, 4, 2, 2), roughness=1)[1], mass=1e-6)
    even, odd = (dq.point_source(M, (x, 0, 0, 0))[0] for x in (0, 1))
    for source in (even, odd, even + odd):
        assert (M @ dq.solve(M, source, method=method, tolerance=1e-12) - source).norm() < 2e-12


def test_the_command_deflates(tmp_path):
    dq.save(dq.GaugeField.random("4x4x4x4", seed=1), tmp_path / "cfg")
    job = "spectrum", tmp_path / "cfg", "--action=hisq", "--mass=0.02,0.01"
    plain, deflated = (
        invoke(*job, *flags)["configurations"][1] for flags in ([], ["--solver=deflation"])
    )
    assert deflated["correlators"]["pion"] == pytest.approx(plain["correlators"]["pion"], rel=1e-7)
    assert deflated["iterations"] < plain["iterations"] / 2
    with pytest.raises(dq.InputError, match="deflation takes staggered"):
        invoke(*job[:2], "--action=wilson", "--kappa=0.1", "--solver=deflation", "--dry-run")
