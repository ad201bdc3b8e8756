"""How fast a cloud of particles learns its covariance: the usual settings of CMA-ES."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np


class Rates(NamedTuple):
    path: Any
    """How fast the path forgets."""
    push: Any
    """The weight in the path of the mean's latest shift."""
    sigma: Any
    one: Any
    """How fast the covariance learns from the path."""
    many: Any
    """How fast it learns from a generation."""


@functools.cache
def rank_weights(count: int) -> tuple[np.ndarray, np.ndarray]:
    """By rank, those of the better half and those of the worse. Each adds up to 1."""
    weights = np.log((count + 1) / 2) - np.log(np.arange(1, count + 1))
    better, worse = np.maximum(weights, 0), np.maximum(-weights, 0)
    return better / better.sum(), worse / worse.sum()


def learning_rates(xp: Any, size: int, count: int, turns: Any = 1, speed: float = 1) -> Rates:
    """For a generation of so many turns of `count` points, in NumPy or `jax.numpy`."""
    parents = turns / float(np.sum(rank_weights(count)[0] ** 2))  # the effective number behind the mean
    path = (parents + 2) / (size + parents + 5)
    one = speed * 2 / ((size + 1.3) ** 2 + parents)
    many = xp.minimum(1 - one, speed * 2 * (parents - 1.75 + 1 / parents) / ((size + 2) ** 2 + parents))
    damping = 1 + path + 2 * xp.maximum(xp.sqrt((parents - 1) / (size + 1)) - 1, 0)
    return Rates(path, xp.sqrt(path * (2 - path) * parents), path / damping, one, many)


def growth(xp: Any, path: Any, rates: Rates) -> Any:
    """The factor on a cloud's width: above 1 if its path is longer than that of a random walk."""
    size = len(path)
    usual_length = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2))
    return xp.exp(xp.minimum(rates.sigma * (xp.linalg.norm(path) / usual_length - 1), 1))
