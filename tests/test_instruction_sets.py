import os
import platform
import shutil
import subprocess

import pytest
from support import run

import distqcd as dq
from distqcd.kernels import device
from distqcd.kernels.cpu import cpu

SCRIPT = """
import distqcd as dq
U = dq.GaugeField.random("4x4x4x4", 2, seed=1, device="cpu")
dq.heatbath(U, 2.3, seed=1, sweep=0, overrelaxation=0)
M = dq.Wilson(U, kappa=0.1)
f = dq.gaussian_source(M, seed=1)
print(U.lattice.layout.lanes, *(f.dot(M.apply(f, p)).real for p in ("fp64", "fp32", "half")))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize(("flags", "lanes"), [("-march=haswell", 8), ("-march=x86-64", 4)])
def test_narrower_vectors_give_the_same_results(flags, lanes):
    _, native, *_ = map(float, run("-c", SCRIPT).stdout.split())
    result = run("-c", SCRIPT, DISTQCD_CFLAGS=flags)
    assert result.returncode == 0, result.stderr
    found, *values = map(float, result.stdout.split())
    assert found == lanes
    assert values == [pytest.approx(native, rel=accuracy) for accuracy in (1e-12, 1e-6, 1e-4)]


def test_kernels_cross_compile_for_arm(monkeypatch):
    if not shutil.which("aarch64-linux-gnu-gcc") and not os.environ.get("CI"):
        pytest.skip("there is no aarch64-linux-gnu-gcc")
    used, bind = set(), cpu()._call
    monkeypatch.setattr(
        cpu(), "_call", lambda program, *rest: used.add(program) or bind(program, *rest)
    )
    monkeypatch.setattr(cpu(), "vector_bytes", 16)
    monkeypatch.setattr(device, "_STREAMED_SITES", 0)
    for lattice in ("4x2x2x4", "2x2x2x4", "2x2x2x2"):
        U = dq.GaugeField.random(lattice, 2, seed=1, device="cpu", self_exchange="z")
        M = dq.Wilson(U, kappa=0.1)
        M.apply(dq.gaussian_source(M, seed=1), "half").norm()
    for program in used:
        command = [
            "aarch64-linux-gnu-gcc",
            "-O1",
            "-Werror=implicit-function-declaration",
            "-S",
            "-xc",
            "-",
            "-o",
            "-",
        ]
        result = subprocess.run(
            command, input=program.source("cpu"), text=True, capture_output=True
        )
        assert result.returncode == 0, result.stderr
    assert {program.variant.width for program in used} == {1, 2, 4}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
def test_ranks_may_have_different_vector_widths():
    narrow_second_rank = """
import os
from mpi4py import MPI
if MPI.COMM_WORLD.rank:
    os.environ["DISTQCD_CFLAGS"] = "-march=x86-64"
"""
    result = run("-c", narrow_second_rank + SCRIPT.replace("print", "dq.print"), ranks=2)
    assert result.returncode == 0, result.stderr
    native = float(run("-c", SCRIPT).stdout.split()[1])
    assert float(result.stdout.split()[1]) == pytest.approx(native, rel=1e-12)
