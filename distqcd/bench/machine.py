"""What a launch runs on, how fast its halos are, and what could be better."""

from __future__ import annotations

import os
import socket
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from distqcd.bench.cases import WILSON_HOP
from distqcd.bench.measurements import Bench, face_bytes, hop
from distqcd.comm.grid import cut_axes, show
from distqcd.comm.library import cuda_remedy, is_cuda_aware, library_name
from distqcd.comm.placement import Placement
from distqcd.errors import InputError
from distqcd.fields.precision import Precision
from distqcd.io.atomic import require_writable
from distqcd.kernels.cache import cache_folder
from distqcd.kernels.discovery import why_no_gpu

Report = dict[str, Any]


def describe(placement: Placement) -> Report:
    """Collective."""
    device, cores = placement.device, sorted(os.sched_getaffinity(0))
    own = {
        "rank": placement.comm.rank,
        "host": socket.gethostname(),
        "device": device.description,
        "gpu": device.memory_id if device.kind == "gpu" else None,
        "shared": device.kind == "gpu" and placement.sharing > 1,
        "cores": cores,
    }
    return {
        "distqcd": version("distqcd"),
        "mpi": library_name(),
        "cuda_aware": all(placement.comm.gather(is_cuda_aware())),
        "transport": placement.describe_transport(),
        "ranks": placement.comm.gather(own),
    }


def halo_speed(
    grid: tuple[int, ...], placement: dict[str, Any], *, on_gpu: bool
) -> dict[str, float]:
    """Of packing and exchanging: the time for tiny faces, and each rank's bytes sent per second."""
    cut = placement["self_exchange"] + cut_axes(grid) or "t"
    bench = Bench(placement | {"grid": grid, "self_exchange": cut, "overlap": True}, 1.0)

    def seconds(extent: int, columns: int) -> float:
        lattice = show([extent * ranks for ranks in grid])
        phases = hop(
            bench, lattice, **WILSON_HOP, precision=Precision.SINGLE, columns=columns, phases=True
        )
        return float(phases["pack"] + phases["wait"])

    extent = 24 if on_gpu else 8
    sent = 2 * len(set(cut)) * face_bytes([extent] * 4, 0)
    return {"latency_us": 1e6 * seconds(4, 1), "gb_per_s": sent / seconds(extent, 12) / 1e9}


def _cache_fault() -> str | None:
    try:
        require_writable(cache_folder() / "probe")
    except InputError as error:
        return str(error)
    return None


def findings(
    report: Report, placement: Placement, asked: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    """What is amiss, and its remedy. Collective."""
    ranks, on_gpu = report["ranks"], placement.device.kind == "gpu"
    cache_fault = next(filter(None, placement.comm.gather(_cache_fault())), None)
    obstacle = (
        placement.comm.on_root(why_no_gpu) if not on_gpu and asked["device"] != "cpu" else None
    )
    if obstacle:
        yield (
            f"no GPU is used: {obstacle}",
            "install the extra cuda12 or cuda13, and ask for GPUs, as with sbatch --gpus-per-node",
        )
    if shared := [each["rank"] for each in ranks if each["shared"]]:
        yield (
            f"{len(shared)} ranks share GPUs and take turns on them, first rank {shared[0]}",
            "start one rank per GPU, as with --ntasks-per-node equal to --gpus-per-node",
        )
    if on_gpu and not report["cuda_aware"]:
        yield (
            "MPI is not known to be CUDA-aware, so what it carries goes through the host",
            cuda_remedy(),
        )
    per_node = max(Counter(placement.nodes).values())
    if per_node > 1 and not placement.direct and not shared:
        yield (
            "the ranks of a node exchange halos through MPI, which is slower than direct writes",
            "keep the transport auto, and let ranks see all GPUs of a node: no --gpus-per-task",
        )
    for host in dict.fromkeys(each["host"] for each in ranks):
        allowed = [each["cores"] for each in ranks if each["host"] == host]
        if len(cores := set().union(*allowed)) < len(allowed):
            yield (
                f"{len(allowed)} ranks share {len(cores)} cores on {host}",
                "start fewer ranks there, or ask for more cores",
            )
            break
        if len(allowed) > 1 and min(map(len, allowed)) == os.cpu_count():
            yield (
                f"the ranks on {host} are not bound to cores",
                "put distqcd-bind in front of the command",
            )
            break
    if cache_fault:
        yield (
            f"every run compiles its kernels anew: {cache_fault}",
            "name a writable folder in DISTQCD_CACHE",
        )
