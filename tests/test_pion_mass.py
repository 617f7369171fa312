import numpy as np
import pytest

import distqcd as dq


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_quenched_pion_mass_agrees_with_qcdsf():
    """hep-lat/9707021 has 0.4122(8). This takes a minute on a GPU, and an hour on a CPU."""
    U, pions = dq.GaugeField.random("16x16x16x32", seed=1), []
    M = dq.Clover(U, kappa=0.1333, csw=1.769)
    for sweep in range(1, 300 + 60 * 50 + 1):
        dq.heatbath(U, 6.0, seed=1, sweep=sweep)
        if sweep > 300 and sweep % 50 == 0:
            pions.append(dq.meson(dq.solve(M, dq.point_source(M)), "pion"))
    mass, error = dq.plateau_mass(pions)
    print(f"pion mass {mass:.4f} +- {error:.4f} from {len(pions)} configurations")
    assert error < 0.02 * mass
    assert abs(mass - 0.4122) < 3 * np.hypot(error, 0.0008)
