"""Estimates of a job's peak memory, in bytes per site. A test holds them to measured peaks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from distqcd.dirac.operator import DiracOperator
from distqcd.dirac.staggered import HISQ, Asqtad
from distqcd.dirac.wilson_type import WilsonType
from distqcd.hmc.quarks import Quarks
from distqcd.inversion.batches import WIDEST_BATCH, WORK_VECTORS

# Of an action's rational approximation, for light quarks.
_POLES = 16
# Of `WORK_VECTORS`, what a column takes unless it must iterate in fp64.
_USUAL_VECTORS = 7


def link_bytes(colors: int) -> int:
    return 4 * 16 * colors**2


def flow_bytes(colors: int) -> float:
    """The links, three flowing copies and two algebra fields; reading takes less."""
    return 5 * link_bytes(colors)


def _in_links(operator: DiracOperator) -> tuple[float, float]:
    """In link fields: what the operator keeps, and what it takes besides while it is built."""
    # Eight hop links, whole in fp64 and compressed in lower precisions.
    kept, passing = 3.0, 1.0
    if isinstance(operator, WilsonType) and operator.csw:
        kept += 4 if operator.mixing() else 3
    if isinstance(operator, Asqtad | HISQ):
        kept, passing = kept + 4 + isinstance(operator, HISQ), 6
    return kept + (operator.smearing.steps if operator.smearing else 0), passing


def propagator_bytes(
    operators: Sequence[DiracOperator], columns: int | None = None, held: int = 0
) -> tuple[float, float]:
    """With batches cut to one column, and whole, beside `held` more propagators."""
    record, links = operators[0].record, link_bytes(operators[0].gauge_field.colors)
    columns = columns or math.prod(record.shape)
    kept, passing = zip(*map(_in_links, operators), strict=True)
    # Staggered masses are solved together.
    together = 1 if isinstance(operators[0], WilsonType) else len(operators)
    fields = links * (1 + sum(kept)) + record.nbytes * columns * (1 + together + held)
    vectors = WORK_VECTORS, max(WORK_VECTORS, _USUAL_VECTORS * min(columns, WIDEST_BATCH))
    least, wanted = (
        fields + max(record.nbytes * n / 2 * together, links * max(passing)) for n in vectors
    )
    return least, wanted


def hmc_bytes(colors: int, sea: Sequence[Quarks]) -> float:
    """The links with two copies, momenta, every operator, and the largest solve or force."""
    links = link_bytes(colors)
    kept, passing = 4.5 * links, [0.0]
    for quarks in sea:
        operator, vector = quarks.operator, quarks.operator.record.nbytes
        kept += (
            links * _in_links(operator)[0] + vector * len(quarks.factors) + quarks.set_up_bytes / 4
        )
        poles = _POLES if any(factor.power != 1 for factor in quarks.factors) else 1
        pullback = 18 if isinstance(operator, Asqtad | HISQ) else 4
        passing += (
            vector * (2 + WORK_VECTORS / 2) * (1 + poles),
            links * pullback,
            0.75 * quarks.set_up_bytes,
        )
    return kept + max(passing)
