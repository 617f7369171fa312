"""Coulomb and Landau gauge, by overrelaxation of the transformation in SU(2) subgroups."""

from __future__ import annotations

import numpy as np

from distqcd.comm.console import progress
from distqcd.comm.groups import cancellation_point
from distqcd.errors import ConvergenceError, InputError
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.sums import total_by_time
from distqcd.gauge.algebra import coefficients
from distqcd.gauge.field import GaugeField, require_special, unit_matrix
from distqcd.gauge.group import adjoint, completed, turned_in_subgroups
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.paths import path_product, zero_matrix
from distqcd.gauge.transformation import GaugeTransformation
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int
from distqcd.kernels.numbers import Complex, Real, Tensor, norm2, settled
from distqcd.parameters import real_number, whole_number

TOLERANCE, MAX_SWEEPS = 1e-14, 100_000
_SWEEPS_PER_CHECK = 20


def _pull(site: Site, g: Surroundings, links: Surroundings, directions: Int) -> Tensor:
    """K, such that this site's share of the summed link traces is Re tr g K."""

    def inverse(step: tuple[Int, int]) -> Tensor:
        return adjoint(completed(g.load(site, 0, [step])[:-1]))

    def both_ways(mu: Int) -> Tensor:
        ahead, behind = (
            completed(settled(path_product(site, links, [step], special=True)[:-1] @ inverse(step)))
            for step in ((mu, 1), (mu, -1))
        )
        both: Tensor = ahead + behind
        return both

    return summed(directions, zero_matrix(links), both_ways)


def _relax(site: Site, g: Surroundings, links: Surroundings, directions: Int, omega: Real) -> None:
    def rotation(_subgroup: int, _length: Real, best: Tensor) -> Tensor:
        # The best rotation is the adjoint. This is nearly its power omega.
        a, b = best[0]
        stretch = (1 + (omega - 1) * a.real * a.real).settled()
        row = settled(np.array([Complex(a.real, -a.imag * stretch), -b * stretch]))
        return np.array([row * (1 / norm2(row).sqrt())])

    pull = _pull(site, g, links, directions)
    site.store(g.halves[0], turned_in_subgroups(g.load(site, 0), pull, rotation))


def _divergence(site: Site, g: Surroundings, links: Surroundings, directions: Int) -> None:
    site.add(2 * norm2(settled(coefficients(g.load(site, 0) @ _pull(site, g, links, directions)))))


class GaugeFixing:
    """Maximises the link traces in the first `directions` directions."""

    def __init__(self, links: GaugeField, directions: int) -> None:
        require_special(links, "gauge fixing")
        self._lattice = lattice = links.lattice
        self.g = g = LinkField(lattice, links.colors, 1).fill(
            unit_matrix, lambda _: (), tuned=False
        )
        self._by_slice, omega = directions == 3, 2 / (1 + 2.5 / max(4, *lattice.shape[:directions]))
        shared = [
            (p, 1, Precision.DOUBLE, g.around(p), links.around(p), np.int32(directions))
            for p in PARITIES
        ]
        self._updates = [lattice.bind(_relax, *each, omega) for each in shared]
        self._measures = [lattice.bind(_divergence, *each) for each in shared]

    def sweep(self) -> None:
        for parity, update in enumerate(self._updates):
            update()
            self.g.changed(parity, 0)

    def theta(self) -> float:
        """The mean of tr (div A)^2 / N: on the worst time slice, if each is fixed on its own."""
        sums = total_by_time(self._lattice, *self._measures)[0, 0]
        mean = sums.max() if self._by_slice else sums.mean()
        return float(mean * len(sums) / (self.g.colors * self._lattice.volume))

    def run(self, tolerance: float, max_sweeps: int) -> GaugeTransformation:
        if not real_number(tolerance, "the tolerance") >= 1e-28:
            raise InputError(f"gauge fixing takes a tolerance of 1e-28 or more, not {tolerance}")
        self._lattice.comm.require_same(tolerance=tolerance, max_sweeps=max_sweeps)
        left = whole_number(max_sweeps, "max_sweeps")
        with progress(0, "gauge fixing", unit="sweep") as bar:
            while not (theta := self.theta()) <= tolerance:
                if not (count := min(left, _SWEEPS_PER_CHECK)):
                    raise ConvergenceError(
                        f"gauge fixing reached theta = {theta:.2e} in {max_sweeps} sweeps, and the"
                        f" tolerance is {tolerance:g}"
                    )
                cancellation_point()
                for _ in range(count):
                    self.sweep()
                left -= count
                bar.update(count)
        return GaugeTransformation(self.g)


def coulomb_gauge(
    links: GaugeField, *, tolerance: float = TOLERANCE, max_sweeps: int = MAX_SWEEPS
) -> GaugeTransformation:
    """The transformation to Coulomb gauge. Collective."""
    return GaugeFixing(links, 3).run(tolerance, max_sweeps)


def landau_gauge(
    links: GaugeField, *, tolerance: float = TOLERANCE, max_sweeps: int = MAX_SWEEPS
) -> GaugeTransformation:
    """The transformation to Landau gauge. Collective."""
    return GaugeFixing(links, 4).run(tolerance, max_sweeps)
