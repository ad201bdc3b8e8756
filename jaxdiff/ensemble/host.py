"""What a direct call has to work with: the device, its memory, and threads."""

import contextlib
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdiff._trees import is_traced
from jaxdiff.ensemble.layout import cpu_cores

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def device_of(tree: Any) -> Any:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed:
            return next(iter(leaf.sharding.addressable_devices))
    default = jax.config.jax_default_device
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


@functools.cache
def memory_of(device: Any) -> float:
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit", np.inf)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else np.inf
    container = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
    return min(physical, np.inf if container == "max" else int(container))


@contextlib.contextmanager
def threads(tasks: int) -> Iterator[ThreadPoolExecutor | None]:
    """XLA runs one thread's calls in turn, and those of several threads side by side."""
    if tasks == 1:
        yield None
        return
    pool = ThreadPoolExecutor(min(tasks, cpu_cores()), thread_name_prefix="jaxdiff")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
