"""The optax forms with their defaults, guard included, beside the same update written by hand with `jax.random`.

Each job is one compiled `lax.scan` of gradient and update, unless it says otherwise. The hand-written update has no
guard, and draws noise for each leaf or once for the flattened tree, whichever is faster. In a bowl the gradient is
nearly free, so the update is all that is timed. The mean square of the parameters, or the loss, must agree.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

import jaxdiff as jd
from benchmarks.sweep.row import Row

RATE = 0.05
BY_HAND = "by hand"


def bowl(params: Any) -> jax.Array:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)) / 2


def omega(params: Any) -> jax.Array:
    return 1 + jnp.tanh(bowl(params) / 500)


def normal_like(key: jax.Array, tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    if sum(leaf.size for leaf in leaves) > 10_000 * len(leaves):
        keys = jax.random.split(key, len(leaves))
        return structure.unflatten([jax.random.normal(k, a.shape, a.dtype) for k, a in zip(keys, leaves, strict=True)])
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.random.normal(key, flat.shape, flat.dtype))


def euler(key: jax.Array, params: Any, grads: Any, rate: Any, temperature: Any) -> Any:
    spread = jnp.sqrt(2 * rate * temperature)
    return jax.tree.map(lambda x, g, z: x - rate * g + spread * z, params, grads, normal_like(key, params))


def sgld(key: jax.Array, params: Any, count: jax.Array) -> Any:
    return euler(key, params, jax.grad(bowl)(params), RATE, 1.0)


def annealing(key: jax.Array, params: Any, count: jax.Array) -> Any:
    return euler(key, params, jax.grad(bowl)(params), RATE, 2 / jnp.log(count * RATE + 10))


def with_gain(key: jax.Array, params: Any, count: jax.Array) -> Any:
    gain = (1 + count * RATE) ** -0.3
    return euler(key, params, jax.grad(bowl)(params), RATE * gain, gain / 2)


def ito(key: jax.Array, params: Any, count: jax.Array) -> Any:
    mobility, slope = jax.value_and_grad(omega)(params)
    pull = jax.tree.map(lambda g, s: g - s / mobility, jax.grad(bowl)(params), slope)
    return euler(key, params, pull, RATE * mobility, 1.0)


def mala(key: jax.Array, params: Any, count: jax.Array) -> Any:
    def exponent(start: Any, end: Any) -> jax.Array:
        value, grads = jax.value_and_grad(bowl)(start)
        return value + bowl(jax.tree.map(lambda a, b, g: b - a + RATE * g, start, end, grads)) / (2 * RATE)

    move, test = jax.random.split(key)
    proposal = sgld(move, params, count)
    accepted = jax.random.exponential(test) > exponent(proposal, params) - exponent(params, proposal)
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), proposal, params)


def by_hand(update: Callable) -> tuple[Callable, Callable]:
    def step(carry: Any, batch: Any) -> Any:
        params, count = carry
        return update(jax.random.fold_in(jax.random.key(0), count), params, count, *batch), count + 1

    return lambda params: (params, jnp.int32(0)), step


def by_optax(tx: Any, loss: Callable = bowl, **extra: Any) -> tuple[Callable, Callable]:
    def step(carry: Any, batch: Any) -> Any:
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params, *batch), state, params, **extra)
        return optax.apply_updates(params, updates), state

    return lambda params: (params, tx.init(params)), step


def scanned(method: tuple[Callable, Callable], start: Callable, steps: int, batches: tuple = ()) -> Callable:
    init, step = method
    run = jax.jit(lambda params: lax.scan(lambda c, b: (step(c, b), None), init(params), batches, steps)[0][0])
    return lambda: run(start())


def looped(method: tuple[Callable, Callable], start: Callable, steps: int, batches: tuple) -> Callable:
    init, step = method[0], jax.jit(method[1])
    return lambda: functools.reduce(step, zip(*batches, strict=True), init(start()))[0]


def in_float64(job: Callable) -> Callable:
    return jax.enable_x64(True)(job)


def twos(*shapes: Any, dtype: Any = np.float32) -> Callable:
    return functools.cache(lambda: [jnp.full(shape, 2, dtype) for shape in shapes])


def same_mean_square(ours: Any, theirs: Any) -> None:
    a, b = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]) ** 2 for tree in (ours, theirs))
    assert a.dtype == b.dtype
    assert abs(a.mean() - b.mean()) < 4 * np.sqrt((a.var() + b.var()) / a.size), (a.mean(), b.mean())


def network_rows(width: int, steps: int, loop: Callable, words: str) -> Row:
    """Regression on minibatches of 32, with weight decay and a cooling schedule."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(steps, 32, 8)).astype(np.float32)
    batches = inputs, np.sin(inputs[..., :1])
    sizes = (8, width), (width, width), (width, 1)
    layers = [(rng.normal(size=size) / np.sqrt(size[0]), np.zeros(size[1])) for size in sizes]
    start = functools.cache(lambda: jax.tree.map(lambda leaf: jnp.asarray(leaf, np.float32), layers))
    rate, cooling = 0.5 / width, optax.exponential_decay(1e-5, steps, 0.01)

    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        for weights, bias in params[:-1]:
            x = jnp.tanh(x @ weights + bias)
        return jnp.mean((x @ params[-1][0] + params[-1][1] - y) ** 2)

    def update(key: jax.Array, params: Any, count: jax.Array, *batch: jax.Array) -> Any:
        grads = jax.tree.map(lambda g, x: g + 1e-3 * x, jax.grad(loss)(params, *batch), params)
        return euler(key, params, grads, rate, cooling(count))

    def same_loss(ours: Any, theirs: Any) -> None:
        before, a, b = (loss(params, *batches) for params in (start(), ours, theirs))
        assert a < before / 2
        np.testing.assert_allclose(a, b, rtol=0.1)

    tx = optax.chain(optax.add_decayed_weights(1e-3), jd.optim.langevin(rate, cooling))
    ours, theirs = (loop(method, start, steps, batches) for method in (by_optax(tx, loss), by_hand(update)))
    count = sum(leaf.size for leaf in jax.tree.leaves(layers))
    return Row(f"a network of {count:,} weights{words}", ours, BY_HAND, theirs, same_loss)


def rows() -> Iterator[Row]:
    def row(name: str, tx: Any, update: Callable, start: Callable, steps: int, **extra: Any) -> Row:
        ours, theirs = (scanned(method, start, steps) for method in (by_optax(tx, **extra), by_hand(update)))
        return Row(name, ours, BY_HAND, theirs, same_mean_square)

    plain, usual = jd.optim.langevin(RATE, 1.0), twos((30, 31), 31, (31, 3), 3)
    yield row("langevin, 20 numbers", plain, sgld, twos(20), 10_000)
    yield row("langevin, 4 leaves of 1,057 numbers", plain, sgld, usual, 1000)
    yield row("langevin, 200 scalars", plain, sgld, twos(*[()] * 200), 300)
    yield row("langevin, 60 leaves of 61,500 numbers", plain, sgld, twos(*[(40, 50), 50] * 30), 50)
    yield row("langevin, 4 leaves of 1e6 numbers", plain, sgld, twos((700, 900), 900, (900, 410), 410), 50)
    yield row("langevin, 1e7 numbers", plain, sgld, twos((2500, 3000), (2500, 1000)), 20)
    wide = row("langevin, float64, 1e5 numbers", plain, sgld, twos((300, 333), 100, dtype=np.float64), 50)
    yield wide._replace(ours=in_float64(wide.ours), theirs=in_float64(wide.theirs))
    yield row("MALA", jd.optim.langevin(RATE, 1.0, metropolis=True), mala, usual, 1000, value_fn=bowl)
    yield row("simulated_annealing", jd.optim.simulated_annealing(RATE, 2.0, 10.0), annealing, usual, 1000)
    yield row("gain_diffusion", jd.optim.gain_diffusion(RATE, jd.gains.power_law(1.0, 0.3)), with_gain, usual, 1000)
    yield row("adapted_diffusion", jd.optim.adapted_diffusion(RATE, 1.0, omega, scheme="ito"), ito, usual, 1000)
    yield network_rows(16, 1000, scanned, "")
    yield network_rows(16, 1000, looped, ", one jit call an update")
    yield network_rows(500, 100, scanned, "")
