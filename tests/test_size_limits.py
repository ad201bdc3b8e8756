"""What cannot fit in memory is refused before it is allocated."""

import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import jaxdiff as jd

LONG = 10**7


def zeros(*shape):
    """They take no memory."""
    return np.broadcast_to(0.0, shape)


def total(x):
    return x.sum()


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < LONG


@pytest.fixture(scope="module")
def places():
    return [
        {"x0": zeros(LONG)},
        {"x0": {"a": zeros(1000, 5000), "b": zeros(LONG // 2)}, "bounds": (0, 1)},
        {"bounds": [(0, 1)] * LONG},
        {"bounds": zeros(LONG, 2)},
        {"bounds": scipy.optimize.Bounds(zeros(LONG), 1)},
        {"bounds": jd.reflecting(zeros(LONG), 1)},
    ]


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda **place: jd.minimize(total, **place), "5,000,000:"),
        (lambda **place: jd.search(total, budget=100, **place), "5,000,000:"),
        (lambda **place: jd.minimize(jd.blackbox(total), **place), "5,000:"),
        (jd.AskTell, "5,000:"),
    ],
    ids=["minimize", "search", "blackbox", "AskTell"],
)
def test_a_search_of_too_many_coordinates(call, limit, places, little_memory):
    for place in places:
        with pytest.raises(ValueError, match=f"10,000,000 coordinates.*at most {limit}"):
            call(**place)


@pytest.mark.parametrize("positions", [zeros(3, 200_000), zeros(3, 400, 500), (zeros(3, 100_000),) * 2])
def test_a_covariance_of_too_many_coordinates(positions, little_memory):
    with pytest.raises(ValueError, match=r"200,000 coordinates.*at most 20,000"):
        jd.mobility.covariance(positions)
