import gc
import itertools
import os
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
import reference
from mpi4py import MPI
from support import (
    ALL_LANES,
    COMM,
    GRID,
    GRIDS,
    LOCALS,
    NO_LANES,
    RANKS,
    SOME_LANES,
    distance,
    name,
    random_field,
    random_quarks,
)  # fmt: skip

import distqcd as dq
from distqcd.comm import exchange
from distqcd.comm.communicator import communicator
from distqcd.comm.library import is_cuda_aware
from distqcd.fields.blas import bind_norm2, combine
from distqcd.fields.face_tables import DIRECTIONS
from distqcd.fields.faces import FaceBuffers, Neighbours, bind_stencil
from distqcd.fields.linear import Store
from distqcd.fields.precision import Precision
from distqcd.fields.step import Step
from distqcd.fields.sums import bind_fold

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


TRANSPORTS = ["mpi", "staged", "direct", "two nodes"]


@pytest.fixture(params=TRANSPORTS)
def transport(request, monkeypatch):
    """Two nodes are pretended, so that some faces go directly and others by MPI."""
    parent = MPI.COMM_WORLD.Dup()
    if request.param == "mpi" and os.environ["DISTQCD_DEVICE"] == "gpu" and not is_cuda_aware():
        request.param = "staged"
    if request.param == "two nodes":
        communicator(parent).node_leader = COMM.rank // 2 * 2
    yield {"transport": request.param.replace("two nodes", "direct"), "comm": parent}
    communicator(parent).barrier()
    parent.Free()


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("grid", GRIDS[-2:], ids=name)
def test_ghosts_arrive_before_they_are_read(transport, grid, overlap, monkeypatch):
    """Buffers start as NaN, one rank's kernels are late, and messages go in many pieces."""
    monkeypatch.setattr(exchange, "MAX_MESSAGE_BYTES", 1000)
    links, U = random_field(SOME_LANES, grid, self_exchange="xyzt", overlap=overlap, **transport)
    M, device = dq.Wilson(U, kappa=0.13), U.lattice.device
    inputs = [random_quarks(M, 2, seed=seed) for seed in range(3)]
    fields = [M.field(psi) for psi in inputs]
    outs = [field.zeros_like() for field in fields]
    ballast = [device.empty((1 << 21,), np.float64) for _ in range(2)]

    def delay():
        for _ in range(3):
            device.copy(*ballast)

    for late_rank, phase in itertools.product({0, RANKS - 1}, ["pack", "exterior"]):
        # Back to back on one buffer, so that an early rank could overwrite what a late one needs.
        stencils = [
            M.bind_rows(0, f.halves, Store(o.halves[0])).calls[0]
            for f, o in zip(fields, outs, strict=True)
        ]
        poison(U.lattice)
        for stencil in stencils:
            late = (
                {phase: Step((delay,)) + getattr(stencil, phase)} if COMM.rank == late_rank else {}
            )
            replace(stencil, **late)()
        for psi, out in zip(inputs, outs, strict=True):
            expected = [
                reference.clover(links, column, 0.13) * ~reference.odd_sites(column)
                for column in psi
            ]
            assert distance(out, expected) < 1e-14


def poison(lattice):
    lattice.device.synchronize()
    COMM.barrier()
    for buffers in face_buffers(lattice):
        arrays = [buffers.outgoing.plain.data, buffers.incoming.plain.data]
        arrays += [buffers.exchange._sent, buffers.exchange._received] if buffers.exchange else []
        arrays += [
            each.incoming.view(np.float64)
            for each in buffers.transports
            if each is not buffers.exchange
        ]
        for array in arrays:
            array.fill(np.nan)
    lattice.device.synchronize()
    COMM.barrier()


def test_solves_agree_over_every_transport(transport):
    links, U = random_field(self_exchange="y", **transport)
    M = dq.Clover(U, kappa=0.05, csw=1.2)
    psi = random_quarks(M, 2)
    for x, b in zip(dq.solve(M, M.field(psi), tolerance=1e-6).to_numpy(), psi, strict=True):
        assert distance(reference.clover(links, x, 0.05, 1.2), b) <= 1e-6


def test_three_deep_halos_over_every_transport(transport):
    links, U = random_field((2, 2, 2, 2), self_exchange="xt", **transport)
    M = dq.Asqtad(U, mass=0.1, u0=0.9)
    v = random_quarks(M)
    assert distance(M @ M.field(v), reference.asqtad(links, v, 0.1, 0.9)) < 1e-14


def store_total(thread, out):
    out[thread.column] = thread.totals[0]


def test_direct_halos_and_sums_replay_without_the_host():
    M = dq.Wilson(random_field(self_exchange="t", transport="direct")[1], kappa=0.13)
    field, device = M.field(random_quarks(M, 2)), M.lattice.device
    out, totals = field.zeros_like(), device.zeros((2, 1), np.float64)
    step = M.bind_rows(0, field.halves, Store(out.halves[0])) + bind_norm2(M.lattice, out.halves[0])
    step = bind_fold(M.lattice, step, store_total, totals)
    assert not step.needs_host
    replay = device.replayed(step)
    for factor in (1, 2, 3):
        combine(M.lattice, field.halves[1], (factor, field.halves[1]))
        replay()
        expected = (M @ field).to_numpy() * ~reference.odd_sites(field[0].to_numpy())
        assert (
            distance(device.to_host(totals)[:, 0], (abs(expected) ** 2).reshape(2, -1).sum(1))
            < 1e-14
        )


def test_mpi_makes_progress_during_a_cpus_interior(monkeypatch):
    calls = []
    monkeypatch.setattr(exchange.Exchange, "progress", lambda self: calls.append(self))
    M = dq.Wilson(
        random_field((2, 2, 2, 6), self_exchange="t", device="cpu", transport="mpi")[1], kappa=0.1
    )
    M @ M.field(random_quarks(M))
    assert len(calls) == 2 * 5


@pytest.mark.parametrize("precision", Precision)
def test_messages_are_half_spinors_in_the_fields_precision(precision):
    M = dq.Wilson(random_field((6, 2, 2, 2), self_exchange="t")[1], kappa=0.13)
    M.apply(M.field(random_quarks(M)), precision)
    for buffers in face_buffers(M.lattice):
        assert buffers.outgoing.plain.record.shape == (2, 3)
        assert buffers.outgoing.plain.data.dtype == precision.storage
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
            dq.GaugeField.from_numpy(links, grid=GRID, self_exchange="t", transport="staged"),
            kappa=0.1,
            csw=1,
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
