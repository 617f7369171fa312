"""Lattices and grids that suit the number of ranks, and ways to compare and to launch."""

import json
import os
import subprocess
import sys

import numpy as np
import reference
from click.testing import CliRunner
from mpi4py import MPI

import distqcd as dq
from distqcd.cli.main import commands
from distqcd.comm.communicator import communicator

COMM = communicator()
RANKS = COMM.size
# All ranks along each axis in turn, since with two ranks both neighbours are the same one.
GRIDS = list(
    dict.fromkeys(tuple(RANKS if mu == axis else 1 for mu in range(4)) for axis in range(4))
)
GRIDS += [(2, 2, 1, 1), (2, 1, 1, 2), (1, 1, 2, 2)] * (RANKS == 4)
GRID = GRIDS[-1]
# Three ranks fit no grid on the other codes' lattices, so there each works alone.
FILE_COMM = MPI.COMM_SELF if RANKS == 3 else MPI.COMM_WORLD
# Local extents with no, two and four directions that a CPU halves into lanes.
NO_LANES, SOME_LANES, ALL_LANES = (2, 6, 2, 2), (4, 2, 6, 4), (4, 4, 4, 4)
LOCALS = [NO_LANES, SOME_LANES, ALL_LANES]
ACCURACY = {"fp64": 1e-14, "fp32": 5e-7, "half": 2e-3}


def name(value):
    return "x".join(map(str, value)) if isinstance(value, tuple) else None


def extents(local, grid):
    return tuple(n * ranks for n, ranks in zip(local, grid, strict=True))


def random_field(local=NO_LANES, grid=GRID, colors=3, roughness=0.35, **placement):
    """Seeded links, as an array and as a field."""
    links = reference.random_links(extents(local, grid), colors, roughness)
    return links, dq.GaugeField.from_numpy(links, grid=grid, **placement)


def answers(data, file):
    facts = json.loads((data / f"measurements/{file}.json").read_text())
    U = dq.load(data / "gauge" / facts["gauge"], comm=FILE_COMM)
    return U, facts["upstream"], facts["suggested_rtol"]


def random_quarks(operator, *batch, seed=5):
    shape = (*batch, *operator.lattice.shape[::-1], *operator.record.shape)
    return reference.gaussian(shape, np.random.default_rng(seed))


def distance(got, expected):
    got = got.to_numpy() if hasattr(got, "to_numpy") else np.asarray(got)
    assert got.shape == np.shape(expected)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def tiled(array, grid, time_sign=1):
    """Repeat [t, z, y, x, ...] once per rank, with a sign from one copy in time to the next."""
    in_space = np.tile(array, (1, *grid[2::-1]) + (1,) * (array.ndim - 4))
    return np.concatenate([in_space * time_sign**copy for copy in range(grid[3])])


def tiled_boundary(grid):
    """The boundary that an antiperiodic field has once it is tiled."""
    return 1, 1, 1, (-1) ** grid[3]


def run(*command, ranks=None, cwd=None, **environment):
    """Run Python with these arguments, alone or under mpiexec."""
    launcher = [] if ranks is None else ["mpiexec", "-n", str(ranks)]
    return subprocess.run(
        [*launcher, sys.executable, *map(str, command)],
        env={**os.environ, **{key: str(value) for key, value in environment.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
        cwd=cwd,
    )


def invoke(*arguments):
    """What a command prints with --json, run in this process."""
    words = [*map(str, arguments), "--json"]
    return json.loads(CliRunner().invoke(commands, words, catch_exceptions=False).stdout)


def distqcd(*arguments, **options):
    return run("-m", "distqcd", *arguments, **options)


def assert_refused(result, *causes):
    """A non-zero exit with one message, which names the causes, and no traceback."""
    assert result.returncode != 0
    assert result.stderr.count("Error:") == 1, result.stderr
    assert "Traceback" not in result.stderr
    for cause in causes:
        assert cause in result.stderr


def random_direction(links):
    return reference.traceless_anti_hermitian(
        reference.gaussian(links.shape, np.random.default_rng(3))
    )


def slope(action, links, direction, step=2e-4):
    """The derivative of action(exp(s * direction) links), by differences of fourth order."""
    a, b, c, d = (
        action(reference.exponential(k * step * direction) @ links) for k in (-2, -1, 1, 2)
    )
    return (8 * (c - b) - (d - a)) / (12 * step)
