"""Errors of means over configurations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.fields.sums import Floats

_FEWEST_SAMPLES = 5


class Estimate(NamedTuple):
    """A value with its error, which is NaN if there are too few configurations."""

    value: Any
    error: Any


def jackknife(function: Callable[[Floats], Any], samples: npt.ArrayLike) -> Estimate:
    """`function` of the mean of samples[configuration, ...], which are taken as independent."""
    values = np.asarray(samples, float)
    count, central = len(values), function(values.mean(0))
    if count == 1:
        return Estimate(central, central * np.nan)
    others = np.array([function((values.sum(0) - left_out) / (count - 1)) for left_out in values])
    return Estimate(central, np.sqrt((count - 1) * others.var(0)))


def estimate(values: Sequence[float]) -> dict[str, float]:
    """By the Gamma method. With too few samples, the error is NaN."""
    mean, error, tau = float(np.mean(values)), np.nan, np.nan
    if len(values) >= _FEWEST_SAMPLES and np.isfinite(mean):
        import pyerrors

        observable = pyerrors.Obs([np.array(values)], ["chain"])
        observable.gamma_method()
        error, tau = observable.dvalue, observable.e_tauint["chain"]
    return {"mean": mean, "error": error, "tau_int": tau}
