"""`distqcd bench`"""

from __future__ import annotations

import itertools
from typing import Any

import click

from distqcd.bench.cases import CASES, DOUBLET, Case, default_cases, matching
from distqcd.bench.measurements import Bench
from distqcd.bench.memory import propagator_bytes
from distqcd.bench.timing import copy_bandwidth
from distqcd.cli.dry_run import DryRun, print_plans
from distqcd.cli.options import common_options
from distqcd.cli.output import print_json, print_table
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.placement import place


def _plan(
    run: DryRun, cases: dict[str, Case], lattice: str | None, columns: int | None, as_json: bool
) -> None:
    """Every lattice is sized for the largest case, the doublet's propagator."""
    plans = []
    for extents in dict.fromkeys(lattice or case.lattice for case in cases.values()):
        largest = DOUBLET(links := run.links(extents, 3))
        plans.append(run.plan(links, *propagator_bytes([largest], max(columns or 0, 24))))
    print_json({"lattices": plans}) if as_json else print_plans(plans)


@click.command(epilog="\b\nCases:\n" + "\n".join(CASES))
@click.argument("cases", nargs=-1)
@click.option("--lattice", metavar="XxYxZxT", help="Use this lattice in place of each case's own.")
@click.option(
    "--columns", type=click.IntRange(1, 256), help="Use this batch in every hop and halo case."
)
@common_options
def bench(
    cases: tuple[str, ...],
    lattice: str | None,
    columns: int | None,
    placement: dict[str, Any],
    as_json: bool,
    dry_run: DryRun | None,
) -> None:
    """Time hops (per column), solves, halos, forces and more. CASES may hold wildcards."""
    chosen = {name: CASES[name] for name in matching(cases)}
    if dry_run:
        _plan(dry_run, chosen or CASES, lattice, columns, as_json)
        return
    where = place(communicator(), placement["device"], placement["transport"])
    chosen = chosen or default_cases(where)
    shared, results = Bench(placement, copy_bandwidth(where), columns), {}
    with console.progress(len(chosen), "cases", unit="case") as bar:
        for name, case in chosen.items():
            extents = lattice or case.lattice
            results[name] = {"lattice": extents, **case.measure(shared, extents)}
            console.announce(f"{name}: {results[name]['seconds']:.4g} s")
            bar.update()

    device, ranks, bandwidth = (
        where.device.description,
        where.comm.size,
        shared.bytes_per_second / 1e9,
    )
    if as_json:
        print_json({"device": device, "ranks": ranks, "copy_gb_per_s": bandwidth, "cases": results})
        return
    console.print(f"{device}, ranks: {ranks}, copy bandwidth: {bandwidth:.0f} GB/s\n")
    # Cases with the same figures share a table.
    for keys, group in itertools.groupby(results.items(), lambda item: list(item[1])):
        rows = dict(group)
        figures = {key: [r[key] for r in rows.values()] for key in keys if key != "seconds_by_seed"}
        print_table({"case": list(rows), **figures}, ".4g")
