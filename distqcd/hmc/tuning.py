"""Thermalisation: first get near equilibrium, then find the steps that give 80% acceptance."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from distqcd.comm.console import announce

_ACCEPTANCE = 0.8
# A larger |dH| says only that the step was too long.
_LARGEST_DH = 10.0
# Far from equilibrium dH grows with the volume. These are per site and colour generator.
_ROUGH_DH, _UNSTABLE_DH = 0.01, 0.5
# As multiples of the first guess.
_MOST_WHILE_ROUGH, _MOST = 2, 30


class Thermalisation:
    """`samples` holds (step size, |dH|) of the trajectories that had a Metropolis test."""

    def __init__(self, order: int, stages: int, length: float, volume: int, colors: int) -> None:
        self._order, self._length, self._size = order, length, volume * (colors**2 - 1)
        # At a fixed acceptance, the steps grow as the volume to the power 1 / (2 order).
        self.first_guess = math.ceil(5 / stages * math.pow(volume, 0.5 / order) * length)
        self.samples: list[Sequence[float]] = []

    def is_stable(self, dh: float) -> bool:
        """New momenta dispose of any less, such as the force spikes of a hot field."""
        return dh < _UNSTABLE_DH * self._size

    def _limited(self, steps: int) -> int:
        if steps > (most := _MOST * self.first_guess):
            announce(f"even {most} steps leave dH large: check the quark masses and tolerances")
        return min(steps, most)

    def after_approach(self, steps: int, dh: float) -> int:
        """The next steps, after a trajectory without Metropolis test."""
        rough = dh > 2 + _ROUGH_DH * self._size and steps < _MOST_WHILE_ROUGH * self.first_guess
        return self._limited(math.ceil(1.5 * steps)) if rough or not self.is_stable(dh) else steps

    def after_test(self, steps: int, dh: float) -> int:
        """The next steps, from the later samples.

        In equilibrium the acceptance is the mean of 2 / (1 + exp |dH|). Unlike the fraction
        accepted, that has little noise, and it can be rescaled to other step sizes.
        """
        self.samples.append((self._length / steps, min(_LARGEST_DH, abs(dh))))
        sizes, errors = np.transpose(self.samples[len(self.samples) // 3 :])
        choices = np.arange(max(1, min(steps - 1, round(steps / 1.3))), math.ceil(1.5 * steps) + 1)
        scaled = errors * (self._length / choices[:, None] / sizes) ** self._order
        acceptances = 1 - np.tanh(scaled / 2).mean(1)
        return self._limited(int(choices[np.argmin(abs(acceptances - _ACCEPTANCE))]))
