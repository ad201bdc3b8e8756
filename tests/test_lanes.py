"""The particles-last interpreter against `jax.vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxdiff._jaxpr import vector_math
from jaxdiff._jaxpr.lanes import map_lanes
from jaxdiff._settings import own_settings
from tests.oracles import assert_same

RANDOM = np.random.default_rng(0)
A, CUBE = RANDOM.normal(size=(20, 6)), RANDOM.normal(size=(3, 6, 5))
PAIRS = np.triu_indices(6, 1)


@jax.custom_vjp
def straight_through(x):
    return jnp.round(x)


straight_through.defvjp(lambda x: (jnp.round(x), None), lambda _, cotangent: (cotangent,))

# Each takes x of shape (6, 3).
FUNCTIONS = {
    "pairs": lambda x: jnp.linalg.norm(x[PAIRS[0]] - x[PAIRS[1]], axis=1) ** -3.0,
    "dense pairs": lambda x: jnp.exp(-jnp.sum((x[:, None] - x[None]) ** 2, -1)),
    "other gathers": lambda x: x[:, np.array([2, 0, 2])] * x[np.array([[1], [4]]), np.array([0, 1, 1])].sum(),
    "own indices": lambda x: x[jnp.argmax(x[:, 0])] * jnp.sort(x, axis=0) + jnp.take_along_axis(x, x.argsort(1), 1),
    "scatters": lambda x: x.at[np.array([1, 1, 9])].add(x[:3]).at[0, 1:].set(x[5, :2]).at[2].max(x[3]),
    "segments": lambda x: jax.ops.segment_sum(x, np.array([0, 2, 2, 1, 0, 0]), 3),
    "fixed matrix": lambda x: A @ x + (x.T @ A.T).T + (x @ A[:3, :3])[0],
    "batched matrix": lambda x: jnp.einsum("ib,bik->kb", x, CUBE) + jnp.einsum("ij,bik->jbk", x, CUBE).sum(1).T,
    "own matrices": lambda x: x @ x.T + jnp.einsum("ij,ij->i", x, x) + jnp.vdot(x, x) + jnp.outer(x[:, 0], x[:, 1]),
    "large matrices": lambda x: jnp.tanh(A @ x @ x.T @ A.T / 20) @ jnp.tanh(A @ x @ x.T @ A.T / 20),
    "lattice": lambda x: jnp.cos(x - jnp.roll(x, 1, 0)) * jnp.sin(jnp.roll(x, -1, 1)) + jnp.pad(x, 1)[2:, :-2],
    "shapes": lambda x: jnp.stack([*x[::-1], jnp.ones(3)], -1) * jnp.concatenate([x.T, jnp.ones((3, 1))], 1),
    "order": lambda x: x.reshape(9, 2, order="F") * jnp.tile(jnp.split(x.ravel(), 2)[1][:, None], (1, 2)),
    "reductions": lambda x: x.prod(1) + x.max() + x.min(1) + jnp.cumsum(x, 0)[:, 0] + (x > 0).any(1) + x[:0].sum(),
    "powers": lambda x: abs(x) ** 2.5 + abs(x) ** 0.3 + x**2.0 + abs(x) ** x + 2.0**x + (x * x + 1) ** -1.5,
    "choices": lambda x: jnp.where(x > 0, x, 0.1) * jnp.clip(x, -1, 1) + lax.select(x[0, 0] > 0, x, -x),
    "custom rules": lambda x: straight_through(x) + jax.nn.softplus(x) + jax.checkpoint(jnp.sinh)(x),
    "control flow": lambda x: lax.cond(
        x[0, 0] > 0, jnp.sin, jnp.exp, lax.fori_loop(0, 3, lambda i, y: y * x[i] / 2, x)
    ),
    "linear algebra": lambda x: jnp.linalg.solve(x.T @ x + jnp.eye(3), x[0]) + abs(jnp.fft.fft(x[1]) * 1j + x[2]),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@own_settings()
def test_values_and_gradients_are_those_of_vmap(function, float64):
    def both(x):
        return function(x), jax.grad(lambda x: jnp.sum(function(x) ** 2))(x)

    x = np.random.default_rng(1).normal(size=(6, 3, 8))
    assert_same(jax.jit(map_lanes(both))(x), jax.jit(jax.vmap(both, -1, -1))(x), 1e-9)


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 1e4), (np.float64, 1e8)])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trigonometry_keeps_its_digits(name, dtype, reach, float64):
    ours, eps = jax.jit(getattr(vector_math, name)), np.finfo(dtype).eps
    x = (np.geomspace(1e-8, reach, 200_000) * RANDOM.choice([-1, 1], 200_000)).astype(dtype)
    np.testing.assert_allclose(ours(x), getattr(np, name)(x.astype(float)), rtol=3 * eps, atol=eps * 1e-2)
    assert np.isnan(ours(np.array([np.nan, np.inf, 1.01 * reach, -1.01 * reach, 1e37], dtype))).all()


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("partitionable", [False, True])
def test_random_numbers_are_jaxs_own(double, partitionable):
    def draw(words):
        key = jax.random.wrap_key_data(words)
        first, *others = keys = jax.random.split(key, 3)
        bits = jax.vmap(lambda key: jax.random.bits(key, (2, 5)))(keys), jax.random.bits(first, (), np.uint8)
        return bits, jax.random.key_data(jax.random.fold_in(others[0], 7)), jax.random.uniform(others[1])

    words = RANDOM.integers(0, 2**32, (2, 8), np.uint32)
    with jax.enable_x64(double), jax.threefry_partitionable(partitionable):
        jax.tree.map(np.testing.assert_array_equal, jax.jit(map_lanes(draw))(words), jax.vmap(draw, -1, -1)(words))


@pytest.mark.parametrize("edge", [1.0, 0.0, -0.0, -2.0, 1.1e8, 1e300, np.inf, np.nan])
def test_a_searchs_sines_and_powers_are_jaxs_up_to_round_off(edge, float64):
    def function(x, exponent):
        return jnp.sin(x), jnp.cos(x), x**exponent, jnp.isnan(jnp.arccos(jnp.cos(x)))

    x, exponents = np.append(np.geomspace(1e-9, 1e7, 63), edge), np.linspace(-3, 3, 64)
    ours = jax.jit(map_lanes(function, for_search=True))(x, exponents)
    for found, expected in zip(ours, jax.vmap(function)(x, exponents), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-13)
