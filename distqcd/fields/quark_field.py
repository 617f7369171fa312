"""Quark fields as users hold them: both parities, in fp64, with a batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from distqcd.errors import InputError
from distqcd.fields.blas import bind_dot, combine, copy_parity, norms
from distqcd.fields.lattice import Lattice
from distqcd.fields.layout import PARITIES
from distqcd.fields.precision import Precision
from distqcd.fields.random import Random, gaussian_noise
from distqcd.fields.storage import Record, SiteArray
from distqcd.fields.sums import total
from distqcd.fields.transfer import as_numbers, export_local, gather_whole, import_local, local_part
from distqcd.kernels.memory import Array
from distqcd.parameters import whole_number


class QuarkField:
    """One column, or a batch of them. Operations return new fields, and all are collective."""

    # NumPy numbers and arrays leave `array * field` to this class.
    __array_ufunc__ = None

    def __init__(self, lattice: Lattice, halves: Sequence[SiteArray], *, batched: bool) -> None:
        self.lattice, self.halves, self.batched = lattice, tuple(halves), batched
        self.record, self.columns = halves[0].record, halves[0].columns

    @staticmethod
    def zeros(lattice: Lattice, record: Record, columns: int | None = None) -> QuarkField:
        count = 1 if columns is None else whole_number(columns, "the number of columns")
        needed = 2 * lattice.bytes_per_parity(record, count)
        lattice.placement.require_memory(needed, f"a quark field of {count} columns")
        halves = [lattice.empty(record, count).zeroed() for _ in PARITIES]
        return QuarkField(lattice, halves, batched=columns is not None)

    @staticmethod
    def gaussian(
        lattice: Lattice, record: Record, random: Random, columns: int | None = None
    ) -> QuarkField:
        field = QuarkField.zeros(lattice, record, columns)
        for parity, half in enumerate(field.halves):
            lattice.bind(gaussian_noise, parity, half.columns, Precision.DOUBLE, half, random)()
        return field

    @staticmethod
    def joined(fields: Sequence[QuarkField]) -> QuarkField:
        """One batch with the columns of all."""
        lattice, first = fields[0].lattice, 0
        batch = QuarkField.zeros(lattice, fields[0].record, sum(map(len, fields)))
        for field in fields:
            for out, half in zip(batch.halves, field.halves, strict=True):
                lattice.device.copy(out.data[first : first + len(field)], half.data)
            first += len(field)
        return batch

    @staticmethod
    def from_array(lattice: Lattice, record: Record, array: Array, *, local: bool) -> QuarkField:
        """From [(column,) t, z, y, x, ...], of the whole lattice or of this rank's part."""
        on_device = local and isinstance(array, lattice.device.array_type)
        shape = (*(lattice.local_shape if local else lattice.shape)[::-1], *record.shape)
        with lattice.comm.agreed():
            values = array if on_device else as_numbers(array, "a quark field")
            if shape not in (values.shape, values.shape[1:]):
                raise InputError(
                    f"a quark field here has the shape {shape}, in the order t, z, y, x and with an"
                    f" optional batch axis in front, not {values.shape}"
                )
        batched = values.shape != shape
        field = QuarkField.zeros(lattice, record, len(values) if batched else None)
        part = values if local else local_part(lattice, values, int(batched))
        import_local(lattice, field.halves, part, column_first=True)
        return field

    def zeros_like(self) -> QuarkField:
        return QuarkField.zeros(self.lattice, self.record, self.columns if self.batched else None)

    @property
    def local(self) -> Array:
        """A NumPy or CuPy copy [(column,) t, z, y, x, ...] of this rank's part. Not collective."""
        values = export_local(self.lattice, self.halves, column_first=True)
        return values if self.batched else values[0]

    def to_numpy(self) -> npt.NDArray[np.complex128]:
        """The whole field, on every rank."""
        return gather_whole(self.lattice, self.local, int(self.batched))

    def as_vector(self, parities: tuple[int, ...]) -> SiteArray:
        """One array for a solver: a parity's own, or a copy of both."""
        if parities != PARITIES:
            return self.halves[parities[0]]
        whole = self.lattice.empty(self.record, self.columns, whole=True)
        for parity, half in enumerate(self.halves):
            copy_parity(self.lattice, parity, whole, half)
        return whole

    def set_from_vector(self, vector: SiteArray, parities: tuple[int, ...]) -> None:
        for parity in parities:
            copy_parity(self.lattice, parity, self.halves[parity], vector)

    def __len__(self) -> int:
        return self.columns

    def __getitem__(self, columns: int | slice) -> QuarkField:
        """One column, or a run of them."""
        chosen = range(self.columns)[columns]
        run = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        if run.step != 1 or not run:
            raise InputError("a slice of a batch must be one or more consecutive columns")
        halves = [half[run.start : run.stop] for half in self.halves]
        return QuarkField(self.lattice, halves, batched=run is chosen)

    def require_on(self, lattice: Lattice, record: Record) -> None:
        if self.lattice != lattice:
            raise InputError(f"the field lives on {self.lattice}, not on {lattice}")
        if self.record != record:
            raise InputError(f"the field has {self.record.shape} components, not {record.shape}")

    def require_like(self, other: QuarkField) -> None:
        if not isinstance(other, QuarkField):
            raise InputError(f"expected a quark field, not {type(other).__name__}")
        other.require_on(self.lattice, self.record)
        if other.columns != self.columns:
            raise InputError(f"the fields have {self.columns} and {other.columns} columns")

    def _combined(self, *terms: tuple[npt.ArrayLike, QuarkField]) -> QuarkField:
        for weight, field in terms:
            self.require_like(field)
            if as_numbers(weight, "a factor").shape not in ((), (self.columns,)):
                raise InputError(f"a factor is one number or {self.columns}, one per column")
        out = self.zeros_like()
        for parity in PARITIES:
            combine(self.lattice, out.halves[parity], *((w, f.halves[parity]) for w, f in terms))
        return out

    def __add__(self, other: QuarkField) -> QuarkField:
        if not isinstance(other, QuarkField):
            return NotImplemented
        return self._combined((1, self), (1, other))

    def __sub__(self, other: QuarkField) -> QuarkField:
        if not isinstance(other, QuarkField):
            return NotImplemented
        return self._combined((1, self), (-1, other))

    def __mul__(self, factor: Any) -> QuarkField:
        if isinstance(factor, QuarkField):
            raise InputError("fields cannot be multiplied: their inner product is f.dot(g)")
        return self._combined((factor, self))

    __rmul__ = __mul__

    def __truediv__(self, divisor: npt.ArrayLike) -> QuarkField:
        return self._combined((1 / as_numbers(divisor, "a divisor"), self))

    def __neg__(self) -> QuarkField:
        return self * -1

    def _per_column(self, values: npt.NDArray[Any]) -> Any:
        return values if self.batched else values[0].item()

    def norm(self) -> Any:
        """The 2-norm: a float, or an array with one per column of a batch."""
        return self._per_column(norms(self.lattice, *self.halves))

    def dot(self, other: QuarkField) -> Any:
        """self^+ other: a complex number, or an array with one per column of a batch."""
        self.require_like(other)
        steps = [bind_dot(self.lattice, self.halves[p], other.halves[p]) for p in PARITIES]
        return self._per_column(total(self.lattice, *steps).view(np.complex128)[:, 0])
