"""The number of steps that gives the acceptance wanted, from the dH of recent trajectories."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

ACCEPTANCE = 0.8
# A larger |dH| says only that the step was too long.
_LARGEST_DH = 10.0


def first_guess(order: int, forces_per_step: int, volume: int, length: float) -> int:
    """At a fixed acceptance, the steps grow as the volume to the power 1 / (2 order)."""
    return math.ceil(5 / forces_per_step * math.pow(volume, 0.5 / order) * length)


def tuned_steps(samples: Sequence[Sequence[float]], order: int, steps: int, length: float) -> int:
    """From samples (step size, |dH|), of which the later ones count. The change is limited.

    In equilibrium the acceptance is the mean of 2 / (1 + exp |dH|). Unlike the fraction accepted,
    that has little noise, and it can be rescaled to other step sizes.
    """
    sizes, errors = np.transpose(samples[len(samples) // 3 :])
    candidates = np.arange(max(1, min(steps - 1, round(steps / 1.3))), math.ceil(1.5 * steps) + 1)
    scaled = np.minimum(errors, _LARGEST_DH) * (length / candidates[:, None] / sizes) ** order
    acceptances = 1 - np.tanh(scaled / 2).mean(1)
    return int(candidates[np.argmin(abs(acceptances - ACCEPTANCE))])
