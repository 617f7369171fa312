import numpy as np
import pytest
import reference
from support import (
    GRID,
    GRIDS,
    LOCALS,
    NO_LANES,
    SOME_LANES,
    answers,
    distance,
    name,
    random_direction,
    random_field,
    slope,
)

import distqcd as dq

pytestmark = pytest.mark.mpi


def test_the_flow_equals_milcs(data):
    U, milc, rtol = answers(data, "flow_wilson_milc")
    found = dq.flow(U, 1.0, step=0.0625)
    assert found["t"] == pytest.approx(np.arange(17) / 16)
    for key, values in milc.items():
        own = key.replace("E_", "energy_").replace("plaq_", "plaquette_").replace("Q", "charge")
        assert found[own] == pytest.approx(values, rel=rtol)


def test_the_flow_equals_openqcds(data):
    U, openqcd, rtol = answers(data, "flow_wilson_openqcd")
    found = dq.flow(U, 0.2, step=0.01, every=0.2)
    assert 36 * 8**4 * (1 - found["plaquette"]) == pytest.approx(openqcd["Wact"], rel=rtol)
    assert 8**4 * found["energy"] == pytest.approx(openqcd["Yact"], rel=rtol)
    assert -found["charge"] == pytest.approx([-0.137, 0.421], abs=5e-4)


def test_open_boundaries_equal_openqcds(data):
    U, openqcd, rtol = answers(data, "open_bc_observables_openqcd")
    found = dq.flow(U, 2.0, tolerance=1e-5, every=2)
    own = [36 * 7 * 8**3 * (1 - found["plaquette"]), 6 * 8**3 * found["energy"], -found["charge"]]
    start, end = np.transpose(own)
    assert start == pytest.approx([openqcd[key] for key in ("Wact", "Yact", "Q")], rel=rtol)
    # openQCD took Euler steps of 0.0008.
    assert end == pytest.approx([517.552, 404.387, 0.504934], rel=2e-4)
    for refused in (dq.Stout(0.1), dq.HYP(), dq.polyakov_loop, lambda U: dq.Wilson(U, kappa=0.1)):
        with pytest.raises(dq.InputError, match="open boundaries"):
            refused(U)


@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("action", ["wilson", "symanzik"])
def test_the_flow_descends_its_action_at_third_order(action, colors):
    links, U = random_field(colors=colors)
    velocity = (dq.Flow(U, action).advance_to(1e-6).to_numpy() - links) @ reference.dagger(links)
    gradient = dq.GaugeAction(action, beta=colors).gradient(U).to_numpy()
    assert distance(velocity / 1e-6, gradient) < 1e-4
    exact, coarse, fine = (
        dq.Flow(U, action, step=step).advance_to(0.16).to_numpy() for step in (0.001, 0.02, 0.01)
    )
    assert distance(coarse, exact) / distance(fine, exact) == pytest.approx(8, rel=0.25)
    adaptive = dq.Flow(U, action, tolerance=1e-6, step=0.1)
    assert distance(adaptive.advance_to(0.16), exact) < 1e-5
    (loose := dq.Flow(U, action, tolerance=1e-3)).advance_to(0.16)
    assert adaptive.steps > 4 * loose.steps
    assert np.array_equal(U.to_numpy(), links)


@pytest.mark.parametrize(("action", "weights"), [("wilson", [1]), ("symanzik", [5 / 3, -1 / 12])])
def test_the_open_flow_descends_an_action_whose_loops_in_the_ends_count_half(action, weights):
    links = random_field()[0]
    links[-1, ..., 3, :, :] = 0

    def value(links):
        ends = links[[0, -1]] * np.array([1, 1, 1, 0])[:, None, None]
        whole, within = (reference.gauge_action(each, 3, *weights) for each in (links, ends))
        return whole - within / 2

    flow = dq.Flow(dq.GaugeField.from_numpy(links, grid=GRID), action)
    velocity = (flow.advance_to(1e-7).to_numpy() - links) @ reference.dagger(links) / 1e-7
    velocity[[0, -1], ..., :3, :, :] /= 2
    X = random_direction(links)
    found = np.einsum("...ab,...ba", X, velocity).sum().real
    assert found == pytest.approx(slope(value, links, X), rel=1e-4)


@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_energy_and_charge_by_time_slice(local):
    links, U = random_field(local)

    def strength(mu, nu):
        leaf = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
        leaves = sum(reference.path(links, leaf[k:] + leaf[:k]) for k in range(4))
        return reference.traceless_anti_hermitian(leaves) / 4

    def product(a, b):
        return -np.einsum("tzyxij,tzyxji->t", strength(*a), strength(*b)).real

    found = dq.gauge_observables(U)
    energy = sum(product((mu, nu), (mu, nu)) for nu in range(4) for mu in range(nu))
    charge = product((0, 1), (2, 3)) - product((0, 2), (1, 3)) + product((1, 2), (0, 3))
    assert distance(found["energy_by_time"], energy / np.prod(links.shape[1:4])) < 1e-13
    assert distance(found["charge_by_time"], charge / (4 * np.pi**2)) < 1e-12
    assert found["plaquette"] == pytest.approx(found["plaquette_by_time"].mean())


def test_smearing_and_loops_equal_chromas(data):
    U, chroma, rtol = answers(data, "smearing_loops_chroma")
    smearings = {
        "ape_spatial": dq.APE(4 / 6.5, directions="xyz"),
        "hyp": dq.HYP(),
        "stout_spatial": dq.Stout(0.15625, 16, "xyz"),
    }
    for key, smearing in smearings.items():
        V = smearing(U)
        found = [*V.plaquettes().reshape(2, 3).mean(1), V.link_trace()]
        assert found == pytest.approx(chroma[key], rel=rtol)
    loops = [complex(*pair) for pair in chroma["polyakov_xyzt_unsmeared"]]
    assert [dq.polyakov_loop(U, axis) for axis in "xyzt"] == pytest.approx(loops, rel=rtol)
    expected = np.array(chroma["wilson_loops_r1to4_t1to4_unsmeared"])
    assert dq.wilson_loops(U, 4, 4) == pytest.approx(expected, rel=rtol)


def test_stout_smearing_equals_milcs(data):
    U, milc, rtol = answers(data, "stout_milc")
    found = [V.plaquettes()[:3].mean() for V in dq.Stout(0.15, 2).levels(U)]
    assert found == pytest.approx(milc["plaq"], rel=rtol)


@pytest.mark.parametrize(("local", "colors"), [(NO_LANES, 2), (SOME_LANES, 3)], ids=name)
def test_ape_and_hyp_on_rough_links(local, colors):
    links, U = random_field(local, colors=colors)
    assert distance(dq.HYP((0.7, 0.5, 0.4))(U), reference.hyp(links, (0.7, 0.5, 0.4))) < 1e-12
    smeared = dq.APE(4 / 6.5, directions="xyz")(U).to_numpy()
    assert distance(smeared, reference.ape_smeared_in_space(links, 2.5)) < 1e-12
    assert np.array_equal(smeared[..., 3, :, :], links[..., 3, :, :])


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", LOCALS[:2], ids=name)
def test_loops_equal_the_reference(local, grid):
    links, U = random_field(local, grid)

    def trace(steps):
        return np.trace(reference.path(links, steps), axis1=-2, axis2=-1).mean() / 3

    for mu, axis in enumerate("xyzt"):
        assert dq.polyakov_loop(U, axis) == pytest.approx(trace([(mu, 1)] * U.lattice.shape[mu]))
    for (r, t), loop in np.ndenumerate(dq.wilson_loops(U, 2, 2)):
        sides = [[(i, 1)] * (r + 1) + [(3, 1)] * (t + 1) for i in range(3)]
        closed = [out + [(mu, -1) for mu, _ in out] for out in sides]
        assert loop == pytest.approx(np.mean([trace(each).real for each in closed]))


@pytest.mark.parametrize(("local", "colors"), [(NO_LANES, 2), (SOME_LANES, 3)], ids=name)
@pytest.mark.parametrize(("fix", "directions"), [(dq.coulomb_gauge, 3), (dq.landau_gauge, 4)])
def test_gauge_fixing_removes_the_divergence(fix, directions, local, colors):
    links = reference.random_links(np.multiply(local, GRID), colors, 0.15)
    g = reference.special_unitary(links.shape[:4], colors, 1, np.random.default_rng(2))
    U = dq.GaugeField.from_numpy(reference.gauge_transformed(links, g), grid=GRID)
    fixed = fix(U, tolerance=1e-20)(U)
    a = reference.traceless_anti_hermitian(fixed.to_numpy())
    steps = (
        a[..., mu, :, :] - reference.shift(a[..., mu, :, :], mu, -1) for mu in range(directions)
    )
    assert (abs(sum(steps)) ** 2).sum((-2, -1)).mean() / colors < 1e-20
    assert fixed.plaquette() == pytest.approx(U.plaquette(), abs=1e-13)
    assert fixed.link_trace() > U.link_trace() + 0.2
    with pytest.raises(dq.ConvergenceError, match="in 3 sweeps"):
        fix(U, max_sweeps=3)


def test_scales_come_from_the_mean_with_its_error():
    t, slopes = np.linspace(0, 4, 41), np.random.default_rng(1).normal(0.1, 0.002, 400)
    scales = dq.flow_scales(t, np.outer(slopes, 1 / np.maximum(t, 1e-9)))
    relative = slopes.std() / 20 / slopes.mean()
    assert scales["t0"].value == pytest.approx(0.3 / slopes.mean())
    assert scales["t0"].error == pytest.approx(3 * relative, rel=0.2)
    assert scales["w0"].value ** 2 == pytest.approx(scales["t0"].value)
    assert scales["w0"].error == pytest.approx(scales["t0"].error / (2 * scales["w0"].value))
    assert np.isnan(dq.flow_scales(t, 0 * t)["t0"].value)
