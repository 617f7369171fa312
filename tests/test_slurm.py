"""The launch scripts, under a real one-node Slurm on loopback and under mpirun."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import invoke

import distqcd as dq

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
LAUNCH = Path(__file__).parents[1] / "launch"
TWO_RANKS = "--ntasks-per-node=2", "--gpus-per-node=2"
STUDY = "--lattice=2x2x2x8", "--columns=1", "--sweeps=2", "--kappa=0.1", "--ladder=strong"
CHAIN = "--lattice=2x2x2x4", "--gauge=beta=5.6", "--seed=1", "--save-every=0", "--length=3"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault={mpi}
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""


def output(*command):
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def wait_for(condition):
    while not condition():
        time.sleep(0.3)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("this needs root and the packages munge, slurmctld, slurmd and slurm-client")
    folder = tmp_path_factory.mktemp("slurm")
    mpi = "pmix" if "Open MPI" in invoke("doctor", "--device=cpu")["mpi"] else "pmi2"
    settings = {"host": socket.gethostname(), "ports": (free_port(), free_port()), "mpi": mpi}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **settings))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "munge.key").write_bytes(os.urandom(64))
    munge = [
        f"--{name}={folder}/munge.{name.removesuffix('-file')}"
        for name in ("socket", "key-file", "pid-file", "seed-file")
    ]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", f"{folder}/slurm.conf"
        )
        for command in (["munged", "-F", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            stack.callback(
                stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate
            )
            time.sleep(1)
        wait_for(lambda: output("sinfo", "-h", "-o%T") == "idle")
        yield
        output("scancel", "--me")


def test_solve(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dq.save(dq.GaugeField.random("2x2x2x4", seed=1), "a cfg")
    job = "a cfg", "--action=wilson", "--kappa=0.1", "--device=cpu"
    output(
        "sbatch",
        "--wait",
        "-oout",
        "-eerr",
        *TWO_RANKS,
        LAUNCH / "slurm/solve.sbatch",
        *job,
        "--json",
    )
    assert "2 ranks" in Path("err").read_text()
    found, alone = (
        d["configurations"][0]["correlators"]["pion"]
        for d in (json.loads(Path("out").read_text()), invoke("spectrum", *job))
    )
    assert found == pytest.approx(alone, rel=1e-8)


def test_a_chain_queues_itself_again_and_obeys_a_signal(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = LAUNCH / "slurm/hmc.sbatch", *CHAIN, "--trajectories=1000000"
    job = output("sbatch", "--parsable", "--time=1", "-oout", "-eerr", *TWO_RANKS, *script)
    wait_for(lambda: "BeginTime" in output("squeue", "-h", "-o%r"))
    output("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: "resuming" in Path("err").read_text())
    time.sleep(2)
    output("scancel", "--signal=USR1", job)
    wait_for(lambda: not output("squeue", "-h"))
    first, second = map(json.loads, Path("out").read_text().splitlines())
    assert (first["stopped"], second["stopped"]) == ("walltime", "signal")
    assert second["trajectories"] == first["added"] + second["added"]


def test_scaling_in_one_allocation_and_as_separate_jobs(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output(
        "sbatch",
        "--wait",
        *TWO_RANKS,
        LAUNCH / "slurm/scaling.sbatch",
        *STUDY,
        "--ranks=1,2",
        "--out=one",
    )
    output(invoke("scaling", *STUDY, "--ranks=1,2", "--out=two", "--slurm")["submit"], "--wait")
    for out in ("one", "two"):
        assert [
            row["correct"] for row in invoke("scaling", "--collect", "--out", out)["points"]
        ] == [True] * 2


def test_the_scripts_for_mpirun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = output(
        LAUNCH / "mpirun/hmc.sh", 2, *CHAIN, "--trajectories=150", "--walltime=6"
    ).splitlines()
    assert [json.loads(run)["stopped"] for run in runs[-2:]] == ["walltime", "finished"]
    assert "pion" in output(
        LAUNCH / "mpirun/solve.sh", 2, "run/checkpoint.lime", "--action=wilson", "--kappa=0.1"
    )
    assert "efficiency" in output(
        LAUNCH / "mpirun/scaling.sh", *STUDY, "--ranks", 1, 2, "--out=study"
    )
