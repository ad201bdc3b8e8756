"""The settings of JAX under which our own code runs, whatever the user has chosen for theirs."""

import contextlib
from collections.abc import Iterator

import jax

from jaxdiff._jaxpr.tracing import settled_scans


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Our code broadcasts, mixes counts with floats, and uses NaN and inf as marks. Each thread needs its own."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        settled_scans(),
    ):
        yield


def full_precision() -> contextlib.AbstractContextManager:
    """A context for tracing, in which a GPU keeps all the digits of matrix products, unless the user has chosen."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")
