"""M^+ M + shift: the Hermitian positive operator of CG, multi-shift CG and pseudofermions."""

from __future__ import annotations

from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.operator import DiracOperator, Local
from distqcd.dirac.staggered import Staggered
from distqcd.errors import InputError
from distqcd.fields.layout import PARITIES, ParityLike, parity_named
from distqcd.fields.linear import LinearOperator, Product, Scratch, Shifted, Sink, Store
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.kernels.memory import Array
from distqcd.parameters import real_number


class StaggeredBlock:
    """4 mass^2 - D^2 on one parity."""

    def __init__(self, operator: Staggered, parity: int, scratch: Scratch) -> None:
        self.lattice, self._operator, self._parity = operator.lattice, operator, parity
        self._scratch = scratch

    def bind(self, source: SiteArray, sink: Sink, active: Array = None) -> Step:
        operator, between = self._operator, self._scratch.like(source, "between")
        plus = Local(source, factor=4 * operator.mass**2)
        first = operator.bind_hop(1 - self._parity, source, Store(between), active=active)
        return first + operator.bind_hop(
            self._parity, between, sink, factor=-1.0, plus=plus, active=active
        )


class Normal:
    """For a quark operator or an `EvenOdd` form M. For staggered M, `parity` picks one block.

    Where it acts on one parity, it ignores the other and leaves zero there.
    """

    def __init__(
        self,
        operator: DiracOperator | EvenOdd,
        *,
        shift: float = 0,
        parity: ParityLike | None = None,
    ) -> None:
        if not isinstance(operator, DiracOperator | EvenOdd):
            raise InputError(f"Normal takes a quark operator, not {type(operator).__name__}")
        if parity is not None and not isinstance(operator, Staggered):
            raise InputError("only a staggered M^+ M keeps parity: use Normal(EvenOdd(M, parity))")
        self.operator, self.lattice, self.shift = (
            operator,
            operator.lattice,
            real_number(shift, "shift"),
        )
        self.quarks = operator.quarks
        parity = operator.parity if isinstance(operator, EvenOdd) else parity
        self.parities = PARITIES if parity is None else (parity_named(parity),)
        self.field = self.quarks.field

    @property
    def dagger(self) -> Normal:
        return self

    def unshifted(self) -> LinearOperator:
        """M^+ M, with scratch vectors of its own."""
        operator, scratch = self.operator, Scratch(self.lattice)
        if isinstance(operator, Staggered) and self.parities != PARITIES:
            return StaggeredBlock(operator, self.parities[0], scratch)
        if isinstance(operator, EvenOdd):
            operator = operator.with_scratch(scratch)
        return Product(operator.dagger, operator)

    def __matmul__(self, field: QuarkField) -> QuarkField:
        self.quarks.require_field(field)
        source, out = field.as_vector(self.parities), field.zeros_like()
        result = self.lattice.like(source)
        Shifted(self.unshifted(), self.shift).bind(source, Store(result))()
        out.set_from_vector(result, self.parities)
        return out
