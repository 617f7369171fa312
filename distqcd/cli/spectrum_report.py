"""Averages over configurations, and their tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from distqcd.cli.output import print_table, with_error
from distqcd.comm import console
from distqcd.fields.sums import Floats
from distqcd.measure.effective_mass import effective_mass, falling_mass, mean_over, plateau
from distqcd.measure.mesons import pcac_mass
from distqcd.measure.statistics import Estimate, jackknife

Configuration = dict[str, Any]
_MESONS_PER_TABLE = 6


def _early_plateau(extent: int) -> range:
    """Nearer to T/2, the nucleon is lost in noise and in its backward partner."""
    return range(extent // 4, max(extent // 4 + 1, 3 * extent // 8))


def _folded_pcac_mass(pair: Floats) -> Floats:
    masses = pcac_mass(*pair)
    return (masses + np.roll(masses[::-1], 1))[: len(masses) // 2] / 2


class Spectrum:
    """The results for one set of quark parameters."""

    def __init__(self, configurations: list[Configuration], *, local_sink: bool) -> None:
        self.configurations, self.parameters = configurations, configurations[0]["parameters"]
        self._samples = self._stacked("correlators")
        light = {"pion": self._samples["pion"]}
        if "a0" in self._samples:  # A staggered rho oscillates, so it has no effective mass.
            light["rho"] = np.mean([self._samples[f"rho_{axis}"] for axis in "xyz"], axis=0)
        # With a chemical potential these quark pairs are charged, and decay as mass - 2 |mu|.
        charged = bool(self.parameters.get("chemical_potential"))
        self.curves: dict[str, Estimate] = {}
        self.masses: dict[str, Estimate] = {}
        self.windows: dict[str, range] = {}
        for name, samples in light.items():
            self._add("charged " * charged + name, effective_mass, samples, plateau)
        if "nucleon" in self._samples and not charged:
            self._add("nucleon", falling_mass, self._samples["nucleon"], _early_plateau)
        if "axial" in self._samples and local_sink and not charged:
            pairs = np.stack([self._samples[name] for name in ("axial", "pion")], axis=1)
            self._add("PCAC", _folded_pcac_mass, pairs, plateau)
        self.observables = {
            name: jackknife(float, values.mean(1) if len(values) > 1 else values[0])
            for name, values in self._stacked("observables").items()
        }

    def _add(
        self,
        name: str,
        curve: Callable[[Floats], Floats],
        samples: Floats,
        window: Callable[[int], range],
    ) -> None:
        self.windows[name] = times = window(samples.shape[-1])
        self.curves[name] = jackknife(curve, samples)
        self.masses[name] = mean_over(times, curve, samples)

    def _stacked(self, key: str) -> dict[str, Any]:
        names = self.configurations[0].get(key, ())
        return {name: np.array([each[key][name] for each in self.configurations]) for name in names}

    def summary(self) -> dict[str, Any]:
        estimates = {**self.masses, **self.observables}
        return {"parameters": self.parameters, **{n: e._asdict() for n, e in estimates.items()}}

    def print(self) -> None:
        shown = "file", "plaquette", "iterations", "residual", "seconds"
        rows = {key: [each[key] for each in self.configurations] for key in shown}
        rows["methods"] = [", ".join(each.get("methods", ())) for each in self.configurations]
        print_table(rows, ["", ".8f", "", ".2e", ".3f", ""])
        names, extent = list(self._samples), self._samples["pion"].shape[1]
        columns: dict[str, Any] = {"t": list(range(extent))}
        for first in range(0, len(names), _MESONS_PER_TABLE):
            means = {n: self._samples[n].mean(0) for n in names[first : first + _MESONS_PER_TABLE]}
            print_table({**columns, **means}, ".6e")
        for name, curve in self.curves.items():
            columns[f"m_eff {name}"] = curve.value
            if len(self.configurations) > 1:
                columns[f"error {name}"] = curve.error
        print_table({**columns, "t": list(range(extent // 2))}, ".5f")
        for name, mass in self.masses.items():
            window = (
                f"mean effective mass at t = {self.windows[name][0]} to {self.windows[name][-1]}"
            )
            shift = " - 2 |mu|" * name.startswith("charged")
            console.print(f"{name} mass{shift}: {with_error(mass, 4)} ({window})")
        for name, estimate in self.observables.items():
            console.print(f"{name}: {with_error(estimate, 6)}")
