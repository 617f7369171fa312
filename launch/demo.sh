#!/usr/bin/env bash
# Set everything up, generate a small quenched ensemble on 2 ranks, and measure the pion's mass.
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/environment.sh"

mkdir -p demo
out=$(mktemp -d demo/run-XXXX)
mpiexec -n 2 python3 -m distqcd heatbath --lattice 8x8x8x16 --beta 5.7 --seed 1 \
    --sweeps 500 --thermalize 100 --save-every 20 --out "$out" > "$out/heatbath.txt"
mpiexec -n 2 python3 -m distqcd spectrum "$out"/cfg.*.ildg --action clover --kappa 0.138 \
    --csw 1.57 --plot "$out/effective_mass.png" | tee "$out/spectrum.txt" | tail -n 21
echo "The plot is $PWD/$out/effective_mass.png, and all 16 mesons are in spectrum.txt beside it."
