import numpy as np
import pytest
import reference
from mpi4py import MPI
from support import ALL_LANES, GRIDS, LOCALS, distance, extents, name, random_field

import distqcd as dq


@pytest.mark.mpi
@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_plaquette_and_link_trace(local, grid, colors):
    links, U = random_field(local, grid, colors)
    assert U.plaquette() == pytest.approx(reference.plaquette(links), abs=1e-14)
    assert U.link_trace() == pytest.approx(
        np.einsum("...aa", links).real.mean() / colors, abs=1e-14
    )


def chain(lattice, colors, seed=1, first_sweep=0, **placement):
    U = dq.GaugeField.random(lattice, colors, seed=1, **placement)
    for sweep in range(first_sweep, first_sweep + 8):
        dq.heatbath(U, 2.0 * colors, seed=seed, sweep=sweep, overrelaxation=1)
    return U.to_numpy()


@pytest.mark.mpi
@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_the_chain_does_not_depend_on_the_grid(grid, colors):
    lattice = extents((2, 2, 2, 6), grid)
    links = chain(lattice, colors, grid=grid, self_exchange="xy")
    assert np.array_equal(links, chain(lattice, colors, comm=MPI.COMM_SELF))
    assert abs(links @ reference.dagger(links) - np.eye(colors)).max() < 1e-14
    assert abs(np.linalg.det(links) - 1).max() < 1e-14


def test_seed_and_sweep_change_the_chain():
    links = chain(ALL_LANES, 3)
    assert distance(chain(ALL_LANES, 3, seed=2), links) > 0.5
    assert distance(chain(ALL_LANES, 3, first_sweep=8), links) > 0.5


@pytest.mark.mpi
@pytest.mark.parametrize("colors", [2, 3])
def test_overrelaxation_moves_the_links_and_keeps_the_action(colors):
    links, U = random_field(ALL_LANES, colors=colors)
    dq.overrelax(U, 2)
    assert reference.plaquette(U.to_numpy()) == pytest.approx(reference.plaquette(links), abs=1e-13)
    assert distance(U, links) > 0.3


def mean_plaquette(lattice, colors, beta, sweeps, **placement):
    U, history = dq.GaugeField.unit(lattice, colors, **placement), []
    for sweep in range(-100, sweeps):
        dq.heatbath(U, beta, seed=7, sweep=sweep + 100, overrelaxation=2)
        history.append(U.plaquette())
    bins = np.reshape(history[100:], (20, -1)).mean(1)
    return bins.mean(), bins.std(ddof=1) / np.sqrt(len(bins))


@pytest.mark.parametrize(
    ("colors", "beta", "expected"),
    [(2, 0, 0), (2, 0.4, 0.4 / 4 - 0.4**3 / 96), (3, 0.5, 0.5 / 18 + 0.5**2 / 216)],
)
def test_strong_coupling_expansion(colors, beta, expected):
    mean, error = mean_plaquette(ALL_LANES, colors, beta, 1000)
    assert error < 6e-4
    assert abs(mean - expected) < 3.5 * error


# From MILC, and for SU(2) from su2hmc.
QUENCHED = [
    ((4, 4, 4, 4), 3, 5.7, 0.55988, 0.00017),
    ((4, 4, 4, 4), 3, 6.0, 0.59692, 0.00010),
    ((4, 4, 4, 4), 2, 2.3, 0.6094, 0.0005),
    ((8, 8, 8, 8), 3, 6.0, 0.59432, 0.00012),
]


@pytest.mark.parametrize("statistics", [1, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("lattice", "colors", "beta", "expected", "their_error"), QUENCHED, ids=name
)
def test_quenched_plaquette(lattice, colors, beta, expected, their_error, statistics):
    mean, error = mean_plaquette(
        lattice, colors, beta, statistics * (1000 if lattice[0] == 4 else 200)
    )
    print(f"plaquette {mean:.5f} +- {error:.5f}")
    assert error < 1e-3 / statistics**0.5
    assert abs(mean - expected) < 3 * np.hypot(error, their_error)
