"""One iteration of BiCGstab, with two global sums, both fused into the operator."""

from __future__ import annotations

from dataclasses import dataclass

from distqcd.fields.blas import bind_each
from distqcd.fields.linear import LinearOperator
from distqcd.fields.random import Random, random_stream
from distqcd.fields.site import Site
from distqcd.fields.step import Step
from distqcd.fields.storage import SiteArray
from distqcd.fields.sums import bind_fold
from distqcd.kernels.control import return_if
from distqcd.kernels.numbers import Complex, Tensor, dot, maximum, norm2, settled, tensor, where
from distqcd.kernels.program import Thread
from distqcd.solvers.state import SCALED_NORM, Row, State, Vectors, is_finite

# Sleijpen and van der Vorst: an omega near zero costs the next rho its digits, so enlarge it.
_LEAST_COSINE = 0.7


def _noise(site: Site, out: SiteArray, random: Random) -> None:
    count = out.record.reals
    draws = [u for draw in range(-(-count // 4)) for u in random.uniforms(site, draw)]
    site.store(out, tensor([u - 0.5 for u in draws[:count]], out.record.shape, as_complex=True))


@dataclass(frozen=True)
class _FirstProduct:
    v: SiteArray
    shadow: SiteArray

    def __call__(self, site: Site, v: Tensor) -> None:
        site.add(dot(site.load(self.shadow, column=0), v), norm2(v))
        site.store(self.v, v)


def _alpha(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    return_if(own.is_off(Row.RUNNING))
    real, imag, product = thread.totals
    alpha = settled(own[Row.RHO] / Complex(real, imag))
    own[Row.ALPHA], own[Row.PRODUCT] = alpha, product
    own.stop_unless(is_finite(alpha))


def _half_step(site: Site, r: SiteArray, v: SiteArray, state: State) -> None:
    site.store(r, site.load(r) - site.load(v) * state.of(site.column)[Row.ALPHA])


@dataclass(frozen=True)
class _SecondProduct:
    t: SiteArray
    s: SiteArray
    shadow: SiteArray

    def __call__(self, site: Site, t: Tensor) -> None:
        s, shadow = site.load(self.s), site.load(self.shadow, column=0)
        site.add(norm2(s), norm2(t), dot(t, s), dot(shadow, s), dot(shadow, t))
        site.store(self.t, t)


def _omega(thread: Thread, state: State) -> None:
    own = state.of(thread.column)
    own[Row.UPDATING] = 0
    return_if(own.is_off(Row.RUNNING))
    ss, tt, *parts = thread.totals
    ts, shadow_s, shadow_t = tensor(parts, (3,), as_complex=True)
    cosine = (norm2(ts) / (ss * tt)).sqrt()
    omega = settled(ts * (maximum(_LEAST_COSINE / cosine, 1) / tt))
    omega = where(is_finite(omega), omega, 0)
    rho = settled(shadow_s - omega * shadow_t)
    beta = settled(rho / own[Row.RHO] * (own[Row.ALPHA] / omega))
    residual = settled(ss - 2 * dot(omega, ts).real + norm2(omega) * tt)
    # Beta can jump by 10^4. Alpha absorbs the direction's length, so keep that within fp16.
    weight = SCALED_NORM / maximum(norm2(beta) * own[Row.PRODUCT], ss).sqrt()
    sound = is_finite(beta) & weight.is_finite()
    own[Row.BETA], own[Row.WEIGHT] = where(sound, beta * weight, 0), where(sound, weight, 0)
    own[Row.RHO], own[Row.OMEGA] = rho, omega
    own.end_iteration(residual, sound)


def _full_step(site: Site, vectors: Vectors, v: SiteArray, state: State) -> None:
    own = state.of(site.column)
    alpha, beta, omega, weight = (own[row] for row in (Row.ALPHA, Row.BETA, Row.OMEGA, Row.WEIGHT))
    x, s, p, t, v_here = map(
        site.load, (vectors.solution, vectors.residual, vectors.direction, vectors.spare, v)
    )
    site.store(vectors.solution, x + p * alpha + s * omega)
    r = settled(s - t * omega)
    site.store(vectors.residual, r)
    site.store(vectors.direction, r * weight + (p - v_here * omega) * beta)


def bicgstab(operator: LinearOperator, vectors: Vectors, state: State) -> tuple[Step, SiteArray]:
    """The iteration, and the vector whose product with the residual is rho.

    That is noise, shared by all columns. The usual choice, the source, makes rho exactly zero for
    Wilson quarks from a point.
    """
    lattice, r = operator.lattice, vectors.residual
    v, shadow = lattice.like(r), lattice.like(r, columns=1)
    random = random_stream(lattice, 0, "shadow residual")
    bind_each(lattice, _noise, shadow, shadow, random)()

    running, updating = state.values[Row.RUNNING], state.values[Row.UPDATING]
    first = operator.bind(vectors.direction, _FirstProduct(v, shadow), running)
    second = operator.bind(r, _SecondProduct(vectors.spare, r, shadow), running)
    iteration = (
        bind_fold(lattice, first, _alpha, state)
        + bind_each(lattice, _half_step, r, r, v, state, active=running)
        + bind_fold(lattice, second, _omega, state)
        + bind_each(lattice, _full_step, r, vectors, v, state, active=updating)
    )
    return iteration, shadow
