"""What all quark operators share: M = normalisation * (T - kappa H), with T local to a site."""

from __future__ import annotations

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Protocol, Self, TypedDict, TypeVar

import numpy.typing as npt

from distqcd.dirac.boundary import BoundaryLike, boundary_phases
from distqcd.dirac.hop_links import Savings
from distqcd.dirac.pairs import Pairs
from distqcd.dirac.site_matrix import SiteMatrix, identity
from distqcd.errors import InputError
from distqcd.fields.blas import converted, copy_parity
from distqcd.fields.faces import Neighbours, Stencil, bind_stencil
from distqcd.fields.layout import PARITIES
from distqcd.fields.linear import Sink, Store
from distqcd.fields.precision import Precision, PrecisionLike, precision_named
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import Record, SiteArray
from distqcd.gauge.algebra import AlgebraField
from distqcd.gauge.derived import Derived
from distqcd.gauge.field import GaugeField, require_gauge_field
from distqcd.gauge.pullback import Gradient
from distqcd.gauge.stout import Stout
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Scalar, Tensor, settled
from distqcd.kernels.packed import widened

T = TypeVar("T")


class Hop(Protocol):
    """A hopping term as a site function."""

    @property
    def stencil(self) -> Stencil: ...

    def __call__(self, site: Site, neighbours: Neighbours) -> Tensor: ...


@dataclass(frozen=True)
class Local:
    """factor * matrix @ source, on the site itself."""

    source: SiteArray
    matrix: SiteMatrix = identity
    factor: Scalar = 1

    def __call__(self, site: Site) -> Tensor:
        value: Tensor = self.matrix(site, site.load(self.source)) * self.factor
        return value


def nearest_power_of_two(value: float) -> float:
    return math.copysign(2.0 ** round(math.log2(abs(value) or 1)), value)


def _hop_site(
    site: Site,
    neighbours: Neighbours,
    hop: Hop,
    then: SiteMatrix,
    factor: Scalar,
    plus: Local | None,
    sink: Sink,
) -> None:
    value = widened(settled(then(site, hop(site, neighbours)))) * factor
    sink(site, settled(value if plus is None else value + plus(site)))


def _local_site(site: Site, terms: tuple[Local, ...], sink: Sink) -> None:
    sink(site, settled(sum(term(site) for term in terms)))


class Options(TypedDict, total=False):
    """The keywords that every operator takes."""

    boundary: BoundaryLike
    compress: bool
    skip_unit_links: bool
    smearing: Stout | None


class DiracOperator(ABC):
    """It follows its gauge field: after the links change, it acts with the new ones.

    Links lose their last row (`compress`), and unit time links are not read (`skip_unit_links`),
    only where that is exact to the working precision.
    """

    action: str
    record: Record
    kappa: float
    normalisation = 1.0
    # The involution C with M^+ = C M C, if there is one.
    conjugation: SiteMatrix | None = None
    suits_bicgstab = False

    def __init__(
        self,
        links: GaugeField,
        /,
        boundary: BoundaryLike = "antiperiodic",
        compress: bool = True,
        skip_unit_links: bool = True,
        smearing: Stout | None = None,
        **foreign: object,
    ) -> None:
        if foreign:
            raise InputError(f"{next(iter(foreign))} is no parameter of {type(self).__name__}")
        # Making an operator is not collective. Links from a file have been counted already.
        if not isinstance(links, GaugeField) or links.derived.holds(links.version, "census"):
            require_gauge_field(links, "a quark operator")
        if not isinstance(smearing, Stout | None):
            raise InputError(f"smearing must be a Stout, not {smearing!r}")
        self.gauge_field, self.lattice, self.smearing = links, links.lattice, smearing
        self.boundary = boundary_phases(boundary)
        self.savings = Savings(compress, skip_unit_links)
        self.daggered = self._agreed = False
        self._identity, self._own = object(), Derived(limit=2)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) and not name.startswith("_"):
            raise AttributeError(f"an operator's {name} is fixed: make a new operator")
        super().__setattr__(name, value)

    @abstractmethod
    def hop(self, parity: int, precision: Precision, factor: float) -> Hop:
        """factor * H, onto the sites of `parity`."""

    @abstractmethod
    def site_matrix(
        self, parity: int, precision: Precision, *, inverse: bool = False
    ) -> SiteMatrix:
        """T or its inverse."""

    @abstractmethod
    def add_pairs(self, gradient: Gradient, pairs: Pairs) -> None:
        """Add the gradient of the sum of weight * Re Y^+ M X, for M without its dagger."""

    def _variant(self, links: GaugeField, key: Hashable, build: Callable[[], T]) -> T:
        """Held by this operator, and shared with others for as long as `links` has room."""
        return self._own.get(
            links.version, key, partial(links.variants.get, links.version, key, build)
        )

    def _smeared_levels(self, smearing: Stout) -> list[GaugeField]:
        return self._variant(self.gauge_field, smearing, partial(smearing.levels, self.gauge_field))

    @property
    def links(self) -> GaugeField:
        """The gauge field after any smearing."""
        return self._smeared_levels(self.smearing)[-1] if self.smearing else self.gauge_field

    def _gradient_in_links(self, gradient: Gradient) -> AlgebraField:
        """Where to add a gradient with respect to `links`."""
        thin, smearing = self.gauge_field, self.smearing
        if not smearing:
            return gradient.total
        levels = [thin, *self._smeared_levels(smearing)[:-1]]
        pull = partial(smearing.pull_back, levels, into=gradient.total)
        stage: AlgebraField = gradient.stage(smearing, lambda: AlgebraField.zeros(thin), pull)
        return stage

    def add_gradient(
        self, gradient: Gradient, left: QuarkField, right: QuarkField, weights: npt.ArrayLike = 1
    ) -> None:
        self.require_field(left)
        left.require_like(right)
        self.add_pairs(
            gradient, Pairs(*((right, left) if self.daggered else (left, right)), weights)
        )

    def gradient(
        self, left: QuarkField, right: QuarkField, weights: npt.ArrayLike = 1
    ) -> AlgebraField:
        """G[Re left^+ M right], summed over a batch's columns with their real `weights`.

        dS = sum tr(X G) when each link U of the unsmeared field becomes (1 + X) U. Collective.
        """
        gradient = Gradient(AlgebraField.zeros(self.gauge_field))
        self.add_gradient(gradient, left, right, weights)
        return gradient.finish()

    @property
    def dagger(self) -> Self:
        return self._replaced(daggered=not self.daggered)

    def _replaced(self, **attributes: object) -> Self:
        """It shares the derived fields, so none of them may depend on these attributes."""
        twin = copy.copy(self)
        vars(twin).update(attributes)
        return twin

    def kept(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, reused until the links change or other operators on them need the room."""
        links = self.gauge_field
        return links.workspaces.get(links.version, (self._identity, self.daggered, key), build)

    @property
    def quarks(self) -> DiracOperator:
        """The operator behind any of its forms."""
        return self

    def description(self) -> dict[str, Any]:
        """All that fixes the matrix on given links, as JSON can hold it."""
        names = [name for name in inspect.signature(type(self)).parameters if name in vars(self)]
        return {
            "action": self.action,
            **{name: vars(self)[name] for name in names},
            "normalisation": self.normalisation,
            "boundary": [[phase.real, phase.imag] for phase in self.boundary],
            "stout": self.smearing and asdict(self.smearing),
        }

    @property
    def options(self) -> Options:
        compress, skip = self.savings
        return Options(
            boundary=self.boundary, compress=compress, skip_unit_links=skip, smearing=self.smearing
        )

    @property
    def hermitian(self) -> HermitianForm:
        return HermitianForm(self)

    def field(self, values: npt.ArrayLike) -> QuarkField:
        """From a global array [(column,) t, z, y, x, spin, colour], which every rank passes."""
        return QuarkField.from_array(self.lattice, self.record, values, local=False)

    def field_from_local(self, values: Array) -> QuarkField:
        """From each rank's own part, shaped like `QuarkField.local`."""
        return QuarkField.from_array(self.lattice, self.record, values, local=True)

    def require_field(self, field: QuarkField) -> None:
        if not isinstance(field, QuarkField):
            raise InputError(
                f"expected a quark field, not {type(field).__name__}: use M.field(array)"
            )
        field.require_on(self.lattice, self.record)
        if not self._agreed:
            self.lattice.comm.require_same(**self.description())
            require_gauge_field(self.gauge_field, "a quark operator")
            self._agreed = True

    def bind_hop(
        self,
        parity: int,
        source: SiteArray,
        sink: Sink,
        *,
        factor: float = 1.0,
        then: SiteMatrix = identity,
        plus: Local | None = None,
        active: Array = None,
    ) -> Step:
        """sink(then @ (factor * H @ source) + plus) on `parity`, in the source's precision."""
        precision = source.record.precision
        # The hop takes only a power of two: kappa rounded to fp16 would shift the quark mass.
        exact = nearest_power_of_two(factor)
        hop = self.hop(parity, precision, exact)
        rest = 1 if exact == factor and plus is None else factor / exact
        arguments = Neighbours(source, hop.stencil), hop, then, rest, plus, sink
        return bind_stencil(self.lattice, _hop_site, parity, precision, *arguments, active=active)

    def bind_local(self, parity: int, sink: Sink, *terms: Local, active: Array = None) -> Step:
        """sink(sum of terms). Unlike a hop's, this sink may overwrite a source."""
        first = terms[0].source
        shape = parity, first.columns, first.record.precision
        return self.lattice.bind(_local_site, *shape, terms, sink, active=active)

    def bind_rows(
        self, parity: int, halves: tuple[SiteArray, ...], sink: Sink, active: Array = None
    ) -> Step:
        """sink(M @ field) on the sites of `parity`."""
        own, other, scale = halves[parity], halves[1 - parity], self.normalisation
        plus = Local(own, self.site_matrix(parity, own.record.precision), scale)
        return self.bind_hop(
            parity, other, sink, factor=-self.kappa * scale, plus=plus, active=active
        )

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        """sink(M @ source), for a source on both parities."""
        even, odd = (self.bind_rows(parity, (source, source), sink, active) for parity in PARITIES)
        return even | odd

    def evaluate(
        self,
        field: QuarkField,
        precision: PrecisionLike,
        bind: Callable[[int, tuple[SiteArray, ...], Sink], Step],
        parities: tuple[int, ...] = PARITIES,
    ) -> QuarkField:
        """A new field from bind(parity, halves, sink), computed and stored in `precision`."""
        self.require_field(field)
        lattice, working, out = self.lattice, precision_named(precision), field.zeros_like()
        exact = working is Precision.DOUBLE
        halves = tuple(
            half if exact else converted(lattice, half, working) for half in field.halves
        )
        for parity in parities:
            result = out.halves[parity] if exact else lattice.empty(halves[0].record, field.columns)
            bind(parity, halves, Store(result))()
            if not exact:
                copy_parity(lattice, parity, out.halves[parity], result)
        return out

    def apply(self, field: QuarkField, precision: PrecisionLike = "fp64") -> QuarkField:
        """M @ field, computed in "fp64", "fp32" or "half"."""
        return self.evaluate(field, precision, self.bind_rows)

    __matmul__ = apply

    def apply_locally(self, matrix: SiteMatrix, field: QuarkField) -> QuarkField:
        def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
            return self.bind_local(parity, sink, Local(halves[parity], matrix))

        return self.evaluate(field, "fp64", bind)

    def apply_site_matrix(
        self, field: QuarkField, precision: PrecisionLike = "fp64", *, inverse: bool = False
    ) -> QuarkField:
        """T @ field or T^-1 @ field; for clover quarks T is the clover term."""

        def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
            matrix = self.site_matrix(parity, halves[parity].record.precision, inverse=inverse)
            return self.bind_local(parity, sink, Local(halves[parity], matrix))

        return self.evaluate(field, precision, bind)


@dataclass(frozen=True)
class _Then:
    matrix: SiteMatrix
    sink: Sink

    def __call__(self, site: Site, value: Tensor) -> None:
        self.sink(site, self.matrix(site, value))


class HermitianForm:
    """Q = C M: g5 M for Wilson quarks, g5 tau1 M for two blocks, (-1)^(x+y+z+t) M for staggered."""

    def __init__(self, operator: DiracOperator) -> None:
        if operator.conjugation is None:
            raise InputError(f"this {type(operator).__name__} operator has no Hermitian form")
        self.operator, self._conjugation, self.field = (
            operator,
            operator.conjugation,
            operator.field,
        )

    @property
    def quarks(self) -> DiracOperator:
        return self.operator

    @property
    def dagger(self) -> HermitianForm:
        return self

    def apply(self, field: QuarkField, precision: PrecisionLike = "fp64") -> QuarkField:
        def bind(parity: int, halves: tuple[SiteArray, ...], sink: Sink) -> Step:
            return self.operator.bind_rows(parity, halves, _Then(self._conjugation, sink))

        return self.operator.evaluate(field, precision, bind)

    __matmul__ = apply

    def conjugated(self, field: QuarkField) -> QuarkField:
        """C @ field"""
        return self.operator.apply_locally(self._conjugation, field)


def quarks_of(form: object) -> DiracOperator:
    """The operator itself, or the one behind an even-odd, Hermitian or normal form."""
    quarks = getattr(form, "quarks", None)
    if not isinstance(quarks, DiracOperator):
        raise InputError(f"expected a quark operator, not {type(form).__name__}")
    return quarks
