import numpy as np
import pytest
import reference
from support import LOCALS, distance, name, random_field, random_quarks

import distqcd as dq

pytestmark = pytest.mark.mpi
SHIFTS = [0.3, 0.0, 50.0, 0.01, 0.3]
FORMS = {
    "whole": lambda U: dq.Normal(dq.Staggered(U, mass=0.2), shift=0.01),
    "staggered block": lambda U: dq.Normal(dq.Staggered(U, mass=0.2), parity="even"),
    "even-odd": lambda U: dq.Normal(dq.EvenOdd(dq.Wilson(U, kappa=0.12))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_shift_and_column_meets_the_tolerance(form):
    A = FORMS[form](random_field()[1])
    psi, scales = random_quarks(A.quarks), np.array([1, 0, 1e-30, 1e200])
    psi = psi * np.isin(reference.odd_sites(psi), A.parities)
    solutions = dq.solve_shifted(
        A, A.field(np.multiply.outer(scales, psi)), SHIFTS, tolerance=1e-12
    )
    for shift, x in zip(SHIFTS, solutions, strict=True):
        assert not x[1].to_numpy().any()
        for column in (0, 2, 3):
            y = x[column] / scales[column]
            product = A.operator.dagger @ (A.operator @ y) + (A.shift + shift) * y
            assert distance(product, psi) == pytest.approx(x.residuals[column], abs=2e-14)
        assert x.residuals.max() <= 1e-12


@pytest.mark.parametrize("local", LOCALS[:2], ids=name)
def test_the_larger_shifts_come_almost_free(local):
    A = FORMS["whole"](random_field(local)[1])
    b = A.field(random_quarks(A.quarks))
    alone = dq.solve(A, b, precision="fp64").iterations[0]
    together = dq.solve_shifted(A, b, [0, 0.001, 0.1, 3], precision="fp64")
    assert max(x.iterations[0] for x in together) <= alone + 2


def test_a_shift_that_cannot_converge_raises():
    A = FORMS["staggered block"](random_field()[1])
    b = A.field(random_quarks(A.quarks))
    with pytest.raises(dq.ConvergenceError):
        dq.solve_shifted(A, b, [0, -3.0])
    with pytest.raises(dq.ConvergenceError, match="iteration limit"):
        dq.solve_shifted(A, b, [0, 1.0], max_iterations=3)


def test_staggered_masses_from_a_source_on_both_parities():
    links, U = random_field()
    operators = [dq.Staggered(U, mass=mass) for mass in (0.5, -0.1, 0.2)]
    v = random_quarks(operators[0])
    for M, x in zip(operators, dq.solve_each(operators, operators[0].field(v)), strict=True):
        assert distance(reference.staggered(links, x.to_numpy(), M.mass), v) <= 1e-10
