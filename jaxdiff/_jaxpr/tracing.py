"""Tracing a function as it is now, and keeping a bounded number of compiled programs."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import config, dtypes
from jax.extend.core import get_opaque_trace_state

from jaxdiff._trees import flatten_exactly

# For each of our jitted functions. One of `simulate`'s takes about 7 MB, and on jax 0.10 some hundred of the 65,530
# memory maps that Linux allows a process.
MOST_PROGRAMS = 24
_converting = threading.RLock()


def is_top_level() -> bool:
    """Whether no JAX transformation is under way. The arguments cannot tell: a potential may close over a tracer."""
    here = get_opaque_trace_state()
    with at_top_level():
        return here == get_opaque_trace_state()


def at_top_level() -> Any:
    """A context in which concrete arrays are computed at once, whatever is being traced around it."""
    return jax.core.eval_context()


def settled_scans() -> Any:
    """A context with the upgrade flag `jax_scan3` off. Its loops have no reverse mode yet, and can lose their carry."""
    return config.scan3(False) if hasattr(config, "scan3") else contextlib.nullcontext()


def trace(function: Callable, *args: Any) -> tuple[Any, Any]:
    """The jaxpr of a call and the shapes of its result, from none of JAX's caches."""
    with converting_afresh():
        return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)


@contextlib.contextmanager
def converting_afresh() -> Iterator[None]:
    """Keep this thread's NumPy arrays out of JAX's cache of conversions.

    While any trace holds an array, JAX reuses its conversion, even after a change in place and in the other precision.
    A new view is unknown to that cache, so we get nothing stale from the user's traces and leave nothing to trip them.
    """
    views: dict[int, tuple] = {}  # with each array itself, so that its id is not reused
    with _converting:
        convert, thread = dtypes.canonicalize_value, threading.get_ident()

        def convert_view(value: Any) -> Any:
            if type(value) is np.ndarray and threading.get_ident() == thread:
                value = views.setdefault(id(value), (value, value.view()))[1]
            return convert(value)

        dtypes.canonicalize_value = convert_view
        try:
            yield
        finally:
            dtypes.canonicalize_value = convert


class bounded_jit:
    """`jax.jit`, which keeps only the programs used last: so many for each of the `methods` that it serves."""

    def __init__(self, function: Callable, static_argnums: Any = (), methods: int = 1, **options: Any) -> None:
        self._static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums

        @functools.lru_cache(maxsize=methods * MOST_PROGRAMS)
        def jitted(key: tuple) -> Any:
            own = functools.wraps(function)(lambda *args: function(*args))  # JAX's caches die with it
            return jax.jit(own, static_argnums=self._static, **options)

        self._jitted = jitted

    def _for(self, args: tuple) -> Any:
        leaves, structure = flatten_exactly([arg for i, arg in enumerate(args) if i not in self._static])
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return self._jitted((structure, shapes, *(args[i] for i in self._static)))

    def __call__(self, *args: Any) -> Any:
        return self._for(args)(*args)

    def lower(self, *args: Any) -> Any:
        return self._for(args).lower(*args)

    def eval_shape(self, *args: Any) -> Any:
        return self._for(args).eval_shape(*args)
