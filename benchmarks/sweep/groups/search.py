"""float32. The peer is `optax.lbfgs` from random starts, with the box mapped by a sigmoid, under `vmap` and one `jit`.
Both sides must solve 97% of the problems to 1e-3. The peer's starts and steps are the least powers of two that do.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxdiff as jd
from benchmarks.sweep.row import Row

TIMES = np.linspace(0, 6, 40, dtype=np.float32)


def multistart(fun: Callable, box: np.ndarray, starts: int, steps: int, data: jax.Array) -> jax.Array:
    solver = optax.lbfgs(memory_size=6)

    def value(z: jax.Array) -> jax.Array:
        return fun(box[:, 0] + (box[:, 1] - box[:, 0]) * jax.nn.sigmoid(z), data)

    def step(_: Any, carry: tuple) -> tuple:
        z, state = carry
        now, slope = optax.value_and_grad_from_state(value)(z, state=state)
        change, state = solver.update(slope, state, z, value=now, grad=slope, value_fn=value)
        return z + change, state

    def descend(z: jax.Array) -> jax.Array:
        return value(jax.lax.fori_loop(0, steps, step, (z, solver.init(z)))[0])

    return jnp.nanmin(jax.vmap(descend)(jax.random.logistic(jax.random.key(0), (starts, len(box)))))


def _most_solved(*values: jax.Array) -> None:
    shares = [float(np.mean(np.asarray(each) < 1e-3)) for each in values]
    assert min(shares) >= 0.97, shares


def _wave(p: jax.Array) -> jax.Array:
    return p[0] * jnp.exp(-p[1] * TIMES) * jnp.sin(p[2] * TIMES)


def _misfit(p: jax.Array, data: jax.Array) -> jax.Array:
    return jnp.sum((_wave(p) - data) ** 2)


def _valley(x: jax.Array, centre: jax.Array) -> jax.Array:
    z = x - centre + 1
    return jnp.sum(10 * (z[1:] - z[:-1] ** 2) ** 2 + (z[:-1] - 1) ** 2)


def _waves(count: int) -> jax.Array:
    return jax.vmap(_wave)(np.random.default_rng(0).uniform([0.5, 0.1, 1], [2, 0.6, 14], (count, 3)))


def _centres(size: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (count, size)).astype(np.float32)


def row(name: str, fun: Callable, box: list, data: Any, form: str, budget: int, starts: int, steps: int) -> Row:
    def ours(data: jax.Array) -> jax.Array:
        return jd.search(fun, bounds=box, args=(data,), budget=budget).fun

    def job(solve: Callable, is_jitted: bool) -> Callable:
        if form == "vmap":
            return functools.partial(jax.jit(jax.vmap(solve)), data)
        solve = jax.jit(solve) if is_jitted else solve
        return lambda: [solve(each) for each in np.asarray(data)]

    theirs = job(functools.partial(multistart, fun, np.array(box, np.float32), starts, steps), True)
    return Row(f"{name}, {form}", job(ours, form == "jit"), "multistart optax.lbfgs", theirs, _most_solved)


def rows() -> Iterator[Row]:
    wave = _misfit, [(0, 3), (0, 1), (0, 15)]
    yield row("10 wave fits, 3-D", *wave, _waves(10), "direct", 512, 16, 16)
    yield row("10 wave fits, 3-D", *wave, _waves(10), "jit", 512, 16, 16)
    yield row("1,000 wave fits, 3-D", *wave, _waves(1000), "vmap", 512, 16, 16)
    yield row("1,000 curved valleys, 8-D", _valley, [(-3, 3)] * 8, _centres(8, 1000), "vmap", 128, 4, 64)
    yield row("100 curved valleys, 50-D", _valley, [(-3, 3)] * 50, _centres(50, 100), "vmap", 512, 4, 128)
