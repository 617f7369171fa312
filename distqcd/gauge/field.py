"""The gauge field: four links per site, in fp64, exactly as given."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from distqcd.comm.communicator import communicator
from distqcd.comm.grid import ExtentsLike
from distqcd.errors import InputError
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.random import Random, random_stream
from distqcd.fields.shell import Surroundings
from distqcd.fields.site import Site
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import Floats, total, total_by_time
from distqcd.fields.transfer import as_numbers, import_local, local_part
from distqcd.gauge.group import COLORS, adjoint, completed, reunitarised
from distqcd.gauge.link_field import LinkField
from distqcd.gauge.paths import PLANES, path_product, plane_directions
from distqcd.kernels.numbers import Real, norm2, reals, settled, where

UNITARITY_TOLERANCE = 1e-5


def unit_matrix(site: Site, links: SiteArray) -> None:
    site.store(links, np.eye(links.record.shape[0]))


def _haar(site: Site, links: SiteArray, random: Random) -> None:
    # Nearly parallel rows lose digits in one pass of Gram-Schmidt.
    noise = random.gaussians(site, links.record.shape, 8 * site.column)
    site.store(links, reunitarised(reunitarised(noise)))


def _reunitarise(site: Site, links: SiteArray) -> None:
    site.store(links, reunitarised(site.load(links)))


def _plaquette(site: Site, links: Surroundings) -> None:
    mu, nu = plane_directions(site.column)
    site.add(np.trace(path_product(site, links, [(mu, 1), (nu, 1), (mu, -1), (nu, -1)])).real)


def _count_faults(site: Site, links: SiteArray) -> None:
    link = site.load(links)
    defects = (link @ adjoint(link) - np.eye(len(link)))[np.triu_indices(len(link))]
    unitary = reduce(and_, [norm2(z) < UNITARITY_TOLERANCE**2 for z in defects])
    finite = sum(reals(link, as_complex=True), Real()).is_finite()
    special = norm2(settled(completed(link[:-1])[-1] - link[-1])) < (4 * UNITARITY_TOLERANCE) ** 2
    faults = (where(holds, 0, 1) for holds in (finite, unitary, special))
    site.add(*faults, where(norm2(link) < 1e-300, 1, 0))


def _trace(site: Site, links: SiteArray) -> None:
    site.add(np.trace(site.load(links)).real)


class Census(NamedTuple):
    """Counts of faulty links. Open boundaries, with zero time links on the last slice, are none."""

    not_finite: int = 0
    not_unitary: int = 0
    not_special: int = 0
    open_in_time: bool = False


class GaugeField(LinkField):
    """Unitary links. The constructors pass their keywords (grid, device, ...) on to `Lattice`."""

    has_links = True  # Not so in a dry run.

    def __init__(self, lattice: Lattice, colors: int) -> None:
        if colors not in COLORS:
            raise InputError(f"a gauge field has 2 or 3 colours, not {colors}")
        super().__init__(lattice, int(colors), purpose="a gauge field")

    @classmethod
    def unit(cls, lattice: ExtentsLike, colors: int = 3, **placement: Any) -> GaugeField:
        return cls(Lattice(lattice, **placement), colors).fill(
            unit_matrix, lambda _: (), tuned=False
        )

    @classmethod
    def random(
        cls, lattice: ExtentsLike, colors: int = 3, *, seed: int, **placement: Any
    ) -> GaugeField:
        """Links drawn from the Haar measure."""
        field = cls(Lattice(lattice, **placement), colors)
        random = random_stream(field.lattice, seed, "hot start")
        return field.fill(_haar, lambda _: (random,), tuned=False)

    @classmethod
    def from_numpy(cls, links: npt.ArrayLike, **placement: Any) -> GaugeField:
        """From the whole field, which every rank passes."""
        with communicator(placement.get("comm")).agreed():
            array = as_numbers(links, "a gauge field")
            if array.shape[4:] not in [(4, n, n) for n in COLORS]:
                raise InputError(
                    "a gauge field has the shape [t, z, y, x, 4, N, N] with N = 2 or 3,"
                    f" not {list(array.shape)}"
                )
        field = cls(Lattice(array.shape[3::-1], **placement), array.shape[-1])
        part = local_part(field.lattice, array, 0)
        import_local(field.lattice, field.halves, part, column_first=False)
        field.require_unitary("the gauge field")
        return field

    def reunitarise(self) -> None:
        """Restore SU(N) to fp64, in place, as links from single precision need."""
        self.fill(_reunitarise, lambda _: (), tuned=False)

    def plaquettes(self) -> Floats:
        """The mean Re tr / N in the planes xy, xz, yz, xt, yt and zt."""
        steps = [
            self.lattice.bind(
                _plaquette, parity, len(PLANES), Precision.DOUBLE, self.around(parity)
            )
            for parity in PARITIES
        ]
        return total(self.lattice, *steps)[:, 0] / (self.colors * self.lattice.volume)

    def plaquette(self) -> float:
        return float(self.plaquettes().mean())

    def _over_links(self, function: Callable[..., None]) -> Floats:
        """[direction, sum, t]"""
        steps = [
            self.lattice.bind(function, parity, 4, Precision.DOUBLE, half)
            for parity, half in enumerate(self.halves)
        ]
        return total_by_time(self.lattice, *steps)

    def link_trace(self) -> float:
        return float(self._over_links(_trace).sum() / (4 * self.colors * self.lattice.volume))

    def _count(self) -> Census:
        counts = self._over_links(_count_faults).astype(int)
        not_finite, not_unitary, not_special, _ = counts.sum((0, 2)).tolist()
        ends = int(counts[3, 3, -1])
        is_open = ends * self.lattice.shape[3] == self.lattice.volume
        return Census(not_finite, not_unitary - ends * is_open, not_special, is_open)

    def census(self, known: Census | None = None) -> Census:
        """Whoever has just computed the links may pass what is `known` of them."""
        return self.derived.get(self.version, "census", lambda: known or self._count())

    @property
    def open_in_time(self) -> bool:
        return self.census().open_in_time

    def require_unitary(self, name: str) -> None:
        not_finite, not_unitary, *_ = self.census()
        of_all = f"of its {4 * self.lattice.volume} links"
        if not_finite:
            raise InputError(f"{name} holds NaN or infinity in {not_finite} {of_all}")
        if not_unitary:
            raise InputError(
                f"{name} is further than {UNITARITY_TOLERANCE:g} from unitary in"
                f" {not_unitary} {of_all}"
            )


def require_gauge_field(links: object, purpose: str, *, allow_open: bool = False) -> None:
    """Collective."""
    if not isinstance(links, GaugeField):
        raise InputError(f"{purpose} takes a GaugeField, not {type(links).__name__}")
    if not allow_open and links.open_in_time:
        raise InputError(f"{purpose} needs periodic links, but these have open boundaries in time")


def require_special(links: GaugeField, purpose: str, *, allow_open: bool = False) -> None:
    """Refuse all but a gauge field whose last rows follow from the others. Collective."""
    require_gauge_field(links, purpose, allow_open=allow_open)
    if count := links.census().not_special:
        raise InputError(
            f"{purpose} needs links in SU({links.colors}), but {count} have another determinant"
        )
