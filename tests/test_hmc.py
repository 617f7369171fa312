"""The terms of the action, the integrators and the Markov step."""

import gc
import tracemalloc

import numpy as np
import pytest
import reference
from operators import QUARKS
from support import GRID, random_direction, random_field, slope

import distqcd as dq
from distqcd.fields.random import random_stream
from distqcd.gauge.algebra import AlgebraField
from distqcd.gauge.pullback import Gradient
from distqcd.hmc.integrator import SCHEMES
from distqcd.hmc.rational import inverse_power
from distqcd.hmc.terms import LogDeterminant, RationalPower, WholePower

TINY = 2, 2, 2, 2
ON_ALL_RANKS = "clover", "gorkov", "asqtad"
ALL_QUARKS = [pytest.param(n, marks=[pytest.mark.mpi] * (n in ON_ALL_RANKS)) for n in QUARKS]


def sea_of(name, U):
    """With a ratio and a heavy factor, each as a whole power and a rational one."""
    M = QUARKS[name].make(U)
    if isinstance(M, dq.Staggered | dq.TwistedDoublet):
        return [dq.Quarks(M, flavors=6, hasenbusch=[0.9])]
    split = dq.Quarks(M, hasenbusch=[0.9], pseudofermions=2)
    return [dq.Quarks(M, hasenbusch=[0.9]), split]


def hmc_of(name, local=TINY, **options):
    links, U = random_field(local, colors=QUARKS[name].colors)
    hmc = dq.HMC(U, dq.GaugeAction("symanzik", beta=2.0), sea_of(name, U), seed=1, **options)
    return links, hmc


def move_to(hmc, links):
    hmc.links.assign(dq.GaugeField.from_numpy(links, grid=GRID))


def dense(A, operator, parities=(0, 1)):
    """The matrix on the sites of `parities`."""
    shape = (*operator.lattice.shape[::-1], *operator.record.shape)
    kept = np.isin(np.broadcast_to(reference.odd_sites(np.empty(shape)), shape), parities).ravel()
    units = np.eye(len(kept))[kept].reshape(-1, *shape)
    return (A @ operator.field(units)).to_numpy().reshape(len(units), -1)[:, kept].T


@pytest.mark.parametrize("name", ALL_QUARKS)
def test_every_term_has_the_gradient_of_its_own_value(name, monkeypatch):
    monkeypatch.setattr("distqcd.hmc.terms._FORCE_ACCURACY", 1e-10)
    links, hmc = hmc_of(name)
    direction = random_direction(links)
    # Equal shares of a factor differ only in their noise.
    for term in {(type(term), getattr(term, "_factor", 0)): term for term in hmc.terms}.values():
        move_to(hmc, links)
        assert term.refresh(1, 1) == pytest.approx(term.value(), rel=1e-9)
        term.add_gradient(gradient := Gradient(AlgebraField.zeros(hmc.links)), 1.0)
        G = gradient.finish().to_numpy()

        def action(links, term=term):
            move_to(hmc, links)
            return term.value()

        error = np.einsum("...ab,...ba", direction, G).sum().real - slope(action, links, direction)
        assert abs(error) < 1e-6 * np.linalg.norm(G), term.name


@pytest.mark.parametrize("name", QUARKS)
def test_the_weight_is_that_of_the_dense_determinant(name):
    links, hmc = hmc_of(name)
    differences = []
    for field in (links, reference.random_links(TINY, links.shape[-1], 0.6, seed=2)):
        move_to(hmc, field)
        weight = -sum(term.value() for term in hmc.terms if isinstance(term, LogDeterminant))
        for quarks, system in zip(hmc.quarks, hmc.systems, strict=True):
            M = quarks.operator
            values = np.linalg.eigvalsh(
                dense(system.normal, system.operator, system.normal.parities)
            )
            low, high = system.spectrum()
            assert values[0] / 2.001 < low <= values[0] < values[-1] < high < 1.06 * values[-1]
            for power, light, heavy, _ in quarks.factors:
                weight += power * np.log((values + light) / (values + heavy if heavy else 1)).sum()
            flavors = 4 if isinstance(M, dq.Staggered) else len(M.record.shape) - 1
            weight -= quarks.flavors / flavors * np.linalg.slogdet(dense(M, M))[1]
        differences.append(weight)
    assert differences[0] == pytest.approx(differences[1], abs=1e-9)


@pytest.mark.parametrize("name", ["clover", "twisted", "gorkov", "staggered"])
def test_pseudofermions_have_the_distribution_of_their_action(name):
    _, hmc = hmc_of(name)
    system = hmc.systems[0]
    A = dense(system.normal, system.operator, system.normal.parities)
    values, vectors = np.linalg.eigh(A)
    for term in hmc.terms:
        if isinstance(term, WholePower | RationalPower) and term._system is system:
            power, light, heavy, _ = term._factor
            f = ((values + heavy if heavy else 1) / (values + light)) ** power
            actions = []
            for trajectory in range(max(4, 4000 // len(A))):
                value, phi = term.refresh(1, trajectory), term.field.to_numpy().ravel()
                actions.append(f * abs(vectors.conj().T @ phi[phi != 0]) ** 2)
            dropped = np.vdot(phi, phi).real if heavy and power == 1 else 0
            assert value + dropped == pytest.approx(actions[-1].sum(), rel=1e-9)
            for half in np.array_split(np.array(actions), 2, axis=1):
                assert half.mean() == pytest.approx(1, abs=4 / np.sqrt(half.size))


@pytest.mark.parametrize("power", [1 / 8, 1 / 2, 3 / 4])
@pytest.mark.parametrize(("low", "high"), [(0.7, 0.9), (1e-3, 3), (1e-9, 20)])
def test_rational_approximations(power, low, high):
    x = np.geomspace(low, high, 2000)
    for accuracy in (1e-6, 1e-11):
        r = inverse_power(power, low, high, accuracy)
        assert abs(r(x) * x**power - 1).max() < accuracy
        assert (
            abs((r.constant + (1 / np.add.outer(x, r.poles)) @ r.residues) / r(x) - 1).max() < 1e-13
        )
        # Zolotarev's asymptotic degree.
        assert len(r.poles) < 1 + np.log(4 / accuracy) * np.log(16 * high / low) / (2 * np.pi**2)
    assert r.of_ratio(0.1, 0.5)(x) == pytest.approx(r((x + 0.1) / (x + 0.5)), rel=1e-13)


@pytest.mark.mpi
def test_a_spectrum_outside_the_range_does_not_reach_the_action(capsys):
    runs = []
    for bounds in (None, (0.9, 1.0)):
        _, U = random_field(TINY)
        sea = [dq.Quarks(dq.Wilson(U, kappa=0.12), flavors=1)]
        hmc = dq.HMC(U, dq.GaugeAction(beta=5.0), sea, seed=1, steps=2, length=0.3, thermalize=0)
        hmc.systems[0].range = bounds
        runs.append(hmc.trajectory().dH)
    assert runs[0] == pytest.approx(runs[1], abs=1e-5)
    assert ("left the range" in capsys.readouterr().err) == (U.lattice.comm.rank == 0)
    # The same holds at the end of a trajectory.
    value = hmc.terms[0].value()
    hmc.systems[0].range = (0.9, 1.0)
    assert hmc.terms[0].value() == pytest.approx(value, rel=1e-9)


@pytest.mark.parametrize("quenched", [True, False])
@pytest.mark.parametrize("integrator", SCHEMES)
def test_dh_scales_with_the_order(integrator, quenched):
    def dh(steps):
        _, U = random_field(TINY, colors=2)
        sea = (
            []
            if quenched
            else [dq.Quarks(dq.Staggered(U, mass=0.4), flavors=4, hasenbusch=[1], level=[0, 1])]
        )
        options = {
            "length": 0.2,
            "steps": steps,
            "integrator": integrator,
            "force_tolerance": 1e-12,
        }
        return dq.HMC(U, dq.GaugeAction(beta=2.0), sea, seed=1, **options).trajectory().dH

    assert np.log2(dh(4) / dh(8)) == pytest.approx(SCHEMES[integrator].order, abs=0.2)


@pytest.mark.mpi
@pytest.mark.parametrize("integrator", ["omelyan", "force-gradient"])
def test_reversibility_and_its_check_leaves_the_chain_alone(integrator):
    ends = []
    for check in (False, True):
        _, U = random_field(TINY)
        sea = [dq.Quarks(QUARKS["clover"].make(U))]
        options = {"steps": 2, "length": 0.4, "integrator": integrator, "force_tolerance": 1e-12}
        hmc = dq.HMC(U, dq.GaugeAction(beta=5.0), sea, seed=1, **options)
        trajectory = hmc.trajectory(check_reversibility=check)
        ends.append(U.to_numpy())
    assert trajectory.accepted
    assert 0 < trajectory.reversal["reversal_dU"] < 1e-11
    assert abs(trajectory.reversal["reversal_dH"]) < 1e-9
    assert np.array_equal(*ends)


@pytest.mark.mpi
@pytest.mark.parametrize("colors", [2, 3])
def test_momenta(colors):
    U = random_field((4, 2, 6, 4), colors=colors)[1]
    P = AlgebraField.gaussian(U, random_stream(U.lattice, 1, "test"))
    matrices, count = P.to_numpy(), 4 * U.lattice.volume * (colors**2 - 1)
    assert P.halves[0].record.reals == colors**2 - 1
    assert abs(matrices - reference.traceless_anti_hermitian(matrices)).max() < 1e-15
    assert P.energy() == pytest.approx(np.linalg.norm(matrices) ** 2 / 4, rel=1e-13)
    assert P.energy() == pytest.approx(count / 2, abs=4 * np.sqrt(count / 2))
    expected = reference.exponential(0.6 * matrices) @ U.to_numpy()
    P.rotate(U, 0.6)
    assert abs(U.to_numpy() - expected).max() < 2e-14


@pytest.mark.parametrize("start", [dq.GaugeField.unit, lambda *a: dq.GaugeField.random(*a, seed=1)])
def test_a_stiff_action_is_thermalised_and_tuned(start):
    U = start("2x6x2x2", 2)
    hmc = dq.HMC(U, dq.GaugeAction("dbw2", beta=1.0), seed=1, length=2)
    rows = [hmc.trajectory() for _ in range(250)][50:]
    assert {row.steps for row in rows} == {hmc.steps}
    assert 0.7 < np.mean([row.accepted for row in rows]) < 0.92
    weights = np.exp([-row.dH for row in rows])
    assert weights.mean() == pytest.approx(1, abs=3 * weights.std() / np.sqrt(len(rows)))


def test_a_failed_or_rejected_trajectory_leaves_the_links():
    _, hmc = hmc_of("wilson", max_iterations=3)
    before = hmc.links.to_numpy()
    with pytest.raises(dq.ConvergenceError, match="in trajectory 1"):
        hmc.trajectory()
    hmc = dq.HMC(hmc.links, dq.GaugeAction(beta=6), seed=1, steps=1, length=3, thermalize=0)
    assert abs(hmc.links.to_numpy() - before).max() < 1e-15
    before = hmc.links.to_numpy()
    assert not hmc.trajectory().accepted
    assert np.array_equal(hmc.links.to_numpy(), before)


@pytest.mark.parametrize("name", ["clover", "hisq"])
def test_memory_is_flat_without_the_cycle_collector(name):
    _, U = random_field(TINY)
    sea = [dq.Quarks(QUARKS[name].make(U, smearing=dq.Stout(0.1)), flavors=2)]
    hmc = dq.HMC(U, dq.GaugeAction(beta=5.0), sea, seed=1, steps=1, length=0.1, thermalize=0)
    hmc.trajectory()
    gc.disable()
    tracemalloc.start()
    try:
        held = [(hmc.trajectory(), tracemalloc.get_traced_memory()[0])[1] for _ in range(8)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[-1] - held[3] < 100_000
