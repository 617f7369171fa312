#!/usr/bin/env bash
# Set everything up and run the tests on 1, 2, 3 and 4 ranks. Arguments go to pytest:
#   launch/test.sh --device gpu     the same tests on the GPU
#   launch/test.sh -m slow          the long statistical runs
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/environment.sh"

python3 -m pytest -q "$@"
for ranks in 2 3 4; do
    # Exit status 5 means that the arguments selected no multi-rank test.
    mpiexec -n "$ranks" python3 -m pytest -q "$@" || [[ $? == 5 && $# -gt 0 ]]
done
