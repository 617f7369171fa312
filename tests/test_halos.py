import gc
import itertools
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import reference
from support import (
    ALL_LANES,
    GRID,
    GRIDS,
    LOCALS,
    NO_LANES,
    SOME_LANES,
    distance,
    name,
    random_field,
    random_quarks,
)  # fmt: skip

import distqcd as dq
from distqcd.comm import exchange
from distqcd.fields.faces import DIRECTIONS, FaceBuffers, Neighbours, bind_stencil
from distqcd.fields.linear import Store
from distqcd.fields.precision import Precision

pytestmark = pytest.mark.mpi
MASKS = ["".join(axes) for count in range(5) for axes in itertools.combinations("xyzt", count)]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("local", [(6, 2, 6, 6), (8, 2, 6, 8), (4, 4, 8, 4)], ids=name)
def test_every_self_exchange_mask(local, mask):
    links, U = random_field(local, self_exchange=mask)
    M = dq.Clover(U, kappa=0.13, csw=1.2, boundary=(-1, 1, -1, -1))
    psi = random_quarks(M)
    assert distance(M @ M.field(psi), reference.clover(links, psi, 0.13, 1.2, M.boundary)) < 1e-14


def face_buffers(lattice):
    return [plan for plan in lattice._plans.values() if isinstance(plan, FaceBuffers)]


@pytest.mark.parametrize("transport", ["auto", "staged"])
def test_ghosts_arrive_before_they_are_read(transport, monkeypatch):
    """Every buffer starts as NaN, the pack kernel is late, and messages go in many pieces."""
    monkeypatch.setattr(exchange, "MAX_MESSAGE_BYTES", 1000)
    links, U = random_field(SOME_LANES, self_exchange="xyzt", transport=transport)
    M, device = dq.Wilson(U, kappa=0.13), U.lattice.device
    psi = random_quarks(M, 2)
    field, expected = M.field(psi), [reference.clover(links, column, 0.13) for column in psi]
    M @ field
    ballast, send = (
        [device.empty((1 << 22,), np.float64) for _ in range(2)],
        exchange.Exchange.__call__,
    )

    def late(self, pack, meanwhile):
        send(self, lambda: [*(device.copy(*ballast) for _ in range(4)), pack()], meanwhile)

    monkeypatch.setattr(exchange.Exchange, "__call__", late)
    for _ in range(3):
        device.synchronize()
        for buffers in face_buffers(U.lattice):
            for array in ("_outgoing", "_incoming", "_sent", "_received"):
                getattr(buffers.exchange, array).fill(np.nan)
        assert distance(M @ field, expected) < 1e-14


@pytest.mark.parametrize("precision", Precision)
def test_messages_are_half_spinors_in_the_fields_precision(precision):
    M = dq.Wilson(random_field((6, 2, 2, 2), self_exchange="t")[1], kappa=0.13)
    M.apply(M.field(random_quarks(M)), precision)
    for buffers in face_buffers(M.lattice):
        assert buffers.outgoing.record.shape == (2, 3)
        assert buffers.outgoing.data.dtype == precision.storage
    assert len(face_buffers(M.lattice)) == 2


@dataclass(frozen=True)
class ThreeSteps:
    reach: tuple = (1, 3)

    def message_record(self, source):
        return source

    def message(self, record, mu, sign):
        return record


def weighted_neighbours(site, neighbours, out):
    legs = [(mu, sign * steps) for mu, sign in DIRECTIONS for steps in (1, 3)]
    site.store(out, sum(neighbours.fetch(site, mu, n) * (mu + 0.1 * n) for mu, n in legs))


@pytest.mark.parametrize("grid", GRIDS, ids=name)
@pytest.mark.parametrize("local", LOCALS, ids=name)
def test_a_stencil_may_reach_past_the_nearest_rank(local, grid):
    M = dq.Wilson(random_field(local, grid, self_exchange="yt")[1], kappa=0)
    record = M.record._replace(shape=(1,))
    values = random_quarks(M)[..., 0, :1]
    field = dq.QuarkField.from_array(M.lattice, record, values, local=False)
    out = field.zeros_like()
    for parity in (0, 1):
        neighbours = Neighbours(field.halves[1 - parity], ThreeSteps())
        bind_stencil(
            M.lattice, weighted_neighbours, parity, Precision.DOUBLE, neighbours, out.halves[parity]
        )()
    expected = sum(
        reference.shift(values, mu, n) * (mu + 0.1 * n) for mu in range(4) for n in (-3, -1, 1, 3)
    )
    assert distance(out, expected) < 1e-14


def test_a_bound_hop_allocates_nothing(monkeypatch):
    M = dq.Wilson(random_field(ALL_LANES, self_exchange="xt")[1], kappa=0.13)
    field = M.field(random_quarks(M))
    out = field.zeros_like()
    step = M.bind_rows(0, field.halves, Store(out.halves[0]))
    with monkeypatch.context() as patch:
        for allocator in ("empty", "pinned"):
            patch.setattr(M.lattice.device, allocator, None)
        step()
    even = ~reference.odd_sites(out.to_numpy())
    assert np.array_equal(out.to_numpy(), even * (M @ field).to_numpy())


def test_rebuilding_everything_leaks_neither_memory_nor_handles():
    links, _ = random_field(NO_LANES)

    def rebuild():
        M = dq.Clover(
            dq.GaugeField.from_numpy(links, grid=GRID, self_exchange="t"), kappa=0.1, csw=1
        )
        dq.solve(M, dq.point_source(M)[0], tolerance=0.1)

    def exchanges():
        return sum(isinstance(each, exchange.Exchange) for each in gc.get_objects())

    rebuild()
    gc.collect()
    gc.disable()
    try:
        before = exchanges()
        tracemalloc.start()
        for _ in range(10):
            rebuild()
        arrays = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
        )
        assert sum(trace.size for trace in arrays.traces) < 1000
        assert exchanges() == before
    finally:
        tracemalloc.stop()
        gc.enable()
