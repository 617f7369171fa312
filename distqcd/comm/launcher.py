"""What `mpirun` or `srun` says about this process. Reading it does not start MPI."""

from __future__ import annotations

import os
from typing import NamedTuple

# Size, rank and node-local rank. Slurm comes last: mpirun may start its daemons through srun.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
)


class Launched(NamedTuple):
    size: int = 1
    rank: int = 0
    local_rank: int | None = None


def launched() -> Launched:
    local = next((int(os.environ[name]) for *_, name in _VARIABLES if name in os.environ), None)
    for size, rank, _ in _VARIABLES:
        if size in os.environ and rank in os.environ:
            return Launched(int(os.environ[size]), int(os.environ[rank]), local)
    return Launched()
