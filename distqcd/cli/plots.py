"""Figures. Matplotlib is imported only when one is asked for."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from distqcd.cli.actions import describe
from distqcd.cli.output import require_writable
from distqcd.cli.spectrum_report import Spectrum
from distqcd.errors import InputError
from distqcd.io.writing import writing
from distqcd.measure.effective_mass import plateau

_SUFFIXES = (".png", ".pdf", ".svg")


def require_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"the plot {path} must end in {' or '.join(_SUFFIXES)}")
    require_writable(path)


def plot_effective_masses(path: Path, action: str, spectra: list[Spectrum]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.5 + 4 * len(spectra)), layout="constrained")
    for axes, spectrum in zip(
        figure.subplots(len(spectra), squeeze=False).flat, spectra, strict=True
    ):
        for number, (name, curve) in enumerate(spectrum.curves.items()):
            color, (mass, error) = f"C{number}", spectrum.masses[name]
            label = f"{name}: {mass:.4f}" + f" ± {error:.4f}" * bool(np.isfinite(error))
            times = np.arange(len(curve.value)) + 0.5
            axes.errorbar(times, *curve, fmt="o", color=color, capsize=2, label=label)
            window = plateau(2 * len(times))
            axes.hlines(mass, window.start, window.stop, color=color)
            axes.fill_between(
                [window.start, window.stop], mass - error, mass + error, color=color, alpha=0.2
            )
        title = f"{action}, {describe(spectrum.parameters)}"
        axes.set(
            xlabel="t / a", ylabel="effective mass in lattice units", title=title, ylim=(0, None)
        )
        axes.legend()
    with writing(path):
        figure.savefig(path, dpi=130)
