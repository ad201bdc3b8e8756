"""`search`: the pure form of `minimize`, with a fixed budget."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff import _checks, noise
from jaxdiff._jaxpr.derivatives import refusing_derivative
from jaxdiff._jaxpr.frozen import Frozen
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree, select
from jaxdiff.ensemble import host
from jaxdiff.minimizer import evaluator
from jaxdiff.minimizer.evaluator import Orders
from jaxdiff.minimizer.measured.functions import Measured
from jaxdiff.minimizer.move import Move
from jaxdiff.minimizer.objective import profile_of, trace
from jaxdiff.minimizer.repertoire import choose_moves
from jaxdiff.minimizer.space import Form, Space, make_space
from jaxdiff.steppers.protocol import check_args

_SHARES = (0.4, 0.2)  # of the evaluations, for diffusion and for jumps; the rest go to hops and descents
_LEAST_TURNS = 20
# Forward mode would give the derivative of the path that the search took, not that of its answer.
_NO_DERIVATIVE = (
    "search has no derivative. For that of the lowest value, search with jax.lax.stop_gradient(args), and then "
    "evaluate fun(found.x, *args)"
)


class Found(NamedTuple):
    """The lowest point of a `search`, and its value; that is inf if nothing finite was found."""

    x: PyTree
    fun: jax.Array


@own_settings()
def search(
    fun: Callable, *, x0: PyTree = None, bounds: Any = None, args: tuple = (), budget: int, seed: Any = None
) -> Found:
    """The lowest point of `fun(x, *args)` that `budget` evaluations find, with a final descent.

    It is pure and works in the caller's precision, so `vmap` over `args`, `x0`, `bounds` or `seed` solves many
    problems at once. The other arguments are those of `minimize`.
    It returns `.x` and `.fun`, and has no derivative.

    >>> def nearest(centre):
    ...     return search(lambda x: (x - centre) ** 2, bounds=(-1, 1), budget=200).x
    >>> jax.vmap(nearest)(jnp.array([0.5, 3.0])).round(4).tolist()
    [0.5, 1.0]
    """
    if isinstance(fun, Measured):
        raise TypeError("search needs a function that JAX can trace; give jd.blackbox or jd.noisy to jd.minimize")
    _checks.function("fun", fun)
    budget = _checks.count("budget", budget, at_least=1)
    space, form = make_space(x0, bounds)
    objective = trace(fun, check_args(args), space, form)
    on_cpu = host.device_of((x0, args)).platform == "cpu"
    return _search(objective, space, noise.seed_words(0 if seed is None else seed), form, budget, on_cpu)


@functools.partial(bounded_jit, static_argnums=(3, 4, 5))
def _search(objective: Frozen, space: Space, seed: jax.Array, form: Form, budget: int, on_cpu: bool) -> Found:
    objective, space = refusing_derivative(_NO_DERIVATIVE, (objective, space))
    # Many problems at once fill an accelerator, so each is as narrow as on a CPU.
    moves, refiners = choose_moves(profile_of(objective), space.size, budget / 2, on_cpu=True)
    refiner, best = refiners[0], Found(space.start, jnp.array(jnp.inf, space.dtype))
    if budget < refiner.evaluations:
        raise ValueError(f"budget must be at least {refiner.evaluations} for a function without a gradient")

    def run(move: Move, stage: Any, best: Found, local: Any, turns: Any) -> tuple[Found, jax.Array]:
        stream = noise.Draw(noise.START_KEYS, 2).once(seed, stage, 0)
        orders = Orders(stream, jnp.asarray(turns, np.int32), jnp.array(-jnp.inf, space.dtype), best.fun)
        now = evaluator.begin(move, space, stream, jnp.where(local, best.x, space.start), jnp.asarray(local))
        now = evaluator.advance(move, objective, space, now._replace(state=move.without_log(now.state)), orders, on_cpu)
        return select(now.value <= best.fun, Found(now.x, now.value), best), now.turn

    left = budget
    for stage, move in enumerate(move for move in moves if move is not refiner):
        turns = int(_SHARES[stage] * budget) // move.evaluations
        if turns >= _LEAST_TURNS:
            best, left = run(move, stage, best, False, turns)[0], left - turns * move.evaluations

    # A descent from the best point so far, a search of its own, and the final descent, by one compiled loop.
    turns = left // refiner.evaluations
    descent = min(turns // 4, 1000 + 10 * space.size)

    def phase(index: jax.Array, carry: tuple) -> tuple:
        best, left = carry
        allowed = jnp.where(index == 0, descent * (best.fun < jnp.inf), left - descent * (index == 1))
        best, taken = run(refiner, 2 + index, best, index != 1, allowed)
        return best, left - taken

    best = lax.fori_loop(0, 3, phase, (best, jnp.int32(turns)))[0]
    return Found(form.unflatten(best.x[:, 0]), best.fun)
