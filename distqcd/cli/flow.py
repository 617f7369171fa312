"""`distqcd flow`"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from distqcd.bench.memory import flow_bytes
from distqcd.cli.campaign import Campaign
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.options import PATH, campaign_options, choice, common_options
from distqcd.cli.output import print_json, print_table, with_error
from distqcd.cli.plots import plot_flow, require_plot_path
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.fields.sums import Floats
from distqcd.gauge.flow import FLOW_ACTIONS, STEP, Integration
from distqcd.io.results import Document, label_of
from distqcd.measure import energy
from distqcd.measure.scales import REFERENCE, flow_scales
from distqcd.measure.statistics import Estimate

_ROWS_SHOWN = 20


def _kept(with_slices: bool, part: Document) -> Document:
    """The scales come from `energy_bulk`: with open boundaries, the middle half of the slices."""
    slices = np.array(part["results"]["energy_by_time"])
    margin = (slices.shape[1] + 2) // 4 * ("open" in part["kind"])
    bulk = slices[:, margin : max(margin + 1, slices.shape[1] - margin)].mean(1)
    curves = {k: np.array(v) for k, v in part["results"].items() if with_slices or "_by_" not in k}
    return {"file": part["file"], "checksum": part["checksum"], **curves, "energy_bulk": bulk}


def _print(times: Floats, rows: list[Document], curve: Floats, scales: dict[str, Estimate]) -> None:
    ends = {f"{key} at the end": [row[key][-1] for row in rows] for key in ("energy", "charge")}
    print_table({"file": [row["file"] for row in rows], **ends})
    shown = slice(None, None, -max(1, len(times) // _ROWS_SHOWN))
    means = {
        key: np.mean([row[key] for row in rows], axis=0)
        for key in ("plaquette", "energy", "charge")
    }
    print_table({k: v[shown][::-1] for k, v in {"t": times, **means, "t^2 E": curve}.items()})
    for name, unit in (("t0", "a^2"), ("w0", "a")):
        found = with_error(scales[name], 4)
        console.print(
            f"{name} / {unit}: {found}" + "; flow for longer" * bool(np.isnan(scales[name].value))
        )


@click.command()
@click.option("--time", required=True, type=float, help="The last flow time, in lattice units.")
@click.option("--step", type=float, default=STEP, help="With --tolerance, only the first.")
@click.option("--action", type=choice(*FLOW_ACTIONS), default="wilson")
@click.option("--tolerance", type=float, help="Adapt the step to this error, such as 1e-5.")
@click.option("--every", type=float, help="Measure this often.  [default: the step, or time / 50]")
@click.option(
    "--reference",
    type=click.FloatRange(1e-9, 1e9),
    default=REFERENCE,
    help="Of t^2 E, for t0 and w0.",
)
@click.option("--plot", type=PATH, metavar="X.png", help="Plot t^2 E and the charge's history.")
@campaign_options
@common_options
def flow(
    time: float,
    every: float | None,
    reference: float,
    plot: Path | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
    **options: Any,
) -> None:
    """Energy density and topological charge along the gradient flow, and t0 and w0."""
    method = {name: options.pop(name) for name in ("action", "step", "tolerance")}
    Integration(**method)
    times = energy.flow_times(time, method["step"], every, adaptive=method["tolerance"] is not None)
    keep = partial(_kept, as_json and not options["out"])
    campaign = Campaign(
        options, placement, {"command": "flow", **method, "time": time, "every": times[1:2]}
    )
    if dry_run:
        require_plot_path(plot, require_creatable)
        outline = campaign.outline(dry_run)
        dry_run.report(outline, flow_bytes(outline.colors))
        return
    on_root = communicator().on_root
    on_root(lambda: require_plot_path(plot))
    campaign.run(lambda loaded: energy.flow(loaded.links, time, every=every, **method), keep)
    campaign.gather(
        lambda part: {k: v for k, v in part["results"].items() if k != "t"}, {"t": times}
    )
    if rows := campaign.done:
        chain = sorted(rows, key=lambda row: label_of(row["file"]))
        energies = np.array([row["energy_bulk"] for row in chain])
        scales = on_root(lambda: flow_scales(times, energies, reference))
        if as_json:
            found = {name: each._asdict() for name, each in scales.items()}
            print_json({**method, "configurations": rows, **found, "failures": campaign.failures})
        else:
            _print(times, rows, times**2 * energies.mean(0), scales)
        if plot:
            charges = [row["charge"][-1] for row in chain]
            on_root(lambda: plot_flow(plot, times, energies, charges, reference, scales["t0"]))
    campaign.raise_failures()
