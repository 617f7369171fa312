"""Check a job without MPI, a GPU or a compiler, and say how it would be laid out."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from distqcd.cli.output import print_json, print_table
from distqcd.comm import console
from distqcd.comm.grid import (
    ExtentsLike,
    choose_grid,
    local_extents,
    parse_extents,
    partitioned_axes,
    show,
)
from distqcd.comm.placement import setting
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice, require_addressable
from distqcd.gauge.derived import Derived
from distqcd.gauge.field import Census, GaugeField
from distqcd.io.formats import read_header

# CUDA's context and CuPy, or Python on a CPU.
_OVERHEAD_BYTES = 0.7e9


class Outline(GaugeField):
    """A gauge field's shape without its links: enough to build and check operators and an HMC."""

    has_links = False

    def __init__(
        self, shape: tuple[int, ...], grid: tuple[int, ...], colors: int, placement: dict[str, Any]
    ) -> None:
        alone = SimpleNamespace(require_same=lambda **_: None)
        outline = SimpleNamespace(
            shape=shape,
            grid=grid,
            volume=math.prod(shape),
            comm=alone,
            reproducible=placement["reproducible"],
        )
        outline.device = SimpleNamespace(
            kind="cpu" if setting("device", placement["device"]) == "cpu" else "gpu"
        )
        self.lattice, self.colors = cast(Lattice, outline), colors
        self.version, self.derived = 0, Derived()

    def _count(self) -> Census:
        return Census()

    def reunitarise(self) -> None:
        pass


def require_creatable(path: Path) -> None:
    """Without making anything."""
    nearest = next(each for each in path.absolute().parents if os.path.lexists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {nearest} is no folder that allows it")


class DryRun:
    def __init__(self, ranks: int, placement: dict[str, Any], as_json: bool) -> None:
        self.ranks, self._placement, self._as_json = ranks, placement, as_json
        for name in ("device", "transport"):
            setting(name, placement[name])

    def links(self, lattice: ExtentsLike, colors: int) -> Outline:
        shape = parse_extents(lattice, "lattice")
        grid = choose_grid(shape, self.ranks, self._placement["grid"])
        partitioned_axes(grid, self._placement["self_exchange"])
        require_addressable(shape, math.prod(shape) // self.ranks)
        return Outline(shape, grid, colors, self._placement)

    def links_in(self, path: Path, lattice: str | None) -> Outline:
        header = read_header(path, None if lattice is None else parse_extents(lattice, "lattice"))
        return self.links(header.lattice, header.colors)

    def plan(self, links: GaugeField, least: float, wanted: float | None = None) -> dict[str, Any]:
        """From bytes per site: the `least` that works, and what is `wanted` for full speed."""
        shape, grid = links.lattice.shape, links.lattice.grid
        local = local_extents(shape, grid)
        # Ghosts and their buffers, on about half of the fields.
        sites = math.prod(local) * (
            1 + sum(2 / n for n, cut in zip(local, grid, strict=True) if cut > 1)
        )
        return {
            "ranks": self.ranks,
            "lattice": shape,
            "grid": grid,
            "local_lattice": local,
            "memory_gb": (sites * (wanted or least) + _OVERHEAD_BYTES) / 1e9,
            "least_memory_gb": (sites * least + _OVERHEAD_BYTES) / 1e9,
        }

    def report(self, links: GaugeField, least: float, wanted: float | None = None) -> None:
        plan = self.plan(links, least, wanted)
        if self._as_json:
            print_json(plan)
        else:
            print_plans([plan])


def print_plans(plans: Sequence[dict[str, Any]]) -> None:
    columns = {
        key: [
            show(plan[key]) if isinstance(plan[key], list | tuple) else plan[key] for plan in plans
        ]
        for key in plans[0]
    }
    print_table(columns, ".3g")
    console.print("No fault was found. Memory is an estimate per GPU; the least cuts batches.")
