"""Averages over configurations, and their tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from distqcd.cli.output import print_table
from distqcd.comm import console
from distqcd.measure.effective_mass import (
    Estimate,
    effective_mass,
    jackknife,
    plateau,
    plateau_mass,
)

Configuration = dict[str, Any]
_MESONS_PER_TABLE = 6


def _with_error(estimate: Estimate, digits: int) -> str:
    value, error = estimate
    spread = f" +- {error:.{digits}f}" * bool(np.isfinite(error))
    return f"{value:.{digits}f}{spread}" if np.isfinite(value) else "none found"


class Spectrum:
    """The results for one set of quark parameters."""

    def __init__(self, configurations: list[Configuration]) -> None:
        self.configurations, self.parameters = configurations, configurations[0]["parameters"]
        self._samples = self._stacked("correlators")
        self._light = {"pion": self._samples["pion"]}
        if "a0" in self._samples:  # A staggered rho oscillates, so it has no effective mass.
            self._light["rho"] = np.mean([self._samples[f"rho_{axis}"] for axis in "xyz"], axis=0)
        # With a chemical potential these quark pairs are charged, and decay as mass - 2 |mu|.
        self._charged = bool(self.parameters.get("chemical_potential"))
        self._light = {"charged " * self._charged + name: c for name, c in self._light.items()}
        self.curves = {name: jackknife(effective_mass, c) for name, c in self._light.items()}
        self.masses = {name: plateau_mass(c) for name, c in self._light.items()}
        self.observables = {
            name: jackknife(float, values.mean(1) if len(values) > 1 else values[0])
            for name, values in self._stacked("observables").items()
        }

    def _stacked(self, key: str) -> dict[str, Any]:
        names = self.configurations[0].get(key, ())
        return {name: np.array([each[key][name] for each in self.configurations]) for name in names}

    def summary(self) -> dict[str, Any]:
        estimates = {**self.masses, **self.observables}
        return {"parameters": self.parameters, **{n: e._asdict() for n, e in estimates.items()}}

    def print(self) -> None:
        shown = "file", "plaquette", "iterations", "residual", "seconds"
        rows = {key: [each[key] for each in self.configurations] for key in shown}
        print_table(rows, ["", ".8f", "", ".2e", ".3f"])
        names, extent = list(self._samples), self._samples["pion"].shape[1]
        columns: dict[str, Any] = {"t": list(range(extent))}
        for first in range(0, len(names), _MESONS_PER_TABLE):
            means = {n: self._samples[n].mean(0) for n in names[first : first + _MESONS_PER_TABLE]}
            print_table({**columns, **means}, ".6e")
        for name, curve in self.curves.items():
            columns |= {name: self._light[name].mean(0), f"m_eff {name}": curve.value}
            if len(self.configurations) > 1:
                columns[f"error {name}"] = curve.error
        print_table(columns)
        window = f"mean effective mass at t = {plateau(extent)[0]} to {plateau(extent)[-1]}"
        for name, mass in self.masses.items():
            console.print(
                f"{name} mass{' - 2 |mu|' * self._charged}: {_with_error(mass, 4)} ({window})"
            )
        for name, estimate in self.observables.items():
            console.print(f"{name}: {_with_error(estimate, 6)}")
