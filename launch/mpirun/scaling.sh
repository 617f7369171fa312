#!/usr/bin/env bash
# A scaling study without a batch system: scaling.sh ARGUMENTS-OF-SCALING...
# MPIRUN replaces the launcher.
set -euo pipefail
distqcd scaling --launcher "${MPIRUN:-mpirun --bind-to none} -n {ranks} distqcd-bind" "$@"
