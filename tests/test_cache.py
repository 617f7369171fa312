import pytest
from support import run

SCRIPT = """
import distqcd as dq
dq.print(dq.GaugeField.random("4x4x4x4", 2, seed=1).plaquette().hex())
"""


def plaquette(cache, ranks=4, **environment):
    result = run("-c", SCRIPT, ranks=ranks, DISTQCD_CACHE=cache, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_cold_warm_damaged_and_unwritable_caches_give_the_same_bits(tmp_path):
    cache = tmp_path / "cache"
    cold = plaquette(cache)
    entries = {path: path.read_bytes() for path in cache.iterdir() if not path.suffix}
    assert len(entries) >= 3
    assert plaquette(cache) == cold
    for (path, content), keep in zip(entries.items(), [0, 40, -1] * len(entries), strict=False):
        path.write_bytes(content[:keep])
    assert plaquette(cache) == cold
    assert all(path.stat().st_size == len(content) for path, content in entries.items())
    # Permissions do not stop root, but a folder below a file cannot be made.
    assert plaquette(next(iter(entries)) / "below") == cold


def test_sixteen_ranks_on_an_empty_cache_compile_each_kernel_once(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec cc "$@"\n')
    compiler.chmod(0o700)
    many = plaquette(tmp_path / "cache", 16, CC=compiler, DISTQCD_DEVICE="cpu")
    entries = [path for path in (tmp_path / "cache").iterdir() if not path.suffix]
    assert (tmp_path / "calls").read_text().count("-shared") == len(entries)
    assert float.fromhex(many) == pytest.approx(
        float.fromhex(plaquette(tmp_path / "one", 1)), abs=1e-15
    )
