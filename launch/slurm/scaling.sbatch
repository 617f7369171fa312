#!/usr/bin/env bash
# A whole scaling study within one allocation. The arguments are those of `distqcd scaling`:
#   sbatch --nodes=2 launch/slurm/scaling.sbatch --lattice 48x48x48x96 --ranks 2 4 8 --out study
# For one batch job per point, see `distqcd scaling --slurm`.
#SBATCH --job-name=distqcd-scaling
#SBATCH --time=1:00:00
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
set -euo pipefail
# shellcheck disable=SC2016  # Each point's shell expands these.
step='n=$1; shift; exec srun --kill-on-bad-exit --cpu-bind=none --ntasks="$n" --nodes=$(((n - 1) / SLURM_NTASKS_PER_NODE + 1)) distqcd-bind "$@"'
distqcd scaling --ranks-per-node "$SLURM_NTASKS_PER_NODE" --launcher "bash -c '$step' - {ranks}" "$@"
