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
    for size, rank, local_rank in _VARIABLES:
        if size in os.environ and rank in os.environ:
            local = int(os.environ[local_rank]) if local_rank in os.environ else None
            return Launched(int(os.environ[size]), int(os.environ[rank]), local)
    return Launched()
