"""A check of the kernels and halos on the grid in use, against a hop written in plain NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.dirac.gamma import GAMMA
from distqcd.dirac.wilson import Wilson
from distqcd.gauge.field import GaugeField
from distqcd.inversion.solve import solve
from distqcd.measure.sources import gaussian_source

_LOCAL, _KAPPA, _TOLERANCE = (4, 2, 2, 4), 0.1, 1e-10
# The hop's error and the solve's true residual must be below these.
LIMITS = {"hop_error": 1e-13, "residual": 1.01 * _TOLERANCE}


def _wilson(links: npt.NDArray[Any], psi: npt.NDArray[Any]) -> npt.NDArray[Any]:
    out, unit = psi.copy(), np.eye(4)
    for mu, u in enumerate(np.moveaxis(links, 4, 0)):
        forward = np.roll(psi, -1, 3 - mu) @ u.swapaxes(-1, -2)
        backward = np.roll(psi @ u.conj(), 1, 3 - mu)
        out -= _KAPPA * ((unit - GAMMA[mu]) @ forward + (unit + GAMMA[mu]) @ backward)
    return out


def self_test(grid: tuple[int, ...], placement: dict[str, Any]) -> dict[str, float]:
    """The figures of `LIMITS`, both judged by the reference. Collective."""
    shape = [n * ranks for n, ranks in zip(_LOCAL, grid, strict=True)]
    placement = {**placement, "grid": grid}
    links = GaugeField.random(shape, seed=1, **placement)
    operator = Wilson(links, kappa=_KAPPA, boundary="periodic")
    source = gaussian_source(operator, seed=1)
    fields = links, source, operator @ source, solve(operator, source, tolerance=_TOLERANCE)
    u, b, product, x = (field.to_numpy() for field in fields)

    def errors() -> dict[str, float]:
        misses = _wilson(u, b) - product, _wilson(u, x) - b
        relative = [float(np.linalg.norm(miss) / np.linalg.norm(b)) for miss in misses]
        return dict(zip(LIMITS, relative, strict=True))

    return links.lattice.comm.on_root(errors)


def passes(figures: dict[str, float]) -> bool:
    return all(figures[name] < limit for name, limit in LIMITS.items())
