"""Gradients against other codes' arrays, and against the NumPy reference's derivatives."""

import json

import numpy as np
import pytest
import reference
from operators import QUARKS
from support import (
    GRID,
    GRIDS,
    RANKS,
    SOME_LANES,
    distance,
    name,
    random_direction,
    random_field,
    random_quarks,
    slope,
    tiled,
    tiled_boundary,
)

import distqcd as dq
from distqcd.fields.transfer import import_local, local_part
from distqcd.gauge.algebra import AlgebraField, _generators
from distqcd.gauge.field_strength import PlaneField, pull_back_field_strength
from distqcd.gauge.paths import PLANES
from distqcd.gauge.pullback import Gradient

pytestmark = pytest.mark.mpi
TWISTED = tuple(np.exp(1j * np.array([0.3, -1.1, 2.0, np.pi / 2])))


def assert_is_gradient(G, action, links):
    X = random_direction(links)
    assert np.einsum("...ab,...ba", X, G.to_numpy()).sum().real == pytest.approx(
        slope(action, links, X), rel=1e-8
    )


@pytest.mark.parametrize("quarks", QUARKS)
def test_weighted_batch_with_twisted_boundaries(quarks):
    quarks, weights = QUARKS[quarks], [0.7, -1.9]
    links, U = random_field(colors=quarks.colors)
    M = quarks.make(U, boundary=TWISTED)
    Y, X = (random_quarks(M, 2, seed=seed) for seed in (1, 2))

    def action(links):
        products = [quarks.apply(links, x, boundary=TWISTED) for x in X]
        return np.dot(weights, [np.vdot(y, p).real for y, p in zip(Y, products, strict=True)])

    G = M.gradient(M.field(Y), M.field(X), weights)
    assert_is_gradient(G, action, links)
    assert distance(M.dagger.gradient(M.field(X), M.field(Y), weights), G.to_numpy()) == 0


@pytest.mark.parametrize(
    ("quarks", "directions"), [("clover", "xyz"), ("gorkov-clover", "xyzt"), ("asqtad", "xyzt")]
)
def test_through_stout_links(quarks, directions):
    quarks, smearing = QUARKS[quarks], dq.Stout(0.12, 2, directions)
    links, U = random_field(colors=quarks.colors)
    M = quarks.make(U, smearing=smearing)
    Y, X = (random_quarks(M, seed=seed) for seed in (1, 2))

    def smeared(links):
        return reference.stout(links, 0.12, 2, range(len(directions)))

    assert distance(smearing(U), smeared(links)) < 1e-14
    assert np.array_equal(
        M.links.to_numpy()[..., len(directions) :, :, :], links[..., len(directions) :, :, :]
    )
    G = M.gradient(M.field(Y), M.field(X))
    assert_is_gradient(G, lambda links: np.vdot(Y, quarks.apply(smeared(links), X)).real, links)
    dq.overrelax(U)
    assert distance(M @ M.field(X), quarks.apply(smeared(U.to_numpy()), X)) < 1e-14


def test_on_an_anisotropic_lattice():
    def make(U):
        return dq.Clover(U, mass=0.1, csw=1.2, csw_t=0.7, xi0=2.4, nu=0.9)

    def action(links):
        M = make(dq.GaugeField.from_numpy(links, grid=GRID))
        return np.vdot(Y, (M @ M.field(X)).to_numpy()).real

    links, U = random_field()
    M = make(U)
    Y, X = (random_quarks(M, seed=seed) for seed in (1, 2))
    assert_is_gradient(M.gradient(M.field(Y), M.field(X)), action, links)


def test_hisq_for_two_colours_with_several_naik_epsilons_in_one_pass():
    links, U = random_field(colors=2)
    operators = [dq.HISQ(U, mass=0.1, naik_epsilon=epsilon) for epsilon in (0, -0.2)]
    Y, X = (random_quarks(operators[0], seed=seed) for seed in (1, 2))
    gradient = Gradient(AlgebraField.zeros(U))
    for M in operators:
        M.add_gradient(gradient, M.field(Y), M.field(X))

    def action(links):
        return sum(np.vdot(Y, reference.hisq(links, X, 0.1, e)).real for e in (0, -0.2))

    assert_is_gradient(gradient.finish(), action, links)


@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"name": "wilson"}, [1]),
        ({"name": "symanzik"}, [5 / 3, -1 / 12]),
        ({"name": "iwasaki"}, [3.648, -0.331]),
        ({"name": "dbw2"}, [12.2704, -1.4088]),
        ({"name": "milc-tree", "u0": 0.5}, [1, -0.2]),
        (
            {"name": "milc-hisq", "u0": np.e, "flavors": 4},
            [1, -5.072 / 20 / np.e**2, -0.0191 / np.e**2],
        ),
    ],
)
def test_gauge_actions(colors, options, weights):
    links, U = random_field(colors=colors)
    S = dq.GaugeAction(beta=2.5, **options)
    assert S.value(U) == pytest.approx(reference.gauge_action(links, 2.5, *weights), rel=1e-13)
    assert_is_gradient(S.gradient(U), lambda u: reference.gauge_action(u, 2.5, *weights), links)


def test_one_loop_action_equals_milc(data, arrays):
    milc = json.loads((data / "operators/milc_gauge.json").read_text())
    U = dq.GaugeField.from_numpy(tiled(arrays("quda_staggered")["U"], GRID), grid=GRID)
    S = dq.GaugeAction("milc-asqtad", beta=6.8, u0=milc["u0"])
    found = {**S.loops(U), "action_per_site_over_beta": S.value(U) / 6.8 / U.lattice.volume}
    assert len(found) == 4
    assert found == pytest.approx({key: milc[key] for key in found}, rel=1e-7)


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_clover_forces_equal_quda(arrays, grid):
    quda = arrays("quda_wilson")
    U = dq.GaugeField.from_numpy(tiled(quda["U"], grid), grid=grid)
    chi, lattice = tiled(quda["chi"], grid, -1), U.lattice

    def check(G, key):
        assert abs(G.to_numpy() - tiled(quda[key], grid)).max() < 1e-12

    outer = np.stack(
        [chi[..., 0, m, :, None] * chi[..., 1, n, None, :].conj() for m, n in PLANES], 4
    )
    basis, planes = np.array(_generators(3), complex), PlaneField.zeros(U, 6)
    parts = np.einsum("kab,...ab->...k", basis.conj(), outer).real
    import_local(lattice, planes.halves, local_part(lattice, 4 * parts, 0), column_first=False)
    pull_back_field_strength(U, planes, derivative := AlgebraField.zeros(U))
    check(derivative, "clover_derivative")

    M = dq.TwistedMass(U, kappa=0.135, mu=0.21, csw=1.3, boundary=tiled_boundary(grid))
    schur, gradient = dq.EvenOdd(M), Gradient(AlgebraField.zeros(U))
    M.add_log_determinant_gradient(gradient, 0, -2)
    check(gradient.finish(), "force_tmc_logdet")
    X = schur.extend(M.field(chi[..., 0, :, :]))
    M.add_gradient(gradient, schur.dagger.extend(schur @ X), X, -2)
    check(gradient.finish(), "force_tmc")


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_asqtad_force_equals_quda(arrays, grid):
    quda = arrays("quda_staggered")
    U = dq.GaugeField.from_numpy(tiled(quda["U"], grid), grid=grid)
    M = dq.Asqtad(U, mass=0.05, u0=0.86, boundary=tiled_boundary(grid))
    v = tiled(quda["v"], grid, -1)
    odd, even = (M.field(np.moveaxis(v * (reference.odd_sites(v) == p), 4, 0)) for p in (1, 0))
    G = M.gradient(odd, even, -2 * 0.02 * np.array([0.5, 0.25]))
    assert abs(G.to_numpy() - tiled(quda["asqtad_force"], grid)).max() < 1e-13


@pytest.mark.parametrize("local", [(2, 6, 2, 2), SOME_LANES], ids=name)
def test_polyakov_loop(local):
    links, U = random_field(local, (1, 1, 1, RANKS), roughness=0.1)
    loops = reference.path(links, [(3, 1)] * len(links))[0]
    assert dq.polyakov_loop(U) == pytest.approx(np.einsum("...aa", loops).mean() / 3, abs=1e-14)


def test_links_with_another_determinant_are_refused():
    U = dq.GaugeField.from_numpy(random_field()[0] * np.exp(0.1j), grid=GRID)
    for call in (dq.Stout(0.1), dq.GaugeAction(beta=1).gradient):
        with pytest.raises(dq.InputError, match="another determinant"):
            call(U)
