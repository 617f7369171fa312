import pytest

import distqcd as dq
from distqcd.comm.grid import choose_grid, parse_extents
from distqcd.comm.library import known_cuda_aware


@pytest.mark.parametrize(
    ("lattice", "ranks", "grid"),
    [
        ((8, 8, 8, 8), 2, (1, 1, 1, 2)),
        ((32, 8, 8, 8), 4, (4, 1, 1, 1)),
        ((8, 12, 8, 8), 3, (1, 3, 1, 1)),
        ((32, 32, 32, 32), 16, (1, 1, 4, 4)),
        ((48, 48, 48, 96), 1024, (4, 4, 4, 16)),
    ],
)
def test_the_grid_has_the_least_surface(lattice, ranks, grid):
    assert choose_grid(lattice, ranks) == grid


@pytest.mark.parametrize(
    ("lattice", "ranks", "grid", "cause"),
    [
        ((4, 4, 4, 8), 3, None, "Rank counts that work: 1, 2, 4, 8, 16, 32$"),
        ((4, 5, 4, 4), 1, None, "odd extent 5 in y"),
        ((4, 4, 4, 8), 2, "1x1x2x2", "holds 4 ranks, but the job has 2"),
        ((4, 4, 4, 8), 4, "4x1x1x1", "even local extents.*works: 1x1x1x4"),
    ],
)
def test_impossible_grids_are_refused(lattice, ranks, grid, cause):
    with pytest.raises(dq.InputError, match=cause):
        choose_grid(lattice, ranks, grid)


@pytest.mark.parametrize("text", ["8x8x8x16", " 8 X 8 X 8 X 16", "8,8,8,16", [8, 8, 8, 16]])
def test_extents_as_people_write_them(text):
    assert parse_extents(text, "lattice") == (8, 8, 8, 16)


@pytest.mark.parametrize(
    "text", ["8x8x8", "8x8x8x0", "8x8x8x-2", "8^3x16", [8, 8, 8, 2.5], 8, None]
)
def test_other_extents_are_refused(text):
    with pytest.raises(dq.InputError, match="four whole numbers"):
        parse_extents(text, "lattice")


@pytest.mark.parametrize(
    ("version", "environment", "query", "aware"),
    [
        ("Open MPI v5.0.5", {}, 1, True),
        ("Open MPI v5.0.5", {}, 0, False),
        ("MPICH Version: 4.3", {}, 1, True),
        ("Some MPI", {}, None, False),
        ("Some MPI", {"DISTQCD_CUDA_AWARE": "1"}, None, True),
        ("MPI VERSION : CRAY MPICH version 8.1", {}, None, False),
        ("MPI VERSION : CRAY MPICH version 8.1", {"MPICH_GPU_SUPPORT_ENABLED": "1"}, None, True),
        ("MVAPICH2 Version : 2.3.7", {"MV2_USE_CUDA": "1"}, None, True),
        ("MVAPICH Version: 4.0", {}, 1, True),
        ("Intel(R) MPI Library 2021.8", {"I_MPI_OFFLOAD": "1"}, None, False),
        ("Intel(R) MPI Library", {"I_MPI_OFFLOAD": "1", "I_MPI_OFFLOAD_MODE": "cuda"}, None, True),
        ("Open MPI v4.1.6", {"MPICH_GPU_SUPPORT_ENABLED": "1"}, 0, False),
    ],
)
def test_device_pointers_go_only_to_an_mpi_known_to_take_them(version, environment, query, aware):
    assert known_cuda_aware(version, environment, query) == aware
