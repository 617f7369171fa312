"""Figures. Matplotlib is imported only when one is asked for."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from distqcd.cli.output import require_writable
from distqcd.errors import InputError
from distqcd.io.writing import writing
from distqcd.measure.effective_mass import Estimate, plateau

_SUFFIXES = (".png", ".pdf", ".svg")


def require_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"the plot {path} must end in {' or '.join(_SUFFIXES)}")
    require_writable(path)


def plot_effective_masses(
    path: Path, title: str, curves: dict[str, Estimate], masses: dict[str, Estimate]
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for number, (name, curve) in enumerate(curves.items()):
        color, (mass, error) = f"C{number}", masses[name]
        label = f"{name}: {mass:.4f}" + f" ± {error:.4f}" * bool(np.isfinite(error))
        times = np.arange(len(curve.value)) + 0.5
        axes.errorbar(times, *curve, fmt="o", color=color, capsize=2, label=label)
        window = plateau(2 * len(times))
        axes.hlines(mass, window.start, window.stop, color=color)
        axes.fill_between(
            [window.start, window.stop], mass - error, mass + error, color=color, alpha=0.2
        )
    axes.set(xlabel="t / a", ylabel="effective mass in lattice units", title=title, ylim=(0, None))
    axes.legend()
    with writing(path):
        figure.savefig(path, dpi=130)
