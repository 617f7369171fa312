"""The part X of a site matrix T = A + X that mixes flavours, chiralities or Gorkov blocks.

X is a sum of anticommuting generators that commute with A, so X^2 is a number and
T^-1 = (A - X) (A^2 - X^2)^-1. Fields are psi[(block,) spin, colour].
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distqcd.dirac.site_matrix import SiteMatrix
from distqcd.fields.site import Site
from distqcd.kernels.numbers import Scalar, Tensor, settled


def gamma5(_site: Site, psi: Tensor) -> Tensor:
    return np.concatenate([psi[..., :2, :], -psi[..., 2:, :]], axis=-2)


def gamma5_tau1(site: Site, psi: Tensor) -> Tensor:
    return gamma5(site, psi[::-1])


def _i_gamma5_tau3(site: Site, psi: Tensor) -> Tensor:
    return gamma5(site, psi if psi.ndim == 2 else np.array([psi[0], -psi[1]])) * 1j


def _tau1(_site: Site, psi: Tensor) -> Tensor:
    return psi[::-1]


def _i_gamma5_tau2(site: Site, psi: Tensor) -> Tensor:
    return gamma5(site, np.array([psi[1], -psi[0]]))


class Generator(NamedTuple):
    """Hermitian if its square is 1, and anti-Hermitian if that is -1."""

    apply: Callable[[Site, Tensor], Tensor]
    square: int


TWIST = Generator(_i_gamma5_tau3, -1)
FLAVOUR_SWAP = Generator(_tau1, 1)
DIQUARK = Generator(_i_gamma5_tau2, -1)
Mixing = tuple[tuple[Scalar, Generator], ...]


def minus_square(mixing: Mixing) -> float:
    return float(-sum(weight**2 * generator.square for weight, generator in mixing))


@dataclass(frozen=True)
class Mixed:
    """diagonal + X @ mixed"""

    diagonal: SiteMatrix
    mixing: Mixing
    mixed: SiteMatrix

    def __call__(self, site: Site, psi: Tensor) -> Tensor:
        other, total = self.mixed(site, psi), self.diagonal(site, psi)
        for weight, generator in self.mixing:
            total = total + generator.apply(site, other) * weight
        result: Tensor = settled(total)
        return result
