"""Counter-based random numbers: a function of seed, purpose, step, global site and draw."""

from __future__ import annotations

import math
import secrets
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import strides
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.kernels.integers import Index, RuntimeInt
from distqcd.kernels.memory import Array, uniforms
from distqcd.kernels.numbers import Complex, Real, reals, tensor
from distqcd.parameters import whole_number


@dataclass(frozen=True)
class Random:
    """A site function's random numbers. Each use within a step takes its own `draw`."""

    key: RuntimeInt
    step: RuntimeInt
    strides: tuple[RuntimeInt, ...]
    lane_sites: Array

    def uniforms(self, site: Site, draw: Index) -> list[Real]:
        """Four numbers in (0, 1), with 32 random bits each."""
        x, y, z, t = (s * c for s, c in zip(self.strides, site.coordinates, strict=True))
        return uniforms(
            self.key, self.step, draw, x + y + z + t, self.lane_sites + site.thread.first_lane
        )

    def gaussians(self, site: Site, shape: tuple[int, ...], first_draw: Index = 0) -> Any:
        """Complex numbers with <|z|^2> = 1, two per draw."""
        count = math.prod(shape)
        draws = [u for i in range(-(-count // 2)) for u in self.uniforms(site, first_draw + i)]
        parts: list[Real] = []
        for i in range(count):
            z = unit_phase(draws[2 * i]) * (-draws[2 * i + 1].log()).sqrt()
            parts += z.real, z.imag
        return tensor(parts, shape, as_complex=True)


def unit_phase(uniform: Real) -> Complex:
    angle = uniform * (2 * math.pi)
    return Complex(angle.cos(), angle.sin())


def fresh_seed() -> int:
    return secrets.randbits(48)


def _key(seed: int, purpose: str) -> int:
    name = f"{whole_number(seed, 'the seed', 1 << 64)} {purpose}".encode()
    return int.from_bytes(blake2b(name, digest_size=8).digest(), "little", signed=True)


def uniform(seed: int, purpose: str, step: int) -> float:
    """One number in [0, 1), on the host."""
    return _key(seed, f"{purpose} {step}") % (1 << 53) / (1 << 53)


def gaussian_noise(site: Site, out: SiteArray, random: Random) -> None:
    """A site function: complex numbers with <|z|^2> = 1, or real ones with <x^2> = 1."""
    record = out.record
    noise = random.gaussians(site, (-(-record.reals // 2),), site.column * record.reals)
    parts = reals(noise if record.is_complex else noise * math.sqrt(2), as_complex=True)
    site.store(out, tensor(parts[: record.reals], record.shape, as_complex=record.is_complex))


def random_stream(lattice: Lattice, seed: int, purpose: str, step: int = 0) -> Random:
    lattice.comm.require_same(seed=seed, step=step)
    key, steps = _key(seed, purpose), strides(lattice.shape)

    def lane_sites() -> Array:
        first_sites = np.array(lattice.origin)[:, None] + lattice.layout.lane_origins
        return lattice.device.upload(steps @ first_sites)

    counter = np.uint32(whole_number(step, "the step"))
    return Random(np.int64(key), counter, tuple(steps), lattice.plan("lane sites", lane_sites))
