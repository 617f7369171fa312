import itertools

import numpy as np
import pytest
from support import COMM

from distqcd.comm.placement import place
from distqcd.kernels import cpu
from distqcd.kernels.control import Variable, break_if, loop
from distqcd.kernels.integers import Divisor
from distqcd.kernels.memory import uniforms
from distqcd.kernels.numbers import Complex, Real, where
from distqcd.kernels.program import Domain
from distqcd.kernels.tiling import Tile, candidate_tiles


@pytest.fixture
def device():
    return place(COMM, None, None).device


def formula(z, w, x):
    return ((z * w.conjugate() - 2.5j) * x + 1) / (w + 3) - 1j * z * z


def evaluate(thread, out, values, x):
    z, w = (Complex(values[4 * thread.item + k], values[4 * thread.item + k + 1]) for k in (0, 2))
    result = formula(z, w, x)
    out[2 * thread.item], out[2 * thread.item + 1] = result.real, where(z.real > 0, result.imag, 7)
    thread.add([result.real])


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float64, 1e-13), (np.float32, 1e-4)])
def test_traced_arithmetic_equals_numpy(device, dtype, accuracy):
    values = np.random.default_rng(0).uniform(-1, 1, (77, 4))
    out = device.empty((77, 2), np.float64)
    launch = device.bind(evaluate, Domain(1, 77), dtype, out, device.upload(values), 0.3)
    launch()
    expected = formula(*values.view(complex).T, 0.3)
    imaginary = np.where(values[:, 0] > 0, expected.imag, 7)
    assert abs(device.to_host(out) - np.transpose([expected.real, imaginary])).max() < accuracy
    assert device.to_host(launch.partials).sum() == pytest.approx(expected.real.sum(), rel=accuracy)


def count_halvings(thread, values):
    rest, count = Variable(values[thread.item]), Variable(0.0)
    with loop(100):
        break_if((rest.get() < 1).any())
        rest.set(rest.get() * 0.5)
        count.set(count.get() + 1)
    values[thread.item] = count.get()
    values[thread.item] = values[thread.item] + 100


def test_loops_and_reading_after_writing(device):
    values = device.upload(np.array([0.5, 1, 9, 1000]))
    device.bind(count_halvings, Domain(1, 4), np.float64, values)()
    assert device.to_host(values).tolist() == [100, 101, 104, 110]


def quotients(thread, out, dividends, divisor):
    out[thread.item] = Real.of(divisor.divide(dividends[thread.item])[0])


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 12, 6912, 65535, 2**26 - 1])
def test_division_by_reciprocal_is_exact(device, divisor):
    multiples = np.random.default_rng(0).integers(1, 2**31 // divisor, 300) * divisor
    dividends = np.concatenate([multiples, multiples - 1, [0, 2**31 - 1]]).astype(np.int32)
    out = device.empty(dividends.shape, np.float64)
    device.bind(
        quotients,
        Domain(1, len(out)),
        np.float64,
        out,
        device.upload(dividends),
        Divisor.of(divisor),
    )()
    assert np.array_equal(device.to_host(out), dividends // divisor)


def draw(thread, out, key, step, number, site, lane_sites):
    for i, uniform in enumerate(uniforms(key, step, number, site, lane_sites)):
        out[i] = uniform


def philox(device, key, step, number, site):
    out, counter = (
        device.empty((4,), np.float64),
        (np.uint32(step), np.uint32(number), np.int64(site)),
    )
    device.bind(
        draw, Domain(1, 1), np.float64, out, np.int64(key), *counter, device.zeros((1,), np.int64)
    )()
    return tuple(int(u * 2**32) for u in device.to_host(out))


def test_the_generator_is_philox(device):
    """The known answers published with Random123."""
    assert philox(device, 0, 0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox(device, -1, 2**32 - 1, 2**32 - 1, -1) == (
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    )


def test_sites_far_apart_draw_different_numbers(device):
    assert len({philox(device, 1, 2, 3, 5 + far) for far in (0, 2**31, 2**32, 2**40)}) == 4


def test_unsuitable_arrays_are_rejected(device):
    with pytest.raises(TypeError, match="contiguous"):
        device.bind(count_halvings, Domain(1, 4), np.float64, device.empty((8,), np.float64)[::2])
    with pytest.raises(TypeError, match="complex"):
        device.bind(count_halvings, Domain(1, 4), np.float64, device.empty((4,), np.complex128))


def test_branching_on_a_traced_value_is_an_error(device):
    with pytest.raises(TypeError, match="not known while tracing"):
        device.bind(lambda thread, x: x if x > 0 else None, Domain(1, 1), np.float64, 1.0)


@pytest.mark.parametrize(
    "domain", [Domain(6, 6912, 12, 288), Domain(18, 420, 5, 30), Domain(2, 4, 1, 2)]
)
def test_every_tile_covers_its_domain(domain):
    tiles = candidate_tiles(domain, 128) + candidate_tiles(domain, 128, march=4)
    assert tiles
    for tile in [Tile(), *tiles]:
        grid, block, tiling = tile.shape(domain)
        y_tiles, _, _, t_tiles, *_, slab_tiles, pitch, warps = tiling["words"][0].tolist()
        planes = range(grid[2] // t_tiles * slab_tiles * tile.z)
        visited = [
            z * pitch + y
            for z, y in itertools.product(planes, range(y_tiles * tile.y))
            if y < pitch
        ]
        assert visited[:warps] == list(range(warps))
        assert 32 * warps >= domain.items
        assert t_tiles * tile.t * tile.march >= domain.rows
        assert grid[0] * block[2] >= domain.columns


def test_free_memory_respects_a_control_group(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000\n")
    (tmp_path / "memory.stat").write_text("anon 300000\nfile 500000\nshmem 100000\n")
    monkeypatch.setattr(cpu, "_limited_cgroups", lambda: [tmp_path])
    assert cpu.cpu().free_bytes() == 600000
