import numpy as np
import pytest

import distqcd as dq
from distqcd.fields.blas import copy_parity, norms
from distqcd.fields.linear import Store
from distqcd.fields.precision import Precision


@pytest.mark.slow
def test_indices_past_two_to_the_31():
    """The last of 180 columns starts beyond element 2^31. This takes 10 GB."""
    M = dq.Wilson(dq.GaugeField.random("32x32x32x32", seed=1), kappa=0.1)
    lattice, columns = M.lattice, 180
    noise = dq.gaussian_source(M, seed=1)
    source, out = (lattice.empty(M.record.at(Precision.HALF), columns).zeroed() for _ in range(2))
    assert source[:-1].data.size > 2**31
    copy_parity(lattice, 1, source[-1:], noise.halves[1])
    M.bind_hop(0, source, Store(out))()
    alone = lattice.like(out, columns=1)
    M.bind_hop(0, source[-1:], Store(alone))()
    assert np.array_equal(lattice.device.to_host(out[-1:].data), lattice.device.to_host(alone.data))
    lengths = norms(lattice, out)
    assert not lengths[:-1].any()
    assert lengths[-1] == norms(lattice, alone)[0] > 0


@pytest.mark.slow
@pytest.mark.parametrize("format", ["ildg", "openqcd"])
def test_a_file_past_two_gib(tmp_path, format):
    U = dq.GaugeField.random("48x48x48x36", seed=1)
    dq.save(U, path := tmp_path / "cfg", format=format)
    assert path.stat().st_size > 2**31
    assert np.array_equal(dq.load(path).plaquettes(), U.plaquettes())
    path.unlink()
