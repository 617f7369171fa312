"""`distqcd doctor`"""

from __future__ import annotations

import itertools
from typing import Any

import click

from distqcd.bench.machine import describe, findings, halo_speed
from distqcd.bench.self_test import passes, self_test
from distqcd.cli.options import job_option, json_option, placement_options
from distqcd.cli.output import print_json, print_table
from distqcd.comm import console
from distqcd.comm.communicator import communicator
from distqcd.comm.grid import choose_grid, show
from distqcd.comm.placement import place
from distqcd.errors import SetupError

_WRONG = (
    "the self-test failed, so results on this launch cannot be trusted",
    "try --transport staged, and then an empty DISTQCD_CACHE",
)


def _ranges(numbers: list[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])
    ]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _print(report: dict[str, Any]) -> None:
    facts = {
        "distqcd": report["distqcd"],
        "MPI": report["mpi"],
        "CUDA-aware": "yes" if report["cuda_aware"] else "no",
        "transport": report["transport"],
        "halos": "{latency_us:.1f} us latency, {gb_per_s:.3g} GB/s per rank".format(
            **report["halo"]
        )
        + f", on the grid {show(report['grid'])}",
        "self-test": ("passed" if report["self_test"]["passed"] else "FAILED")
        + ": hop error {hop_error:.1e}, residual {residual:.1e}".format(**report["self_test"]),
    }
    console.print("".join(f"{name:12}{value}\n" for name, value in facts.items()))
    ranks = [
        each | {"cores": _ranges(each["cores"]), "shared": "SHARED" * each["shared"]}
        for each in report["ranks"]
    ]
    print_table({key: [each[key] for each in ranks] for key in ranks[0]})
    for each in report["findings"]:
        console.print("Finding: {finding}.\n Remedy: {remedy}.".format(**each))
    if not report["findings"]:
        console.print("Nothing is amiss.")


@click.command()
@json_option
@job_option
@placement_options
def doctor(as_json: bool, placement: dict[str, Any]) -> None:
    """Examine MPI, the GPUs and the halos. Launch it just as you would a job."""
    comm = communicator()
    where = place(comm, placement["device"], placement["transport"])
    grid = choose_grid((2 * comm.size,) * 4, comm.size, placement["grid"])
    report = describe(where)
    checked = self_test(grid, placement | {"self_exchange": placement["self_exchange"] or "t"})
    found = [_WRONG] * (not passes(checked)) + list(findings(report, where, placement))
    report |= {
        "grid": grid,
        "halo": halo_speed(grid, placement, on_gpu=where.device.kind == "gpu"),
        "self_test": {**checked, "passed": passes(checked)},
        "findings": [{"finding": finding, "remedy": remedy} for finding, remedy in found],
    }
    (print_json if as_json else _print)(report)
    if not passes(checked):
        raise SetupError(_WRONG[0])
