"""Langevin steps through each way of calling `simulate`, beside a jitted scan over the whole ensemble.

A size is particles × steps. Both sides must end at the same mean energy, or find the same derivative.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxdiff as jd
from benchmarks.sweep.row import Row
from benchmarks.sweep.systems import (
    BOWL,
    LONG_SPRINGS,
    NETWORK,
    SCALARS,
    SPHERES,
    SPRINGS,
    WELL,
    System,
    ensemble_step,
    repeat,
)
from benchmarks.timing import check_same_law


def simulated(system: System, x0: Any, steps: int, key: jax.Array | None = None) -> Any:
    return jd.simulate(jd.langevin(system.potential, *system[2:]), x0, steps, seed=key).positions


def scanned(system: System, x0: Any, steps: int, key: jax.Array | None = None) -> Any:
    return repeat(ensemble_step(system), x0, steps, key)


def ensemble(
    name: str, system: System, particles: int, steps: int, *, jit: bool = False, dtype: Any = np.float32
) -> Row:
    def in_precision(run: Callable) -> Callable:
        x0 = functools.cache(lambda: system.ensemble(particles, dtype))
        return jax.enable_x64(dtype == np.float64)(lambda: run(x0()))

    def agree(ours: Any, theirs: Any) -> None:
        if particles > 1:
            return system.same_law(ours, theirs)
        squares = (np.square(np.concatenate(jax.tree.leaves(x), None)) for x in (ours, theirs))
        return check_same_law(name, *squares)

    ours, theirs = (functools.partial(run, system, steps=steps) for run in (simulated, scanned))
    label = f"{'jit' if jit else 'direct'}: {name}, {particles:,} × {steps:,}"
    return Row(label, in_precision(jax.jit(ours) if jit else ours), "scan", in_precision(jax.jit(theirs)), agree)


def transformed(name: str, transform: Callable, system: System, particles: int, steps: int, *arguments: Any) -> Row:
    """`transform` applied to the mean final energy, as a function of the temperature and perhaps a key."""

    def job(run: Callable) -> Callable:
        def energy(temperature: jax.Array, key: jax.Array | None = None) -> jax.Array:
            end = run(system._replace(temperature=temperature), system.ensemble(particles), steps, key)
            return jax.vmap(system.potential)(end).mean()

        return functools.partial(jax.jit(transform(energy)), *arguments)

    def agree(ours: jax.Array, theirs: jax.Array) -> None:
        paths = particles * (len(arguments[1]) if arguments[1:] else 1)
        np.testing.assert_allclose(ours.mean(), theirs.mean(), rtol=8 / np.sqrt(paths))

    return Row(f"{name}, {particles:,} × {steps:,}", job(simulated), "scan", job(scanned), agree)


def rows() -> Iterator[Row]:
    for jit in (False, True):
        yield ensemble("1-D well", WELL, 100, 100, jit=jit)
        yield ensemble("1-D well", WELL, 3_000, 1_000, jit=jit)
        yield ensemble("1-D well", WELL, 10_000_000, 30, jit=jit)
        yield ensemble("7 springs", SPRINGS, 1, 100_000, jit=jit)
        yield ensemble("7 springs", SPRINGS, 5_000, 300, jit=jit)
        yield ensemble("7 springs in float64", SPRINGS, 5_000, 300, jit=jit, dtype=np.float64)
        yield ensemble("50,000 springs", LONG_SPRINGS, 1, 300, jit=jit)
        yield ensemble("20 spheres", SPHERES, 1, 5_000, jit=jit)
        yield ensemble("20 spheres", SPHERES, 300, 100, jit=jit)
        yield ensemble("network as a pytree", NETWORK, 1, 3_000, jit=jit)
        yield ensemble("network as a pytree", NETWORK, 100, 100, jit=jit)
    yield ensemble("pytree of 200 scalars", SCALARS, 1, 3_000)
    many, few = jnp.linspace(0.3, 0.6, 500), jnp.linspace(0.3, 0.6, 8)
    keys = jax.random.split(jax.random.key(0), len(many))
    yield transformed("vmap over 500 seeds: 7 springs", jax.vmap, SPRINGS, 1, 1_000, many, keys)
    yield transformed("vmap over 500 seeds: 1-D well", jax.vmap, WELL, 20, 1_000, many, keys)
    yield transformed("vmap over 8 temperatures: 1-D well", jax.vmap, WELL, 10_000, 300, few)
    yield transformed("vmap over 8 temperatures: 7 springs", jax.vmap, SPRINGS, 1_000, 300, few)
    yield transformed("grad: 1-D bowl", jax.grad, BOWL, 500, 1_000, 0.6)
    yield transformed("grad: 1-D bowl", jax.grad, BOWL, 30_000, 300, 0.6)
    yield transformed("grad: 7 springs", jax.grad, SPRINGS, 2_000, 300, 0.5)
    yield transformed("grad: 20 spheres", jax.grad, SPHERES, 100, 100, 0.3)
    yield transformed("grad: network as a pytree", jax.grad, NETWORK, 30, 100, 0.2)
