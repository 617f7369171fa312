"""A CPU lattice without lanes traces the very programs that a GPU runs."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from operators import QUARKS
from support import random_field

import distqcd as dq
from distqcd.kernels.cpu import cpu
from distqcd.kernels.nvrtc import cubin


@pytest.mark.timeout(900)
def test_a_covering_set_of_kernels_compiles_with_nvrtc(monkeypatch, tmp_path):
    if find_spec("cupy") is None and not os.environ.get("CI"):
        pytest.skip("NVRTC comes with the extra cuda12 or cuda13")
    monkeypatch.setattr(cpu(), "packs_halves", True)
    monkeypatch.setattr(cpu(), "shrinks_links", True)
    used, bind = set(), cpu()._call
    monkeypatch.setattr(
        cpu(), "_call", lambda program, *rest: used.add(program) or bind(program, *rest)
    )
    for name, quarks in QUARKS.items():
        _, U = random_field(colors=quarks.colors, device="cpu", self_exchange="t")
        dq.heatbath(U, 9.0, seed=1, sweep=0, overrelaxation=1)
        M = quarks.make(U)
        M.apply(dq.gaussian_source(M, seed=1), "half")
        if name == "wilson":
            M = quarks.make(random_field(device="cpu", self_exchange="x", transport="direct")[1])
            dq.solve(M, dq.point_source(M))
        if name in ("clover", "hisq"):
            smeared = quarks.make(U, smearing=dq.Stout(0.1))
            smeared.gradient(*[dq.gaussian_source(M, seed=1)] * 2)
        if name == "staggered":
            exact = random_field(device="cpu", self_exchange="x", reproducible=True)[1]
            sea, gauge = (
                [dq.Quarks(quarks.make(exact), flavors=2)],
                dq.GaugeAction("iwasaki", beta=2),
            )
            dq.HMC(exact, gauge, sea, seed=1, steps=1, length=0.01).trajectory()
        if name == "hisq":
            dq.mesons(next(dq.solve_each([M, quarks.make(U, mass=1)], dq.point_source(M))))
            M.long_links()
            quarks.make(dq.temporal_gauge(U)(U)) @ dq.point_source(M)
        if name == "clover":
            dq.mesons(dq.solve(M, dq.point_source(M), precision="half"))
            dq.solve(M, dq.point_source(M), method="cg")
            dq.nucleon(dq.QuarkSmearing(dq.HYP()(U), 1)(dq.wall_source(M)))
            dq.flow(U, 0.01, tolerance=1e-3)
            dq.save(U, tmp_path / "cfg.ildg", bits=32)
            dq.load(tmp_path / "cfg.ildg", device="cpu")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = list(pool.map(lambda program: cubin(program.source("cuda"), "90"), used))
    assert len(binaries) > 50
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)
