#!/usr/bin/env bash
# Propagators without a batch system: solve.sh RANKS ARGUMENTS-OF-SPECTRUM...
# MPIRUN replaces the launcher, as in MPIRUN="mpirun --hostfile hosts".
set -euo pipefail
${MPIRUN:-mpirun --bind-to none} -n "${1:?the number of ranks comes first}" distqcd-bind distqcd spectrum "${@:2}"
