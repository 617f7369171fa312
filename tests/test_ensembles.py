"""Averages of the example jobs against tmLQCD's, MILC's and su2hmc's. Each takes minutes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import invoke

import distqcd as dq

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
JOBS = Path(__file__).parents[1] / "launch/jobs"
SU2_CLOVER = "action=gorkov kappa=0.14 chemical_potential=0.5 diquark=0.2 csw=1"
# The plaquettes and rectangles that tmLQCD's sample inputs record.
TMLQCD = {
    "clover": {"plaquette": (0.5905, 3e-4)},
    "twisted-mass": {"plaquette": (0.57375, 7e-5)},
    "twisted-doublet": {"plaquette": (0.53347, 1.7e-4), "rectangle": (0.30393, 2.2e-4)},
}
CASES = {
    **{name: (name, []) for name in TMLQCD},
    "asqtad_nf4": ("asqtad", []),
    "su2_wilson": ("gorkov", []),
    "su2_clover": ("gorkov", ["--quarks", SU2_CLOVER]),
}


@pytest.mark.parametrize("case", CASES)
def test_averages(data, tmp_path, case):
    job, flags = CASES[case]
    measured = json.loads((data / "operators/ensembles.json").read_text()).get(case, {})
    expected = TMLQCD.get(case) or {
        name.replace("abs_polyakov", "polyakov_abs"): (each["mean"], each["error"])
        for name, each in measured.items()
        if isinstance(each, dict)
    }
    expected["exp_minus_dH"] = 1, 0
    flags = [*flags, "--thermalize=100", "--save-every=0", "--checkpoint-every=100"]
    for trajectories in range(1100, 10_000, 500):
        arguments = ["hmc", f"--job={JOBS / job}.toml", f"--out={tmp_path}", *flags]
        found = invoke(*arguments, f"--trajectories={trajectories}")["observables"]
        if found["plaquette"]["error"] <= 0.001:
            break
    print(f"\n{case}: {trajectories} trajectories, acceptance {found['accepted']['mean']:.2f}")
    pulls = {}
    for name, (mean, error) in expected.items():
        own = found[name]
        pulls[name] = abs(own["mean"] - mean) / np.hypot(own["error"], error)
        print(
            f"  {name} {own['mean']:.5f} +- {own['error']:.5f}, {pulls[name]:.1f} sigma from {mean}"
        )
    assert found["plaquette"]["error"] <= 0.001
    assert max(pulls.values()) < 3, pulls
    assert 0.65 < found["accepted"]["mean"] < 0.93


def test_memory_is_flat_over_200_trajectories():
    U = dq.GaugeField.random("8x8x8x8", seed=1)
    sea = [dq.Quarks(dq.Clover(U, kappa=0.133, csw=1.76))]
    hmc, rows, held = dq.HMC(U, dq.GaugeAction(beta=5.6), sea, seed=1), [], []
    for _ in range(200):
        rows.append(hmc.trajectory().accepted)
        held.append(U.lattice.device.held_bytes())
    print(f"\n8^4: {hmc.steps} steps, acceptance {np.mean(rows[50:]):.2f}, bytes {held[49::50]}")
    assert max(held[100:]) < 1.02 * max(held[:100])
    assert np.mean(rows[50:]) > 0.65
