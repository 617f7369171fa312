"""What `mpirun` or `srun` says about this process. Reading it does not start MPI."""

from __future__ import annotations

import os
from typing import NamedTuple

# Slurm comes last: mpirun may start its daemons through srun.
_SIZES_AND_RANKS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


class Launched(NamedTuple):
    size: int = 1
    rank: int = 0
    local_rank: int | None = None


def launched() -> Launched:
    local = next((int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ), None)
    for size, rank in _SIZES_AND_RANKS:
        if size in os.environ and rank in os.environ:
            return Launched(int(os.environ[size]), int(os.environ[rank]), local)
    return Launched()
