"""`minimize` and `search` find known minima. Their handling of hard inputs is in test_minimize_inputs.py."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxdiff as jd
from jaxdiff.potentials import lennard_jones, quartic, rastrigin


def test_it_lists_both_wells_of_the_quartic_to_the_last_digits():
    result = jd.minimize(quartic, x0=1.0)
    assert result.success
    assert result.status == jd.Status.CONVERGED
    np.testing.assert_allclose([(m.x, m.fun) for m in result.minima], [(-2, -8 / 3), (1, -5 / 12)], rtol=1e-12)
    assert min(m.hits for m in result.minima) > 10
    assert isinstance(result.x, np.ndarray)
    assert result.x.dtype == np.float64
    assert not jax.enable_x64.value
    assert len(pickle.loads(pickle.dumps(jd.minimize(quartic, x0=1.0))).minima) == 2


def test_rastrigin_is_solved_separable_and_rotated():
    random = np.random.default_rng(0)
    shift, rotation = random.uniform(-3, 3, 8), np.linalg.qr(random.normal(size=(8, 8)))[0]
    for matrix in (np.eye(8), rotation):
        result = jd.minimize(lambda x, A: rastrigin(A @ (x - shift)), bounds=[(-5, 5)] * 8, args=(matrix,))
        np.testing.assert_allclose(result.x, shift, atol=1e-10)


def test_rotations_of_a_cluster_do_not_crowd_out_its_other_shapes():
    result = jd.minimize(lennard_jones, bounds=[(-1.5, 1.5)] * 27, maxfev=200_000)
    assert result.fun == pytest.approx(-24.113360, abs=1e-6)  # Wales and Doye (1997)
    assert len(result.minima) >= 10
    assert np.diff([m.fun for m in result.minima[:10]]).min() > 1e-6


def test_equal_minima_in_different_places_are_all_listed():
    result = jd.minimize(lambda p: (p[0] ** 2 + p[1] - 11) ** 2 + (p[0] + p[1] ** 2 - 7) ** 2, bounds=[(-5, 5)] * 2)
    places = sorted(m.x[0] for m in result.minima)
    np.testing.assert_allclose(places, [-3.779310, -2.805118, 3, 3.584428], atol=1e-6)


def test_an_ill_conditioned_fit_from_a_far_start_matches_a_local_fit_from_the_truth():
    t, truth = np.arange(50.0, 130, 5), [0.005, 6000, 350]

    def model(xp, b):
        return b[0] * xp.exp(b[1] / (t + b[2]))

    data = model(np, truth) + np.random.default_rng(0).normal(size=len(t))
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    fit = scipy.optimize.least_squares(lambda b: model(np, b) - data, truth, "cs", method="lm", x_scale="jac", **tight)
    result = jd.minimize(lambda b: jnp.sum((model(jnp, b) - data) ** 2), x0=[2, 4e5, 2.5e4])
    np.testing.assert_allclose(result.x, fit.x, rtol=1e-6)


def test_descents_that_stall_in_a_narrow_valley_are_not_listed_as_minima():
    design = np.vander(np.linspace(0, 20, 40), 6)
    data = design.sum(axis=1) + np.random.default_rng(0).normal(size=40)
    result = jd.minimize(lambda b: jnp.sum((design @ b - data) ** 2), x0=np.zeros(6))
    np.testing.assert_allclose(result.x, np.linalg.lstsq(design, data)[0], rtol=1e-5)
    assert len(result.minima) == 1


def test_a_pytree_with_kinks_and_steps():
    def fun(p):
        return jnp.max(abs(p["matrix"] - 0.3)) + jnp.floor(abs(p["level"] - 7))

    bounds = jd.reflecting({"matrix": np.zeros((2, 2)), "level": -20}, {"matrix": 1, "level": 20})
    result = jd.minimize(fun, bounds=bounds, maxfev=300_000)
    np.testing.assert_allclose(result.x["matrix"], np.full((2, 2), 0.3), atol=1e-9)
    assert abs(result.x["level"] - 7) < 1


def test_a_function_with_no_derivative_is_searched_without_one():
    def fun(x):
        return jax.pure_callback(lambda x: abs(x - 1), x, x, vmap_method="expand_dims").sum()

    result = jd.minimize(fun, x0=[5.0, -3.0], target=1e-5)
    assert result.success
    assert result.njev == 0


def test_a_well_across_a_periodic_face_is_one_minimum():
    result = jd.minimize(lambda x: -jnp.cos(x - 0.1), bounds=jd.periodic(0, 2 * np.pi))
    assert [float(m.x) for m in result.minima] == [pytest.approx(0.1, abs=1e-9)]


def test_many_dimensions():
    weights = np.linspace(1, 100, 1000)
    result = jd.minimize(lambda x: jnp.sum(weights * (x - 1) ** 2), x0=np.zeros(1000), maxfev=4000)
    np.testing.assert_allclose(result.x, 1, atol=1e-9)


@pytest.mark.parametrize("kind", ["annealing", "spsa"])
def test_a_stepper_as_the_method_leaves_the_local_well(kind):
    def measure(x, key):
        return quartic(x) + jax.random.normal(key)

    annealing = kind == "annealing"
    method = jd.simulated_annealing(quartic, 0.1, 2, 10) if annealing else jd.spsa(measure, 0.1, 1.0, 0.2, max_move=1)
    result = jd.minimize(quartic, x0=1.0, method=method, target=-2.6)
    assert result.success
    assert (result.njev > 0) == annealing


def test_a_stepper_too_cold_to_leave_the_local_well_stays_there():
    result = jd.minimize(quartic, x0=1.0, method=jd.simulated_annealing(quartic, 0.1, 0.01, 10), maxfev=10**6)
    assert result.x == pytest.approx(1)


def test_it_uses_every_device():
    program = """
import jax, jaxdiff as jd
from jaxdiff.minimizer import searcher
used, run = set(), searcher.Searcher.run
def spy(self, *args):
    run(self, *args)
    used.update(self.progress.x.devices())
searcher.Searcher.run = spy
jd.minimize(jd.potentials.quartic, x0=1.0, callback=lambda result: True)
print(len(used))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == "2"


def test_search_solves_many_fits_in_one_vmap():
    t, random = np.linspace(0, 6, 30, dtype=np.float32), np.random.default_rng(0)
    truth = random.uniform([0.5, 1], [2, 9], (200, 2)).astype(np.float32)

    def fit(data, highest):
        def misfit(p, data):
            return jnp.sum((p[0] * jnp.sin(p[1] * t) - data) ** 2)

        return jd.search(misfit, bounds=[(0, 3), (0, highest)], args=(data,), budget=4000)

    found = jax.jit(jax.vmap(fit))(truth[:, :1] * np.sin(truth[:, 1:] * t), np.full(200, 10.0))
    assert found.x.dtype == found.fun.dtype == np.float32
    assert np.mean(abs(found.x - truth).max(axis=1) < 1e-4) >= 0.99


def test_search_keeps_to_its_budget_and_its_bounds():
    seen = []

    def fun(x):
        jax.debug.callback(seen.append, x)
        return jnp.sum((x - 2) ** 2)

    found = jd.search(fun, x0=[0, 0], bounds=(-1, 1), budget=20)
    jax.effects_barrier()
    assert found.x.tolist() == [1, 1]
    assert 0 < len(seen) <= 20
    assert np.abs(seen).max() <= 1


def test_search_has_no_derivative_but_the_lowest_value_has():
    def fun(x, centre):
        return (x - centre) ** 2

    def lowest(centre, hold=jax.lax.stop_gradient):
        return fun(jd.search(fun, bounds=(-1, 1), args=(hold(centre),), budget=20).x, centre)

    assert jax.grad(lowest)(3.0) == 4
    with pytest.raises(TypeError, match="stop_gradient"):
        jax.jacfwd(lowest)(3.0, jnp.asarray)


def test_search_refuses_a_blackbox():
    with pytest.raises(TypeError, match=r"jd\.minimize"):
        jd.search(jd.blackbox(np.sum), x0=[1.0], budget=100)


def test_minimize_under_jit_points_to_search():
    with pytest.raises(TypeError, match=r"jd\.search"):
        jax.jit(lambda x: jd.minimize(quartic, x0=x))(1.0)
