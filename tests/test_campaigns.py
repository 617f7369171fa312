"""`spectrum` and `flow` on many files, `convert`, and the tutorial."""

import gc
import json
import os
import re
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import gvar
import h5py
import numpy as np
import pyerrors
import pytest
from support import assert_refused, distqcd, invoke

import distqcd as dq
from distqcd.cli import resident
from distqcd.io.results import Results, label_of

QUARKS = "--action=clover", "--kappa=0.11", "--csw=1"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--lattice=2x2x2x8 --beta=6 --sweeps=60 --save-every=10 --seed=1 --out=run"
    return invoke("heatbath", *flags.split())["files"]


def test_the_output_loads_into_pyerrors_and_gvar(files):
    report = json.loads(
        distqcd("spectrum", *files[::-1], *QUARKS, "--out=X.h5", "--json", ranks=2).stdout
    )
    pions = np.array([each["correlators"]["pion"] for each in report["configurations"]])[::-1]
    with h5py.File("X.h5") as file:
        numbers, stored = file["configuration"][:].tolist(), file["correlators/pion"][:]
        assert (numbers, set(file["replica"])) == ([10, 20, 30, 40, 50, 60], {b"run/cfg.#.ildg"})
        assert file["checksum"][0].decode() == invoke("info", files[0])["checksum"]
        assert file["residuals"][:].max() < 1e-10
        assert json.loads(file.attrs["parameters"])["quarks"]["q0"] == {"kappa": 0.11, "csw": 1}
    assert np.array_equal(stored, pions)
    correlator = pyerrors.Corr([pyerrors.Obs([c], ["run"], idl=[numbers]) for c in stored.T])
    assert [correlator[t].value for t in range(8)] == pytest.approx(pions.mean(0))
    means = gvar.dataset.avg_data(gvar.dataset.Dataset("X.h5", h5group="correlators"))
    assert gvar.mean(means["pion"]) == pytest.approx(pions.mean(0))


def test_a_rerun_skips_finished_files_and_refuses_other_parameters(files, monkeypatch):
    Path("run/cfg.000015.ildg").write_bytes(Path(files[0]).read_bytes()[:5000])
    job = "--time=0.1", "--out=flow.h5"
    result = distqcd("flow", files[0], "run/cfg.000015.ildg", files[1], *job, ranks=2)
    assert_refused(result, "cfg.000015.ildg", "truncated")
    Path("run/cfg.000015.ildg").unlink()
    reads, load = [], resident.load_with_header
    monkeypatch.setattr(
        resident, "load_with_header", lambda p, *a, **k: reads.append(str(p)) or load(p, *a, **k)
    )
    Path("job.toml").write_text('files = ["run/cfg.*.ildg"]\r\nACTION = "Wilson"\r\n', "utf-8-sig")
    report = invoke("flow", "--job=job.toml", *job, "--plot=flow.png", "--reference=1e-3")
    assert (reads, len(report["configurations"])) == (files[2:], 6)
    assert 0 < report["t0"]["error"] < report["t0"]["value"] < 0.1
    assert Path("flow.png").read_bytes().startswith(b"\x89PNG")
    alone = dq.flow(dq.load(files[3]), 0.1)
    with h5py.File("flow.h5") as file:
        assert file["charge_by_time"].shape == (6, 6, 8)
        assert np.array_equal(file["energy"][3], alone["energy"])
        assert np.array_equal(file["t"], alone["t"])

    for flags in ([], ["--dry-run"]):
        with pytest.raises(dq.InputError, match=r"step was 0\.02 and is now 0\.01"):
            invoke("flow", *files, *job, "--step=0.01", *flags)
    # A rejected trajectory repeats a configuration, which then counts twice.
    shutil.copy(files[0], "run/cfg.000011.ildg")
    os.utime(files[1], (1, 1))
    assert len(invoke("flow", "run/*", files[0], *job)["configurations"]) == 7
    with h5py.File("flow.h5") as file:
        assert file["configuration"][:3].tolist() == [10, 11, 20]
    next(Path("flow.parts").glob("000011.*")).unlink()
    with pytest.raises(dq.InputError, match="has 7 configurations"):
        invoke("flow", *files, *job)
    (part := Path("flow.parts/9.result.json")).write_text('{"format_version": 1, "digest": 0}')
    with pytest.raises(dq.InputError, match="is damaged"):
        invoke("flow", *files, *job)
    part.unlink()
    dq.save(dq.GaugeField.unit("2x2x2x8"), files[0])
    with pytest.raises(dq.InputError, match="not the configuration 10 that was measured"):
        invoke("flow", *files, *job)
    shutil.rmtree("flow.parts")
    with pytest.raises(dq.InputError, match=r"flow\.h5 exists"):
        invoke("flow", *files, *job)


@pytest.mark.parametrize(
    "quarks", ["--action=wilson --kappa=0.02,0.15", "--action=staggered --mass=20,0.15"]
)
def test_a_quark_that_fails_keeps_those_before_it_and_is_tried_again(files, quarks):
    job = (
        "spectrum",
        *files[:2],
        *quarks.split(),
        "--sources=2",
        "--out=X.h5",
    )
    assert_refused(result := distqcd(*job, "--max-iterations=12", "--json"), " 0.15,")
    kept, whole = json.loads(result.stdout), invoke(*job)
    pions = [each["configurations"][0]["correlators"]["pion"] for each in (kept, whole)]
    assert pions[0] == pytest.approx(pions[1], rel=1e-6)
    assert [len(each["configurations"]) for each in (kept, whole)] == [2, 4]


def test_a_part_that_another_job_replaces_is_gathered_with_its_new_labels(tmp_path):
    def add(checksum):
        results = Results(tmp_path / "X.h5", {}, None)
        facts = {"file": "cfg.1", "kind": "", "checksum": checksum, "plaquette": 1}
        results.add(tmp_path / "cfg.1", facts | {"results": {}})
        return results

    running = add("old")
    add("newer")
    running.gather(lambda _: {}, {})
    with h5py.File(tmp_path / "X.h5") as file:
        assert file["checksum"][0] == b"newer"


def test_a_corrected_lattice_is_not_answered_from_old_results(data, tmp_path):
    job = "flow", data / "gauge/julia_su3_4422.ildg", "--time=0", "--out", tmp_path / "X.h5"
    invoke(*job, "--lattice=2x2x4x4")
    with pytest.raises(dq.InputError, match=r"is SU.3. on 4x4x2x2"):
        invoke(*job, "--lattice=4x4x2x2")


@pytest.mark.parametrize(
    ("name", "number"),
    [("a1/cfg.090.su3", 90), ("b6.0_r0n12", 12), ("l4.500.ildg", 500), ("a1/x", 0)],
)
def test_configuration_numbers(name, number):
    assert label_of(name)[1] == number


def test_memory_is_flat_without_the_cycle_collector(files):
    def peak(count):
        tracemalloc.start()
        invoke(
            "spectrum",
            *(shutil.copy("big", f"big.{k}") for k in range(count)),
            "--action=wilson",
            "--kappa=0.02",
            "--tolerance=0.1",
            "--device=cpu",
        )
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    dq.save(dq.GaugeField.random("6x6x6x6", seed=1), "big")
    peak(1)
    gc.disable()
    try:
        assert peak(6) < 1.05 * peak(2)
    finally:
        gc.enable()


def test_the_options_reach_the_contractions(files):
    flags = "--smear-width=1 --ape-alpha=0.5 --sink=both --position=1,0,1,5 --unequal-masses"
    flags += " --momentum=1,0,0 --gammas=gx,gxgt --propagators=S --out=X.h5"
    report = invoke("spectrum", files[0], "--action=wilson", "--kappa=0.1,0.11", *flags.split())
    U, at = dq.load(files[0]), (1, 0, 1, 5)
    smear = dq.QuarkSmearing(dq.APE(0.5, directions="xyz")(U), 1)
    heavy, light = (
        dq.solve(M, smear(dq.point_source(M, at)))
        for M in (dq.Wilson(U, kappa=k) for k in (0.1, 0.11))
    )
    expected = {
        "pion": dq.meson(light, origin=at),
        "gx-gxgt.with0": dq.meson(light, ("gx", "gxgt"), antiquark=heavy, origin=at),
        "gx-gxgt.imag": dq.meson_correlators(light, [("gx", "gxgt")], origin=at)[0, 0].imag,
        "nucleon.p1_0_0.smeared": dq.nucleon(smear(light), momentum=(1, 0, 0), origin=at).real,
    }
    with h5py.File("X.h5") as file:
        for name, values in expected.items():
            assert report["configurations"][1]["correlators"][name] == pytest.approx(values)
            assert file[f"correlators/{name}.q1"][0] == pytest.approx(values)
    (saved,) = Path("S").glob("*.q1.lime")
    assert (dq.load_propagator(saved, U) - light).norm().max() < 1e-9


def test_walls_noise_and_random_positions(files):
    def first(*flags):
        return invoke("spectrum", files[0], *QUARKS, *flags)["configurations"][0]

    U = dq.load(files[0])
    M = dq.Clover(dq.coulomb_gauge(U)(U), kappa=0.11, csw=1)
    wall = dq.meson(dq.solve(M, dq.wall_source(M)))
    assert first("--source=wall")["correlators"]["pion"] == pytest.approx(wall)
    noise, points = first("--source=noise", "--sources=8"), first("--sources=8")
    assert len({tuple(each) for each in points["positions"]}) > 4
    assert noise["correlators"]["pion"][:2] == pytest.approx(
        8 * np.array(points["correlators"]["pion"][:2]), rel=0.1
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("spectrum --momentum=1,0", "3 whole numbers"),
        ("spectrum --position=0,0,0,8", "is no site"),
        ("spectrum --gammas=g5,g6", "no spin matrix"),
        ("spectrum --sink=both", "need a smearing width"),
        ("spectrum --smear-width=9 --smear-steps=20", "would roughen"),
        ("spectrum --solver=multigrid --chemical-potential=0,0.1", "no chemical potential"),
        ("spectrum --out=X.csv", "must end in .h5"),
        ("flow --time=1 --step=0.5", "unstable"),
        ("flow --time=1e9", "the limit is"),
        ("flow --time=nan", "finite"),
        ("convert run/cfg.000020.ildg", "--overwrite"),
        ("convert other --format=su2hmc", "2 colours"),
        ("convert other --format=milc --bits=64", "32 bits"),
    ],
)
@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_bad_jobs_are_refused(files, flags, cause, dry):
    command, *rest = flags.split()
    with pytest.raises(dq.InputError, match=cause):
        invoke(command, files[0], *rest, *QUARKS * (command == "spectrum"), *dry)


def test_save_takes_the_format_from_the_name(tmp_path):
    for name, format in {"a.nersc": "nersc", "a.OQCD": "openqcd", "a.1": "ildg"}.items():
        dq.save(dq.GaugeField.random("2x2x2x2", seed=1), tmp_path / name)
        assert invoke("info", tmp_path / name)["format"] == format


def test_converting_through_every_format(data, tmp_path):
    path = data / "gauge/openqcd_open_bc_8888.oqcd"
    for format in ("nersc", "ildg", "openqcd", "milc"):
        invoke("convert", path, path := tmp_path / format, "--format", format)
        facts = invoke("info", path)
        assert (facts["format"], facts["boundary"]) == (format, "open")
        assert facts["plaquette"] == pytest.approx(0.7665845200107655, abs=1e-8)
    assert facts["plaquette_open"] == pytest.approx(1 - 22362.1375 / (36 * 7 * 8**3))


def test_the_tutorial_ends_in_a_pion_mass_with_an_error(tmp_path):
    text = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    for language, code in blocks:
        shell = ["bash", "-ec"] if language == "sh" else ["python3", "-c"]
        shown = subprocess.check_output(
            [*shell, code], cwd=tmp_path, text=True, stdin=subprocess.DEVNULL
        )
    pattern = r"pion mass: ([\d.]+) \+- ([\d.]+)"
    (mass, error), (stated, stated_error) = (
        map(float, re.search(pattern, each).groups()) for each in (shown, text)
    )
    assert 0 < error < 0.05 * mass
    assert abs(mass - stated) < 4 * np.hypot(error, stated_error)
