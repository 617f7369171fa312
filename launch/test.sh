#!/usr/bin/env bash
# Set everything up and run the tests on 1, 2, 3 and 4 ranks. Arguments go to pytest:
#   launch/test.sh --device gpu     the same tests on the GPU
#   launch/test.sh -m slow          the long statistical runs
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/environment.sh"

python3 -m pytest -q --numprocesses auto --maxprocesses 8 --dist loadgroup "$@"
for ranks in 2 3 4; do
    # Within a node, halos may bypass MPI. One run keeps them on it.
    transport=$([[ $ranks == 3 ]] && echo staged || echo "${DISTQCD_TRANSPORT:-auto}")
    # Exit status 5 means that the arguments selected no multi-rank test.
    DISTQCD_TRANSPORT=$transport mpiexec -n "$ranks" python3 -m pytest -q "$@" ||
        [[ $? == 5 && $# -gt 0 ]]
done
