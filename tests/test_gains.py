import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

import jaxdiff as jd
from jaxdiff import gains, mobility, schedules
from tests.strictness import strict_settings

TIMES = np.array([0, 1, 10, 1000, 60000])
REFERENCE = {
    1.1: ([41.968235, 2.493528, 1.342106, 0.608325, 0.393228], 26164.781776),
    math.e: ([4, 2.328527, 1.334599, 0.608306, 0.393228], 26163.261325),
    10: ([1.737178, 1.627470, 1.254761, 0.608051, 0.393226], 26157.260136),
}
GAINS = {
    "constant": gains.constant(0.7),
    "harmonic": gains.power_law(1, 1),
    "slow": gains.power_law(3, 0.5, 100),
    "summable": gains.power_law(2, 1.5),
    "self-annealing": gains.self_annealing(2, 1.1, noise_scale=0.5),
    "accelerated": gains.accelerated(1.01),
    "the user's": gains.as_gain(lambda t: 1 / jnp.log(t + 2)),
}


@pytest.mark.parametrize("c1", REFERENCE)
@pytest.mark.parametrize("double", [False, True])
def test_closed_form_and_ode_give_the_reference_values(c1, double):
    values, clock = REFERENCE[c1]
    with jax.enable_x64(double):
        gain = gains.self_annealing(2, c1)
        solved = gains.solve(lambda s: 2 / jnp.sqrt(jnp.log(s + c1)), TIMES)
        for alpha, s in ((gain(TIMES), gain.integral(TIMES)), solved):
            np.testing.assert_allclose(alpha, values, rtol=2e-6 if double else 1e-5)
            np.testing.assert_allclose(s[-1], clock, rtol=1e-9 if double else 1e-5)


@pytest.mark.parametrize("c1", [1.001, 1.1, 3, 1e4])
def test_self_annealing_is_the_lambert_form(c1, float64):
    t = np.geomspace(1e-3, 1e30, 200)
    w = special.lambertw((9 * t + c1 * (math.log(c1) - 1)) / math.e).real
    np.testing.assert_allclose(gains.self_annealing(3, c1)(t), 9 / (1 + w), rtol=1e-11)
    with jax.enable_x64(False):
        np.testing.assert_allclose(gains.self_annealing(3, c1)(t), 9 / (1 + w), rtol=1e-5)


@given(st.floats(0.1, 10), st.floats(1.01, 100))
def test_gain_falls_and_keeps_within_the_papers_bounds(gamma, c1):
    with jax.enable_x64(True):
        t, gain = np.append(0, np.geomspace(1e-3, 1e9, 60)), gains.self_annealing(gamma, c1)
        alpha, (lower, upper) = np.asarray(gain(t)), np.asarray(gain.bounds(t))
    start = gamma**2 / math.log(c1)
    ell = np.log(start * t + c1) - math.log(c1)
    np.testing.assert_allclose(lower, gamma**2 * start / (start * ell + gamma**2), rtol=1e-9)
    np.testing.assert_allclose(upper**2, gamma**2 * start**2 / (2 * start * ell + gamma**2), rtol=1e-9)
    assert np.all((lower <= alpha * (1 + 1e-12)) & (alpha <= upper * (1 + 1e-12)))
    assert np.all(np.diff(alpha) < 0)


@pytest.mark.parametrize("gain", GAINS.values(), ids=GAINS)
def test_integral_inverse_and_derivative_agree(gain, float64):
    t, compiled = np.array([0, 0.01, 3, 500]), jax.jit(gain.__call__)
    by_quadrature = [integrate.quad(compiled, 0, end, limit=200, epsabs=0)[0] for end in t]
    np.testing.assert_allclose(jax.jit(gain.integral)(t), by_quadrature, rtol=1e-7)
    np.testing.assert_allclose(jax.jit(gain.time_at)(np.array(by_quadrature)), t, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(jax.jit(jax.grad(gain.integral))(3.0), gain(3.0), rtol=1e-7)


def pulses(t, height=1.0):
    assert (t.shape, t.dtype.kind) == ((), "f")
    return jnp.where(t % 100 < 5, height, 0.01)


def pulsed_clock(t):
    return 0.01 * t + 0.99 * (5 * (t // 100) + np.minimum(t % 100, 5))


ROUGH = {
    "pulses": (pulses, pulsed_clock),
    "waves": (lambda t: 1 + 0.9 * jnp.sin(3 * t), lambda t: t + 0.3 * (1 - np.cos(3 * t))),
    "one late burst": (
        lambda t: jnp.where(abs(t - 1234) < 2, 50, 0.1),
        lambda t: 0.1 * t + 49.9 * np.clip(t - 1232, 0, 4),
    ),
}


@pytest.mark.parametrize(("name", "double"), [*((name, False) for name in ROUGH), ("pulses", True)])
def test_gains_that_jump_or_oscillate(name, double):
    function, clock = ROUGH[name]
    gain, t = gains.as_gain(function), np.array([2000, 0, 3, 5, 102.5, 1233, 1999.5, 30_003])
    with jax.enable_x64(double):
        for integral in (jax.jit(gain.integral), jax.jit(jax.vmap(gain.integral))):
            np.testing.assert_allclose(integral(t), clock(t), rtol=1e-9 if double else 1e-4)
        # Where the gain is small, round-off in the clock means a long time.
        times = np.asarray(jax.jit(gain.time_at)(clock(t)), float)
        np.testing.assert_allclose(clock(times), clock(t), rtol=1e-8 if double else 1e-4)


def test_jumps_too_many_to_find_are_averaged():
    integral = jax.jit(gains.as_gain(pulses).integral)
    error = np.sqrt(0.05 / 100_000) / 0.0595  # of as many random samples
    for t in (1e5, 819_200.0, 3e6):
        assert integral(t) == pytest.approx(pulsed_clock(t), rel=3 * error)


def test_a_direct_integral_sees_the_present_and_compiles_nothing_for_it(compilations):
    assert gains.as_gain(pulses).integral(2000) == pytest.approx(119, rel=1e-5)
    compilations.clear()
    assert gains.as_gain(lambda t: pulses(t, 2.0)).integral(1000) == pytest.approx(109.5, rel=1e-5)
    assert compilations == []


def test_a_gain_that_jumps_has_derivatives():
    def clock(height, t):
        return gains.as_gain(lambda t: pulses(t, height)).integral(t)

    slopes = jax.jit(jax.vmap(jax.grad(clock, (0, 1))))(jnp.array([1.0, 3.0]), jnp.array([2050.0, 1002.0]))
    np.testing.assert_allclose(slopes, [[105, 52], [0.01, 3]], rtol=1e-4)
    assert jax.grad(gains.as_gain(pulses).time_at)(62.0) == pytest.approx(1)


def test_a_gain_is_not_asked_about_later_times():
    def clock(scale):
        return gains.as_gain(lambda t: jnp.sqrt(scale * (100 - t))).integral(99.0)

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(clock))(1.0), [666, 333], rtol=1e-5)


def test_a_clock_that_stands_still_is_inverted_at_its_first_time():
    gain = gains.as_gain(lambda t: jnp.where(t % 10 < 2, 1.0, 0.0))
    np.testing.assert_allclose(gain.time_at(np.array([1, 2.001, 5])), [1, 10.001, 21], rtol=1e-5)


def test_simulate_anneals_by_the_clock_of_a_gain_that_jumps():
    stepper = jd.gain_diffusion(lambda x: 0 * x, 0.5, pulses, gains.annealing_noise(pulses, 1.0, 2.0))
    by_hand = jd.gain_diffusion(lambda x: 0 * x, 0.5, pulses, lambda t: (pulses(t) * jnp.log(clock(t) + 2)) ** -0.5)

    def clock(t):
        return 0.01 * t + 0.99 * (5 * (t // 100) + jnp.minimum(t % 100, 5))

    found, expected = (jd.simulate(each, jnp.zeros(8), 4000, seed=1).positions for each in (stepper, by_hand))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_gains_run_under_strict_settings():
    def values():
        t, user = np.arange(2, 8).reshape(2, 3), gains.as_gain(lambda t: jnp.where(t < 2, 1.0, 0.5))
        methods = [
            getattr(gain, name) for gain in [*list(GAINS.values())[:-1], user] for name in ("__call__", "integral")
        ]
        methods += [GAINS["slow"].time_at, GAINS["self-annealing"].bounds, gains.annealing_width(user, 2, 10)]
        slopes = [jax.grad(GAINS["self-annealing"])(3.0), jax.grad(user.integral)(3.0)]
        return [method(t) for method in methods], slopes, user.time_at(t), gains.solve(lambda s: 1 + 0 * s, t)

    with strict_settings():
        found = values()
    jax.tree.map(np.testing.assert_allclose, found, values())


def test_mobilities_run_under_strict_settings():
    def values():
        positions = {"a": np.arange(4), "b": np.eye(4, 2)}
        kinds = mobility.inverse_gradient(1), mobility.flattening(1, 0), mobility.tabulated(0, 1, [1, 2], periodic=True)
        return [kind.at(lambda x: x**2, 1) for kind in kinds], mobility.covariance(positions)

    with strict_settings():
        found = values()
    jax.tree.map(np.testing.assert_allclose, found, values())


def test_a_summable_gain_never_gets_there():
    assert gains.power_law(2, 1.5).time_at(4.1) == np.inf
    assert gains.as_gain(lambda t: 2 * (t + 1) ** -1.5).time_at(1e9) == np.inf


def test_corollary_clock_is_the_exponential_integral(float64):
    def primitive(t):
        u = math.log(t + math.e) + math.e
        return (t + math.e) * math.log(u) - math.exp(-math.e) * special.expi(u)

    clock = float(gains.accelerated(math.e).integral(1000))
    assert clock == pytest.approx(primitive(1000) - primitive(0), rel=1e-10)
    assert clock == pytest.approx(2149.8, abs=0.05)


@pytest.mark.parametrize("gain", GAINS.values(), ids=GAINS)
def test_noise_and_width_give_the_annealing_temperature(gain):
    @jax.jit
    def temperatures(t):
        beta, width = gains.annealing_noise(gain, 2, 10)(t), gains.annealing_width(gain, 2, 10, 0.3)(t)
        return 2 / jnp.log(gain.integral(t) + 10), gain(t) * beta**2 / 2, gain(t) * 0.3**2 / (4 * width**2)

    wanted, *found = temperatures(jnp.array([0.0, 5, 1e4]))
    np.testing.assert_allclose(found, [wanted, wanted], rtol=1e-5)


def test_solve_takes_any_law_and_any_order_of_times(float64):
    times = np.array([7.0, 0, 2, 7])
    gain, clock = gains.solve(lambda s: (1 + s) ** -0.5, times)
    np.testing.assert_allclose(clock, np.sqrt(1 + 2 * times) - 1, rtol=1e-9)
    np.testing.assert_allclose(gain, (1 + 2 * times) ** -0.5, rtol=1e-9)


def test_gain_is_differentiable_in_its_numbers(float64):
    def closed(gamma):
        return gains.self_annealing(gamma, 3.0)(50.0)

    def solved(gamma):
        return gains.solve(lambda s: gamma / jnp.sqrt(jnp.log(s + 3)), jnp.array([50.0]))[0][0]

    slope = (closed(2 + 1e-6) - closed(2 - 1e-6)) / 2e-6
    np.testing.assert_allclose([jax.grad(closed)(2.0), jax.grad(solved)(2.0)], slope, rtol=1e-6)


def test_schedules_follow_their_formulas():
    n = np.array([0, 10, 2**30])
    np.testing.assert_allclose(schedules.logarithmic(3)(n), 3 / np.log(n + np.e), rtol=1e-6)
    slow = 3 * np.log(np.log(5) + 5) / np.log(np.log(n / 2 + 5) + 5)
    np.testing.assert_allclose(schedules.iterated_log(3, c1=5, rate=0.5)(n), slow, rtol=1e-6)
    step = schedules.geometric(50, 0.01)
    np.testing.assert_allclose(step(n), 50 * np.exp(-0.01 * n), rtol=1e-6)
    coupled = [1 / np.log(np.e + 1 / 50), 1 / np.log(np.e + np.exp(0.1) / 50), 0]
    np.testing.assert_allclose(schedules.step_coupled(step, 2)(n), coupled, rtol=1e-6)
    assert schedules.step_coupled(optax.constant_schedule(0.1), 2)(3) == schedules.step_coupled(0.1, 2)(3)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: gains.self_annealing(2, 1), "c1"),
        (lambda: gains.self_annealing(-2, 2), "gamma"),
        (lambda: gains.self_annealing(2, 2, 0), "noise_scale"),
        (lambda: gains.accelerated(0.5), "c1"),
        (lambda: gains.power_law(1, 1, 0), "offset"),
        (lambda: gains.constant(np.nan), "value"),
        (lambda: gains.constant("1"), "value"),
        (lambda: gains.solve(jnp.cos, [-1.0]), "times"),
        (lambda: gains.annealing_noise(schedules.geometric(1, 1), 2, 2), "gain.*schedule"),
        (lambda: schedules.logarithmic(-1), "start"),
        (lambda: schedules.step_coupled(jd.gains.constant(1), 1), "step_size.*jd.gains"),
    ],
)
def test_mistakes_name_the_argument(make, name):
    with pytest.raises((ValueError, TypeError), match=name):
        make()
