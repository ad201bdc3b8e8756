"""Each stepper on a 3-D potential, beside a hand-written, vmapped scan of its rule with the same vector width.

A size is particles × steps. Both sides must end at the same mean energy.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

import jaxdiff as jd
from benchmarks.sweep.row import Row
from benchmarks.sweep.systems import System, repeat
from jaxdiff.ensemble.layout import WIDE_VECTORS

DIMENSION, H, T, K, WIDTH = 3, 0.01, 1.0, 1.0, 0.2
GAIN = jd.gains.self_annealing(2, 10)


def potential(x: jax.Array) -> jax.Array:
    return jnp.sum(x**4 / 4 + x**3 / 3 - x**2) + 0.1 * jnp.sum((x[1:] - x[:-1]) ** 2)


gradient = jax.grad(potential)


def noisy_value(x: jax.Array, key: jax.Array) -> jax.Array:
    return potential(x) + jax.random.normal(key)


def noisy_force(x: jax.Array, key: jax.Array) -> jax.Array:
    return 3 * jax.random.normal(key, x.shape) - gradient(x)


def omega(x: jax.Array) -> jax.Array:
    return lax.rsqrt(jnp.maximum(jnp.sum(gradient(x) ** 2), K**2))


def scan(step: Callable, start: Callable = lambda x: (x,), law: Callable = GAIN) -> Callable:
    """A run of step(carry, key, law(t)), where the carry is a tuple that begins with the positions."""

    def run(x: jax.Array, steps: int) -> jax.Array:
        inputs = jax.random.split(jax.random.key(0), steps), law(H * jnp.arange(steps))
        return lax.scan(lambda carry, now: (step(carry, *now), None), start(x), inputs)[0][0]

    return run


def diffusing(move: Callable, law: Callable = GAIN) -> Callable:
    """move(x, noise, law(t)) for each particle, with all the noise from one key."""

    def step(carry: tuple, key: jax.Array, number: jax.Array) -> tuple:
        return (jax.vmap(move, (0, 0, None))(carry[0], jax.random.normal(key, carry[0].shape), number),)

    return scan(step, law=law)


def measuring(estimate: Callable) -> Callable:
    def step(carry: tuple, key: jax.Array, gain: jax.Array) -> tuple:
        return (carry[0] + gain * H * jax.vmap(estimate)(carry[0], jax.random.split(key, len(carry[0]))),)

    return scan(step)


def metropolis(mobility: Callable) -> Callable:
    def read(x: jax.Array) -> tuple:
        return x, potential(x), gradient(x), mobility(x)

    def move(old: tuple, z: jax.Array, uniform: jax.Array) -> tuple:
        x, value, slope, w = old
        new = y, new_value, new_slope, new_w = read(x - H * w * slope + jnp.sqrt(2 * T * H * w) * z)
        back = jnp.sum((x - y + H * new_w * new_slope) ** 2) / (4 * T * H * new_w)
        log_ratio = (value - new_value) / T + jnp.sum(z**2) / 2 - back + DIMENSION / 2 * jnp.log(w / new_w)
        return jax.tree.map(functools.partial(jnp.where, jnp.log(uniform) < log_ratio), new, old)

    def step(carry: tuple, key: jax.Array, _: jax.Array) -> tuple:
        first, second = jax.random.split(key)
        return jax.vmap(move)(
            carry, jax.random.normal(first, carry[0].shape), jax.random.uniform(second, len(carry[0]))
        )

    return scan(step, jax.vmap(read))


def difference(x: jax.Array, direction: jax.Array, keys: jax.Array) -> jax.Array:
    return (noisy_value(x - WIDTH * direction, keys[0]) - noisy_value(x + WIDTH * direction, keys[1])) / (2 * WIDTH)


def kiefer_wolfowitz(x: jax.Array, key: jax.Array) -> jax.Array:
    return jax.vmap(difference, (None, 0, 0))(x, jnp.eye(DIMENSION), jax.random.split(key, (DIMENSION, 2)))


def spsa(x: jax.Array, key: jax.Array) -> jax.Array:
    keys = jax.random.split(key, 3)
    signs = jax.random.rademacher(keys[2], x.shape, x.dtype)
    return signs * difference(x, signs, keys)


def uncorrected(x: jax.Array, z: jax.Array, _: jax.Array) -> jax.Array:
    return x - H * omega(x) * gradient(x) + jnp.sqrt(2 * T * H * omega(x)) * z


def adapted(scheme: str) -> Any:
    return jd.adapted_diffusion(potential, H, T, jd.mobility.inverse_gradient(K), scheme=scheme)


PAIRS: dict[str, tuple[Any, Callable]] = {
    "langevin": (jd.langevin(potential, H, T), diffusing(lambda x, z, _: x - H * gradient(x) + (2 * T * H) ** 0.5 * z)),
    "langevin, MALA": (jd.langevin(potential, H, T, metropolis=True), metropolis(lambda x: 1.0)),
    "simulated_annealing": (
        jd.simulated_annealing(potential, H, 2, 10),
        diffusing(lambda x, z, spread: x - H * gradient(x) + spread * z, lambda t: 2 * jnp.sqrt(H / jnp.log(t + 10))),
    ),
    "gain_diffusion": (
        jd.gain_diffusion(potential, H, GAIN),
        diffusing(lambda x, z, gain: x + gain * (H**0.5 * z - H * gradient(x))),
    ),
    "robbins_monro": (jd.robbins_monro(noisy_force, H, GAIN), measuring(noisy_force)),
    "kiefer_wolfowitz": (jd.kiefer_wolfowitz(noisy_value, H, GAIN, WIDTH), measuring(kiefer_wolfowitz)),
    "spsa": (jd.spsa(noisy_value, H, GAIN, WIDTH), measuring(spsa)),
    "adapted, metropolis": (adapted("metropolis"), metropolis(omega)),
    "adapted, ito": (adapted("ito"), diffusing(lambda x, z, _: uncorrected(x, z, _) + H * T * jax.grad(omega)(x))),
    "adapted, uncorrected": (adapted("uncorrected"), diffusing(uncorrected)),
}


def directly(stepper: Any, x0: jax.Array, steps: int) -> jax.Array:
    return jd.simulate(stepper, x0, steps).positions


def in_bare_steps(stepper: Any, x0: jax.Array, steps: int) -> jax.Array:
    def step(key: jax.Array, states: jd.State) -> jd.State:
        return jax.vmap(stepper.step)(jax.random.split(key, len(x0)), states)

    return repeat(step, jax.vmap(stepper.init)(x0), steps).position


def row(name: str, way: str, run: Callable, particles: int, steps: int) -> Row:
    (stepper, by_hand), x0 = PAIRS[name], jnp.full((particles, DIMENSION), -2.0)
    compiled = functools.partial(jax.jit, compiler_options=WIDE_VECTORS)
    ours, theirs = functools.partial(run, stepper, steps=steps), compiled(functools.partial(by_hand, steps=steps))
    ours = ours if way == "direct" else compiled(ours)
    label, agree = f"{name}: {way}, {particles:,} × {steps:,}", System(potential, None, H, T).same_law
    return Row(label, functools.partial(ours, x0), "scan", functools.partial(theirs, x0), agree)


def rows() -> Iterator[Row]:
    for name in PAIRS:
        yield row(name, "direct", directly, 32, 30_000)
        yield row(name, "direct", directly, 100_000, 100)
        yield row(name, "jit", directly, 1_000, 1_000)
        yield row(name, "bare step", in_bare_steps, 1_000, 1_000)
