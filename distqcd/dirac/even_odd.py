"""The Schur complement of T - kappa H on one parity, for any operator."""

from __future__ import annotations

import copy

from distqcd.dirac.operator import DiracOperator, Local, nearest_power_of_two, quarks_of
from distqcd.dirac.site_matrix import SiteMatrix, identity
from distqcd.errors import InputError
from distqcd.fields.layout import ODD, ParityLike, parity_named
from distqcd.fields.linear import Scratch, Sink, Store
from distqcd.fields.precision import Precision, PrecisionLike
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Array


class EvenOdd:
    """T_p - kappa^2 H T_q^-1 H on parity p, times T_p^-1 from the left if `symmetric`.

    On a whole field it reads the sites of p and leaves zero on the others.
    """

    def __init__(
        self, operator: DiracOperator, parity: ParityLike = ODD, *, symmetric: bool = False
    ) -> None:
        if quarks_of(operator) is not operator:
            raise InputError(f"EvenOdd takes a plain quark operator, not {type(operator).__name__}")
        self.operator, self.lattice = operator, operator.lattice
        self.parity, self.symmetric = parity_named(parity), symmetric
        self.scratch = Scratch(self.lattice)
        self._inverse_acts_first = False

    @property
    def quarks(self) -> DiracOperator:
        return self.operator

    @property
    def dagger(self) -> EvenOdd:
        adjoint = copy.copy(self)
        adjoint.operator = self.operator.dagger
        adjoint._inverse_acts_first = not self._inverse_acts_first
        return adjoint

    def with_scratch(self, scratch: Scratch) -> EvenOdd:
        twin = copy.copy(self)
        twin.scratch = scratch
        return twin

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        operator, here, there = self.operator, self.parity, 1 - self.parity
        precision = source.record.precision
        step, start, plus = Step(), source, Local(source)
        then: SiteMatrix = identity
        if not self.symmetric:
            plus = Local(source, operator.site_matrix(here, precision), 1.0)
        elif self._inverse_acts_first:
            start = self.scratch.like(source, "start")
            inverted = Local(source, operator.site_matrix(here, precision, inverse=True))
            step = operator.bind_local(here, Store(start), inverted, active=active)
        else:
            then = operator.site_matrix(here, precision, inverse=True)
        # Each hop takes about one factor of kappa, which keeps the vector between them in range.
        between, first = self.scratch.like(source, "between"), nearest_power_of_two(operator.kappa)
        inverse = operator.site_matrix(there, precision, inverse=True)
        step += operator.bind_hop(
            there, start, Store(between), factor=first, then=inverse, active=active
        )
        return step + operator.bind_hop(
            here,
            between,
            sink,
            factor=-(operator.kappa**2) / first,
            then=then,
            plus=plus,
            active=active,
        )

    def extend(self, field: QuarkField) -> QuarkField:
        """Set the other parity, in place, so that (T - kappa H) @ field vanishes there."""
        operator, there = self.operator, 1 - self.parity
        inverse = operator.site_matrix(there, Precision.DOUBLE, inverse=True)
        source, sink = field.halves[self.parity], Store(field.halves[there])
        operator.bind_hop(there, source, sink, factor=operator.kappa, then=inverse)()
        return field

    def apply(self, field: QuarkField, precision: PrecisionLike = "fp64") -> QuarkField:
        # A copy with its own scratch vectors, which are freed on return.
        twin = self.with_scratch(Scratch(self.lattice))
        return self.operator.evaluate(
            field, precision, lambda p, halves, sink: twin.bind(halves[p], sink), (self.parity,)
        )

    __matmul__ = apply
