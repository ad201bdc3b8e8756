"""Errors that lead from a call written for SciPy to the right one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_EFFORT = "give maxfev or timeout, or leave it to stop by itself"
_CURES = {
    **dict.fromkeys(
        ("maxfun", "budget"), "write maxfev, which is spent in full; without it the search stops by itself"
    ),
    **dict.fromkeys(("maxiter", "niter", "options"), _EFFORT),
    **dict.fromkeys(("tol", "atol"), "leave it out: the answer is polished to the last digits, unless a target is met"),
    **dict.fromkeys(
        ("initial_temp", "restart_temp_ratio", "visit", "accept", "T", "stepsize", "popsize", "strategy"),
        "leave it out: the search tunes itself",
    ),
    **dict.fromkeys(("minimizer_kwargs", "no_local_search", "polish"), "leave it out: the local search is built in"),
    "rng": "write seed",
    "func": "give the function first, without a name",
    "disp": "write progress",
    "jac": "leave it out: JAX takes the gradient, and a jd.blackbox needs none",
    "constraints": "only bounds are supported; return inf, or add a penalty, where a constraint is broken",
    "vectorized": "write jd.blackbox(fun, vectorized=True)",
    "noisy": "write jd.blackbox(fun, noisy=True)",
}


def explains_scipy_calls(minimize: Callable[P, T]) -> Callable[P, T]:
    """Name all the faults of a call at once, each with its cure. Others are left to Python."""

    @functools.wraps(minimize)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        faults = [f"{name}: {_CURES[name]}" for name in options if name in _CURES]
        if len(args) > 1:
            faults.insert(0, "only fun goes by position: write jd.minimize(fun, bounds=..., x0=..., args=...)")
        if faults:
            raise TypeError("\n- ".join(["jd.minimize does not take these arguments:", *faults]))
        return minimize(*args, **options)

    return checked


def check_callback(callback: Callable) -> Callable[[Any], bool]:
    """The callback as a function that tells whether to stop. As in SciPy, it may say so by raising StopIteration."""
    try:
        inspect.signature(callback).bind("result")
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        raise TypeError(
            f"callback is called as callback(result), but its signature is {inspect.signature(callback)}; "
            "read the best point and its value from result.x and result.fun"
        ) from None

    def wants_to_stop(result: Any) -> bool:
        try:
            return bool(callback(result))
        except StopIteration:
            return True

    return wants_to_stop
