"""The resident service on two ranks, through the client and through `submit`."""

import json
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from support import assert_refused, distqcd, invoke, run

import distqcd as dq
from distqcd.cli import resident

pytestmark = pytest.mark.xdist_group("service")
QUARKS = {"action": "clover", "kappa": 0.12, "csw": 1.0}
ENDLESS = {"lattice": "2x2x2x4", "beta": 6, "sweeps": 10**6}


@pytest.fixture(scope="module")
def folder():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        dq.save(dq.GaugeField.random("2x2x2x4", seed=1), Path(name, "cfg"))
        yield Path(name)


@pytest.fixture(scope="module")
def client(folder):
    path = folder / "socket"
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "distqcd", "serve", "--socket", path]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        assert any(b"serving at" in line for line in server.stderr)
        with dq.Client(path) as client:
            yield client
            client.submit("heatbath", **ENDLESS)
            client.shutdown()
        assert server.wait(30) == 0
    assert not path.exists()


def test_a_job_gives_what_the_command_line_does(client, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (served,) = client.run("spectrum", files=["cfg"], **QUARKS)["configurations"]
    flags = [f"--{name}={value}" for name, value in QUARKS.items()]
    (direct,) = invoke("spectrum", "cfg", *flags)["configurations"]
    assert served["correlators"]["pion"] == pytest.approx(direct["correlators"]["pion"], rel=1e-8)
    submitted = distqcd("submit", "--socket=socket", "spectrum", "cfg", *flags, "--json")
    assert json.loads(submitted.stdout)["configurations"][0]["correlators"] == served["correlators"]


def test_the_client_needs_no_mpi(client, folder):
    script = f"""if 1:
        import sys, distqcd as dq
        assert dq.Client("{folder}/socket").run("info", file="{folder}/cfg")["colors"] == 3
        assert not {{"mpi4py.MPI", "cupy"}} & sys.modules.keys()"""
    assert run("-c", script).returncode == 0


def test_fields_and_operators_stay_until_their_file_changes(tmp_path, monkeypatch):
    reads, load = [], resident.load_with_header
    monkeypatch.setattr(
        resident, "load_with_header", lambda *a, **k: reads.append(a) or load(*a, **k)
    )
    with resident.keeping(1):
        for seed in (1, 2):
            dq.save(U := dq.GaugeField.random("2x2x2x2", seed=seed), tmp_path / "cfg")
            for _ in range(2):
                found = invoke("spectrum", tmp_path / "cfg", "--action=wilson", "--kappa=0.1")
                assert found["configurations"][0]["plaquette"] == U.plaquette()
            ((kept,),) = [resident._store.get()[0].values()]
            assert (len(reads), len(kept.operators)) == (seed, 1)


@pytest.mark.parametrize(
    ("command", "options", "kind", "cause"),
    [
        ("serve", {}, dq.InputError, "a job is one of"),
        ("spectrum", {"kapa": 1}, dq.InputError, "nearest is kappa"),
        ("info", {}, dq.InputError, "Missing argument"),
        ("info", {"file": "absent"}, dq.InputError, "cannot read absent"),
        ("info", {"file": "a\0b"}, dq.DistqcdError, "null"),
        ("heatbath", ENDLESS | {"lattice": "4096x4096x4096x4096"}, dq.SetupError, "cannot fit"),
        ("info", {"file": "x" * 2**21}, dq.DistqcdError, "Maximum request body size|no service"),
    ],
)
def test_a_bad_job_leaves_it_serving(client, folder, command, options, kind, cause):
    with pytest.raises(kind, match=cause):
        client.run(command, **options)
    assert client.run("info", file=folder / "cfg")["lattice"] == [2, 2, 2, 4]


def test_garbage_and_a_vanished_client_leave_it_serving(client, folder):
    path = str(folder / "socket")
    assert stat.S_IMODE(Path(path).stat().st_mode) == 0o600
    with httpx.Client(transport=httpx.HTTPTransport(uds=path), trust_env=False) as raw:
        for body in (
            b"\x80\x04K\x01.",
            b"[1]",
            b'{"arguments": [1], "options": {}, "folder": ""}',
            b"[" * 10**5,
        ):
            assert raw.post("http://distqcd/jobs", content=body).status_code == 400
    job = client.submit("heatbath", **ENDLESS | {"sweeps": 30})
    for message in (
        f"GET /jobs/{job.number}?after=99 HTTP/1.1\r\nHost: a\r\n\r\n",
        "POST /jobs HT",
    ):
        with socket.socket(socket.AF_UNIX) as gone:
            gone.connect(path)
            gone.sendall(message.encode())
    assert len(client.job(job.number).result()["plaquette"]) == 30


def test_progress_and_cancelling(client, folder):
    running, queued = (client.submit("heatbath", **ENDLESS) for _ in range(2))
    queued.cancel()
    assert queued.status()["state"] == "cancelled"
    lines = []
    with pytest.raises(dq.CancelledError):
        running.result(lambda line: (lines.append(line), "heatbath" in line and running.cancel()))
    assert "plaquette" in lines[-1]

    # At kappa 1/8, the free periodic operator is singular.
    dq.save(dq.GaugeField.unit("4x4x4x4"), folder / "unit")
    solve = client.submit(
        "spectrum",
        files=[shutil.copy(folder / "unit", folder / f"unit.{k}") for k in range(100)],
        action="wilson",
        kappa=0.125,
        boundary="periodic",
    )
    while solve.status()["state"] == "queued":
        time.sleep(0.01)
    solve.cancel()
    assert solve.wait()["state"] == "cancelled"
    assert client.run("spectrum", files=[folder / "cfg"], **QUARKS)["failures"] == []


def test_sockets_that_cannot_be_used(client, folder):
    assert_refused(distqcd("serve", "--socket", folder / "socket"), "already running")
    assert_refused(distqcd("serve", "--socket", folder / "cfg"), "is no socket")
    assert_refused(distqcd("submit", "--socket", folder / "none", "--list"), "no service answers")
