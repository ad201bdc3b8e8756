"""`minimize`: one call that finds the global minimum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff._jaxpr.tracing import is_top_level
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree
from jaxdiff.minimizer import compiled
from jaxdiff.minimizer.measured.functions import Measured
from jaxdiff.minimizer.measured.solve import solve as solve_measured
from jaxdiff.minimizer.porting import explains_scipy_calls
from jaxdiff.minimizer.request import check_request
from jaxdiff.minimizer.result import Result


@explains_scipy_calls
def minimize(
    fun: Callable,
    *,
    x0: PyTree = None,
    bounds: Any = None,
    args: tuple = (),
    method: Any = "auto",
    seed: Any = None,
    target: float | None = None,
    maxfev: float | None = None,
    timeout: float | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
    dtype: Any = np.float64,
) -> Result:
    """Search for the global minimum of `fun(x, *args)`, and polish it to the last digits.

    Without a `target`, `maxfev` or `timeout` it decides by itself when to stop. Ctrl-C returns the best so far.

    Args:
        fun: written with `jax.numpy`; or `jd.blackbox(fun)` or `jd.noisy(measure)`.
        x0: one point, of any pytree shape. It or `bounds` is needed. Where a side is open, it sets the scale.
        bounds: a (lower, upper) pair for each coordinate, with None for an open side; a `scipy.optimize.Bounds`; or
            `jd.reflecting(lower, upper)` or `jd.periodic(lower, upper)`, which also bound matrices and pytrees.
        args: data for `fun`. New data of the same shape does not recompile.
        method: "auto", or a stepper such as `jd.simulated_annealing(fun, ...)`.
        seed: an int, a JAX key or a NumPy generator; 0 if left out.
        target: search until a value is no higher than this.
        maxfev: search for this many evaluations at most; one with its gradient counts once.
        timeout: search for this many seconds, compilation included.
        callback: gets the result so far after each round, and stops the search by returning True.
            Raising StopIteration does the same.
        progress: whether to show a bar. By default one appears on a terminal or in a notebook after two seconds.
        dtype: float64 or float32, whatever JAX's own setting.

    >>> import jaxdiff as jd
    >>> result = jd.minimize(lambda x: x**4 / 4 + x**3 / 3 - x**2, x0=1.0)
    >>> [(round(float(minimum.x), 6), round(minimum.fun, 6)) for minimum in result.minima]
    [(-2.0, -2.666667), (1.0, -0.416667)]
    """
    if not is_top_level():
        raise TypeError("minimize runs on the host, so it cannot be traced; under jit or vmap use jd.search")
    request = check_request(fun, x0, bounds, args, method, seed, target, maxfev, timeout, callback, progress, dtype)
    with own_settings():
        return solve_measured(request, fun) if isinstance(fun, Measured) else compiled.solve(request)
