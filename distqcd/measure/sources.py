"""Quark sources."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from distqcd.comm.grid import show
from distqcd.dirac.operator import DiracOperator, quarks_of
from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.random import random_stream
from distqcd.fields.storage import dense
from distqcd.fields.transfer import bind_copy


def gaussian_source(
    operator: DiracOperator, *, seed: int, step: int = 0, columns: int | None = None
) -> QuarkField:
    """Noise with <|z|^2> = 1 in every component, fixed by `seed` and `step` on any rank grid."""
    operator = quarks_of(operator)
    random = random_stream(operator.lattice, seed, "gaussian source", step)
    return QuarkField.gaussian(operator.lattice, operator.record, random, columns)


def point_source(operator: DiracOperator, position: Sequence[int] = (0, 0, 0, 0)) -> QuarkField:
    """A batch with one column per component, which is 1 in that component at (x, y, z, t)."""
    operator = quarks_of(operator)
    lattice, record = operator.lattice, operator.record
    if np.shape(position) != (4,) or not all(
        isinstance(c, Integral) and 0 <= c < n for c, n in zip(position, lattice.shape, strict=True)
    ):
        raise InputError(
            f"the position {position!r} is no site (x, y, z, t) of {show(lattice.shape)}"
        )
    columns = math.prod(record.shape)
    source = QuarkField.zeros(lattice, record, columns)
    local = np.subtract(position, lattice.origin)
    if ((local >= 0) & (local < lattice.local_shape)).all():
        upload = lattice.device.upload
        units = upload(np.eye(columns, dtype=complex).view(np.float64)[None])
        place = upload(lattice.layout.place(local[:, None]).astype(np.int32))
        half = source.halves[local.sum() % 2]
        bind_copy(
            lattice, dense(units, record, column_first=False), half, place, into_plain=False
        )()
    return source
