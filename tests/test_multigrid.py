import gc
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from mpi4py import MPI
from operators import QUARKS
from support import (
    COMM,
    GRID,
    GRIDS,
    RANKS,
    distance,
    extents,
    invoke,
    name,
    random_field,
    random_quarks,
)

import distqcd as dq
from distqcd.cli.main import commands
from distqcd.cli.resident import keeping
from distqcd.cli.solver_options import method_of
from distqcd.fields.blas import copy_parity
from distqcd.fields.layout import grid_points
from distqcd.inversion import setups
from distqcd.multigrid.coarsest import dense_matrix
from distqcd.multigrid.levels import Mass
from distqcd.multigrid.settings import plan_for
from distqcd.solvers.krylov import Krylov

pytestmark = pytest.mark.mpi
LOCAL = 4, 4, 4, 4
SMALL = dq.Multigrid(blocks="2x2x2x2", vectors=6)


def light(kind, U, kappa=0.145):
    return QUARKS[kind].make(
        U, **{"mass": 0.5 / kappa - 4} if "clover" in kind[:6] else {"kappa": kappa}
    )


def global_array(sites, parts):
    """[column, (chirality, site, vector)] from a coarse level's arrays."""
    columns, device = next(iter(parts.values())).columns, sites.fine.device
    out = np.zeros((columns, 2, np.prod(sites.shape), sites.vectors), complex)
    for part, array in parts.items():
        records = device.to_host(array.data).reshape(columns, -1, 4).view(np.complex64)
        own = sites.global_sites()[sites.sites[part]]
        out[:, :, own] = np.moveaxis(
            records[:, : len(own) * sites.vectors].reshape(columns, -1, sites.vectors, 2), 3, 1
        )
    return COMM.sum(out).reshape(columns, -1)


@pytest.mark.parametrize(
    ("local", "blocks"),
    [((4, 2, 6, 4), ["2x2x2x2", "2x1x1x2"]), ((4, 6, 2, 2), ["2x3x2x2", "1x2x1x1"])],
    ids=["odd extent", "one site"],
)
@pytest.mark.parametrize("grid", GRIDS[-3:], ids=name)
def test_coarse_operators_equal_r_m_p(grid, local, blocks):
    U = random_field(local, grid)[1]
    options = {"mu": 0.3, "csw": 1.1, "boundary": (1j, 1, 1, -1)}
    M = dq.TwistedMass(U, kappa=0.12, **options)
    setup = dq.set_up(M, dq.Multigrid(blocks=blocks, vectors=[3, 2]))
    # Restricting noise determines P on every block, if there is as much as a block has components.
    block, shape = np.array(setup.plan.blocks[0]), U.lattice.shape
    noise = random_quarks(M, 6 * block.prod() + 40)
    field, parts = M.field(noise), {p: setup.blocks[0].sites.empty(p, len(noise)) for p in (0, 1)}
    for p, array in parts.items():
        copy_parity(U.lattice, p, array, field.halves[p])
    restricted = [parts := each.restricted(parts) for each in setup.prolongators]
    first, second = (
        global_array(b.coarse, each) for b, each in zip(setup.blocks, restricted, strict=True)
    )
    owners = np.ravel_multi_index(grid_points(shape) // block[:, None], shape // block, order="F")
    fine, count = noise.reshape(len(noise), -1, 2, 6), owners.max() + 1
    P = np.zeros((2, count, 3, *fine.shape[1:]), complex)
    for chirality, site in np.ndindex(2, count):
        inside = fine[:, owners == site, chirality].reshape(len(noise), -1)
        found = np.linalg.lstsq(inside, first.reshape(-1, 2, count, 3)[:, chirality, site])[0]
        P[chirality, site][:, owners == site, chirality] = found.conj().T.reshape(3, -1, 6)
    P = P.reshape(6 * count, -1)
    assert distance(P.conj() @ P.T, np.eye(len(P))) < 1e-5

    for other in (M, dq.TwistedMass(U, kappa=0.1, **options | {"mu": -0.1}).dagger):
        images = (other @ M.field(P.reshape(-1, *noise.shape[1:]))).to_numpy().reshape(P.shape)
        A1, A2 = (
            U.lattice.device.to_host(
                dense_matrix(b.coarse, setup.mass_of(other).applied(b.coarse, each))
            )
            for b, each in zip(setup.blocks, setup.couplings, strict=True)
        )
        assert distance(A1, images @ P.conj().T) < 1e-5
        # With rows v = v2 P2 in the first coarse space, A2 = P2 A1 P2^+.
        sites, n = setup.blocks[1].coarse, len(A2)
        units = {p: sites.empty(p, n) for p in sites.spaces}
        for p, array in units.items():
            own = np.eye(n, dtype=np.complex64).reshape(n, 2, -1, 2)[
                :, :, sites.global_sites()[sites.sites[p]]
            ]
            host = np.zeros((n, array.data[0].size // 4, 2), np.complex64)
            host[:, : own[0].size // 2] = np.moveaxis(own, 1, 3).reshape(n, -1, 2)
            U.lattice.device.copy(array.data, host.view(np.float32).reshape(array.data.shape))
        middle = setup.blocks[0].coarse
        rows = {p: middle.empty(p, n) for p in middle.spaces}
        for p, array in rows.items():
            setup.prolongators[1].bind_transfers(array, units, units, part=p)[1]()
        P2 = global_array(middle, rows)
        assert distance(first @ P2.conj().T, second) < 1e-5
        assert distance(A2, P2 @ A1 @ P2.conj().T) < 1e-5


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("wilson", "multigrid"),
        ("clover-su2", SMALL),
        ("twisted", dq.Multigrid(levels=3, blocks="2x2x2x2", vectors=6)),
        ("twisted-clover", dq.Multigrid(levels=2, blocks=(2, 2, 2, 2), vectors=32)),
    ],
    ids=["default", "su2", "three levels", "iterated"],
)
def test_it_gives_the_krylov_solution_in_few_iterations(kind, method):
    M = light(kind, random_field(LOCAL, colors=QUARKS[kind].colors, roughness=0.2)[1], 0.135)
    source = dq.point_source(M)[:3] * [1, 0, 1e-20]
    for operator in (M, M.dagger):
        krylov, found = (dq.solve(operator, source, method=each) for each in ("krylov", method))
        assert ((found - krylov).norm() <= 1e-8 * krylov.norm()).all()
        assert set(found.methods) == {"multigrid fp32"}
        assert found.iterations.max() < min(35, krylov.iterations.max() / 2)


@pytest.mark.parametrize("local", [(6, 6, 2, 6), (4, 4, 4, 2)], ids=name)
@pytest.mark.parametrize("transport", ["mpi", "staged"])
def test_iterated_coarse_levels_with_odd_extents_and_single_sites(local, transport, monkeypatch):
    monkeypatch.setattr("distqcd.multigrid.settings._MOST_DENSE_ROWS", 0)
    aware = transport == "staged" or not random_field()[1].lattice.placement.staged
    placement = {"transport": transport if aware else "staged", "self_exchange": "xt"}
    M = light("wilson", random_field(local, roughness=0.2, **placement)[1], 0.135)
    blocks = ["2x2x2x2", [n // 2 for n in local]]
    found = dq.solve(M, dq.point_source(M)[:2], method=dq.Multigrid(blocks=blocks, vectors=6))
    assert (set(found.methods), found.iterations.max() < 25) == ({"multigrid fp32"}, True)


def test_one_set_up_serves_nearby_masses_but_never_other_links():
    U = random_field(LOCAL, roughness=0.2)[1]
    first = dq.set_up(dq.Wilson(U, kappa=0.135), SMALL)
    for M in (dq.Wilson(U, mass=0.1), dq.TwistedMass(U, kappa=0.136, mu=0.01)):
        assert dq.solve(M, dq.point_source(M)[0], method=SMALL).iterations.max() < 25
        assert dq.set_up(M, SMALL) is first
    assert dq.set_up(dq.Wilson(U, kappa=0.135, boundary="periodic"), SMALL) is not first
    dq.overrelax(U)
    assert dq.solve(M, dq.point_source(M)[0], method=SMALL).iterations.max() < 25
    gc.disable()
    try:
        freed = [weakref.ref(each) for each in (first, U, dq.set_up(M, SMALL))]
        del first, U, M
        assert not any(each() for each in freed)
    finally:
        gc.enable()


def test_a_set_up_from_beyond_the_critical_kappa_is_replaced():
    U = random_field(LOCAL, roughness=0.2)[1]
    useless = dq.set_up(dq.Wilson(U, kappa=0.3), SMALL)
    found = dq.solve(M := dq.Wilson(U, kappa=0.135), dq.point_source(M)[:2], method=SMALL)
    assert dq.set_up(M, SMALL) is not useless
    assert dq.set_up(dq.Wilson(U, kappa=0.3), SMALL) is useless
    assert (set(found.methods), found.iterations.max() < 45) == ({"multigrid fp32"}, True)


def test_a_set_up_that_passes_its_probation_goes_on(monkeypatch):
    monkeypatch.setattr("distqcd.inversion.acceleration._PROBATION", 1)
    monkeypatch.setattr("distqcd.inversion.acceleration._AFTER_PROBATION", 1)
    U = random_field(LOCAL, roughness=0.2)[1]
    first = dq.set_up(dq.Wilson(U, kappa=0.136), SMALL)
    found = dq.solve(M := dq.Wilson(U, kappa=0.135), dq.point_source(M)[:2], method=SMALL)
    assert (set(found.methods), dq.set_up(M, SMALL)) == ({"multigrid fp32"}, first)


@pytest.mark.parametrize("text", ["2x2x2x2,2x1x1x2", "[2, 2, 2, 2],(2, 1, 1, 2)"])
def test_blocks_as_flags_and_job_files_give_them(text):
    options = defaultdict(lambda: None, solver="multigrid", mg_blocks=text)
    assert method_of(options).blocks == ((2, 2, 2, 2), (2, 1, 1, 2))


def test_the_default_solver_switches_when_the_set_up_pays(monkeypatch):
    for constant, value in {
        "SMALLEST_VOLUME": 0,
        "GPU_OVERHEAD_SITES": 0,
        "SOLVE_COST": 5,
        "SHORTEST_TRIAL": 5,
        "SET_UP_COST": 600,
    }.items():
        monkeypatch.setattr(setups, f"_{constant}", value)
    U = random_field(LOCAL, roughness=0.2)[1]
    source = dq.point_source(M := dq.Wilson(U, kappa=0.135))[:1]
    assert dq.solve(M, source).methods == ["bicgstab fp32"]
    assert dq.solve(M, source, planned=100).methods == ["multigrid fp32"]
    assert dq.solve(M, source).iterations.max() < 25
    dq.overrelax(U)
    methods = [dq.solve(M, source).methods[0] for _ in range(25)]
    assert (methods[0], methods[-1]) == ("bicgstab fp32", "multigrid fp32")


def test_a_trial_that_keeps_krylov_does_not_restart_it(monkeypatch):
    monkeypatch.setattr(setups, "_SMALLEST_VOLUME", 0)
    monkeypatch.setattr(setups.Advisor, "trial", 4)
    restarts, start = [], Krylov.solve
    monkeypatch.setattr(Krylov, "solve", lambda *given: restarts.append(1) or start(*given))
    M = dq.Wilson(random_field(LOCAL, roughness=0.2)[1], kappa=0.135)
    plain, tried = (dq.solve(M, dq.point_source(M), method=each) for each in ("krylov", "auto"))
    assert (len(restarts), set(tried.methods)) == (2, {"bicgstab fp32"})
    assert tried.iterations.mean() == pytest.approx(plain.iterations.mean(), rel=0.05)
    with pytest.raises(dq.ConvergenceError, match="After 20 iterations"):
        dq.solve(M, dq.point_source(M), max_iterations=20)


def test_mu_is_scaled_on_the_coarsest_level_only(monkeypatch):
    M = light("twisted", random_field(LOCAL, roughness=0.2)[1], 0.135)
    method = dq.Multigrid(levels=3, blocks="2x2x2x2", vectors=6, mu_factor=5)
    setup, twists, applied = dq.set_up(M, method), {}, Mass.applied

    def recorded(mass, sites, couplings):
        twists[sites.shape] = mass.twist
        return applied(mass, sites, couplings)

    monkeypatch.setattr(Mass, "applied", recorded)
    dq.solve(M.dagger, dq.point_source(M)[0], method=method)
    twist = setup.mass_of(M.dagger).twist
    assert twist != 0
    assert [twists[each.coarse.shape] for each in setup.blocks] == [twist, 5 * twist]


def test_the_service_keeps_a_set_up_between_jobs(shared_folder, monkeypatch):
    dq.save(random_field(LOCAL, roughness=0.2)[1], path := shared_folder / "cfg")
    built, build = [], setups.Hierarchy.__init__
    monkeypatch.setattr(setups.Hierarchy, "__init__", lambda *all: built.append(1) or build(*all))
    job = f"spectrum --action=wilson --solver=multigrid --mg-blocks=2x2x2x2 --grid={name(GRID)}"
    with keeping(1):
        for kappa in (0.125, 0.12):
            words = [*job.split(), str(path), "--mg-vectors=6", f"--kappa={kappa}"]
            assert CliRunner().invoke(commands, words, catch_exceptions=False).exit_code == 0
    assert len(built) == 1


def test_reproducible_bits_on_any_grid():
    method, solutions = dq.Multigrid(blocks=["2x2x2x2", "2x1x1x2"], vectors=4), []
    for placement in ({"grid": GRID}, {"comm": MPI.COMM_SELF, "self_exchange": "t" * (RANKS == 1)}):
        U = dq.GaugeField.random(extents(LOCAL, GRID), seed=1, reproducible=True, **placement)
        M = dq.Clover(U, kappa=0.15, csw=1)
        solutions.append(dq.solve(M, dq.point_source(M)[:2], method=method).to_numpy())
    assert np.array_equal(*solutions)


@pytest.mark.parametrize("kind", ["clover", "twisted"])
def test_hmc_is_reversible_equals_krylovs_and_resumes_exactly(kind):
    def sampler(solver):
        U = random_field(LOCAL, roughness=0.2)[1]
        sea = [dq.Quarks(light(kind, U, 0.13), hasenbusch=[0.5], solver=solver)]
        return dq.HMC(U, dq.GaugeAction(beta=6), sea, seed=1, steps=1, length=0.05, thermalize=0)

    chain, resumed = sampler(SMALL), sampler(SMALL)
    first, krylov = chain.trajectory(check_reversibility=True), sampler("krylov").trajectory()
    assert first.dH == pytest.approx(krylov.dH, abs=1e-5)
    assert (abs(first.reversal["reversal_dH"]) < 1e-5, first.reversal["reversal_dU"] < 1e-9) == (
        True,
        True,
    )
    assert first.costs["quarks1.ratio1"].iterations < krylov.costs["quarks1.ratio1"].iterations
    resumed.resume(chain.links, chain.state)
    assert resumed.trajectory().dH == chain.trajectory().dH
    assert np.array_equal(resumed.links.to_numpy(), chain.links.to_numpy())


@pytest.mark.parametrize(
    ("lattice", "grid", "blocks", "dense"),
    [
        ((24, 24, 24, 48), (1, 1, 1, 1), [(4, 4, 4, 4), (3, 3, 3, 3)], True),
        ((8, 8, 8, 8), (1, 1, 1, 1), [(4, 4, 4, 4)], True),
        ((64, 64, 64, 128), (2, 4, 4, 8), [(4, 4, 4, 4), (2, 2, 2, 2)], False),
        ((6, 10, 14, 18), (1, 1, 1, 1), [(3, 5, 7, 3)], True),
    ],
)
def test_the_plan_follows_from_the_lattice(lattice, grid, blocks, dense):
    sites = SimpleNamespace(
        shape=lattice, grid=grid, reproducible=False, device=SimpleNamespace(kind="gpu")
    )
    assert plan_for(dq.Multigrid(), sites, 3) == (blocks, [24] * len(blocks), dense)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("hisq", {}, "multigrid takes Wilson"),
        ("doublet", {}, "of one flavour"),
        ("wilson", {"blocks": "4x4x4x4"}, "does not divide"),
        ("wilson", {"blocks": "1x1x1x1", "vectors": 7}, "room for 6"),
        ("wilson", {"vectors": 0}, "from 1 to 64"),
        ("wilson", {"levels": 4}, "2 or 3 levels"),
        ("wilson", {"vectors": [4, 8]}, "no more vectors"),
    ],
)
def test_refusals(kind, options, cause):
    with pytest.raises(dq.InputError, match=cause):
        dq.set_up(QUARKS[kind].make(random_field()[1]), dq.Multigrid(**options))


def test_the_command_gives_the_same_correlators(shared_folder):
    dq.save(random_field(LOCAL, roughness=0.2)[1], path := shared_folder / "cfg")
    job = "spectrum", path, "--action=clover", "--kappa=0.12,0.125", "--csw=1", "--grid", name(GRID)
    flags = ["--solver=multigrid", "--mg-blocks=2x2x2x2,2x2x2x2", "--mg-vectors=6"]
    if COMM.rank:  # Only rank 0 prints.
        for each in ([], flags):
            CliRunner().invoke(commands, [*map(str, job), *each, "--json"], catch_exceptions=False)
        return
    for krylov, found in zip(
        *(invoke(*job, *each)["configurations"] for each in ([], flags)), strict=True
    ):
        assert found["methods"] == ["multigrid fp32"]
        assert found["iterations"] < krylov["iterations"] / 2
        for channel in ("pion", "nucleon"):
            assert found["correlators"][channel] == pytest.approx(
                krylov["correlators"][channel], rel=1e-7
            )


def test_a_breakdown_is_an_error_on_every_rank_and_the_default_solver_goes_on(monkeypatch):
    M = dq.Wilson(random_field(LOCAL, roughness=0.2)[1], kappa=0.135)
    monkeypatch.setattr("distqcd.multigrid.hierarchy.least_residual", lambda *_: np.full(3, np.inf))
    with pytest.raises(dq.ConvergenceError, match="broke down"):
        dq.set_up(M, SMALL)
    for constant in ("SMALLEST_VOLUME", "SOLVE_COST", "SET_UP_COST"):
        monkeypatch.setattr(setups, f"_{constant}", 0)
    monkeypatch.setattr(setups, "_SHORTEST_TRIAL", 5)
    assert dq.solve(M, dq.point_source(M)[0]).methods == ["bicgstab fp32"]
    assert not setups.Advisor.applies(M)
