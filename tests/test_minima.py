"""A descent that stalls on a kink has found no minimum."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd

CENTRE = np.random.default_rng(0).uniform(size=20)


def on_a_plane(x):
    return ((x - CENTRE[: len(x)]) ** 2).sum() + 1000 * abs(x.sum() - 1)


def in_a_ball(x):
    excess = (x**2).sum() - 1
    return ((x - 1 - CENTRE[: len(x)]) ** 2).sum() + 500 * (excess + abs(excess))


def two_wells_on_a_plane(x):
    return 20 * (x[0] ** 2 - 1) ** 2 + x[0] + (x[1:] ** 2).sum() + 100 * abs(x[1:].sum() - 1)


@pytest.mark.parametrize(
    ("fun", "size", "stop"), [(on_a_plane, 20, {}), (on_a_plane, 20, {"target": 5.75}), (in_a_ball, 6, {"maxfev": 3e5})]
)
def test_a_convex_function_has_one(fun, size, stop):
    assert len(jd.minimize(fun, bounds=[(0, 1)] * size, **stop).minima) == 1


@pytest.mark.parametrize(("fun", "size"), [(on_a_plane, 20), (on_a_plane, 5), (in_a_ball, 4)])
def test_a_convex_blackbox_has_one_at_every_moment(fun, size):
    opt = jd.AskTell(bounds=[(0, 1)] * size, maxfev=400 * size)
    while not opt.done:
        opt.tell(list(map(fun, opt.ask())))
        opt = pickle.loads(pickle.dumps(opt)) if opt.nit % 50 == 0 else opt
        assert len(opt.result.minima) == 1


@pytest.mark.parametrize(("wrap", "maxfev"), [(lambda fun: fun, 300_000), (jd.blackbox, 6000)], ids=["jax", "blackbox"])
def test_true_minima_on_a_kink_are_listed(wrap, maxfev):
    result = jd.minimize(wrap(two_wells_on_a_plane), bounds=[(-2, 2)] * 4, maxfev=maxfev)
    np.testing.assert_allclose([minimum.x[0] for minimum in result.minima], [-1, 1], atol=0.05)


def test_a_smooth_blackbox_of_many_dimensions_keeps_its_minima():
    fun = jd.blackbox(lambda x: (x[0] ** 2 - 1) ** 2 + x[0] / 10 + np.sum(x[1:] ** 2))
    result = jd.minimize(fun, x0=np.ones(16), bounds=[(-2, 2)] * 16, maxfev=4000)
    np.testing.assert_allclose([minimum.x[0] for minimum in result.minima], [-1, 1], atol=0.05)


def test_minima_at_the_tips_of_cones_are_listed():
    tips, heights = np.array([[0.0, 0], [1, 1], [-1, 0.5]]), np.array([0, 0.2, 0.4])
    result = jd.minimize(lambda x: jnp.min(abs(x - tips).sum(1) + heights), bounds=[(-2, 2)] * 2, maxfev=100_000)
    np.testing.assert_allclose([minimum.x for minimum in result.minima], tips, atol=1e-6)
