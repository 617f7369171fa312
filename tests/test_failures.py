"""Whatever goes wrong, the job ends with its cause and a non-zero exit."""

import shutil
import sys
from pathlib import Path

import pytest
from support import assert_refused, distqcd, random_field, run

import distqcd as dq

HEATBATH = "heatbath", "--beta", 6, "--sweeps", 1, "--lattice"


@pytest.mark.parametrize(
    ("arguments", "ranks", "environment", "cause"),
    [
        (["4x4x5x4"], 2, {}, "odd extent 5 in z"),
        (["4x4x4x8"], 3, {}, "Rank counts that work: 1, 2, 4, 8"),
        (["512x512x512x512"], 2, {}, "cannot fit in memory"),
        (["4x4x4x4", "--device", "cpu"], 2, {"CC": "no-such-cc"}, "C compiler"),
        (["4x4x4x4", "--device", "gpu"], 2, {"CUDA_VISIBLE_DEVICES": ""}, "a GPU was asked for"),
        (["4x4x4x4", "--betta", 5], 2, {}, "--betta"),
        (["4x4x4x4", "--out", "/dev/null/run"], 2, {}, "cannot write"),
        (["4x4x4x4"], None, {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 0}, "another MPI"),
    ],
)
def test_bad_input_is_reported_once(arguments, ranks, environment, cause):
    assert_refused(distqcd(*HEATBATH, *arguments, ranks=ranks, **environment), cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--action wilson --kappa 0.1 --csw 1", "--csw is no parameter of the action wilson"),
        ("--action clover --kappa 0.1", "needs --csw"),
        ("--action hisq --mass 0.1 --u0 0.9", "--u0 is no parameter of the action hisq"),
        ("--action hisq --mass 0.1,0.2,0.3 --naik-epsilon 0,1", "one value or 3"),
        ("--action gorkov --kappa 0.1 --chemical-potential 0 --diquark 1", "needs two colours"),
        ("--action twisted-doublet --kappa 0.125 --mu 0 --epsilon 4", "singular"),
        ("--action wilson --kappa 0.1 --plot x.doc", "must end in .png"),
        ("--action wilson --kappa 0.1 --tolerance 0", "tolerance must be"),
        ("--action wilson --kappa 0.1 --max-iterations 2", "did not converge"),
    ],
)
def test_bad_spectrum_jobs(tmp_path, options, cause):
    dq.save(random_field((2, 2, 2, 4))[1], tmp_path / "cfg")
    assert_refused(distqcd("spectrum", tmp_path / "cfg", *options.split(), ranks=2), cause)


def test_every_rank_exits_with_an_error(tmp_path):
    (tmp_path / "cfg").write_bytes(b"BEGIN_HEADER\n")
    wrapper = "import os, sys; print(os.spawnv(os.P_WAIT, sys.executable, sys.argv[1:]))"
    result = run("-c", wrapper, sys.executable, "-m", "distqcd", "info", tmp_path / "cfg", ranks=4)
    assert "".join(result.stdout.split()) == "1111"
    assert result.stderr.count("truncated") == 1


SCRIPT = """
import sys
from mpi4py import MPI
import distqcd as dq

def fail():
    if MPI.COMM_WORLD.rank == {rank}:
        {fault}

{early}
U = dq.GaugeField.unit("2x2x2x6")
fail()
dq.print(U.plaquette())
"""


@pytest.mark.parametrize(
    ("rank", "early", "fault", "cause"),
    [
        (2, "", "1 / 0", "ZeroDivisionError"),
        (0, "fail()", "1 / 0", "ZeroDivisionError"),
        (0, "", "dq.Wilson(U)", "either kappa or mass"),
        (1, "", "dq.Wilson(U)", "either kappa or mass"),
        (1, "", "dq.load('absent', comm=MPI.COMM_SELF)", "cannot read absent"),
        (1, "", "sys.exit(3)", "rank 1 exited"),
        (0, "", "U.to_numpy()", "exited while other ranks still needed it"),
    ],
)
def test_a_fault_on_one_rank_ends_the_script(rank, early, fault, cause):
    script = SCRIPT.format(rank=rank, early=early, fault=fault)
    if "to_numpy" in fault:
        script = script.replace("dq.print(U.plaquette())", "")
    result = run("-c", script, ranks=3)
    assert result.returncode != 0
    assert cause in result.stderr


def test_a_rank_that_leaves_a_direct_halo_waiting_ends_the_job():
    script = """
import distqcd as dq
M = dq.Wilson(dq.GaugeField.unit("2x2x2x6", transport="direct"), kappa=0.1)
f = M @ dq.point_source(M)
if M.lattice.comm.rank:
    (M @ f).norm()
"""
    result = run("-c", script, ranks=3)
    assert result.returncode != 0
    assert "rank 0 exited" in result.stderr


def test_an_error_on_a_subcommunicator_ends_ranks_outside_it():
    script = """
from mpi4py import MPI
import distqcd as dq
if MPI.COMM_WORLD.rank == 1:
    dq.load("absent", comm=MPI.COMM_SELF)
MPI.COMM_WORLD.barrier()
"""
    result = run("-c", script, ranks=2)
    assert result.returncode != 0
    assert "cannot read absent" in result.stderr


def test_an_error_on_all_ranks_of_a_script_is_shown_once():
    result = run("-c", "import distqcd as dq; dq.load('absent')", ranks=3)
    assert result.returncode != 0
    assert result.stderr.count("cannot read absent") == 1


SUITE = """
import pytest
from mpi4py import MPI

@pytest.mark.mpi
def test_first():
    assert MPI.COMM_WORLD.rank != 1, "only here"
    MPI.COMM_WORLD.barrier()

@pytest.mark.mpi
def test_second():
    MPI.COMM_WORLD.barrier()
"""


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--with-mpi"], "AssertionError: only here"), ([], "MPI tests were skipped")],
)
def test_the_suite_neither_hangs_nor_passes_by_skipping(tmp_path, options, cause):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_inner.py").write_text(SUITE)
    result = run("-m", "pytest", *options, ranks=2, cwd=tmp_path)
    assert result.returncode != 0
    assert cause in result.stderr


def test_a_direct_wait_serves_the_users_own_messages():
    script = """
import numpy as np
import distqcd as dq
from mpi4py import MPI
M = dq.Wilson(dq.GaugeField.unit("2x2x2x4", device="cpu", transport="direct"), kappa=0.1)
f, world, data = M @ dq.point_source(M), MPI.COMM_WORLD, np.ones(1 << 17)
pending = world.Irecv(data, 1) if world.rank == 0 else world.Ssend(data, 0)
M @ f
dq.print(pending and pending.Wait())
"""
    assert run("-c", script, ranks=2).stdout == "True\n"
