import numpy as np
import pytest
from mpi4py import MPI
from support import COMM, GRID, GRIDS, LOCALS, RANKS, distance, name, random_field, random_quarks

import distqcd as dq

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_arrays_survive_the_round_trip(local, grid):
    links, U = random_field(local, grid)
    M = dq.Wilson(U, kappa=0.1)
    assert np.array_equal(U.to_numpy(), links)
    for psi in (random_quarks(M), random_quarks(M, 1), random_quarks(M, 5)):
        field = M.field(psi)
        assert np.array_equal(field.to_numpy(), psi)
        assert np.array_equal(M.field_from_local(field.local).to_numpy(), psi)
    box = [slice(o, o + n) for o, n in zip(U.lattice.origin, local, strict=True)]
    assert np.array_equal(U.lattice.device.to_host(U.local), links[tuple(box[::-1])])


@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_arithmetic_norm_and_dot(local):
    M = dq.Wilson(random_field(local)[1], kappa=0.1)
    a, b = random_quarks(M, 3), random_quarks(M, 3, seed=8)
    x, y, factors = M.field(a), M.field(b), np.array([1j, 2, -3])
    expected = 2j * a - b / 4 - factors.reshape(3, *[1] * 6) * a
    assert distance(2j * x - y / 4 + factors * -x, expected) < 1e-15
    assert x.norm() == pytest.approx([np.linalg.norm(column) for column in a], rel=1e-14)
    assert x.dot(y) == pytest.approx(list(map(np.vdot, a, b)), rel=1e-12)
    assert x[1].dot(y[-1]) == pytest.approx(np.vdot(a[1], b[2]), rel=1e-12)
    assert np.array_equal(x[1:].to_numpy(), a[1:])


def test_noise_is_gaussian_and_the_same_on_any_grid():
    M = dq.Wilson(random_field((4, 4, 4, 4))[1], kappa=0.1)
    alone = dq.Wilson(dq.GaugeField.unit(M.lattice.shape, comm=MPI.COMM_SELF), kappa=0.1)
    noise = dq.gaussian_source(M, seed=3, columns=4).to_numpy()
    assert distance(dq.gaussian_source(alone, seed=3, columns=4), noise) < 1e-15
    assert len(np.unique(noise)) == noise.size
    moments = [
        noise.mean(),
        (noise**2).mean(),
        (abs(noise) ** 2).mean() - 1,
        (abs(noise) ** 4).mean() / 2 - 1,
    ]
    assert np.abs(moments).max() < 9 / np.sqrt(noise.size)


def test_fields_that_do_not_fit_are_refused():
    M, other = (dq.Wilson(random_field(local)[1], kappa=0.1) for local in LOCALS[:2])
    psi = random_quarks(M, 2)
    with pytest.raises(dq.InputError, match="has the shape"):
        other.field(psi)
    with pytest.raises(dq.InputError, match="lives on"):
        other @ M.field(psi)
    with pytest.raises(dq.InputError, match="2 and 1 columns"):
        M.field(psi) + M.field(psi[0])
    with pytest.raises(dq.InputError, match=r"M\.field"):
        M @ psi


def test_bad_input_on_one_rank_is_raised_on_all():
    links, _ = random_field()
    with pytest.raises(dq.InputError, match="grid"):
        dq.GaugeField.from_numpy(links, grid="1x1" if COMM.rank == RANKS - 1 else GRID)
    links[-1, -1, -1, -1, 2, 0, 0] += 3e-5
    with pytest.raises(dq.InputError, match="from unitary in 1 of"):
        dq.GaugeField.from_numpy(links, grid=GRID)
    links[-1, -1, -1, -1, 2, 0, 0] = np.nan
    with pytest.raises(dq.InputError, match="NaN or infinity in 1 of"):
        dq.GaugeField.from_numpy(links, grid=GRID)


def test_a_field_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(random_field()[1].lattice.device, "free_bytes", lambda: 10**6)
    with pytest.raises(dq.SetupError, match="memory for a gauge field on 24x24x24x24"):
        dq.GaugeField.unit("24x24x24x24")
