"""Three seeds a call, in float64 unless stated. Both sides stop within 1e-4 of the minimum, except in the rows that
stop by themselves. Peers get the jitted function and gradient, and restart; each row has the one that was quickest
on it of those in `benchmarks.optimisers`.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree

import jaxdiff as jd
from benchmarks.optimisers import PEERS, Finished, Watched
from benchmarks.problems import Problem, ackley, landscape, levy, rastrigin
from benchmarks.sweep.row import Row

SEEDS = range(3)


def _all_solved(ours: list[bool], theirs: list[bool]) -> None:
    assert all(ours), ours
    assert all(theirs), theirs


def to_target(problem: Problem, peer: str, dtype: type = np.float64, fun: Callable | None = None, **options) -> Row:
    """`fun` and `options` give `minimize` the same problem in another form."""
    fun, options, watched = jax.jit(fun or problem.fun), {"bounds": problem.bounds} | options, Watched(problem)

    def run_peer(seed: int) -> bool:
        try:
            PEERS[peer](watched, np.random.default_rng(seed))
        except Finished as end:
            return end.solved
        return False

    def each_seed(run: Callable[[int], bool]) -> list[bool]:
        with jax.enable_x64(dtype == np.float64):
            return [run(seed) for seed in SEEDS]

    def run(seed: int) -> bool:
        return jd.minimize(fun, target=problem.target, seed=seed, dtype=dtype, progress=False, **options).success

    return Row(problem.name, lambda: each_seed(run), peer, lambda: each_seed(run_peer), _all_solved)


def by_itself(problem: Problem) -> Row:
    fun, pair = jax.jit(problem.fun), jax.jit(jax.value_and_grad(problem.fun))

    def descend(_: Callable, x0: np.ndarray, **__: object) -> scipy.optimize.OptimizeResult:
        return scipy.optimize.minimize(pair, x0, method="L-BFGS-B", jac=True, bounds=problem.bounds)

    def each_seed(solve: Callable, seed_name: str) -> list[bool]:
        with jax.enable_x64(True):
            return [solve(bounds=problem.bounds, **{seed_name: seed}).fun <= problem.target for seed in SEEDS]

    ours = functools.partial(jd.minimize, fun, progress=False)
    theirs = functools.partial(
        scipy.optimize.dual_annealing, lambda x: float(fun(x)), minimizer_kwargs={"method": descend}
    )
    name = f"{problem.name}, stops by itself"
    return Row(name, lambda: each_seed(ours, "seed"), "dual_annealing", lambda: each_seed(theirs, "rng"), _all_solved)


def _decays(p: jax.Array, t: np.ndarray, data: np.ndarray) -> jax.Array:
    return jnp.sum((p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t) + p[3] * jnp.exp(-p[4] * t) - data) ** 2)


def _fit(points: int) -> Row:
    t = np.linspace(0, 8, points)
    args = t, 1.5 * np.exp(-0.3 * t) * np.cos(11 * t) + 0.7 * np.exp(-1.1 * t)
    box = [(0, 4), (0, 2), (0, 30), (0, 4), (0, 3)]
    problem = Problem(f"fit to {points:,} points in args, 5-D", lambda p: _decays(p, *args), box, 0.0)
    return to_target(problem, "dual_annealing", fun=_decays, args=args)


def _network() -> Row:
    inputs = np.linspace(-2, 2, 40)[:, None]
    like = {"in": np.zeros((1, 8)), "bias": np.zeros(8), "out": np.zeros(8), "level": np.zeros(())}

    def loss(p: dict) -> jax.Array:
        return jnp.mean(
            (jnp.tanh(inputs @ p["in"] + p["bias"]) @ p["out"] + p["level"] - np.sin(3 * inputs[:, 0])) ** 2
        )

    problem = Problem("network as a pytree, 25-D", lambda x: loss(ravel_pytree(like)[1](x)), [(-4, 4)] * 25, 0.0)
    return to_target(problem, "dual_annealing", fun=loss, bounds=jd.reflecting(-4, jax.tree.map(lambda a: a + 4, like)))


def _bowl(z: jax.Array) -> jax.Array:
    return jnp.sum(z**2)


def _chain(z: jax.Array) -> jax.Array:
    return jnp.sum(jnp.diff(z) ** 2) + 0.01 * jnp.sum(jnp.sqrt(1 + z**2) - 1)


def rows() -> Iterator[Row]:
    yield to_target(landscape("bowl", 3, _bowl, 10), "multistart")
    yield to_target(landscape("Levy", 2, levy), "multistart")
    yield to_target(landscape("Ackley", 6, ackley), "differential_evolution")
    yield to_target(landscape("float32 Ackley", 6, ackley), "differential_evolution", np.float32)
    yield to_target(landscape("separable Rastrigin", 12, rastrigin, rotated=False), "dual_annealing")
    yield to_target(landscape("convex chain", 1000, _chain, rotated=False), "multistart")
    yield _fit(200)
    yield _fit(20_000)
    yield _network()
    yield by_itself(landscape("bowl", 3, _bowl, 10))
    yield by_itself(landscape("separable Rastrigin", 5, rastrigin, rotated=False))
