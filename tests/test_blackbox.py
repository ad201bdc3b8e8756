import io
import itertools
import math
import pickle
import pickletools
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdiff as jd
from jaxdiff.minimizer.measured import solve

BOX = [(-5, 5)] * 2


def sphere(x):
    return np.sum(x**2)


def rastrigin(x):
    return np.sum((x - 1.3) ** 2 + 10 - 10 * np.cos(2 * np.pi * (x - 1.3)), axis=-1)


def quartic(x):
    return x**4 / 4 + x**3 / 3 - x**2


class Spy:
    def __init__(self, fun, noise=0.0, seed=0):
        self.fun, self.noise, self.random = fun, noise, np.random.default_rng(seed)
        self.points, self.values = [], []

    def __call__(self, x, *args):
        self.points.append(jax.tree.map(np.copy, x))
        with np.errstate(all="ignore"):
            self.values.append(self.fun(x, *args) + self.noise * self.random.normal())
        return self.values[-1]


def minimize(fun, noise=0.0, **options):
    spy = Spy(fun, noise, options.get("seed", 0))
    result = jd.minimize(jd.blackbox(spy, noisy=noise > 0), **options)
    assert result.nfev == len(spy.values)
    assert result.njev == 0
    if not noise and result.fun < np.inf:
        assert result.fun == fun(result.x, *options.get("args", ())) == np.nanmin(spy.values)
    return result, spy


def fake_clock(monkeypatch, spy):
    """An evaluation takes one second."""
    clock = types.SimpleNamespace(perf_counter=lambda: begun + len(spy.values))
    begun = solve.time.perf_counter()
    monkeypatch.setattr(solve, "time", clock)


class TestExact:
    def test_an_ill_conditioned_bowl_takes_little_more_than_its_coefficients(self):
        matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0] * np.logspace(0, 3, 8)[:, None]
        result, _ = minimize(lambda x: sphere(matrix @ (x - 1)), bounds=[(-5, 5)] * 8, target=1e-10)
        assert result.status == jd.Status.TARGET
        assert result.nfev < 4 * 45

    def test_a_curved_valley_in_500(self):
        result, _ = minimize(scipy.optimize.rosen, bounds=[(-2, 3)] * 5, maxfev=500)
        np.testing.assert_allclose(result.x, 1, atol=1e-6)

    def test_kinks_across_the_axes_do_not_stall_it(self):
        matrix = np.random.default_rng(0).normal(size=(5, 5))
        assert minimize(lambda x: abs(matrix @ (x - 1)).sum(), bounds=[(-5, 5)] * 5, target=1e-5, maxfev=700)[0].success

    def test_a_smooth_well_in_50_dimensions_takes_a_few_gradients(self):
        goal = np.linspace(-3, 3, 50)
        result, _ = minimize(lambda x: np.sum(np.hypot(1, x - goal) - 1), bounds=[(-5, 5)] * 50, maxfev=12 * 50)
        np.testing.assert_allclose(result.x, goal, atol=1e-3)

    @pytest.mark.parametrize("size", [2, 6])
    def test_many_wells(self, size):
        assert minimize(rastrigin, bounds=[(-5, 5)] * size, target=1e-8, maxfev=4000)[0].success

    def test_it_stops_by_itself_and_lists_the_minima(self):
        result, _ = minimize(quartic, x0=1.0)
        assert result.status == jd.Status.CONVERGED
        np.testing.assert_allclose([(m.x, m.fun) for m in result.minima], [(-2, -8 / 3), (1, -5 / 12)], atol=1e-2)
        assert result.minima[0].hits > 1

    @pytest.mark.parametrize(
        ("fun", "lowest"),
        [
            (lambda x: np.linalg.norm(x - 1), 1e-7),
            (lambda x: np.sum(np.floor(abs(4 * x - 9))), 0),
            (lambda x: 3.0, 3),
            (lambda x: sphere(x - 0.3) if sphere(x) < 1 else np.inf, 1e-12),
            (lambda x: sphere(x - 1) if x[0] > 0.5 else 1e300, 1e-12),
        ],
        ids=["cone", "steps", "flat", "inf outside a ball", "huge penalty"],
    )
    def test_rough_functions(self, fun, lowest):
        assert minimize(fun, x0=[-4, 4], bounds=BOX, maxfev=600)[0].fun <= lowest

    def test_it_does_not_go_on_for_gains_that_mean_nothing(self):
        result, _ = minimize(lambda x: np.sum(abs(x - 1) ** np.array([1, 4, 8])), bounds=[(-5, 5)] * 3)
        assert result.fun < 1e-8
        assert result.nfev < 4000

    def test_nan_never_wins(self):
        result, _ = minimize(lambda x: np.sqrt(x) + (x - 1) ** 2, x0=-0.5, bounds=(-1, 2), maxfev=200)
        oracle = scipy.optimize.minimize_scalar(lambda x: np.sqrt(x) + (x - 1) ** 2, bounds=(0.3, 1))
        assert result.fun == pytest.approx(oracle.fun)

    def test_a_start_at_the_minimum_stays_best(self):
        assert minimize(np.linalg.norm, x0=[0, 0], bounds=[(-1, 3)] * 2, maxfev=200)[0].fun == 0

    def test_a_minimum_on_walls_is_exactly_there(self):
        fun = lambda x: (x[0] + 1) ** 2 + (x[1] - x[0]) ** 2 + (x[2] - 9 - x[1]) ** 2 / 10  # noqa: E731
        result, _ = minimize(fun, bounds=[(0.1, 0.7), (-5, 5), (-1, 0.3)], maxfev=100)
        assert (result.x[0], result.x[2]) == (0.1, 0.3)
        assert result.x[1] == pytest.approx(-0.7)

    @pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e6), (1e-200, 0), (1e200, 0)])
    def test_the_units_of_fun_do_not_matter(self, factor, offset):
        result, _ = minimize(lambda x: factor * scipy.optimize.rosen(x) + offset, bounds=BOX, maxfev=300)
        np.testing.assert_allclose(result.x, 1, atol=1e-3)

    def test_values_near_overflow(self):
        result, _ = minimize(lambda x: 1e305 * np.sin(99 * x[0]) * np.cos(x[1]), bounds=BOX, maxfev=600)
        assert result.fun < -0.9e305

    def test_each_side_has_its_own_units(self):
        best = np.array([3e-19, 7e29])
        result, _ = minimize(lambda x: sphere(x / best - 1), bounds=[(1e-20, 1e-18), (1e28, 1e30)], maxfev=50)
        np.testing.assert_allclose(result.x, best, rtol=1e-6)

    @pytest.mark.parametrize("side", [(0, np.inf), (None, None), (-1e300, 1e300)])
    def test_open_sides(self, side):
        result, _ = minimize(lambda x: np.log1p(sphere(x - 400)), bounds=[side] * 2, maxfev=400)
        np.testing.assert_allclose(result.x, 400, rtol=1e-6)

    @pytest.mark.parametrize("fun", [lambda x: x[0], lambda x: -sphere(x), lambda x: -np.inf if x[0] > 1 else 0.0])
    def test_a_fall_without_end(self, fun):
        result, _ = minimize(fun, x0=[1.0, 1.0])
        assert (result.status, result.success) == (jd.Status.UNBOUNDED, False)

    def test_a_periodic_box_has_no_walls(self):
        result, spy = minimize(lambda x: -np.cos(x - 6.2), x0=0.3, bounds=jd.periodic(0, 2 * np.pi), maxfev=300)
        assert [minimum.x for minimum in result.minima] == [pytest.approx(6.2)]
        assert 0 <= min(spy.points) <= max(spy.points) <= 2 * np.pi

    def test_pytrees_and_args(self):
        fun = lambda x, goal: sphere(x["w"] - goal) + (x["b"] + 1) ** 2  # noqa: E731
        x0, goal = {"w": np.zeros((2, 2)), "b": 0}, np.array([[1.0, 2], [3, 9]])
        result, _ = minimize(fun, x0=x0, bounds=jd.reflecting(-5, 5), args=(goal,), maxfev=100)
        np.testing.assert_allclose(result.x["w"], [[1, 2], [3, 5]], atol=1e-6)
        assert result.x["b"] == pytest.approx(-1)

    def test_every_form_of_x0_gives_the_same(self):
        frozen = np.array([1.0, 2.0])
        frozen.flags.writeable = False
        runs = [minimize(sphere, x0=x0, maxfev=30)[1].points for x0 in (frozen, [1, 2], (1, 2), jnp.array([1, 2]))]
        np.testing.assert_array_equal(runs, [runs[0]] * 4)
        np.testing.assert_array_equal(runs[0][0], frozen)

    def test_float32(self):
        result, spy = minimize(lambda x: sphere(x - 1), bounds=[(0.1, 0.7)] * 2, dtype=np.float32, maxfev=200)
        assert result.x.dtype == spy.points[-1].dtype == np.float32
        assert 0.7 - 1e-6 < float(result.x[0]) <= 0.7

    def test_fun_may_change_its_argument(self):
        def vandal(x):
            x -= 1
            return sphere(x)

        np.testing.assert_allclose(jd.minimize(jd.blackbox(vandal), bounds=BOX, maxfev=50).x, 1)

    def test_vectorized_is_the_same_search(self):
        spy = Spy(rastrigin)
        jd.minimize(jd.blackbox(spy, vectorized=True), bounds=BOX, maxfev=300)
        np.testing.assert_array_equal(np.concatenate(spy.points), minimize(rastrigin, bounds=BOX, maxfev=300)[1].points)

    @pytest.mark.parametrize("rounding", [np.float64, np.float32])
    def test_many_dimensions_with_some_on_walls(self, rounding):
        goal = np.linspace(-7, 3, 201)
        fun = jd.blackbox(lambda x: np.sum(np.hypot(1, x - goal) - 1, axis=1).astype(rounding), vectorized=True)
        opt = jd.AskTell(bounds=[(-5, 5)] * 201, maxfev=8000)
        while not opt.done:
            (opt := pickle.loads(pickle.dumps(opt)) if opt.nit == 3 else opt).tell(fun(opt.ask()))
        np.testing.assert_allclose(opt.result.x, np.maximum(goal, -5), atol=0.01)

    def test_seeds_and_stops_as_scipy_has_them(self):
        def stop(so_far):
            if so_far.nfev > 40:
                raise StopIteration

        kinds = (np.random.default_rng, np.random.default_rng, np.random.RandomState)
        first, again, other = (minimize(rastrigin, bounds=BOX, seed=kind(1), callback=stop) for kind in kinds)
        assert first[0].status == jd.Status.CALLBACK
        assert first[1].values == again[1].values != other[1].values

    def test_a_shape_of_one_is_a_number(self):
        assert type(jd.minimize(jd.blackbox(lambda x: x**2), x0=[1.0], maxfev=9).fun) is float


@pytest.mark.parametrize("noise", [0.0, 0.1])
class TestBoth:
    @pytest.mark.parametrize("maxfev", [1, 2, 3, 7, 20, 101])
    def test_maxfev_is_exact(self, noise, maxfev):
        result, _ = minimize(rastrigin, noise, bounds=BOX, maxfev=maxfev)
        assert (result.nfev, result.status, result.success) == (maxfev, jd.Status.MAXFEV, True)

    def test_points_stay_inside_and_pinned(self, noise):
        result, spy = minimize(np.sum, noise, bounds=[(1, 1), (-2, 2), (0.1, 0.3), (0, None)], maxfev=800)
        assert np.all((np.array(spy.points) >= [1, -2, 0.1, 0]) & (np.array(spy.points) <= [1, 2, 0.3, np.inf]))
        assert result.x[0] == 1
        assert np.sum(result.x) < -0.9 + noise / 2 + 1e-12

    def test_everything_pinned(self, noise):
        result, _ = minimize(sphere, noise, bounds=[(1, 1), (2, 2)])
        assert (list(result.x), result.success) == ([1, 2], True)

    @pytest.mark.parametrize("options", [{}, {"target": 0}, {"maxfev": 30}])
    def test_nan_everywhere(self, noise, options):
        result, _ = minimize(lambda x: np.nan, noise, bounds=[(0, 1)], **options)
        assert (result.success, result.minima) == (False, [])
        assert "NaN" in result.message

    def test_seeds(self, noise):
        first, again, other = (minimize(rastrigin, noise, bounds=BOX, maxfev=150, seed=s)[1].points for s in (0, 0, 1))
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)

    def test_a_target_met_at_once_and_one_missed(self, noise):
        result, _ = minimize(sphere, noise, bounds=BOX, target=1)
        assert (result.status, result.success) == (jd.Status.TARGET, True)
        assert result.nfev <= (20 if noise else 1)
        assert not minimize(sphere, noise, bounds=BOX, target=-1, maxfev=50)[0].success

    def test_the_callback_sees_each_round_and_stops(self, noise):
        seen = []
        result, _ = minimize(sphere, noise, x0=[1, 2], callback=lambda so_far: seen.append(so_far) or so_far.nit == 5)
        assert [so_far.nit for so_far in seen] == [1, 2, 3, 4, 5]
        assert (result.status, result.fun, result.nfev) == (jd.Status.CALLBACK, seen[-1].fun, seen[-1].nfev)
        assert minimize(sphere, noise, x0=[1, 2], callback=lambda so_far: True)[0].nit == 1

    @pytest.mark.parametrize("timeout", [1e-9, 4, 3000])
    def test_timeout(self, noise, timeout, monkeypatch):
        fake_clock(monkeypatch, spy := Spy(sphere, noise))
        result = jd.minimize(jd.blackbox(spy, noisy=noise > 0), x0=1.0, timeout=timeout)
        assert (result.status, result.success) == (jd.Status.TIMEOUT, True)
        assert 0.9 * timeout <= result.nfev <= timeout + 1

    def test_ctrl_c_keeps_the_best(self, noise):
        spy = Spy(sphere, noise)

        def fun(x):
            if len(spy.values) == 203:
                raise KeyboardInterrupt
            return spy(x)

        result = jd.minimize(jd.blackbox(fun, noisy=noise > 0), x0=[1, 2])
        assert (result.status, result.nfev) == (jd.Status.INTERRUPTED, 203)
        assert sphere(result.x) < 0.1

    def test_an_exception_carries_the_search_which_can_go_on(self, noise):
        spy = Spy(rastrigin, noise)
        fragile = jd.blackbox(lambda x: 1 / 0 if len(spy.values) == 42 else spy(x), noisy=noise > 0)
        with pytest.raises(ZeroDivisionError, match="After 42 evaluations") as caught:
            jd.minimize(fragile, bounds=BOX, maxfev=120)
        opt = caught.value.search
        while not opt.done:
            opt.tell([spy(x) for x in opt.ask()])
        np.testing.assert_array_equal(spy.points, minimize(rastrigin, noise, bounds=BOX, maxfev=120)[1].points)

    def test_a_pickle_at_any_moment_changes_nothing(self, noise):
        opt, spy = jd.AskTell(bounds=BOX, noisy=noise > 0, maxfev=700), Spy(rastrigin, noise)
        while not opt.done:
            points = (opt := pickle.loads(pickle.dumps(opt))).ask(3)
            (opt := pickle.loads(pickle.dumps(opt))).tell([spy(x) for x in points])
        np.testing.assert_array_equal(spy.points, minimize(rastrigin, noise, bounds=BOX, maxfev=700)[1].points)
        words = {word for _, word, _ in pickletools.genops(pickle.dumps(opt)) if isinstance(word, str)}
        assert {word for word in words if word.startswith("jax")} == {"jaxdiff"}
        assert pickle.loads(pickle.dumps(opt.result)).minima[0].fun == opt.result.fun

    def test_failed_readings_are_survived(self, noise):
        fails = itertools.cycle([False] * 6 + [True])
        spy = Spy(lambda x: np.nan if next(fails) else sphere(x - 1), noise)
        result = jd.minimize(jd.blackbox(spy, noisy=noise > 0), bounds=BOX, maxfev=500)
        np.testing.assert_allclose(result.x, 1, atol=noise + 1e-6)
        assert abs(result.fun) < noise + 1e-12

    @pytest.mark.parametrize("vectorized", [False, True])
    def test_a_masked_value_is_a_failed_reading(self, noise, vectorized):
        def masked(x):
            return np.ma.masked_where(x[..., 0] < 0, np.where(x[..., 0] < 0, -9.0, rastrigin(x)))

        results = [
            jd.minimize(jd.blackbox(fun, noisy=noise > 0, vectorized=vectorized), x0=[-1, 1], bounds=BOX, maxfev=150)
            for fun in (masked, lambda x: masked(x).filled(np.nan))
        ]
        assert 0 <= results[0].fun == results[1].fun < np.inf


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array([-9, 2, 4], mask=[1, 0, 0]),
        [np.ma.masked, 2.0, 4.0],
        ([np.ma.array(-9.0, mask=True)], [2.0], np.ma.array([4.0])),
    ],
)
def test_a_masked_value_is_told_as_nan(values):
    opt = jd.AskTell(bounds=BOX, noisy=True)
    opt.ask(3)
    opt.tell(values)
    assert opt.fun == 3


class TestNoise:
    def test_the_estimate_is_unbiased_and_its_error_honest(self):
        results = [minimize(sphere, 1.0, x0=[2.0], maxfev=160, seed=seed)[0] for seed in range(100)]
        misses = np.array([result.fun - sphere(result.x) for result in results])
        assert abs(misses.mean()) < 3.5 * misses.std() / 10
        assert misses.var() / np.mean([result.fun_error**2 for result in results]) == pytest.approx(1, abs=0.4)

    def test_the_estimate_comes_from_the_last_readings(self):
        result, spy = minimize(sphere, 1.0, bounds=BOX, maxfev=1000)
        np.testing.assert_array_equal(spy.points[-50:], [result.x] * 50)
        assert (result.fun, result.fun_error) == pytest.approx((np.mean(spy.values[-50:]), 50**-0.5), rel=0.3)

    def test_it_gets_far_below_the_noise(self):
        result, _ = minimize(lambda x: sphere((x - 1) * [1, 3, 10]), 1.0, bounds=[(-5, 5)] * 3, maxfev=2000)
        assert sphere((result.x - 1) * [1, 3, 10]) < 0.01

    def test_a_lopsided_well_does_not_bias_the_answer(self):
        assert abs(minimize(lambda x: np.exp(x) - x, 0.1, bounds=(-5, 3), maxfev=5000)[0].x) < 0.05

    def test_it_leaves_the_nearest_well_and_stops_by_itself(self):
        result, _ = minimize(quartic, 0.5, x0=1.0, bounds=(-3, 6))
        assert (result.status, result.x) == (jd.Status.CONVERGED, pytest.approx(-2, abs=0.1))

    def test_noise_that_vanishes_at_the_minimum(self):
        random = np.random.default_rng(0)
        fun = jd.blackbox(lambda x: sphere(x - 1) * random.lognormal(0, 0.3), noisy=True)
        np.testing.assert_allclose(jd.minimize(fun, bounds=BOX, maxfev=1500).x, 1, atol=1e-5)

    def test_noise_alone_is_no_fall_without_end(self):
        assert minimize(lambda x: 0.0, 1.0, x0=[1.0, 1.0], maxfev=3000)[0].success


def measure(x, key, shift=0.0):
    return quartic(x - shift) + 0.5 * jax.random.normal(key)


class TestMeasurements:
    def test_each_reading_has_its_own_key_and_new_args_compile_nothing(self, compilations):
        data = np.zeros(2)
        fun = jd.noisy(lambda x, key, shift: measure(x, key, shift) + jnp.sum(x * data))
        for shift in (0.0, 1.0):
            compilations.clear()
            result = jd.minimize(fun, bounds=(-4, 4), args=(shift,), maxfev=2000, seed=int(shift))
            assert result.x == pytest.approx(shift - 2, abs=0.1)
            assert result.fun_error == pytest.approx(0.05, rel=0.25)
        assert compilations == []
        assert not jax.enable_x64.value

    def test_calibrated_stepper(self):
        stepper = jd.calibrate(measure, 1.0, gamma=1.5, domain=jd.reflecting(-3.0, 3.0))
        result = jd.minimize(jd.noisy(measure), x0=1.0, method=stepper)
        assert (result.status, result.x) == (jd.Status.CONVERGED, pytest.approx(-2, abs=0.4))
        assert abs(result.fun - quartic(result.x)) < 4 * result.fun_error

    def test_a_stepper_keeps_to_the_bounds_and_the_limits(self):
        points = []

        def logged(x, key, shift):
            jax.debug.callback(lambda x: points.append(float(x)), x)
            return measure(x, key, shift)

        stepper = jd.spsa(logged, 1.0, jd.gains.power_law(0.1, 0.7), 0.3)
        options = {"bounds": (0.5, 1.5), "args": (1.0,), "method": stepper}
        for maxfev in (1, 20, 501):
            points.clear()
            result = jd.minimize(jd.noisy(logged), x0=0.9, maxfev=maxfev, **options)
            assert (result.nfev, len(points), result.status) == (maxfev, maxfev, jd.Status.MAXFEV)
            assert 0.5 <= min(points) <= max(points) <= 1.5
        assert result.x < 0.6
        for stop, status in [
            ({"target": 1}, "TARGET"),
            ({"callback": bool}, "CALLBACK"),
            ({"timeout": 1e-9}, "TIMEOUT"),
        ]:
            assert jd.minimize(jd.noisy(logged), maxfev=999, **stop, **options).status.name == status


class TestAskTell:
    def test_asking_again_gives_the_same_points(self):
        opt = jd.AskTell(x0={"a": 1.0, "b": np.zeros((2, 3))})
        opt.ask()
        opt.tell(1.0)
        points = opt.ask()
        assert points["b"].shape == (len(points["a"]), 2, 3)
        expected, points["a"][:] = points["a"].copy(), 99
        np.testing.assert_array_equal(opt.ask()["a"], expected)

    def test_a_bad_tell_loses_nothing(self):
        opt = jd.AskTell(bounds=BOX, noisy=True)
        with pytest.raises(ValueError, match="call ask"):
            opt.tell([1.0])
        count = len(opt.ask())
        with pytest.raises(ValueError, match=rf"each of the {count} points, but got shape \(9,\)"):
            opt.tell(np.zeros(9))
        with pytest.raises(TypeError, match="NaN for a failure"):
            opt.tell([None] * count)
        opt.tell(np.ones(count))
        assert (opt.result.fun, opt.result.nfev, opt.result.status) == (1, count, jd.Status.RUNNING)

    @settings(max_examples=12)
    @given(
        st.sampled_from([1, 3, 16]),
        st.booleans(),
        st.lists(st.floats(min_value=-1e308) | st.just(math.nan), min_size=1, max_size=30),
    )
    def test_whatever_it_is_told_it_asks_inside_the_bounds_and_keeps_the_best(self, size, noisy, readings):
        opt, told = jd.AskTell(bounds=[(-1, 2)] * size, noisy=noisy, maxfev=80 + 6 * size), []
        while not opt.done:
            points = opt.ask()
            assert np.all((points >= -1) & (points <= 2))
            told += (values := [readings[(opt.nfev + i) % len(readings)] for i in range(len(points))])
            opt.tell(values)
        assert noisy or opt.result.fun == np.nanmin([*told, math.inf])

    def test_it_goes_on_once_maxfev_is_raised(self):
        opt = jd.AskTell(bounds=BOX, maxfev=3)
        for maxfev in (3, 40):
            opt.maxfev = maxfev
            while not opt.done:
                opt.tell(np.sum((opt.ask() - 1) ** 2, axis=1))
            with pytest.raises(ValueError, match=r"raise opt\.maxfev"):
                opt.ask()
        np.testing.assert_allclose(opt.result.x, 1)

    def test_it_compiles_nothing(self, compilations):
        minimize(rastrigin, bounds=BOX, maxfev=200, seed=5)
        assert compilations == []

    def test_another_format_is_refused(self):
        state = jd.AskTell(bounds=BOX).__getstate__() | {"version": 0}
        with pytest.raises(ValueError, match="saved in format 0"):
            jd.AskTell.__new__(jd.AskTell).__setstate__(state)


def test_progress(monkeypatch):
    monkeypatch.setattr("sys.stderr", stream := io.StringIO())
    minimize(sphere, bounds=BOX, maxfev=20, progress=True)
    assert "20/20" in stream.getvalue()


def run(fun, **options):
    return lambda: jd.minimize(fun(), **{"bounds": BOX} | options)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (run(lambda: jd.blackbox(lambda x: x)), ValueError, r"one number.*shape \(2,\)"),
        (run(lambda: jd.blackbox(lambda x: None)), TypeError, "fun must return real numbers"),
        (run(lambda: jd.blackbox(lambda x: 1j)), TypeError, "fun must return real numbers"),
        (run(lambda: jd.blackbox(sphere, vectorized=True)), ValueError, "one number for each"),
        (run(lambda: jd.blackbox(sphere), bounds=[(0, 1), (2, 1)]), ValueError, r"lower\[1\]"),
        (run(lambda: jd.blackbox(sphere), bounds=[(0, 1), (0, math.nan)]), ValueError, r"upper\[1\]"),
        (run(lambda: jd.blackbox(sphere), x0=[0, 9]), ValueError, r"x0\[1\]"),
        (run(lambda: jd.blackbox(sphere), x0=[0, 0, 0]), ValueError, "coordinate 2"),
        (
            run(lambda: jd.blackbox(sphere), method=jd.spsa(measure, 1.0, 0.1, 0.1)),
            ValueError,
            "cannot trace a blackbox",
        ),
        (
            run(lambda: jd.noisy(measure), bounds=(0, 1), method=jd.langevin(quartic, 0.1, 1.0)),
            ValueError,
            "no gradient",
        ),
        (run(lambda: jd.noisy(lambda x, key: math.sin(x[0]))), TypeError, "blackbox"),
        (run(lambda: jd.noisy(lambda x, key: x)), ValueError, r"shape \(2,\)"),
        (run(lambda: jd.noisy(lambda x, key, data: x)), TypeError, r"signature is \(x, key, data\)"),
        (lambda: jd.noisy(sphere), TypeError, r"signature is \(x\)"),
        (lambda: jd.noisy(jd.blackbox(sphere)), TypeError, "noisy=True"),
        (lambda: jd.blackbox(3), TypeError, "fun must be a function"),
        (lambda: jd.blackbox(sphere, noisy=0.1), TypeError, "noisy must be True or False"),
        (lambda: jd.AskTell(x0=np.zeros(10**5)), ValueError, "100,000 coordinates"),
        (jd.AskTell, ValueError, "give x0, bounds or both"),
        (lambda: jd.AskTell(bounds=BOX, maxfev=0), ValueError, "maxfev"),
        (lambda: jd.AskTell(bounds=BOX).ask(0), ValueError, "count"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_searches_stored_in_format_1_go_on():
    exact_and_noisy = pickle.loads((Path(__file__).parent / "asktell-format-1.pickle").read_bytes())
    assert [opt.nfev for opt in exact_and_noisy] == [40, 40]
    for opt in exact_and_noisy:
        while not opt.done:
            opt.tell(np.sum((opt.ask() - 0.5) ** 2, axis=1))
        np.testing.assert_allclose(opt.result.x, 0.5, atol=1e-3)
