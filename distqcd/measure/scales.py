"""The flow scales t0 and w0 of an ensemble."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.errors import InputError
from distqcd.fields.sums import Floats
from distqcd.measure.statistics import Estimate, estimate

REFERENCE = 0.3


def _crossing(times: Floats, curves: Callable[[Any], Floats], reference: float) -> Estimate:
    """Where the mean of the configurations' curves first reaches the reference."""
    from scipy.optimize import brentq

    def excess(time: float) -> float:
        return float(curves(time).mean() - reference)

    after = int(np.argmax(curves(times).mean(0) >= reference))
    if not after:
        return Estimate(np.nan, np.nan)
    root, nudge = brentq(excess, times[after - 1], times[after]), 1e-5 * times[after]
    slope = (excess(root + nudge) - excess(root - nudge)) / (2 * nudge)
    return Estimate(root, estimate(curves(root).tolist())["error"] / slope)


def flow_scales(
    times: npt.ArrayLike, energies: npt.ArrayLike, reference: float = REFERENCE
) -> dict[str, Estimate]:
    """`t0` and `w0` in lattice units, from energies[configuration, flow time] in chain order.

    t^2 <E> reaches the reference at t0, and t d/dt of it at w0^2. They are NaN if the flow ends
    sooner. The errors allow for autocorrelation, and need five configurations.
    """
    from scipy.interpolate import CubicSpline

    t, samples = np.asarray(times, float), np.atleast_2d(np.asarray(energies, float))
    if t.ndim != 1 or samples.shape[1:] != t.shape or not (np.diff(t) > 0).all():
        raise InputError(f"rising flow times {t.shape} must match the energies {samples.shape}")
    if len(t) < 2:
        return dict.fromkeys(("t0", "w0"), Estimate(np.nan, np.nan))
    spline = CubicSpline(t, t**2 * samples, axis=1)
    square, error = _crossing(t, lambda time: time * spline(time, 1), reference)
    return {
        "t0": _crossing(t, spline, reference),
        "w0": Estimate(square**0.5, error / (2 * square**0.5)),
    }
