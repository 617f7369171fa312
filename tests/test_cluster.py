"""The doctor, dry runs, scaling studies, groups of ranks and the binding wrapper."""

import csv
import gc
import json
import os
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import COMM, RANKS, assert_refused, distqcd, invoke, run

import distqcd as dq
from distqcd.bench import machine, memory, self_test
from distqcd.bench.model import bytes_leaving_node
from distqcd.cli.main import commands
from distqcd.comm.library import cuda_remedy

LAUNCH = Path(__file__).parents[1] / "launch"
SMALL_STUDY = "--lattice=2x2x2x8", "--columns=1", "--sweeps=2", "--kappa=0.1"


def test_doctor_on_two_ranks():
    result = distqcd("doctor", "--json", "--transport=staged", ranks=2)
    report = json.loads(result.stdout)
    assert [each["rank"] for each in report["ranks"]] == [0, 1]
    assert report["self_test"]["passed"]
    assert (report["transport"], min(report["halo"].values()) > 0) == ("host staging", True)
    remedies = " ".join(each["remedy"] for each in report["findings"])
    on_gpu = os.environ["DISTQCD_DEVICE"] == "gpu"
    assert ("one rank per GPU" if on_gpu else "transport auto") in remedies
    assert [each["shared"] for each in report["ranks"]] == [on_gpu] * 2


def test_doctor_fails_on_a_wrong_hop(monkeypatch):
    monkeypatch.setattr(self_test, "GAMMA", -self_test.GAMMA)
    monkeypatch.setattr(machine, "cache_folder", lambda: Path("/proc/none"))
    result = CliRunner().invoke(commands, ["doctor"])
    assert "self-test failed" in str(result.exception)
    assert "FAILED" in result.stdout
    assert "Remedy: name a writable folder" in result.stdout


@pytest.mark.parametrize(
    ("version", "remedy"),
    [
        ("Open MPI v5.0.3", "--with-cuda"),
        ("MPICH Version: 4.2.0", "MPIR_CVAR_ENABLE_GPU"),
        ("MPI VERSION    : CRAY MPICH version 8.1.28", "MPICH_GPU_SUPPORT_ENABLED=1"),
        ("MVAPICH2 Version      : 2.3.7", "MV2_USE_CUDA=1"),
        ("MVAPICH Version: 4.0", "MVP_ENABLE_GPU=1"),
        ("Intel(R) MPI Library 2021.14 for Linux* OS", "I_MPI_OFFLOAD_MODE=cuda"),
    ],
)
def test_each_vendor_has_its_remedy(version, remedy):
    assert remedy in cuda_remedy(version)


def test_dry_runs_need_no_mpi_compiler_or_gpu_and_write_nothing(tmp_path):
    dq.save(dq.GaugeField.unit("4x4x4x8"), tmp_path / "cfg")
    big = "--lattice=48x48x48x96 --ranks=16"
    lines = [
        "info cfg --ranks=16",
        "spectrum cfg --action=twisted-doublet --mass=1 --mu=1 --epsilon=1 --csw=1 --plot=a/b.png",
        f"heatbath --beta=6 --sweeps=1 --out=a {big}",
        f"bench hop-wilson-fp32-1 {big}",
        f"scaling --out=a {big}",
        *(f"hmc --job={job} {big}" for job in (LAUNCH / "jobs").glob("*.toml")),
    ]
    script = f"""if 1:
        import sys
        from distqcd.cli.main import commands
        for line in {lines}:
            commands.main([*line.split(), "--dry-run", "--json"], standalone_mode=False)
        assert not {{"mpi4py.MPI", "cupy"}} & sys.modules.keys()"""
    result = run("-c", script, cwd=tmp_path, CC="absent")
    assert result.returncode == 0, result.stderr
    plans = list(map(json.loads, result.stdout.splitlines()))
    assert len(plans) == len(lines)
    assert (plans[-1]["grid"], plans[-1]["local_lattice"]) == ([1, 1, 2, 8], [48, 48, 24, 12])
    assert 5 < plans[-1]["memory_gb"] < 80
    assert [path.name for path in tmp_path.iterdir()] == ["cfg"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ranks=7"], "Rank counts that work"),
        (
            ["--quarks=action=gorkov kappa=0.1 chemical_potential=0 diquark=0", "--colors=3"],
            "two colours",
        ),
        (["--out=/dev/null/run"], "cannot write"),
        (["--walltime=soon"], "walltime"),
        (["--self-exchange=w"], "letters of xyzt"),
        (["--substeps=1,1"], "substeps has 2 entries"),
    ],
)
def test_a_dry_run_finds_what_the_run_would(flags, cause):
    with pytest.raises(dq.InputError, match=cause):
        invoke("hmc", "--job", LAUNCH / "jobs/clover.toml", "--dry-run", *flags)


@pytest.mark.parametrize("job", ["clover", "hisq", "hmc"])
def test_the_memory_estimate_covers_the_measured_peak(job, monkeypatch):
    monkeypatch.setattr("distqcd.inversion.even_odd_refinement._KEPT_BYTES", 0)

    def estimate_after_running(lattice):
        U = dq.GaugeField.random(lattice, seed=1, device="cpu")
        M = dq.Clover(U, kappa=0.03, csw=1) if job == "clover" else dq.HISQ(U, mass=5)
        if job != "hmc":
            dq.solve(M, dq.point_source(M), tolerance=1e-3)
            return memory.propagator_bytes([M])[1]
        sea = [dq.Quarks(M, flavors=4)]
        dq.HMC(U, dq.GaugeAction(beta=1), sea, seed=1, steps=1, length=0.01).trajectory()
        return memory.hmc_bytes(3, sea)

    estimate_after_running("2x2x2x2")
    gc.collect()
    tracemalloc.start()
    estimate = estimate_after_running("6x6x6x6") * 6**4
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.95 * peak < estimate < 1.6 * peak


def test_a_scaling_study(tmp_path):
    flags = *SMALL_STUDY, "--out", tmp_path, "--predict=4", "--ranks-per-node=2", "--gb-per-s=1e-6"
    study = invoke("scaling", "--ranks", 1, 2, "--ladder=strong", "--trajectory", *flags)
    one, two, *predicted = study["points"]
    assert [row["kind"] for row in study["points"]] == ["measured"] * 2 + ["prediction"] * 3
    assert (two["grid"], two["correct"], two["residual"] < 1e-10) == ("1x1x1x2", True, True)
    assert two["solve_efficiency"] == pytest.approx(one["solve_seconds"] / two["solve_seconds"] / 2)
    assert two["gpu_hours_per_solve"] == pytest.approx(two["solve_seconds"] / 1800)
    assert two["trajectory_dH"] == pytest.approx(one["trajectory_dH"], abs=1e-6)
    assert (
        min(two[f"hop_{name}"] for name in ("pack", "wait", "exterior", "sums", "overlap_off")) > 0
    )
    # On so slow a network, the hop is the time for one face of 4 half spinors.
    assert predicted[-1]["hop_seconds"] == pytest.approx(4 * 48 / 1e3, rel=0.05)
    with (tmp_path / "scaling.csv").open() as file:
        assert [row["kind"] for row in csv.DictReader(file)] == [
            row["kind"] for row in study["points"]
        ]
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")

    for rerun in ([], ["--dry-run"]):
        with pytest.raises(dq.InputError, match="choose another --out"):
            invoke("scaling", "--ranks=1", *flags, *rerun)
    more = invoke("scaling", "--ranks=4", "--ladder=strong", "--trajectory", "--dry-run", *flags)
    assert [each["ranks"] for each in more["points"]] == [1, 2, 4]
    with pytest.raises(dq.InputError, match="takes no --predict"):
        invoke("scaling", "--collect", "--predict=8", "--out", tmp_path)
    point = tmp_path / "points/strong-0002.json"
    point.write_text(point.read_text().replace(str(two["solution_norm"]), "1.0"))
    with pytest.raises(dq.SetupError, match="answer differs"):
        invoke("scaling", "--collect", "--out", tmp_path)
    point.write_text(point.read_text().replace(two["device"], "abacus"))
    with pytest.raises(dq.InputError, match="different devices"):
        invoke("scaling", "--collect", "--out", tmp_path)


def test_batch_scripts_keep_a_folders_name_as_text(tmp_path):
    out = tmp_path / "a $(touch b) 'c"
    invoke(
        "scaling",
        *SMALL_STUDY[1:],
        "--ranks=1,8",
        "--local=2x2x2x2",
        "--ladder=weak",
        "--slurm",
        "--out",
        out,
    )
    assert "#SBATCH --nodes=2\n" in (out / "batch/weak-0008.sbatch").read_text()
    environment = {
        **os.environ,
        "DISTQCD_LAUNCHER": "env",
        "PATH": f"{LAUNCH}:{os.environ['PATH']}",
    }
    subprocess.run(out / "batch/weak-0001.sbatch", env=environment, cwd=tmp_path, check=True)
    with pytest.raises(dq.SetupError, match=r"no result yet: weak-0008$"):
        invoke("scaling", "--collect", "--out", out)
    assert len(json.loads((out / "scaling.json").read_text())["points"]) == 1
    assert list(tmp_path.iterdir()) == [out]


def test_only_faces_between_nodes_use_the_network():
    face = 48 * 8**3 // 2
    assert bytes_leaving_node((8,) * 4, (1, 1, 2, 2), 4) == 0
    assert bytes_leaving_node((8,) * 4, (1, 1, 2, 4), 4) == face
    assert bytes_leaving_node((8,) * 4, (2, 2, 2, 2), 4) == 4 * face


@pytest.mark.mpi
def test_groups_side_by_side():
    groups = {4: 2}.get(RANKS, RANKS)
    with dq.side_by_side(groups) as group:
        U = dq.GaugeField.random("2x2x2x4", seed=group)
        assert U.lattice.comm.size == RANKS // groups
        plaquette = U.plaquette()
    assert len(set(COMM.gather(plaquette))) == groups
    assert dq.GaugeField.unit("2x2x2x24").lattice.comm.size == RANKS
    with pytest.raises(dq.InputError, match="equal groups"), dq.side_by_side(5):
        pass


def test_split_runs_every_job_although_one_fails():
    jobs = [f"heatbath --lattice 2x2x2x4 --beta 6 --sweeps 2 --seed {seed}" for seed in (1, 2, 3)]
    result = distqcd("split", "--json", "--groups=2", "info absent", *jobs, ranks=4)
    assert_refused(result, "info absent: cannot read")
    for line, job in zip(jobs, json.loads(result.stdout)["jobs"][1:], strict=True):
        assert job["result"]["plaquette"] == pytest.approx(
            invoke(*line.split())["plaquette"], rel=1e-12
        )


def test_split_keeps_two_jobs_out_of_one_folder(tmp_path):
    jobs = [f"heatbath --lattice 2x2x2x4 --beta 6 --sweeps 99 --out a --seed {k}" for k in (1, 2)]
    plans = invoke("split", "--dry-run", "--ranks=4", *jobs)["jobs"]
    assert [each["result"]["ranks"] for each in plans] == [2, 2]
    result = distqcd("split", *jobs, ranks=2, cwd=tmp_path)
    assert_refused(result)
    assert "would be overwritten" in result.stderr or "another job" in result.stderr


@pytest.fixture
def node(tmp_path):
    """Two GPUs on different PCI roots, each with a core and a network card."""
    cores = sorted(os.sched_getaffinity(0))
    for k, core in enumerate((cores[0], cores[-1])):
        gpu, card = (tmp_path / f"devices/pci{k}/switch/0000:{k}{letter}:00.0" for letter in "ab")
        for folder, link in (
            (gpu, f"bus/pci/devices/{gpu.name}"),
            (card, f"class/infiniband/mlx5_{1 - k}/device"),
        ):
            folder.mkdir(parents=True)
            (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / link).symlink_to(folder)
        (gpu / "local_cpulist").write_text(f"{core}\n")
        (port := tmp_path / f"class/infiniband/mlx5_{1 - k}/ports/1").mkdir(parents=True)
        (port / "state").write_text("4: ACTIVE\n")
        (port / "link_layer").write_text("InfiniBand\n")
        (ethernet := port.with_name("0")).mkdir()
        (ethernet / "state").write_text("4: ACTIVE\n")
        (ethernet / "link_layer").write_text("Ethernet\n")
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        '#!/bin/sh\ncase $1 in --id=*) echo "00000000:${1#*=}A:00.0";; *) seq 0 1;; esac\n'
    )
    smi.chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DISTQCD_SYSFS": str(tmp_path)}, cores


@pytest.mark.parametrize(
    ("visible", "rank", "gpu"),
    [(None, 0, 0), (None, 1, 1), ("1", 0, 1), ("0", 1, 0), ("1,0", 0, 1), ("", 1, None)],
)
def test_the_wrapper_binds_a_rank_beside_its_gpu(node, visible, rank, gpu):
    environment, cores = node
    environment |= {"SLURM_LOCALID": str(rank)} | (
        {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    )
    show = (
        'echo "$(taskset -cp $$ | cut -d: -f2) ${UCX_NET_DEVICES:-any} ${CUDA_VISIBLE_DEVICES-all}"'
    )
    shown = subprocess.check_output(
        [LAUNCH / "distqcd-bind", "sh", "-c", show], env=environment, text=True
    )
    core = cores[rank % len(cores)] if gpu is None else cores[-gpu]
    card = "any" if gpu is None else f"mlx5_{1 - gpu}:1"
    assert shown.split() == f"{core} {card} {'all' if visible is None else visible}".split()
