"""`distqcd heatbath`"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from distqcd.bench.memory import link_bytes
from distqcd.cli.dry_run import DryRun, require_creatable
from distqcd.cli.options import PATH, choice, common_options
from distqcd.cli.output import print_json, print_table
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.errors import InputError
from distqcd.fields.random import fresh_seed
from distqcd.gauge import heatbath as algorithm
from distqcd.gauge.action import GaugeAction
from distqcd.gauge.field import GaugeField
from distqcd.io.atomic import exclusive_for, require_writable
from distqcd.io.writing import save

_ROWS_SHOWN = 20


def _require_unused(paths: list[Path], require_room: Callable[[Path], None]) -> None:
    if paths:
        require_room(paths[0])
    if taken := next((path for path in paths if path.exists()), None):
        raise InputError(f"{taken} exists and would be overwritten: choose another --out")


@click.command()
@click.option("--lattice", required=True, metavar="XxYxZxT", help="Even extents.")
@click.option("--beta", required=True, type=float, help="The Wilson action's coupling.")
@click.option(
    "--sweeps", required=True, type=click.IntRange(1, 10**7), help="Thermalisation included."
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**64 - 1),
    help="Fixes the chain on any rank grid.  [default: random]",
)
@click.option("--out", type=PATH, metavar="DIR", help="Save ILDG files here.")
@click.option("--save-every", type=click.IntRange(1), help="[default: only the last sweep]")
@click.option(
    "--thermalize",
    type=click.IntRange(0),
    default=0,
    help="Sweeps before the count of --save-every starts.",
)
@click.option(
    "--overrelaxation", type=click.IntRange(0), default=4, help="Steps after each heatbath."
)
@click.option("--colors", type=click.IntRange(2, 3), default=3)
@click.option("--start", type=choice("hot", "cold"), default="hot")
@common_options
def heatbath(
    lattice: str,
    beta: float,
    sweeps: int,
    seed: int | None,
    out: Path | None,
    save_every: int | None,
    thermalize: int,
    overrelaxation: int,
    colors: int,
    start: str,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
) -> None:
    """Generate quenched configurations with the Wilson gauge action."""
    if thermalize > sweeps:
        raise InputError(f"--thermalize {thermalize} exceeds --sweeps {sweeps}, which includes it")
    if save_every and out is None:
        raise InputError("--save-every needs --out")
    GaugeAction(beta=beta)  # Refuse a bad one before anything is made.
    files: dict[int, Path] = {}
    if out is not None:
        regular = range(thermalize + save_every, sweeps, save_every) if save_every else ()
        files = {sweep: out / f"cfg.{sweep:06d}.ildg" for sweep in (*regular, sweeps)}
    if dry_run:
        _require_unused(list(files.values()), require_creatable)
        dry_run.report(dry_run.links(lattice, colors), link_bytes(colors))
        return
    comm = communicator()
    chain_seed = comm.on_root(fresh_seed) if seed is None else seed
    if start == "hot":
        links = GaugeField.random(lattice, colors, seed=chain_seed, **placement)
    else:
        links = GaugeField.unit(lattice, colors, **placement)

    chain = {"beta": beta, "seed": chain_seed, "start": start, "overrelaxation": overrelaxation}
    plaquettes = []
    with exclusive_for(comm, out), console.progress(sweeps, "heatbath", unit="sweep") as bar:
        comm.on_root(lambda: _require_unused(list(files.values()), require_writable))
        for sweep in range(1, sweeps + 1):
            algorithm.heatbath(
                links, beta, seed=chain_seed, sweep=sweep, overrelaxation=overrelaxation
            )
            plaquettes.append(links.plaquette())
            if sweep in files:
                save(
                    links,
                    files[sweep],
                    provenance={"algorithm": "heatbath", **chain, "sweep": sweep},
                )
            bar.set_postfix_str(f"plaquette {plaquettes[-1]:.6f}", refresh=False)
            bar.update()

    if as_json:
        document = {
            "lattice": links.lattice.shape,
            "colors": colors,
            **chain,
            "plaquette": plaquettes,
        }
        print_json({**document, "files": [str(path) for path in files.values()]})
        return
    shown = sorted({*range(sweeps, 0, -max(1, sweeps // _ROWS_SHOWN)), *files})
    rows = {"sweep": shown, "plaquette": [plaquettes[sweep - 1] for sweep in shown]}
    print_table({**rows, "file": [str(files.get(sweep, "")) for sweep in shown]} if files else rows)
    console.print(f"seed {chain_seed}")
