import contextlib

import jax


@contextlib.contextmanager
def strict_settings():
    """Those that users turn on to find mistakes in their own code."""
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.debug_infs(True),
    ):
        yield
