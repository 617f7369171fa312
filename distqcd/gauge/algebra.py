"""Anti-Hermitian matrices as real coefficients of i lambda_a, with tr(lambda_a lambda_b) = 2."""

from __future__ import annotations

import itertools
import math
from functools import cache

import numpy as np

from distqcd.fields.blas import bind_each, norms
from distqcd.fields.random import Random, gaussian_noise
from distqcd.fields.site import Site
from distqcd.fields.storage import Record, SiteArray
from distqcd.gauge.exponential import exponential
from distqcd.gauge.field import GaugeField
from distqcd.gauge.group import completed, reunitarised
from distqcd.gauge.link_field import LinkField
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Real, Tensor, dot, settled


@cache
def _generators(colors: int) -> list[Tensor]:
    """Gell-Mann's or Pauli's matrices times i, and last a multiple of the unit matrix."""
    unit = np.eye(colors)
    hermitian: list[Tensor] = []
    for row, column in itertools.combinations(range(colors), 2):
        entry = np.outer(unit[row], unit[column])
        hermitian += entry + entry.T, 1j * (entry.T - entry)
    diagonals = [unit[:k].sum(0) - k * unit[k] for k in range(1, colors)] + [unit.sum(0)]
    hermitian += [np.diag(each * math.sqrt(2 / (each @ each))) for each in diagonals]
    return [(1j * each).astype(object) for each in hermitian]


def coefficients(matrix: Tensor, *, with_trace: bool = False) -> Tensor:
    """Those of the anti-Hermitian part, by default without its trace."""
    basis = _generators(len(matrix))[: None if with_trace else -1]
    return np.array([dot(generator, matrix).real * 0.5 for generator in basis])


def from_coefficients(values: Tensor) -> Tensor:
    basis = _generators(math.isqrt(len(values) + 1))
    matrix: Tensor = settled(sum(each * value for each, value in zip(basis, values, strict=False)))
    return matrix


def traceless_anti_hermitian(matrix: Tensor) -> Tensor:
    return from_coefficients(settled(coefficients(matrix)))


def rotated(values: Tensor, link: Tensor) -> Tensor:
    """exp(X) link, for X with these coefficients and a link in SU(N)."""
    return completed(settled(exponential(from_coefficients(values))[:-1] @ link))


def _expand(site: Site, out: SiteArray, field: SiteArray) -> None:
    site.store(out, from_coefficients(site.load(field)))


def _add_multiple(site: Site, out: SiteArray, own: Real, other: SiteArray, weight: Real) -> None:
    site.store(out, site.load(out) * own + site.load(other) * weight)


def _rotate(site: Site, links: SiteArray, field: SiteArray, step: Real) -> None:
    turn = exponential(from_coefficients(settled(site.load(field) * step)))
    site.store(links, reunitarised(turn @ site.load(links)))


class AlgebraField(LinkField):
    """A traceless anti-Hermitian matrix on each link: momenta, or the gradient of an action."""

    def _record(self) -> Record:
        return Record((self.colors**2 - 1,), is_complex=False)

    @property
    def local(self) -> Array:
        matrices = LinkField(self.lattice, self.colors)
        return matrices.fill(_expand, lambda p: (self.halves[p],), tuned=False).local

    @staticmethod
    def gaussian(like: LinkField, random: Random) -> AlgebraField:
        """With the weight exp(-energy)."""
        field = AlgebraField(like.lattice, like.colors)
        return field.fill(gaussian_noise, lambda _: (random,), tuned=False)

    def energy(self) -> float:
        """The sum of -tr(P^2) / 4."""
        return float((norms(self.lattice, *self.halves) ** 2).sum() / 2)

    def rms(self) -> float:
        """The root of the mean over links of -tr(P^2)."""
        return math.sqrt(self.energy() / self.lattice.volume)

    def add(self, other: AlgebraField, weight: float = 1.0, *, own: float = 1.0) -> None:
        """self = own * self + weight * other"""
        for out, half in zip(self.halves, other.halves, strict=True):
            bind_each(self.lattice, _add_multiple, out, out, float(own), half, float(weight))()
        self.changed()

    def rotate(self, links: GaugeField, step: float) -> None:
        """U = exp(step * self) U, in place."""
        links.fill(_rotate, lambda p: (self.halves[p], float(step)), tuned=False)
