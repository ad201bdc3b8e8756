"""A bare `step` in the user's own jitted scan, beside blackjax's step in the same scan.

Several particles are mapped by `vmap`, each with its own key. Both sides must reach the same mean energy.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxdiff as jd
from benchmarks.sweep.row import Row
from benchmarks.sweep.systems import NETWORK, SPHERES, SPRINGS, WELL, System, repeat

_SAMPLES = 20  # from the path of a single particle


def chain(init: Callable, step: Callable, position: Callable, system: System, particles: int, steps: int) -> Callable:
    def one(x0: Any) -> Any:
        def stretch(state: Any, key: jax.Array) -> tuple[Any, Any]:
            state = repeat(step, state, steps // _SAMPLES, key)
            return state, position(state)

        start = init(jax.tree.map(lambda leaf: leaf[0], x0))
        return lax.scan(stretch, start, jax.random.split(jax.random.key(0), _SAMPLES))[1]

    def many(x0: Any) -> Any:
        def step_all(key: jax.Array, states: Any) -> Any:
            return jax.vmap(step)(jax.random.split(key, particles), states)

        return position(repeat(step_all, jax.vmap(init)(x0), steps))

    return functools.partial(jax.jit(one if particles == 1 else many), system.ensemble(particles))


def row(name: str, system: System, particles: int, steps: int, **options: Any) -> Row:
    U, _, h, T = system
    stepper = jd.langevin(U, h, T, **options)
    if options.get("metropolis"):
        mala = blackjax.mala(lambda x: -U(x) / T, h * T)
        theirs = mala.init, lambda key, state: mala.step(key, state)[0], lambda state: state.position
    else:
        sgld = blackjax.sgld(lambda x, _: jax.grad(lambda x: -U(x))(x))
        theirs = lambda x: x, lambda key, x: sgld.step(key, x, None, h, T), lambda x: x
    ours = stepper.init, stepper.step, lambda state: state.position
    ours, theirs = (chain(*parts, system, particles, steps) for parts in (ours, theirs))
    return Row(f"{name}, {particles:,} × {steps:,}", ours, "blackjax", theirs, system.same_law)


def on_minibatches(name: str, steps: int, **options: Any) -> Row:
    data = jnp.asarray(np.random.default_rng(0).normal(0.2, 1, (50, 128, 20)), np.float32)

    def loss(x: jax.Array, batch: jax.Array) -> jax.Array:
        return jnp.mean(jax.nn.softplus(batch @ x)) + x @ x

    def batch_of(key: jax.Array) -> jax.Array:
        return data[jax.random.key_data(key)[0] % len(data)]

    system = System(lambda x: loss(x, data), np.zeros(20), 0.02, 0.1)
    stepper = jd.langevin(loss, *system[2:], **options)
    sgld = blackjax.sgld(jax.grad(lambda x, batch: -loss(x, batch)))
    ours = stepper.init, lambda key, state: stepper.step(key, state, (batch_of(key),)), lambda state: state.position
    theirs = lambda x: x, lambda key, x: sgld.step(key, x, batch_of(key), *system[2:]), lambda x: x
    ours, theirs = (chain(*parts, system, 1, steps) for parts in (ours, theirs))
    return Row(f"{name}: regression on minibatches, 1 × {steps:,}", ours, "blackjax", theirs, system.same_law)


def rows() -> Iterator[Row]:
    for method, options in {"Langevin": {}, "unguarded": {"guard": False}, "MALA": {"metropolis": True}}.items():
        yield row(f"{method}: 1-D well", WELL, 1, 50_000, **options)
        yield row(f"{method}: 1-D well", WELL, 10_000, 200, **options)
        yield row(f"{method}: 7 springs", SPRINGS, 1, 20_000, **options)
        yield row(f"{method}: 7 springs", SPRINGS, 2_000, 100, **options)
        yield row(f"{method}: 20 spheres", SPHERES, 1, 4_000, **options)
        yield row(f"{method}: 20 spheres", SPHERES, 100, 100, **options)
        yield row(f"{method}: network as a pytree", NETWORK, 1, 4_000, **options)
    yield on_minibatches("Langevin", 4_000)
    yield on_minibatches("unguarded", 4_000, guard=False)
