import numpy as np
import pytest
import reference
from mpi4py import MPI
from reference import GAMMA, GAMMA5
from support import (
    COMM,
    GRIDS,
    LOCALS,
    NO_LANES,
    SOME_LANES,
    answers,
    distance,
    name,
    random_field,
    random_quarks,
)

import distqcd as dq

pytestmark = pytest.mark.mpi
ANISOTROPIC = {"xi0": 2.464, "nu": 0.95}
CLOVER = {**ANISOTROPIC, "mass": 1 / 0.23 - 4, "csw": 0.91, "csw_t": 1.07}


def by_site(S):
    """[t, z, y, x, sink spin, sink colour, source spin, source colour]"""
    return np.moveaxis(S, 0, -1).reshape(*S.shape[1:], 4, 3)


def wave(shape, momentum, origin=(0, 0, 0, 0)):
    points = np.indices(shape[::-1])[::-1]
    return np.exp(
        2j
        * np.pi
        * sum(n * (x - o) / L for n, x, o, L in zip(momentum, points, origin, shape, strict=False))
    )


@pytest.mark.parametrize(
    ("file", "make"),
    [
        ("asqtad", lambda U: dq.Asqtad(U, mass=0.1, u0=0.95)),
        ("wilson_aniso", lambda U: dq.Wilson(U, mass=1 / 0.27 - 4, **ANISOTROPIC)),
        ("clover_aniso", lambda U: dq.Clover(U, **CLOVER)),
        ("clover_aniso_stout", lambda U: dq.Clover(U, **CLOVER, smearing=dq.Stout(0.22, 2, "xyz"))),
    ],
)
def test_pions_from_smeared_sources_equal_chromas(data, file, make):
    U, chroma, rtol = answers(data, f"{file}_pion_chroma")
    M = make(U)
    source = dq.QuarkSmearing(U, 2.0, 5)(dq.point_source(M))
    assert dq.meson(dq.solve(M, source)) == pytest.approx(chroma["pion"], rel=rtol)
    if "source_norm2" in chroma:
        assert sum(source.norm() ** 2) == pytest.approx(chroma["source_norm2"], rel=rtol)


def test_hadrons_equal_chromas(data):
    U, chroma, rtol = answers(data, "wilson_hadrons_chroma")
    M = dq.Wilson(U, mass=1 / 0.22 - 4)
    smear = dq.QuarkSmearing(dq.APE(4 / 6.5, directions="xyz")(U), 2.0, 5)
    S = dq.solve(M, smear(dq.point_source(M)))
    found = {f"meson_gamma{n}_p000": each for n, each in enumerate(dq.mesons(S).values())}
    found["pion_p100_averaged"] = dq.meson_correlators(S, ["pion"], np.eye(3))[0].real.mean(0)
    found["pion_smeared_sink"] = dq.meson(smear(S))
    polarised = (np.eye(4) + GAMMA[3]) @ (np.eye(4) - 1j * GAMMA[0] @ GAMMA[1]) / 2
    found["proton_p000"] = dq.nucleon(S, projector=polarised)
    chroma["proton_p000"] = [complex(*pair) for pair in chroma["proton_p000"]]
    for key, values in chroma.items():
        assert found[key] == pytest.approx(values, rel=rtol), key


def test_a_shell_source_in_coulomb_gauge_equals_milcs(data):
    U, milc, rtol = answers(data, "clover_pion_milc_coulomb")
    M = dq.Clover(dq.coulomb_gauge(U)(U), kappa=0.1, csw=1.2, boundary="periodic")
    assert dq.meson(dq.solve(M, dq.wall_source(M, radius=1.5))) == pytest.approx(
        milc["pion"], rel=rtol
    )


@pytest.mark.parametrize("action", [dq.Asqtad, dq.HISQ])
def test_kaons_equal_milcs(data, action):
    U, milc, rtol = answers(data, f"{action.action}_pion_milc_4448")
    U.reunitarise()
    operators = [action(U, mass=mass, boundary="periodic") for mass in (0.05, 0.02)]
    heavy, light = dq.solve_each(operators, dq.point_source(operators[0]))
    kaon = dq.meson_correlators(light, ["pion"], antiquark=heavy)[0, 0] * 0.000244141
    assert kaon == pytest.approx([complex(*pair) for pair in milc["kaon_re_im"]], rel=rtol)


@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_any_gamma_pair_and_momentum_with_unequal_quarks(local):
    M, rng = dq.Wilson(random_field(local)[1], kappa=0.1), np.random.default_rng(1)
    quark, antiquark = (random_quarks(M, 12, seed=seed) for seed in (1, 2))
    pairs = [tuple(reference.gaussian((2, 4, 4), rng)), (GAMMA[3] @ GAMMA5, GAMMA[1])] * 9
    momenta, origin = rng.integers(-2, 3, (33, 3)), (1, 1, 0, 1)
    channels = [*pairs[:-1], ("gtg5", "rho_y")]
    found = dq.meson_correlators(
        M.field(quark), channels, momenta, antiquark=M.field(antiquark), origin=origin
    )
    for k in (0, -1):
        sink, source = GAMMA5 @ pairs[k][0], pairs[k][1] @ GAMMA5
        fields = by_site(antiquark).conj(), sink, by_site(quark), source
        density = np.einsum("...aibj,ac,...cidj,db->...", *fields, optimize=True)
        sums = [(density / wave(M.lattice.shape, n, origin)).sum((1, 2, 3)) for n in momenta]
        assert distance(found[k], np.roll(sums, -1, axis=1)) < 1e-12


def test_the_pcac_mass_of_free_quarks_is_the_bare_mass():
    M = dq.Wilson(dq.GaugeField.unit("2x2x2x48"), mass=0.02)
    S = dq.solve(M, dq.wall_source(M))
    masses = dq.pcac_mass(dq.meson(S, dq.AXIAL_CURRENT), dq.meson(S))
    assert masses[3:-3] == pytest.approx(0.02, rel=0.03)


def test_correlators_do_not_depend_on_where_the_source_is():
    links, U = random_field(SOME_LANES)
    origin, phases, results = (1, 0, 3, 2), (0.6 + 0.8j, 1, -1, -1), []
    moved = dq.GaugeField.from_numpy(np.roll(links, origin[::-1], (0, 1, 2, 3)))
    for field, at in ((U, (0, 0, 0, 0)), (moved, origin)):
        S = dq.solve(M := dq.Wilson(field, kappa=0.1, boundary=phases), dq.point_source(M, at))
        options = {"origin": at, "momentum": (1, 0, -1)}
        results.append([dq.nucleon(S, **options, boundary=phases), dq.meson(S, "rho", **options)])
    assert np.array(results[0]) == pytest.approx(np.array(results[1]), rel=1e-6)


@pytest.mark.parametrize("kind", ["meson", "u", "d"])
def test_a_three_point_function_is_the_response_of_the_two_point_one(kind):
    M = dq.Wilson(random_field(SOME_LANES)[1], kappa=0.1)
    origin, t, momentum, transfer = (1, 0, 2, 2), 1, (1, 0, 0), (0, 0, 1)
    options = {"origin": origin, "momentum": momentum}
    rng = np.random.default_rng(1)
    current, projector, *channel = reference.gaussian((4, 4, 4), rng)
    up, down = (M.field(random_quarks(M, 12, seed=seed)) for seed in (1, 2))
    struck = down if kind == "d" else up
    inserted = (
        current @ struck.to_numpy() / wave(M.lattice.shape, transfer, origin)[..., None, None]
    )
    change = dq.solve(M, M.field(inserted), tolerance=1e-13)
    if kind == "meson":
        source = dq.sequential_source(down, t, tuple(channel), **options)
        response = dq.meson_correlators(
            change, [tuple(channel)], [momentum], antiquark=down, origin=origin
        )[0, 0]
    else:
        options["projector"] = projector
        source = dq.nucleon_sequential_source(up, t, kind, down, **options)
        more, less = (
            dq.nucleon(*((up + step, down) if kind == "u" else (up, down + step)), **options)
            for step in (change, -change)
        )
        response = (more - less) / 2
    sequential = dq.solve(M, source, tolerance=1e-13)
    found = dq.three_point(sequential, struck, [current], [transfer], origin=origin)
    assert found.sum() == pytest.approx(response[t - origin[3]], rel=1e-9)


@pytest.mark.parametrize("grid", GRIDS[-2:], ids=name)
@pytest.mark.parametrize("local", LOCALS[:2], ids=name)
def test_walls_waves_and_smearing(local, grid):
    links, U = random_field(local, grid)
    M, shape, origin = dq.Staggered(U, mass=1), U.lattice.shape, (1, 0, 1, 1)
    on_slice = (np.arange(shape[3]) == 1)[:, None, None, None]
    units = np.eye(3)[:, None, None, None, None]
    wall = units * (wave(shape, (1, 2, -1), origin) * on_slice)[..., None]
    assert distance(dq.wall_source(M, origin, momentum=(1, 2, -1)), wall) < 1e-14
    plane = units * wave(shape, (1, 0, 1, 0.5))[..., None]
    assert distance(dq.momentum_source(M, (1, 0, 1, 0.5)), plane) < 1e-14
    psi, boundary = random_quarks(M), (1j, -1, 1, -1)
    smeared = dq.QuarkSmearing(U, 1.0, 4, boundary=boundary)(M.field(psi))
    for _ in range(4):
        psi = psi + reference.spatial_laplacian(reference.with_boundary(links, boundary), psi) / 16
    assert distance(smeared, psi) < 1e-14


@pytest.mark.parametrize("kind", ["z2", "z4", "u1", "gaussian"])
def test_diluted_noise_adds_up_and_is_the_same_on_any_grid(kind):
    M = dq.Wilson(random_field(SOME_LANES)[1], kappa=0.1)
    (noise,) = dq.noise_source(M, seed=1, kind=kind).to_numpy()
    parts = dq.noise_source(
        M, seed=1, kind=kind, dilution="time, parity, spin", interlace=2
    ).to_numpy()
    assert (len(parts), (parts != 0).sum(0).max()) == (16, 1)
    assert np.array_equal(parts.sum(0), noise)
    assert np.mean(abs(noise) ** 2) == pytest.approx(1, abs=0.08 if kind == "gaussian" else 1e-12)
    assert max(abs(noise.mean()), abs((noise**2).mean() - (kind == "z2"))) < 0.1
    assert kind[0] != "z" or len(np.unique(noise)) == int(kind[1])
    alone = dq.Wilson(dq.GaugeField.unit(M.lattice.shape, comm=MPI.COMM_SELF), kappa=0)
    (on_slice,) = dq.noise_source(alone, seed=1, kind=kind, t=2).to_numpy()
    assert np.array_equal(on_slice[2], noise[2])
    assert not on_slice[3].any()


def test_stochastic_traces_converge_to_the_exact_ones():
    M = dq.Wilson(dq.GaugeField.random("2x2x2x2", seed=1, comm=MPI.COMM_SELF), kappa=0.1)
    units = M.field(np.eye(192).reshape(192, 2, 2, 2, 2, 4, 3))
    inverse = dq.solve(M, units).to_numpy().reshape(2, 8, 4, 3, 2, 8, 4, 3)
    exact = np.einsum("gab,txactxbc->gt", [np.eye(4), GAMMA5.T, GAMMA[1].T], inverse)
    gammas = "1", "g5", "gy"
    assert distance(dq.stochastic_traces(M, units, gammas)[:, 0], exact) < 1e-9
    noises = (dq.noise_source(M, seed=1, step=k, dilution=("spin", "parity")) for k in range(30))
    estimates = np.array([dq.stochastic_traces(M, noise, gammas)[:, 0] for noise in noises])
    assert (abs(estimates.mean(0) - exact) < 4 * estimates.std(0) / 30**0.5).all()


@pytest.mark.parametrize("bits", [32, 64])
def test_propagators_are_saved_and_loaded(shared_folder, bits):
    _, U = random_field(NO_LANES)
    path = shared_folder / "S"
    for M, batch in ((dq.Wilson(U, kappa=0.1), (12,)), (dq.Staggered(U, mass=1), ())):
        S = random_quarks(M, *batch)
        dq.save_propagator(M.field(S), path, bits=bits, provenance=M.description())
        assert np.array_equal(dq.load_propagator(path, U).to_numpy(), S.astype(f"c{bits // 4}"))
        COMM.barrier()
    with pytest.raises(dq.InputError, match="no gauge field"):
        dq.load(path)
    with pytest.raises(dq.InputError, match="the links have 2"):
        dq.load_propagator(path, random_field(colors=2)[1])
    COMM.on_root(lambda: path.write_bytes((raw := path.read_bytes())[:-400] + b"x" + raw[-399:]))
    with pytest.raises(dq.InputError, match="checksum does not match"):
        dq.load_propagator(path, U)
