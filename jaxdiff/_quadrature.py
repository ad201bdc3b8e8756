"""∫₀ᵗ f for an array of times t, where f maps any array of times to its values.

A function that jumps or oscillates takes thousands of values. So all the times of a call, and of the calls that `vmap`
maps over, share one pass along the axis, and each then adds the last panel of its own.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxdiff._trees import for_all_mapped, is_traced, select

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
# Unlike those nodes, Chebyshev's include a panel's ends, so that no jump hides there.
_ANGLES = np.pi * np.arange(17) / 16
_HIGHEST_TERMS = np.cos(np.outer([15, 16], _ANGLES)) * np.r_[0.5, np.ones(15), 0.5] / 8

_HALVING = np.append(0.0, 2.0 ** np.arange(-40, 1))
_FIRST_EDGES = np.append(_HALVING[:-5], np.linspace(1 / 16, 1, 151))
_EARLY = 2.0**-10  # the share of the earliest time up to which a first look at a rough f is kept
_PANELS, _CELLS = 64, 16  # in a stretch, and in a panel
_NARROWEST, _WIDEST = 1 / 96, 1 / 8  # stretch, as a share of the time; the first bounds the work
_UNEVEN = (np.arange(3) + (np.arange(_PANELS)[:, None] * np.sqrt([0, 2, 3]) + 0.5) % 1 - 0.5) / 3
"""Cuts for each panel, as shares of it, that keep step with no period."""
_NESTED = (128, 128)  # loops, whose product bounds the stretches


class _Pass(NamedTuple):
    reached: jax.Array
    total: jax.Array
    """The integral up to there."""
    width: jax.Array
    """Of the next stretch."""
    edges: jax.Array
    """For each time, where its panel begins."""
    totals: jax.Array


def of_smooth(f: Callable, t: jax.Array) -> jax.Array:
    """For an f that changes on a logarithmic scale: by panels that halve towards 0."""
    edges = t[..., None] * _HALVING.astype(t.dtype)
    return _gauss(f, edges[..., :-1], edges[..., 1:]).sum(-1)


def of_any(f: Callable, t: jax.Array) -> jax.Array:
    """Near round-off if jumps and swings are t / 2,000 apart or more. Closer ones are averaged over 100,000 values."""
    fixed = lax.stop_gradient(t)
    counts = (fixed > 0) & (fixed < jnp.inf)
    last = _largest(jnp.where(counts, fixed, 0).max(initial=0))
    first = jnp.minimum(-_largest(jnp.where(counts, -fixed, -jnp.inf).max(initial=-jnp.inf)), last)

    def onward(now: _Pass) -> _Pass:
        """One stretch, with each panel cut at two jumps. If a part is still rough, a narrower one takes its place."""
        scale = now.reached + first
        width = jnp.clip(now.width, _NARROWEST * scale, _WIDEST * scale)
        edges = jnp.minimum(now.reached + width * jnp.linspace(0, 1, _PANELS + 1, dtype=t.dtype), last)
        lower, upper = edges[:-1, None], edges[1:, None]
        before, after = _around_jumps(f, lower, upper)
        starts = jnp.hstack([lower, after])
        rough = jnp.sum(~_is_smooth(f, starts, jnp.hstack([before, upper])))
        # Where even the narrowest are too wide for f they only take samples of it, which cuts at its jumps would bias.
        starts = jnp.where(rough > _PANELS // 8, lower + (upper - lower) * _UNEVEN.astype(t.dtype), starts)
        kept = jnp.where((rough == 0) | (width <= _NARROWEST * scale), starts.size, 0)
        now = _keep(f, now, fixed, jnp.append(starts, edges[-1]), kept)
        return now._replace(width=width * jnp.where(rough == 0, 1.25, 0.5))

    # For a smooth f one look reaches past the earliest time. With any other it may have missed something.
    edges = jnp.minimum(2 * first, last) * _FIRST_EDGES.astype(t.dtype)
    is_smooth = jnp.append(True, _is_smooth(f, edges[1:-1], edges[2:]))  # f may be infinite at 0
    kept = jnp.append(is_smooth & (is_smooth.all() | (edges[1:] <= _EARLY * first)), False).argmin()
    zero = jnp.zeros((), t.dtype)
    now = _keep(f, _Pass(zero, zero, _WIDEST * first, jnp.zeros_like(t), jnp.zeros_like(t)), fixed, edges, kept)
    now = _until(lambda now: now.reached >= last, onward, now, _NESTED)
    # The last term is 0, and gives the derivative in t.
    total = now.totals + _gauss(f, now.edges, fixed) + (t - fixed) * f(t / 2 + fixed / 2)
    return jnp.where(fixed > now.reached, jnp.nan, total)


def _gauss(f: Callable, lower: jax.Array, upper: jax.Array) -> jax.Array:
    half = (upper - lower) / 2
    values = f(lower[..., None] + half[..., None] * (1 + _NODES).astype(half.dtype))
    return half * jnp.sum(values * _WEIGHTS.astype(half.dtype), -1).astype(half.dtype)


def _is_smooth(f: Callable, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """Whether a polynomial follows f on each panel. It is true of NaN, which no narrower panel would cure."""
    width, eps = upper - lower, jnp.finfo(upper.dtype).eps
    times = lower[..., None] + width[..., None] * ((1 - np.cos(_ANGLES)) / 2).astype(width.dtype)
    values = lax.stop_gradient(f(jnp.minimum(times, upper[..., None])))
    misfit = abs(jnp.sum(values[..., None, :] * _HIGHEST_TERMS.astype(width.dtype), -1)).max(-1)
    # The second term is the round-off in the times.
    allowed = max(30 * eps, 1e-9) * abs(values).max(-1) * width + 4 * eps * upper * jnp.ptp(values, axis=-1)
    return ~(misfit * width > allowed)


def _around_jumps(f: Callable, lower: jax.Array, upper: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The times just before and just after the two largest jumps of each panel. If it has none they fall anywhere."""
    times = jnp.minimum(lower + (upper - lower) * jnp.linspace(0, 1, _CELLS + 1, dtype=lower.dtype), upper)
    values = lax.stop_gradient(f(times))
    rises = abs(jnp.diff(values))
    one = rises.argmax(1, keepdims=True)
    other = jnp.where(jnp.arange(_CELLS) == one, -1, rises).argmax(1, keepdims=True)
    cells = jnp.hstack([jnp.minimum(one, other), jnp.maximum(one, other)])

    def halve(ends: Any) -> Any:
        (a, at_a), (b, at_b) = ends
        middle = a + (b - a) / 2
        value = lax.stop_gradient(f(middle))
        return select(abs(value - at_a) > abs(at_b - value), (ends[0], (middle, value)), ((middle, value), ends[1]))

    ends = tuple(tuple(jnp.take_along_axis(row, cells + side, 1) for row in (times, values)) for side in (0, 1))
    rounds = 14 if lower.dtype == np.float32 else 30
    if is_traced(ends):
        ends = lax.fori_loop(0, rounds, lambda _, ends: halve(ends), ends)
    else:
        for _ in range(rounds):
            ends = halve(ends)
    return ends[0][0], ends[1][0]


def _keep(f: Callable, now: _Pass, t: jax.Array, edges: jax.Array, count: jax.Array) -> _Pass:
    """Add the first `count` panels."""
    totals = now.total + jnp.append(0, jnp.cumsum(_gauss(f, edges[:-1], edges[1:])))

    def look_up() -> tuple[jax.Array, jax.Array]:
        index = jnp.searchsorted(edges, t) - 1
        return select(is_here, (edges[index], totals[index]), (now.edges, now.totals))

    is_here = (t > now.reached) & (t <= edges[count])
    found = _unless(~is_here.any(), look_up, (now.edges, now.totals), (totals, t))
    return _Pass(edges[count], totals[count], now.width, *found)


def _unless(skip: jax.Array, compute: Callable, otherwise: Any, inputs: Any) -> Any:
    if is_traced((skip, otherwise, inputs)):
        return lax.cond(for_all_mapped(skip), lambda: otherwise, compute)
    return otherwise if skip else compute()


def _until(is_done: Callable, step: Callable, now: _Pass, lengths: tuple[int, ...]) -> _Pass:
    """A while loop with a reverse-mode derivative. Outside a trace it is Python's, so that nothing is compiled anew."""
    if not is_traced(now):
        while not is_done(now):
            now = step(now)
        return now
    if not lengths:
        return _unless(is_done(now), lambda: step(now), now, ())
    inner = jax.checkpoint(functools.partial(_until, is_done, step, lengths=lengths[1:]))
    return _unless(is_done(now), lambda: lax.fori_loop(0, lengths[0], lambda _, now: inner(now), now), now, ())


@custom_vmap
def _largest(value: jax.Array) -> jax.Array:
    """The value; under `vmap`, the largest in all the mapped calls."""
    return value


@_largest.def_vmap
def _(size: int, is_mapped: Any, values: jax.Array) -> tuple[jax.Array, bool]:
    return _largest(values.max(initial=-jnp.inf)), False
