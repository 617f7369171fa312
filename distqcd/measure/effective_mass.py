"""Effective masses of correlators, and their plateau."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from distqcd.fields.sums import Floats
from distqcd.measure.statistics import Estimate, jackknife

_HEAVIEST, _BISECTIONS = 64.0, 60


@np.errstate(invalid="ignore", divide="ignore")
def effective_mass(correlator: npt.ArrayLike) -> Floats:
    """m(t) for t < T/2 from C(t)/C(t+1) = cosh(m (T/2 - t))/cosh(m (T/2 - t - 1)).

    The source is at t = 0, and C(t) and C(T - t) are averaged. NaN where no mass fits.
    """
    values = np.asarray(correlator, float)
    half = values.shape[-1] // 2
    folded = (values + np.roll(values[..., ::-1], 1, axis=-1))[..., : half + 1]
    fall, distance = np.log(folded[..., :-1] / folded[..., 1:]), half - np.arange(half)
    mass, step = np.zeros_like(fall), _HEAVIEST
    for _ in range(_BISECTIONS):
        step /= 2
        near, far = (mass + step) * distance, (mass + step) * (distance - 1)
        mass += step * (np.logaddexp(near, -near) - np.logaddexp(far, -far) < fall)
    return np.where((fall > 0) & np.isfinite(fall), mass, np.nan)


@np.errstate(invalid="ignore", divide="ignore")
def falling_mass(correlator: npt.ArrayLike) -> Floats:
    """ln C(t)/C(t+1) for t < T/2, for a baryon, whose correlator is not symmetric."""
    values = np.asarray(correlator, float)
    half = values.shape[-1] // 2
    return np.asarray(np.log(values[..., :half] / values[..., 1 : half + 1]))


def plateau(extent: int) -> range:
    """The times whose effective masses are averaged: the third of them that lies nearest T/2."""
    return range(extent // 3, extent // 2)


def mean_over(times: range, curve: Callable[[Floats], Floats], samples: Floats) -> Estimate:
    """Of the curve that the samples' mean gives."""
    return jackknife(lambda mean: curve(mean)[times].mean(), samples)


def plateau_mass(correlators: npt.ArrayLike) -> Estimate:
    """From correlators[configuration, t], or from one correlator."""
    samples = np.atleast_2d(np.asarray(correlators))
    return mean_over(plateau(samples.shape[-1]), effective_mass, samples)
