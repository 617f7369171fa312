#!/usr/bin/env bash
# An HMC chain that queues itself again until it is done. The arguments are those of `distqcd hmc`:
#   sbatch --nodes=4 --time=24:00:00 launch/slurm/hmc.sbatch --job job.toml
# `scancel --signal=USR1 JOB` ends it after the present trajectory. An error ends it too.
#SBATCH --job-name=distqcd-hmc
#SBATCH --time=12:00:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
summary=$(${DISTQCD_LAUNCHER:-srun --kill-on-bad-exit} distqcd-bind distqcd hmc --json "$@")
echo "$summary"
if [[ $summary == *'"stopped": "walltime"'* ]]; then
    # Unlike a new sbatch, this keeps the options that the job was submitted with.
    scontrol requeue "$SLURM_JOB_ID"
fi
