import inspect

import numpy as np
import pytest
import reference
from operators import QUARKS
from support import ACCURACY, GRID, GRIDS, LOCALS, distance, name, random_field, random_quarks

import distqcd as dq

pytestmark = pytest.mark.mpi
TWISTED = tuple(np.exp(1j * np.array([0.3, -1.1, 2.0, np.pi / 2])))


@pytest.fixture(params=QUARKS)
def quarks(request):
    return QUARKS[request.param]


def setup_for(quarks, *shape, **options):
    links, U = random_field(*shape, colors=quarks.colors)
    M = quarks.make(U, **options)
    return links, M, random_quarks(M)


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", LOCALS[:2], ids=name)
def test_equals_the_reference(quarks, local, grid):
    links, M, psi = setup_for(quarks, local, grid, boundary=(-1, 1, -1, -1))
    assert distance(M @ M.field(psi), quarks.apply(links, psi, boundary=M.boundary)) < 1e-14


@pytest.mark.parametrize("precision", ACCURACY)
def test_every_precision_with_twisted_boundaries(quarks, precision):
    links, M, psi = setup_for(quarks, boundary=TWISTED)
    expected = quarks.apply(links, psi, boundary=TWISTED)
    assert distance(M.apply(M.field(psi), precision), expected) < ACCURACY[precision]
    assert np.array_equal(M.links.to_numpy(), links)


@pytest.mark.parametrize("columns", [1, 3, 13])
def test_columns_of_a_batch_equal_single_fields_bit_for_bit(quarks, columns):
    _, M, _ = setup_for(quarks)
    batch = random_quarks(M, columns)
    assert np.array_equal(
        (M @ M.field(batch)).to_numpy(), [(M @ M.field(psi)).to_numpy() for psi in batch]
    )


def test_dagger_is_the_adjoint(quarks):
    _, M, psi = setup_for(quarks)
    x, y = M.field(psi), M.field(random_quarks(M, seed=6))
    twisted = quarks.make(M.links, boundary=TWISTED)
    for A in (twisted, dq.EvenOdd(M, "even"), dq.EvenOdd(M, "odd", symmetric=True)):
        assert y.dot(A @ x) == pytest.approx((A.dagger @ y).dot(x), rel=1e-12)
        assert np.array_equal((A.dagger.dagger @ x).to_numpy(), (A @ x).to_numpy())


def test_hermiticity_relation(quarks):
    _, M, psi = setup_for(quarks)
    mirror = quarks.make(M.links, **quarks.mirrored)
    conjugated = quarks.conjugation((mirror @ M.field(quarks.conjugation(psi))).to_numpy())
    assert distance(M.dagger @ M.field(psi), conjugated) < 1e-14
    if quarks.mirrored:
        with pytest.raises(dq.InputError, match="no Hermitian form"):
            M.hermitian @ M.field(psi)
    else:
        assert (
            distance(M.hermitian @ M.field(psi), quarks.conjugation((M @ M.field(psi)).to_numpy()))
            < 1e-14
        )


def test_gauge_covariance(quarks):
    links, M, psi = setup_for(quarks)
    g = reference.special_unitary(links.shape[:4], quarks.colors, 10, np.random.default_rng(2))
    rotated = quarks.make(
        dq.GaugeField.from_numpy(reference.gauge_transformed(links, g), grid=GRID)
    )
    expected = reference.colour_times(g, (M @ M.field(psi)).to_numpy())
    assert distance(rotated @ M.field(reference.colour_times(g, psi)), expected) < 1e-14


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("parity", ["even", "odd"])
def test_even_odd_form_is_the_schur_complement(quarks, parity, symmetric):
    links, M, psi = setup_for(quarks)
    own = reference.odd_sites(psi) == (parity == "odd")

    def apply(field):
        return quarks.apply(links, field) / M.normalisation

    def inverse(field):
        return M.apply_site_matrix(M.field(field), inverse=True).to_numpy()

    expected = own * apply(own * psi - inverse(~own * apply(own * psi)))
    expected = inverse(expected) if symmetric else expected
    assert distance(dq.EvenOdd(M, parity, symmetric=symmetric) @ M.field(psi), expected) < 1e-14


@pytest.mark.parametrize("precision", ACCURACY)
def test_site_matrix_and_its_inverse(quarks, precision):
    links, M, psi = setup_for(quarks)
    odd = reference.odd_sites(psi)
    local = sum(part * quarks.apply(links, part * psi) for part in (odd, ~odd)) / M.normalisation
    assert distance(M.apply_site_matrix(M.field(psi), precision), local) < ACCURACY[precision]
    assert (
        distance(M.apply_site_matrix(M.field(local), precision, inverse=True), psi)
        < ACCURACY[precision]
    )


def test_operator_follows_its_links_and_no_others(quarks):
    links, M, psi = setup_for(quarks, boundary=TWISTED)
    bystander, field = quarks.make(M.links.copy()), M.field(psi)
    for precision in ("fp64", "half"):
        M.apply(field, precision)
    dq.heatbath(M.links, 9.0, seed=1, sweep=0, overrelaxation=0)
    for precision in ("fp64", "half"):
        expected = quarks.apply(M.links.to_numpy(), psi, boundary=TWISTED)
        assert distance(M.apply(field, precision), expected) < ACCURACY[precision]
    assert distance(bystander @ field, quarks.apply(links, psi)) < 1e-14


def test_solve_inverts_it_and_its_other_forms(quarks):
    _, M, _ = setup_for(quarks)
    sources = random_quarks(M, 2)
    for A in (M, M.dagger) if quarks.mirrored else (M, M.dagger, M.hermitian):
        solution = dq.solve(A, M.field(sources))
        assert (solution.residuals <= 1e-10).all()
        assert distance(A @ solution, sources) <= 1e-10


def test_temporal_gauge_leaves_the_physics_alone(quarks):
    links, M, psi = setup_for(quarks, (2, 2, 2, 6))
    g = dq.temporal_gauge(M.links)
    fixed = quarks.make(g(M.links))
    assert distance(g.inverse(fixed @ g(M.field(psi))), quarks.apply(links, psi)) < 1e-14


def test_the_gpus_packed_fp16_arithmetic(quarks, monkeypatch):
    links, M, psi = setup_for(quarks, boundary=TWISTED)
    monkeypatch.setattr(M.lattice.device, "packs_halves", True)
    expected = quarks.apply(links, psi, boundary=TWISTED)
    assert distance(M.apply(M.field(psi), "half"), expected) < ACCURACY["half"]


def test_a_foreign_parameter_is_refused_by_name(quarks):
    U = random_field(colors=quarks.colors)[1]
    accepted = inspect.signature(quarks.make).parameters
    for foreign in {"csw", "mu", "u0", "chemical_potential"} - set(accepted):
        with pytest.raises(dq.InputError, match=f"{foreign} is no parameter"):
            quarks.make(U, **{foreign: 0.3})
