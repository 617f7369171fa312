import numpy as np
import pytest
import reference
from support import GRIDS, LOCALS, distance, name, random_field, random_quarks

import distqcd as dq
from distqcd.fields.precision import Precision

pytestmark = pytest.mark.mpi


def skips(M, precision=Precision.DOUBLE):
    return M.hop(0, precision, 1.0).links.unit_in_time


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", [(2, 2, 2, 6), LOCALS[1]], ids=name)
def test_there_and_back(local, grid):
    links, U = random_field(local, grid)
    g = dq.temporal_gauge(U)
    fixed = g(U)
    array = fixed.to_numpy()
    assert (array[:-1, :, :, :, 3] == np.eye(3)).all()
    polyakov = reference.path(links, [(3, 1)] * len(links))[0]
    assert distance(array[-1, :, :, :, 3], polyakov) < 1e-14
    assert fixed.plaquette() == pytest.approx(U.plaquette(), abs=1e-14)
    assert distance(g.inverse(fixed), links) < 1e-14

    M, plain = (dq.Wilson(fixed, kappa=0.12, skip_unit_links=skip) for skip in (True, False))
    assert skips(M)
    assert not skips(plain)
    assert not skips(dq.Wilson(U, kappa=0.12))
    psi = M.field(random_quarks(M))
    assert np.array_equal((M @ psi).to_numpy(), (plain @ psi).to_numpy())


def test_links_from_single_precision_are_skipped_only_in_low_precision():
    links = random_field((2, 2, 2, 6))[0].astype(np.complex64)
    U = dq.GaugeField.from_numpy(links)
    g = dq.temporal_gauge(U)
    assert distance(g.inverse(g(U)), links) < 1e-14
    M = dq.Wilson(g(U), kappa=0.12)
    assert not skips(M)
    assert skips(M, Precision.SINGLE)
