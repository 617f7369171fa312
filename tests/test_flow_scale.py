import numpy as np
import pytest

import distqcd as dq


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_t0_at_beta_5_96_agrees_with_ce_et_al():
    """arXiv:1506.06052 has 2.78867(16). This takes 20 s on a GPU, and an hour on a CPU."""
    U, energies = dq.GaugeField.random("24x24x24x24", seed=1), []
    for sweep in range(1, 400 + 60 * 40 + 1):
        dq.heatbath(U, 5.96, seed=1, sweep=sweep)
        if sweep > 400 and sweep % 40 == 0:
            flowed = dq.flow(U, 3.2, step=0.05, every=0.2)
            energies.append(flowed["energy"])
    (t0, error), w0 = dq.flow_scales(flowed["t"], energies).values()
    print(f"t0 {t0:.4f} +- {error:.4f}, w0 {w0.value:.4f} +- {w0.error:.4f}")
    assert error < 0.02 * t0
    assert abs(t0 - 2.78867) < 3 * np.hypot(error, 0.00016)
