#!/usr/bin/env bash
# Propagators on one rank per GPU. The arguments are those of `distqcd spectrum`:
#   sbatch --nodes=2 launch/slurm/solve.sbatch run/cfg.*.ildg --job quarks.toml
#SBATCH --job-name=distqcd-solve
#SBATCH --time=1:00:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
set -euo pipefail
${DISTQCD_LAUNCHER:-srun --kill-on-bad-exit} distqcd-bind distqcd spectrum "$@"
