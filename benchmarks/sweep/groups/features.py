"""Observables, domains and other options of a direct `simulate`, beside a jitted scan that does the same by hand.

The potential is a 1-D double well unless named. A size is particles × steps.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

import jaxdiff as jd
from benchmarks.sweep.row import Row
from benchmarks.sweep.systems import SPRINGS, WELL, System, ensemble_step, langevin_step, repeat
from benchmarks.timing import check_same_law

EDGES = np.linspace(-2, 2, 101)


def langevin(system: System, **options: Any) -> Any:
    return jd.langevin(system.potential, system.step_size, system.temperature, **options)


def recording(
    name: str, observable: Any, by_hand: Callable, system: System, particles: int, steps: int, every: int
) -> Row:
    x0, step = system.ensemble(particles), ensemble_step(system)

    def stretch(x: jax.Array, key: jax.Array) -> tuple:
        x = repeat(step, x, every, key) if every > 1 else step(key, x)
        return x, by_hand(x)

    def agree(ours: Any, theirs: Any) -> None:
        system.same_law(ours.positions, theirs[0])
        for found, expected in zip(
            jax.tree.leaves(ours.observed), jax.tree.leaves(by_hand(ours.positions)), strict=False
        ):
            np.testing.assert_allclose(found[-1], expected, rtol=1e-3, atol=1 if expected.dtype == np.int32 else 1e-4)

    theirs = jax.jit(lambda x: lax.scan(stretch, x, jax.random.split(jax.random.key(0), steps // every)))
    ours = functools.partial(jd.simulate, langevin(system), x0, steps, observe=observable, every=every)
    return Row(f"{name}, every {every}, {particles:,} × {steps:,}", ours, "scan", functools.partial(theirs, x0), agree)


def observables(system: System) -> dict[str, tuple[Any, Callable]]:
    def lowest(x: jax.Array) -> tuple:
        values = jax.vmap(system.potential)(x)
        return values.min(), x[values.argmin()]

    def counts(x: jax.Array) -> jax.Array:
        bins = jnp.floor((x - EDGES[0]) / (EDGES[1] - EDGES[0])).astype(int)
        return jnp.zeros(len(EDGES) - 1, int).at[bins].add(1, mode="drop", wrap_negative_indices=False)

    return {
        "moments": (jd.observe.moments(), lambda x: (x.mean(0), x.var(0))),
        "histogram": (jd.observe.histogram(EDGES), counts),
        "fraction": (jd.observe.fraction(lambda x: x < 0), lambda x: jnp.mean(x < 0)),
        "best": (jd.observe.best(), lowest),
        "paths": (jd.observe.paths(20), lambda x: x[:20]),
    }


def passage(particles: int, steps: int) -> Row:
    x0, step = WELL.ensemble(particles), ensemble_step(WELL)

    def watch(key: jax.Array, state: tuple) -> tuple:
        x, time, times = step(key, state[0]), state[1] + WELL.step_size, state[2]
        return x, time, jnp.where(x < -1, jnp.minimum(times, time), times)

    theirs = jax.jit(lambda x: repeat(watch, (x, 0.0, jnp.full_like(x, jnp.inf)), steps)[2])
    escape = jd.observe.first_passage(lambda x: x < -1)
    return Row(
        f"first_passage, {particles:,} × {steps:,}",
        lambda: jd.simulate(langevin(WELL), x0, steps, observe=escape).observed.times,
        "scan",
        functools.partial(theirs, x0),
        lambda *times: check_same_law("the scan", *(np.minimum(np.asarray(t), 1e3) for t in times)),
    )


def stepping(name: str, stepper: Any, by_hand: Callable, system: System, particles: int, steps: int) -> Row:
    """by_hand(key, count, positions) is one step."""
    x0 = system.ensemble(particles)
    theirs = jax.jit(lambda x: repeat(lambda key, now: (now[0] + 1, by_hand(key, *now)), (0, x), steps)[1])
    label = f"{name}, {particles:,} × {steps:,}"
    return Row(label, lambda: jd.simulate(stepper, x0, steps).positions, "scan", lambda: theirs(x0), system.same_law)


class Point(NamedTuple):
    position: jax.Array
    count: int


@jd.pytree
class OwnLangevin:
    def init(self, x: jax.Array) -> Point:
        return Point(x, 0)

    def step(self, key: jax.Array, state: Point, args: None = None) -> Point:
        return Point(langevin_step(jax.grad(SPRINGS.potential), *SPRINGS[2:], key, state.position), state.count + 1)


def options() -> dict[str, tuple[Any, Callable]]:
    U, _, h, T = SPRINGS
    step, gradient, cooling = ensemble_step(SPRINGS), jax.vmap(jax.grad(U)), optax.cosine_decay_schedule(T, 5_000, 0.1)
    return {
        "periodic": (langevin(SPRINGS, domain=jd.periodic(-1, 1)), lambda key, _, x: (step(key, x) + 1) % 2 - 1),
        "reflecting": (
            langevin(SPRINGS, domain=jd.reflecting(-1, 1)),
            lambda key, _, x: 1 - abs(2 - abs(step(key, x) + 1)),
        ),
        "optax schedule": (
            jd.langevin(U, h, cooling),
            lambda key, n, x: langevin_step(gradient, h, cooling(n), key, x),
        ),
        "random signs": (
            langevin(SPRINGS, increments="rademacher"),
            lambda key, _, x: x - h * gradient(x) + (2 * T * h) ** 0.5 * jax.random.rademacher(key, x.shape, x.dtype),
        ),
        "the user's own stepper": (OwnLangevin(), lambda key, _, x: step(key, x)),
    }


def rows() -> Iterator[Row]:
    for name, pair in observables(WELL).items():
        yield recording(name, *pair, WELL, 200, 10_000, 1)
        yield recording(name, *pair, WELL, 100_000, 100, 1)
        yield recording(name, *pair, WELL, 100_000, 300, 30)
    yield recording("moments of 7 springs", *observables(SPRINGS)["moments"], SPRINGS, 10_000, 100, 1)
    yield passage(200, 10_000)
    yield passage(100_000, 300)
    for name, pair in options().items():
        yield stepping(f"{name}: 7 springs", *pair, SPRINGS, 10, 10_000)
        yield stepping(f"{name}: 7 springs", *pair, SPRINGS, 10_000, 200)
