"""What goes wrong on clusters. Each case ends with its cause, and leaves no half-written result."""

import subprocess
import sys

import pytest
from support import RANKS, assert_refused, distqcd, random_field, run

import distqcd as dq

HMC = (
    "hmc",
    "--lattice=2x2x2x4",
    "--trajectories=3",
    "--length=0.1",
    "--gauge=beta=5",
    "--quarks=action=wilson kappa=0.1",
)
# Rank 1 does this in mid-solve, in the second trajectory.
SCRIPT = """if 1:
    import os, signal, numpy
    from distqcd.cli.main import main
    from distqcd.comm.launcher import launched
    from distqcd.inversion import batches
    def fault(cheap):
        if launched().rank == 1 and os.path.exists("run/checkpoint.previous.lime"):
            {}
    batches.cancellation_point = fault
    main()"""


@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", ("signal 9", "Killed")),
        ("numpy.empty(1 << 60, bool)", ("out of memory",)),
    ],
)
def test_a_rank_that_dies_in_mid_solve(tmp_path, fault, causes):
    result = run("-c", SCRIPT.format(fault), *HMC, ranks=2, cwd=tmp_path)
    assert result.returncode != 0
    assert any(cause in result.stdout + result.stderr for cause in causes)
    assert (tmp_path / "run/history.csv").read_text().count("\n") == 2
    assert not list(tmp_path.glob("run/*.ildg")) + list(tmp_path.glob("run/summary*"))
    assert dq.load(tmp_path / "run/checkpoint.lime").lattice.shape == (2, 2, 2, 4)


def test_ranks_with_different_options():
    def part(beta):
        return (
            "-n",
            "1",
            sys.executable,
            "-m",
            "distqcd",
            "heatbath",
            "--lattice=2x2x2x4",
            "--sweeps=1",
            f"--beta={beta}",
        )

    result = subprocess.run(
        ["mpiexec", *part(5), ":", *part(6)], capture_output=True, text=True, timeout=60
    )
    assert_refused(result, "different values of beta: 5 on rank 0, and 6 on rank 1")


@pytest.mark.mpi
def test_ranks_with_different_parameters_in_python():
    U = random_field()[1]
    last = int(RANKS > 1 and U.lattice.comm.rank == RANKS - 1)
    source = dq.point_source(W := dq.Wilson(U, kappa=0.1))[0]
    calls = {
        "kappa": lambda: dq.Wilson(U, kappa=0.1 + last) @ source,
        "tolerance": lambda: dq.solve(W, source, tolerance=1e-2 / (1 + last)),
        "seed": lambda: dq.gaussian_source(W, seed=last),
        "beta": lambda: dq.heatbath(U, 5 + last, seed=1, sweep=0),
        "length": lambda: dq.HMC(U, dq.GaugeAction(beta=5), seed=1, length=1 + last, steps=1),
    }
    for name, call in calls.items():
        if RANKS == 1:
            call()
            continue
        with pytest.raises(dq.InputError, match=f"different values of {name}"):
            call()


def test_an_unwritable_folder_is_found_before_the_work():
    result = distqcd(*HMC, "--trajectories=1000000", "--out=/proc/run", ranks=2)
    assert_refused(result, "cannot write /proc/run")
