import json
import os

import numpy as np
import pytest
from operators import QUARKS
from support import assert_refused, distqcd, random_field, run

import distqcd as dq
from distqcd.comm.library import is_cuda_aware

MILC_JOB = "--action", "clover", "--kappa", "0.124", "--csw", "1.476", "--boundary", "periodic"


def output(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    job = "--lattice 4x4x4x8 --beta 5.9 --sweeps 30 --thermalize 10 --save-every 10 --seed 4 --json"
    return output(
        distqcd("heatbath", *job.split(), "--out", tmp_path_factory.mktemp("run") / "new", ranks=2)
    )


@pytest.mark.parametrize("transport", ["direct", "mpi", "staged"])
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_spectrum_gives_milcs_pion(data, ranks, transport):
    milc = json.loads((data / "measurements/clover_point_milc.json").read_text())
    on_gpu = os.environ["DISTQCD_DEVICE"] == "gpu"
    if on_gpu and transport == "mpi" and not is_cuda_aware():
        pytest.skip("this MPI is not CUDA-aware")
    options = "--json", "--transport", transport, *["--self-exchange", "t"] * (ranks == 1)
    result = distqcd("spectrum", data / "gauge" / milc["gauge"], *MILC_JOB, *options, ranks=ranks)
    (configuration,) = output(result)["configurations"]
    assert configuration["correlators"]["pion"] == pytest.approx(milc["upstream"]["pion"], rel=1e-6)
    assert len(configuration["correlators"]) == 18
    assert configuration["residual"] <= 1e-10
    assert configuration["iterations"] > 0 < configuration["seconds"]
    names = {"direct": ("shared memory", "CUDA IPC"), "mpi": ("MPI", "CUDA-aware MPI")}
    assert result.stderr.count("halos by") == 1
    assert (
        f"halos by {names[transport][on_gpu] if transport in names else 'host staging'}"
        in result.stderr
    )


def test_heatbath_saves_what_info_reads(ensemble):
    assert len(ensemble["plaquette"]) == 30
    assert [file[-15:] for file in ensemble["files"]] == ["cfg.000020.ildg", "cfg.000030.ildg"]
    facts = output(distqcd("info", ensemble["files"][0], "--json"))
    assert (facts["format"], facts["lattice"], facts["colors"]) == ("ildg", [4, 4, 4, 8], 3)
    assert facts["plaquette"] == pytest.approx(ensemble["plaquette"][19], abs=1e-14)
    assert facts["provenance"].items() >= {"beta": 5.9, "seed": 4, "sweep": 20}.items()
    assert "(verified)" in distqcd("info", ensemble["files"][0]).stdout


def test_heatbath_never_overwrites(ensemble):
    folder = ensemble["files"][0].rpartition("/")[0]
    result = distqcd(
        "heatbath", "--lattice", "4x4x4x4", "--beta", 6, "--sweeps", 30, "--out", folder, ranks=2
    )
    assert_refused(result, "cfg.000030.ildg exists")


def test_spectrum_prints_masses_plots_and_survives_a_bad_file(ensemble, tmp_path):
    first, second = ensemble["files"]
    plot = tmp_path / "plots" / "masses.png"
    dq.save(dq.GaugeField.unit("4x4x4x8", 2), tmp_path / "su2", provenance={"n": np.int64(3)})
    files = first, "absent.ildg", tmp_path / "su2", second
    result = distqcd("spectrum", *files, *MILC_JOB, "--plot", plot, ranks=2)
    assert_refused(result, "absent.ildg", "su2 is SU(2)")
    assert result.stdout.count("pion mass: ") == 1
    assert " +- " in result.stdout
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_job_files_equal_flags_and_flags_win(ensemble, tmp_path):
    job, file = tmp_path / "job.toml", ensemble["files"][0]
    lines = [
        f"files = [{file!r}]",
        'action = "Clover"',
        "kappa = 0.1",
        "csw = 1.476",
        "boundary = [1, 1, 1, 1]",
    ]
    job.write_text("\r\n".join([*lines, "max_iterations = 500", "json = true"]), "utf-8-sig")
    from_job = output(distqcd("spectrum", "--job", job, "--kappa", 0.124))["configurations"]
    from_flags = output(distqcd("spectrum", file, *MILC_JOB, "--json"))["configurations"]
    assert from_job[0]["correlators"] == from_flags[0]["correlators"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("betta = 6", "nearest is beta"),
        ("beta = ", "line 3"),
        ("beta = 6\nsweeps = 2.5", "2.5"),
        ("[beta]", "one value"),
    ],
)
def test_bad_job_files_are_refused(tmp_path, text, cause):
    (tmp_path / "job.toml").write_text(f"lattice = [4, 4, 4, 4]\n\n{text}\n")
    assert_refused(distqcd("heatbath", "--job", tmp_path / "job.toml"), cause)


def test_bench_reports_each_kind_of_case():
    cases = ["hop-clover-half-12", "halo-staged-32", "solve-clover-8-single", "sweep-*"]
    report = output(distqcd("bench", *cases, "--lattice", "4x4x4x4", "--json"))
    assert report["copy_gb_per_s"] > 0
    assert list(report["cases"]) == [*cases[:3], "sweep-heatbath", "sweep-overrelax"]
    assert all(case["seconds"] > 0 for case in report["cases"].values())
    assert 1e-5 < report["cases"]["hop-clover-half-12"]["error"] < 1e-3
    assert report["cases"]["solve-clover-8-single"]["residual"] <= 1e-10


def test_import_and_help_start_neither_mpi_nor_cuda():
    script = """
import sys
from distqcd.cli.main import commands
commands.main(["spectrum", "--help"], standalone_mode=False)
assert not {"mpi4py.MPI", "cupy", "matplotlib"} & set(sys.modules)
"""
    result = run("-c", script)
    assert result.returncode == 0, result.stderr
    assert "--kappa" in result.stdout


def test_progress_under_a_launcher_comes_in_whole_lines_on_standard_error():
    script = """
from distqcd.comm.console import print, progress
with progress(2, "working") as bar:
    bar.refresh()
print("result")
"""
    result = run("-c", script, ranks=2)
    assert result.stdout == "result\n"
    assert result.stderr.startswith("working")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("action", ["asqtad", "hisq"])
def test_several_masses_give_milcs_staggered_pions(data, action):
    milc = json.loads((data / f"measurements/{action}_pion_milc_4448.json").read_text())
    job = "--action", action, "--mass", "0.05,0.02", "--boundary", "periodic", "--json"
    report = output(distqcd("spectrum", data / "gauge" / milc["gauge"], *job, ranks=2))
    assert [each["parameters"] for each in report["averages"]] == [{"mass": 0.05}, {"mass": 0.02}]
    for each in report["configurations"]:
        expected = np.array(milc["upstream"][f"pion_m{each['parameters']['mass']}"]) * 4096
        # MILC reunitarises the links first, which moves the pion by a few in a million.
        assert each["correlators"]["pion"] == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize(
    ("action", "kind", "parameters"),
    [
        ("wilson", "wilson", "--kappa 0.12"),
        ("twisted-mass", "twisted", "--kappa 0.12 --mu 0.3"),
        ("twisted-doublet", "doublet", "--kappa 0.12 --mu 0.3 --epsilon 0.2"),
        ("staggered", "staggered", "--mass 0.4"),
        ("gorkov", "gorkov", "--kappa 0.12 --chemical-potential 0.4 --diquark 0.3"),
    ],
)
def test_every_action_reaches_spectrum(tmp_path, action, kind, parameters):
    M = QUARKS[kind].make(random_field(colors=QUARKS[kind].colors)[1])
    dq.save(M.links, tmp_path / "cfg")
    job = "spectrum", tmp_path / "cfg", "--action", action, *parameters.split()
    (configuration,) = output(distqcd(*job, "--json"))["configurations"]
    squares = abs(np.moveaxis(dq.solve(M, dq.point_source(M)).to_numpy(), 1, 0)) ** 2
    assert configuration["correlators"]["pion"] == pytest.approx(squares.reshape(2, -1).sum(1))
    assert ("qq: " in distqcd(*job).stdout) == (action == "gorkov")


def test_condensates_use_noise_that_belongs_to_the_file(tmp_path):
    for seed in (1, 2):
        dq.save(dq.GaugeField.random("2x2x2x2", 2, seed=seed), tmp_path / str(seed))
    job = (
        "spectrum",
        "--action",
        "gorkov",
        "--kappa",
        0,
        "--chemical-potential",
        0.1,
        "--diquark",
        0,
    )
    first, second, alone = (
        each["observables"]["pbp"]
        for files in (["1", "2"], ["2"])
        for each in output(distqcd(*job, "--json", *files, cwd=tmp_path))["configurations"]
    )
    assert first != second == alone
