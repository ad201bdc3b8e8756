"""`minimize` and `search` on functions from other libraries, and on those that differ between the precisions."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from tests import libraries
from tests.oracles import assert_same


@pytest.mark.parametrize("name", libraries.POTENTIALS)
def test_the_bottom_is_found_by_descents(name):
    potential = libraries.POTENTIALS[name]
    lowest = float(potential(jnp.asarray(libraries.BOTTOM)))
    result = jd.minimize(potential, bounds=libraries.BOUNDS, target=lowest + 1e-6, maxfev=1000)
    assert result.success
    assert result.njev == result.nfev
    assert_same(result.x, libraries.BOTTOM, 5e-3)
    assert_same(jd.search(potential, bounds=libraries.BOUNDS, budget=100).x, libraries.BOTTOM, 5e-3)


def populations(rates, max_steps=4096):
    def growth(t, y, rates):
        return jnp.array([(rates[0] - rates[1] * y[1]) * y[0], (rates[3] * y[0] - rates[2]) * y[1]])

    options = {"saveat": diffrax.SaveAt(ts=np.linspace(0, 10, 30)), "max_steps": max_steps}
    control = diffrax.PIDController(rtol=1e-6, atol=1e-6)
    term = diffrax.ODETerm(growth)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, 10, 0.1, jnp.ones(2), rates, stepsize_controller=control, **options
    ).ys


def test_a_lotka_volterra_fit_through_diffrax():
    rates = jnp.array([1.5, 1.0, 3.0, 1.0])
    data = np.asarray(populations(rates))
    result = jd.minimize(lambda rates: jnp.sum((populations(rates) - data) ** 2), bounds=[(0.1, 5)] * 4)
    assert result.success
    assert_same(result.x, rates, 1e-4)


def test_a_point_at_which_diffrax_runs_out_of_steps_counts_as_worse(caplog):
    def misfit(rate):
        control, term = diffrax.PIDController(1e-4, 1e-4), diffrax.ODETerm(libraries.decay)
        end = diffrax.diffeqsolve(term, diffrax.Heun(), 0, 1, 0.1, 1.0, rate, stepsize_controller=control, max_steps=60)
        return (end.ys[0] - np.exp(-0.7)) ** 2

    assert jd.minimize(misfit, x0=90.0, bounds=(0, 100), target=1e-12).x == pytest.approx(0.7, abs=1e-3)
    assert not caplog.records
    with pytest.raises(Exception, match="maximum number of solver steps"):
        misfit(jnp.array(90.0))


def test_a_function_that_refuses_some_points_is_minimised_over_the_rest_and_one_that_refuses_all_raises():
    def potential(x, limit):
        return jnp.sum((eqx.error_if(x, x > limit, "x is too high") - 2) ** 2)

    assert jd.minimize(potential, bounds=(0, 3), args=(1.0,), maxfev=300).x == pytest.approx(1, abs=0.01)
    with pytest.raises(Exception, match=r"(?s)x is too high.*throw=False"):
        jd.minimize(potential, bounds=(0, 3), args=(-1.0,))


def test_a_callback_that_fails_keeps_the_best_so_far():
    calls = []

    def fragile(x):
        calls.append(x)
        return np.cosh(x - 1) / (len(calls) < 30 or 1 // 0)

    with pytest.raises(Exception, match="division or modulo by zero") as caught:
        jd.minimize(lambda x: jax.pure_callback(fragile, x, x, vmap_method="expand_dims"), bounds=(-3, 3))
    assert caught.value.result.fun == pytest.approx(np.cosh(caught.value.result.x - 1))


KERNEL = jnp.array([[[0.5, 0.5]]], np.float32)
SINGLE = {
    "callback": lambda x: jax.pure_callback(
        lambda x: np.sum((x - 1) ** 2), jax.ShapeDtypeStruct((), np.float32), x, vmap_method="sequential"
    ),
    "convolution": lambda x: jnp.sum(jax.lax.conv((x - 1)[None, None], KERNEL, (1,), "SAME") ** 2),
    "carry": lambda x: jax.lax.scan(lambda total, y: (total + (y - 1) ** 2, None), jnp.float32(0), x)[0],
}


@pytest.mark.parametrize("function", SINGLE.values(), ids=SINGLE)
def test_a_function_written_for_float32_runs(function):
    result = jd.minimize(function, bounds=[(-3, 3)] * 2, target=1e-9)
    assert result.x.dtype == np.float64
    assert_same(result.x, np.ones(2), 1e-3)


@pytest.mark.parametrize(
    "draw",
    [jax.random.normal, jax.random.exponential, lambda key, shape: jax.random.randint(key, shape, 0, 4)],
    ids=["normal", "exponential", "randint"],
)
def test_numbers_drawn_from_a_fixed_key_are_those_of_the_users_own_call(draw):
    def misfit(x):
        return jnp.mean((x - draw(jax.random.key(0), (10,))) ** 2)

    mean = float(draw(jax.random.key(0), (10,)).mean())
    result = jd.minimize(misfit, bounds=(-3, 3), maxfev=200)
    assert (result.x, result.fun) == pytest.approx((mean, float(misfit(mean))), abs=1e-3)
    assert jd.exact.gibbs(misfit, 0.1, (-4, 6)).mean() == pytest.approx(mean, abs=1e-4)
    measured = jd.noisy(lambda x, key: misfit(x) + 1e-4 * jax.random.normal(key))
    assert jd.minimize(measured, bounds=(-3, 3), maxfev=300).x == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize(
    ("function", "bounds", "lowest"),
    [
        (lambda x: jnp.sin(jnp.exp(x)) + jnp.cos(jnp.exp(x)), (0, 40), -(2**0.5)),
        (lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2, (0, 1e18), 1),
        (lambda x: -jnp.cos(x) - jnp.arccos(jnp.cos(x)) ** 2 / 9, (-1, 1), -1),
    ],
)
def test_the_value_is_the_plain_functions(function, bounds, lowest, float64):
    result = jd.minimize(function, bounds=bounds, maxfev=20_000)
    assert result.fun == pytest.approx(lowest, abs=1e-6)
    assert result.fun == pytest.approx(float(function(result.x)), rel=1e-15)
