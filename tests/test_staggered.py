import json
import weakref

import numpy as np
import pytest
import reference
from support import (
    ALL_LANES,
    FILE_COMM,
    GRID,
    GRIDS,
    LOCALS,
    SOME_LANES,
    distance,
    extents,
    name,
    random_field,
    random_quarks,
    tiled,
    tiled_boundary,
)  # fmt: skip

import distqcd as dq
from distqcd.dirac import staggered
from distqcd.fields.precision import Precision
from distqcd.fields.transfer import import_local, local_part
from distqcd.gauge.fattening import projected
from distqcd.gauge.link_field import LinkField

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_equals_quda(arrays, grid):
    quda = arrays("quda_staggered")
    U, boundary = dq.GaugeField.from_numpy(tiled(quda["U"], grid), grid=grid), tiled_boundary(grid)
    M = dq.Asqtad(U, mass=0, u0=0.86, boundary=boundary)
    v = M.field(tiled(quda["v"][..., 0, :], grid, -1))
    for key, A in {
        "asqtad_dslash": M,
        "asqtad_quda_mat": dq.Asqtad(U, mass=0.05, u0=0.86, boundary=boundary).dagger,
        "hisq_dslash": dq.HISQ(U, mass=0, boundary=boundary),
        "hisq_dslash_eps": dq.HISQ(U, mass=0, naik_epsilon=-0.15, boundary=boundary),
    }.items():
        assert abs((A @ v).to_numpy() - tiled(quda[key], grid, -1)).max() < 1e-13
    signs = reference.with_staggered_phases(np.ones((*quda["U"].shape[:5], 1, 1)))
    assert abs(M.fat_links().to_numpy() - tiled(quda["fat"] * signs, grid)).max() < 1e-13
    assert (
        abs(
            M.long_links().to_numpy() - tiled(quda["long"] * reference.three_links(signs), grid)
        ).max()
        < 1e-13
    )


@pytest.mark.parametrize("mask", ["x", "yz", "t", "xyzt"])
@pytest.mark.parametrize("local", [(2, 2, 2, 2), (6, 2, 2, 6), ALL_LANES], ids=name)
def test_three_deep_halos_with_phases(local, mask):
    links, U = random_field(local, self_exchange=mask)
    boundary = tuple(np.exp(1j * np.array([0.3, -1.1, 2.0, 0.7])))
    M = dq.Asqtad(U, mass=0.1, u0=0.9, boundary=boundary)
    v = random_quarks(M)
    assert distance(M @ M.field(v), reference.asqtad(links, v, 0.1, 0.9, boundary=boundary)) < 1e-14


@pytest.mark.parametrize(
    ("kind", "one", "three"),
    [(dq.Staggered, 1, 0), (dq.Asqtad, 9 / 8, -1 / 24), (dq.HISQ, 9 / 8, -1 / 24)],
)
def test_free_dispersion(kind, one, three, monkeypatch):
    lattice = extents(SOME_LANES, GRID)
    M = kind(dq.GaugeField.unit(lattice, grid=GRID), mass=0.3)
    # These fat links are multiples of unitary ones, which eight reals cannot hold.
    monkeypatch.setattr(M.lattice.device, "shrinks_links", True)
    p = (2 * np.pi * np.array([1, 0, 2, 1]) + [0, 0, 0, np.pi]) / lattice
    wave = np.exp(1j * np.tensordot(p[::-1], np.indices(lattice[::-1]), 1))[..., None] * [1, 2j, 3]
    level = 4 * (0.3**2 + ((one * np.sin(p) + three * np.sin(3 * p)) ** 2).sum())
    assert distance(dq.Normal(M) @ M.field(wave), level * wave) < 1e-14


@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("local", LOCALS[:2], ids=name)
def test_projection_survives_singular_links(local, colors):
    left, U = random_field(local, colors=colors, roughness=10)
    right = reference.random_links(U.lattice.shape, colors, 10, seed=2) * np.exp(0.9j)
    values = np.random.default_rng(3).choice(
        [1, 0.3, 1e-4, 1e-9, 1e-15, 0], (*left.shape[:5], colors)
    )
    links = left * values[..., None, :] @ right
    field = LinkField(U.lattice, colors)
    import_local(U.lattice, field.halves, local_part(U.lattice, links, 0), column_first=False)
    W = projected(field).to_numpy()
    assert abs(W @ reference.dagger(W) - np.eye(colors)).max() < 4e-15
    # Rounding the link moves its projection by 1e-16 times the condition number.
    error = abs(W - left @ right).max((-1, -2))
    assert (error * values.min(-1) <= 2e-14 * values.max(-1)).all()


def test_masses_share_their_links_and_long_links_are_compressed(monkeypatch):
    links, U = random_field()
    built, fatten = [], staggered.fat_links
    monkeypatch.setattr(staggered, "fat_links", lambda *given: built.append(1) or fatten(*given))
    quarks = [
        {"mass": 0.1, "naik_epsilon": 0},
        {"mass": 0.8, "naik_epsilon": -0.3},
        {"mass": 0.2, "naik_epsilon": 0},
    ]
    for parameters in quarks * 2:
        M = dq.HISQ(U, **parameters)
        v = random_quarks(M)
        assert distance(M @ M.field(v), reference.hisq(links, v, **parameters)) < 1e-14
    assert len(built) == 2
    special, unitary, general = (2, False), (2, True), (3, False)
    for kind, forms in {
        dq.Staggered: [special],
        dq.Asqtad: [general, special],
        dq.HISQ: [general, unitary],
    }.items():
        hop = kind(U, mass=0.1).hop(0, Precision.DOUBLE, 1.0)
        assert [(each.form.rows, each.form.phase) for each in hop.links] == forms


@pytest.mark.parametrize(("action", "kind"), [("asqtad", dq.Asqtad), ("hisq", dq.HISQ)])
def test_milc_pions_and_kaon(data, action, kind):
    milc = json.loads((data / f"measurements/{action}_pion_milc_4448.json").read_text())
    links = reference.reunitarised(
        dq.load(data / "gauge" / milc["gauge"], comm=FILE_COMM).to_numpy()
    )
    U = dq.GaugeField.from_numpy(links, comm=FILE_COMM)
    operators = [kind(U, mass=mass, boundary="periodic") for mass in (0.05, 0.02)]
    heavy, light = dq.solve_each(operators, dq.point_source(operators[0]))
    expected, factor = milc["upstream"], milc["setup"]["factor"]
    assert factor * dq.meson(heavy) == pytest.approx(expected["pion_m0.05"], rel=1e-6)
    assert factor * dq.meson(light) == pytest.approx(expected["pion_m0.02"], rel=1e-6)
    kaon = factor * np.einsum("ctzyxa,ctzyxa->t", heavy.to_numpy().conj(), light.to_numpy())
    assert kaon == pytest.approx(np.array(expected["kaon_re_im"]) @ [1, 1j], rel=1e-6)


def test_local_mesons():
    M = dq.Staggered(random_field(SOME_LANES)[1], mass=0.1)
    S = random_quarks(M, 3)
    _, z, y, x = np.indices(S.shape[1:5])
    mesons, squares = dq.mesons(M.field(S)), (abs(S) ** 2).sum((0, 5))
    for key, exponent in {"pion": 0 * x, "rho_y": y, "rho_2_y": x + z, "pion_2": x + y + z}.items():
        assert distance(mesons[key], (squares * (-1) ** exponent).sum((1, 2, 3))) < 1e-12


def test_a_massless_solve_is_refused():
    M = dq.Staggered(random_field()[1], mass=0)
    with pytest.raises(dq.InputError, match="mass is 0"):
        dq.solve(M, dq.point_source(M))


@pytest.mark.parametrize("position", [(0, 0, 0, 0), (1, 0, 0, 0)], ids=["even", "odd"])
def test_a_tiny_mass_converges_from_either_parity(position):
    links, U = random_field((2, 2, 2, 2))
    M = dq.Staggered(U, mass=1e-7)
    b = dq.point_source(M, position)[0]
    assert (
        distance(reference.staggered(links, dq.solve(M, b).to_numpy(), 1e-7), b.to_numpy()) <= 1e-10
    )


def test_a_scan_does_not_pile_up_fat_links():
    _, U = random_field()
    fat = [weakref.ref(dq.Asqtad(U, mass=0.1, u0=u0).fat_links()) for u0 in (0.8, 0.85, 0.9, 0.95)]
    assert [each() is None for each in fat] == [True, True, False, False]
