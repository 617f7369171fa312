"""Figures. Matplotlib is imported only when one is asked for."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from distqcd.cli.actions import describe
from distqcd.cli.output import with_error
from distqcd.cli.spectrum_report import Spectrum
from distqcd.errors import InputError
from distqcd.fields.sums import Floats
from distqcd.hmc.history import Row
from distqcd.hmc.summary import column
from distqcd.io.atomic import replacing, require_writable
from distqcd.measure.statistics import Estimate, jackknife

_SUFFIXES = (".png", ".pdf", ".svg")
_HISTORIES = "plaquette", "dH", "polyakov", "pbp", "qq", "density"


def require_plot_path(
    path: Path | None, require_room: Callable[[Path], None] = require_writable
) -> None:
    if path is None:
        return
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"the plot {path} must end in {' or '.join(_SUFFIXES)}")
    require_room(path)


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=130)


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
            window = spectrum.windows[name]
            axes.hlines(mass, window.start, window.stop, color=color)
            axes.fill_between(
                [window.start, window.stop], mass - error, mass + error, color=color, alpha=0.2
            )
        title = f"{action}, {describe(spectrum.parameters)}"
        axes.set(
            xlabel="t / a", ylabel="effective mass in lattice units", title=title, ylim=(0, None)
        )
        axes.legend()
    save_figure(figure, path)


def plot_flow(
    path: Path,
    times: Floats,
    energies: Floats,
    charges: list[float],
    reference: float,
    t0: Estimate,
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 7), layout="constrained")
    curve, history = figure.subplots(2)
    mean, error = jackknife(lambda energy: times**2 * energy, energies)
    curve.plot(times, mean)
    curve.fill_between(times, mean - error, mean + error, alpha=0.3)
    curve.axhline(reference, color="k", linestyle=":")
    curve.set(xlabel="flow time / a^2", ylabel="t^2 E", title=f"t0 / a^2: {with_error(t0, 4)}")
    history.plot(charges, ".-", linewidth=0.8)
    history.set(xlabel="place in the chain", ylabel=f"charge at t = {times[-1]:g}")
    history.grid(axis="y")
    save_figure(figure, path)


def plot_history(path: Path, rows: list[Row], measured: int) -> None:
    from matplotlib.figure import Figure

    names = [name for name in _HISTORIES if name in rows[0]]
    figure = Figure(figsize=(8, 0.5 + 1.5 * len(names)), layout="constrained")
    for axes, name in zip(figure.subplots(len(names), sharex=True), names, strict=True):
        axes.plot(*column(rows, name), linewidth=0.8, marker="." * (len(rows) < 100))
        axes.axvspan(0, len(rows) - measured, color="0.9")
        axes.set(ylabel=name, yscale="symlog" if name == "dH" else "linear")
    axes.set(xlabel="trajectory (thermalisation is shaded)", xlim=(0, None))
    save_figure(figure, path)


def plot_scaling(path: Path, rows: list[dict[str, Any]]) -> None:
    from matplotlib.figure import Figure

    ladders = list(dict.fromkeys(row["ladder"] for row in rows))
    figure = Figure(figsize=(1 + 4.5 * len(ladders), 7.5), layout="constrained")
    panels = figure.subplots(2, len(ladders), sharex="col", squeeze=False).T
    for ladder, (speedup, efficiency) in zip(ladders, panels, strict=True):
        own = [row for row in rows if row["ladder"] == ladder]
        counts, first = sorted({row["ranks"] for row in own}), own[0]
        speedup.plot(counts, np.divide(counts, first["ranks"]), "k:", label="ideal")
        efficiency.axhline(1, color="k", linestyle=":")
        for number, name in enumerate(("hop", "solve", "trajectory")):
            for kind, style in (("measured", "o-"), ("prediction", "x--")):
                if chosen := [r for r in own if r["kind"] == kind and f"{name}_speedup" in r]:
                    ranks, look = [r["ranks"] for r in chosen], f"C{number}{style}"
                    speedup.plot(
                        ranks, [r[f"{name}_speedup"] for r in chosen], look, label=f"{name}, {kind}"
                    )
                    efficiency.plot(ranks, [r[f"{name}_efficiency"] for r in chosen], look)
        size = first["lattice"] if ladder == "strong" else f"{first['local_lattice']} per rank"
        speedup.set(xscale="log", yscale="log", ylabel="speed-up", title=f"{ladder}: {size}")
        speedup.legend()
        efficiency.set(xlabel="ranks", ylabel="efficiency", ylim=(0, None))
        efficiency.set_xticks(counts, map(str, counts))
        efficiency.set_xticks([], minor=True)
    figure.suptitle(rows[0]["device"])
    save_figure(figure, path)
