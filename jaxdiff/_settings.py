"""The settings of JAX under which our own code runs, whatever the user has chosen for theirs."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Our code broadcasts, mixes counts with floats, and uses NaN and inf as marks. Each thread needs its own."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield
