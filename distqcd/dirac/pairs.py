"""The vectors of a sum of weight * Re Y^+ M X, as the kernels of its gradient see them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from distqcd.errors import InputError
from distqcd.fields.quark_field import QuarkField
from distqcd.fields.shell import Offset, Shell, Surroundings
from distqcd.fields.site import Site
from distqcd.kernels.control import summed
from distqcd.kernels.integers import Int, RuntimeInt
from distqcd.kernels.memory import Array
from distqcd.kernels.numbers import Tensor


@dataclass(frozen=True)
class NearbyPairs:
    left: Surroundings
    right: Surroundings
    weights: Array
    count: RuntimeInt

    @property
    def colors(self) -> int:
        return self.left.halves[0].record.shape[-1]

    def summed(
        self, site: Site, zero: Tensor, product: Callable[..., Tensor], *offsets: Offset
    ) -> Tensor:
        """Traced: the weighted sum of product(Y, X, and both at each of `offsets`)."""

        def term(column: Int) -> Tensor:
            fields = self.left, self.right
            vectors = [field.load(site, column, at) for at in ((), *offsets) for field in fields]
            weighted: Tensor = product(*vectors) * self.weights[column]
            return weighted

        return summed(self.count, zero, term)


class Pairs:
    def __init__(self, left: QuarkField, right: QuarkField, weights: npt.ArrayLike) -> None:
        values = np.asarray(weights)
        if values.dtype.kind not in "biuf" or values.shape not in ((), (left.columns,)):
            raise InputError(f"the weights are one real number or {left.columns}, one per column")
        self._lattice, self._fields = left.lattice, (left, right)
        self._weights = left.lattice.device.upload(np.full(left.columns, values, np.float64))
        self._shells: dict[int, list[Shell]] = {}

    def around(self, parity: int, reach: int = 1) -> NearbyPairs:
        if reach not in self._shells:
            self._shells[reach] = [Shell(self._lattice, f.halves, reach, 1) for f in self._fields]
        left, right = (shell.around(parity) for shell in self._shells[reach])
        return NearbyPairs(left, right, self._weights, np.int32(len(self._weights)))
