"""Chains on disk: resuming after every kind of interruption, and the command around them."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import GRID, assert_refused, distqcd, extents, invoke, run

import distqcd as dq
from distqcd.hmc import stopping
from distqcd.io import writing

JOBS = Path(__file__).parents[1] / "launch/jobs"
JOB = """
lattice = "2x2x2x4"
colors = 2
seed = 1
trajectories = 8
thermalize = 5
save_every = 2
length = 0.3
[gauge]
beta = 2.2
[[quarks]]
action = "staggered"
flavors = 2
mass = 0.5
"""


hmc = partial(invoke, "hmc")


def table(path):
    with path.open() as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def contents(folder):
    links = {path.name: dq.load(path).to_numpy().tobytes() for path in folder.glob("*.ildg")}
    return table(folder / "history.csv"), table(folder / "terms.csv"), links


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The job file, and the folder of its uninterrupted run."""
    folder = tmp_path_factory.mktemp("whole")
    (folder / "job.toml").write_text(JOB)
    hmc("--job", folder / "job.toml", "--out", folder / "run")
    return folder / "job.toml", folder / "run"


def started(job, out, *flags, rows=2):
    """The command in another process, once it has written some rows."""
    command = [sys.executable, "-m", "distqcd", "hmc", "--json", "--job", job, "--out", out, *flags]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    history = out / "history.csv"
    while not history.exists() or history.read_text().count("\n") <= rows:
        assert process.poll() is None
        time.sleep(0.002)
    return process


def test_what_a_run_leaves(whole):
    _, out = whole
    rows, terms, links = contents(out)
    assert [row["trajectory"] + row["thermalizing"] for row in rows] == [
        "11",
        "21",
        "31",
        "41",
        "51",
        "60",
        "70",
        "80",
    ]
    assert sorted(links) == [
        f"{name}.ildg" for name in ("burnin.000002", "burnin.000004", "cfg.000006", "cfg.000008")
    ]
    assert dq.load(out / "cfg.000008.ildg").plaquette() == float(rows[-1]["plaquette"])
    assert all(float(row["force"]) > 0 for row in terms if row["term"] in ("gauge", "quarks1.det1"))
    info = invoke("info", out / "cfg.000006.ildg")
    assert info["provenance"]["trajectory"] == 6
    assert info["provenance"]["quarks"]["1"]["mass"] == 0.5
    assert (out / "history.png").read_bytes().startswith(b"\x89PNG")


def test_kill_9_and_a_second_job(whole, tmp_path):
    job, reference = whole
    with started(job, tmp_path) as process:
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(dq.InputError, match="another job is running"):
            hmc("--job", job, "--out", tmp_path)
        process.kill()
    assert hmc("--job", job, "--out", tmp_path)["stopped"] == "finished"
    assert contents(tmp_path) == contents(reference)


@pytest.mark.mpi
def test_an_interruption_before_any_rename_or_sync(shared_folder, monkeypatch):
    def chain(name):
        U = dq.GaugeField.random(extents((2, 2, 2, 2), GRID), 2, seed=1, grid=GRID)
        sampler = dq.HMC(U, dq.GaugeAction(beta=2.0), seed=1, thermalize=2, length=0.2)
        dq.Chain(sampler, shared_folder / name, save_every=2).run(3)
        return contents(shared_folder / name)

    def failing(function, countdown):
        def call(*arguments):
            countdown[0] -= 1
            if countdown[0] <= 0:
                raise dq.InputError("killed")
            return function(*arguments)

        return call

    expected, survived = chain("whole"), 0
    while True:
        countdown = [survived := survived + 1]
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing(Path.replace, countdown))
            patch.setattr(os, "fsync", failing(os.fsync, countdown))
            patch.setattr(Path, "unlink", lambda *_: None)
            try:
                chain(str(survived))
                break
            except dq.InputError as error:
                assert str(error) == "killed"  # noqa: PT017
        assert chain(str(survived)) == expected
        assert not list((shared_folder / str(survived)).glob("*.part"))
    assert survived > 30


@pytest.mark.parametrize(("room", "victim"), [(40, "history.csv"), (2000, "checkpoint.lime")])
def test_a_full_disk(whole, tmp_path, room, victim):
    job, reference = whole
    hmc("--job", job, "--out", tmp_path, "--trajectories", 4)
    script = f"""if 1:
        import os, resource, distqcd.hmc.chain as c, distqcd.cli.main as m
        row = c.history_row
        def limited(trajectory, *rest):
            if trajectory.number == 6:
                limit = os.path.getsize("{tmp_path}/history.csv") + {room}
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            return row(trajectory, *rest)
        c.history_row = limited
        m.main()"""
    assert_refused(
        run("-c", script, "hmc", "--job", job, "--out", tmp_path), "cannot write", victim
    )
    hmc("--job", job, "--out", tmp_path)
    assert contents(tmp_path) == contents(reference)


def test_a_checkpoint_that_reads_back_wrong_replaces_nothing(whole, tmp_path, monkeypatch):
    job, reference = whole
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(writing, "checksum_of", lambda *_: (0, 0))
    with pytest.raises(dq.InputError, match="reads back differently"):
        hmc("--job", job, "--out", tmp_path, "--trajectories", 9)
    for name in ("checkpoint.lime", "checkpoint.previous.lime"):
        assert (tmp_path / name).read_bytes() == (reference / name).read_bytes()


@pytest.mark.parametrize("damage", ["links", "state", "truncated"])
def test_a_damaged_checkpoint_gives_way_to_the_previous(whole, tmp_path, damage):
    job, reference = whole
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    content = (tmp_path / "checkpoint.lime").read_bytes()
    (tmp_path / "checkpoint.lime").write_bytes(
        {
            "links": content[:-1000] + bytes(8) + content[-992:],
            "state": content.replace(b'"trajectories": 8', b'"trajectories": 6'),
            "truncated": content[:-500],
        }[damage]
    )
    hmc("--job", job, "--out", tmp_path)
    assert contents(tmp_path) == contents(reference)
    assert (tmp_path / "checkpoint.damaged").exists()


def test_it_goes_on_with_other_ranks_and_a_history_saved_elsewhere(whole, tmp_path):
    job, reference = whole
    hmc("--job", job, "--out", tmp_path, "--trajectories", 4)
    history = tmp_path / "history.csv"
    history.write_bytes(b"\xef\xbb\xbf" + history.read_bytes().strip().replace(b"\n", b"\r\n"))
    result = distqcd("hmc", "--job", job, "--out", tmp_path, "--reversibility-every", 3, ranks=2)
    assert result.returncode == 0, result.stderr
    rows = table(history)
    for row, expected in zip(rows, table(reference / "history.csv"), strict=True):
        assert float(row["plaquette"]) == pytest.approx(float(expected["plaquette"]), abs=1e-7)
    assert [row["trajectory"] for row in rows if row["reversal_dU"]] == ["6"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gauge", "beta=2.3"], "gauge beta was 2.2 and is now 2.3"),
        (["--quarks", "action=staggered flavors=2 mass=0.4"], "quarks 1 mass was 0.5"),
        (["--quarks", "action=staggered flavors=3 mass=0.5"], "flavors was 2"),
        (["--quarks", "action=staggered flavors=2 mass=0.5 stout_rho=0.1"], "stout was absent"),
        (["--quarks", "action=staggered flavors=2 mass=0.5 boundary=periodic"], "boundary"),
        (["--seed", 2], "seed was 1"),
        (["--lattice", "2x2x4x2"], "lattice was"),
        (["--start", "cold"], "start was hot"),
    ],
)
def test_changed_physics_is_refused(whole, flags, cause):
    job, out = whole
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(dq.InputError, match=cause):
        hmc("--job", job, "--out", out, "--trajectories", 9, *flags)
    assert before == {path: path.read_bytes() for path in out.iterdir()}


@pytest.mark.parametrize(
    ("lost", "cause"), [("history.csv", "does not hold"), ("checkpoint*", "no checkpoint does")]
)
def test_a_folder_that_lost_a_part_is_not_overwritten(whole, tmp_path, lost, cause):
    job, reference = whole
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(lost))
    with pytest.raises(dq.InputError, match=cause):
        hmc("--job", job, "--out", tmp_path)


def test_sigusr1_stops_after_the_trajectory(whole, tmp_path):
    with started(whole[0], tmp_path, "--trajectories=100000") as process:
        process.send_signal(signal.SIGUSR1)
        summary = json.loads(process.communicate()[0])
    assert (process.returncode, summary["stopped"]) == (0, "signal")
    assert summary["trajectories"] == len(table(tmp_path / "history.csv"))


def test_it_stops_before_slurms_limit(whole, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(end := int(time.time()) + 27))
    summary = hmc("--job", whole[0], "--out", tmp_path, "--trajectories", 100_000)
    assert summary["stopped"] == "walltime"
    assert (tmp_path / "checkpoint.lime").stat().st_mtime < end - 20
    with pytest.raises(dq.InputError, match="no room for a trajectory"):
        hmc("--job", whole[0], "--out", tmp_path, "--trajectories=100000", "--walltime=0:01")


def test_a_longer_thermalisation_and_another_integrator(whole, tmp_path):
    job, reference = whole
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    flags = "--job", job, "--out", tmp_path
    assert hmc(*flags, "--thermalize=7")["measured"] == 1
    with pytest.raises(dq.InputError, match="tuned for another integrator"):
        hmc(*flags, "--integrator=leapfrog")
    hmc(
        *flags,
        "--integrator=leapfrog,leapfrog",
        "--steps=1",
        "--length=0.7",
        "--thermalize=100",
        "--trajectories=9",
    )
    last = table(tmp_path / "history.csv")[-1]
    assert (float(last["dH"]) > 8, last["accepted"]) == (True, "0")


def test_a_chain_that_does_not_move_is_stopped(tmp_path):
    flags = "--lattice=2x2x2x2", "--colors=2", "--gauge", "beta=9", "--start=cold", "--steps=1"
    with pytest.raises(dq.ConvergenceError, match="in a row were rejected"):
        hmc(*flags, "--trajectories=100", "--save-every=0", "--out", tmp_path)


def test_resuming_needs_no_start_file(whole, tmp_path):
    start = shutil.copy(whole[1] / "cfg.000008.ildg", tmp_path)
    flags = "--gauge", "beta=2", "--start", start, "--out", tmp_path / "run"
    hmc(*flags, "--trajectories=1")
    Path(start).unlink()
    assert hmc(*flags, "--trajectories=2")["added"] == 1


def test_durations():
    given = ["90", 1.5, "10:00", "1:02:03", "2-00:00:01"]
    assert list(map(stopping.seconds_in, given)) == [90, 1.5, 600, 3723, 172801]


def test_the_summary_has_pyerrors_errors_and_a_drawn_seed_is_kept(tmp_path):
    flags = (
        "--lattice=2x2x2x2",
        "--colors=2",
        "--gauge",
        "beta=2",
        "--thermalize=10",
        "--out",
        tmp_path,
    )
    seed = hmc(*flags, "--trajectories=12")["seed"]
    summary = hmc(*flags, "--trajectories=60")
    plaquettes = [float(row["plaquette"]) for row in table(tmp_path / "history.csv")[10:]]
    found = summary["observables"]["plaquette"]
    assert (summary["seed"], summary["measured"]) == (seed, 50)
    assert found["mean"] == pytest.approx(np.mean(plaquettes))
    naive = np.std(plaquettes) / np.sqrt(50)
    assert found["error"] == pytest.approx(naive * np.sqrt(2 * found["tau_int"]), rel=0.1)


def test_midout_and_its_start_file(tmp_path):
    midout = tmp_path / "midout"
    text = "0.05\t1.9 0.14 0.2 2.0 0.5 0.0 4 2 1 1 {}\r\ndt beta akappa jqq c_sw fmu\r\n"
    midout.write_text(text.format(0))
    hmc("--job", midout, "--lattice=2x2x2x2", "--seed=1", "--out", tmp_path / "a")
    quarks = "action=gorkov kappa=0.14 diquark=0.2 csw=1 chemical_potential=0.5"
    flags = "--lattice=2x2x2x2", "--trajectories=2", "--steps=4", "--length=0.2", "--save-every=1"
    hmc(*flags, "--gauge", "beta=1.9", "--quarks", quarks, "--seed=1", "--out", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert {"pbp", "qq", "density", "energy", "polyakov"} < table(tmp_path / "a/history.csv")[
        0
    ].keys()

    U = dq.load(tmp_path / "a/checkpoint.lime")
    dq.save(U, tmp_path / "config.b190k1400mu0500j200c200s02t02.000002", format="su2hmc")
    midout.write_text(text.format(2))
    hmc("--job", midout, "--out", tmp_path / "c", "--trajectories=0")
    assert dq.load(tmp_path / "c/checkpoint.lime").plaquette() == pytest.approx(
        U.plaquette(), abs=1e-14
    )


@pytest.mark.parametrize("job", sorted(JOBS.glob("*.toml")), ids=lambda path: path.stem)
def test_example_jobs(job, tmp_path):
    flags = "--lattice=2x2x2x2", "--trajectories=1", "--length=0.01", "--start=cold", "--noise=0"
    hmc("--job", job, "--out", tmp_path, *flags)
    (row,) = table(tmp_path / "history.csv")
    assert abs(float(row["dH"])) < 1e-2
    assert 0.99 < float(row["plaquette"]) < 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("mass", "masss", "nearest is mass"),
        ("beta = 2.2", "beta = 2.2\nseed = 2", "above the first table"),
        ("beta = 2.2", "", "Missing option 'beta'"),
        ("beta = 2.2", 'beta = 2.2\naction = "milc-hisq"', "needs u0"),
        ("flavors = 2", "", "number of flavors"),
        ("mass = 0.5", "mass = 0.5\nhasenbusch = [0.3]", "must rise from the mass"),
        ("mass = 0.5", "mass = 0.5\nlevel = 2", "no term is on level 0"),
        ("mass = 0.5", "mass = [0.5, 0.6]", "one value per parameter"),
        ("length = 0.3", "steps = 0", "from 1 to"),
        ("length = 0.3", 'walltime = "soon"', "walltime must be"),
        (JOB, "0.1 1.9 0.1", "needs these 12 numbers"),
    ],
)
def test_bad_jobs(tmp_path, old, new, cause):
    (tmp_path / "job.toml").write_text(JOB.replace(old, new))
    with pytest.raises(dq.InputError, match=cause):
        hmc("--job", tmp_path / "job.toml", "--out", tmp_path / "run")
    assert not list(tmp_path.glob("run/checkpoint*"))


def test_a_chain_of_format_version_1_goes_on(tmp_path):
    shutil.copytree(Path(__file__).with_name("stored") / "chain-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "job.toml").write_text(JOB)
    old = table(tmp_path / "history.csv")
    assert hmc("--job", tmp_path / "job.toml", "--out", tmp_path)["trajectories"] == 8
    assert table(tmp_path / "history.csv")[:4] == old
