#!/usr/bin/env bash
# An HMC chain without a batch system: hmc.sh RANKS ARGUMENTS-OF-HMC...
# It starts again whenever its walltime is up. MPIRUN replaces the launcher.
set -euo pipefail
ranks=${1:?the number of ranks comes first}
while summary=$(${MPIRUN:-mpirun --bind-to none} -n "$ranks" distqcd-bind distqcd hmc --json "${@:2}") || exit; do
    echo "$summary"
    [[ $summary == *'"stopped": "walltime"'* ]] || break
done
