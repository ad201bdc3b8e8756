"""Inputs that trip optimisers. Most share one function, with its variants in `args`, so that it compiles once."""

import _thread
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import jaxdiff as jd

KINDS = {
    "bowl": lambda z: jnp.sum(z**2),
    "root": lambda z: jnp.sum(jnp.sqrt(z) + (z - 1) ** 2),
    "nan": lambda z: jnp.nan * z[0],
    "ball": lambda z: jnp.where(jnp.sum(z**2) > 1, jnp.inf, jnp.sum((z - 0.5) ** 2)),
    "cone": jnp.linalg.norm,
    "slope": jnp.sum,
    "rugged": lambda z: jd.potentials.rastrigin(z),
    "saddle": lambda z: (z[0] - 0.3) ** 2 + (z[1] ** 2 - 1) ** 2,
    "quartic": lambda z: jd.potentials.quartic(z),
}
BOX = [(-2, 2)] * 2
seen = []


def family(x, kind, centre, unit, factor, offset):
    return factor * jax.lax.switch(kind, list(KINDS.values()), (x - centre) / unit) + offset


def watched(x, *args):
    jax.debug.callback(lambda x: seen.append(np.array(x)), x)
    return jd.potentials.rastrigin((x - args[1]) / args[2])


def solve(kind="bowl", centre=0.0, unit=1.0, factor=1.0, offset=0.0, fun=family, **options):
    seen.clear()
    args = (list(KINDS).index(kind), np.zeros(2) + centre, np.zeros(2) + unit, factor, offset)
    result = jd.minimize(fun, args=args, **options)
    jax.effects_barrier()
    return result


def test_nan_never_wins():
    result = solve("root", x0=[-0.5, -0.5], bounds=[(-1, 2)] * 2)
    best = scipy.optimize.brentq(lambda x: 0.5 / math.sqrt(x) + 2 * (x - 1), 0.5, 1)
    np.testing.assert_allclose(result.x, best, rtol=1e-9)


@pytest.mark.parametrize("limits", [{}, {"target": 0.0}, {"timeout": 0.05}])
def test_nan_everywhere_is_a_failure_that_says_why(limits):
    result = solve("nan", bounds=BOX, **limits)
    assert not result.success
    assert "NaN" in result.message
    assert result.minima == []


def test_infinity_only_means_worse():
    np.testing.assert_allclose(solve("ball", x0=[4, 4], bounds=[(-5, 5)] * 2).x, 0.5, rtol=1e-9)


def test_a_start_on_a_tip_stays_the_best():
    result = solve("cone", x0=[0, 0])
    assert result.fun == 0
    assert result.success


@pytest.mark.parametrize("bounds", [None, [(None, 0), (0, 1)]])
def test_a_function_that_falls_without_end_is_a_failure(bounds):
    result = solve("slope", x0=[0, 0], bounds=bounds)
    assert (result.success, result.status) == (False, jd.Status.UNBOUNDED)


def test_each_side_sets_its_own_scale():
    centre = np.array([3e-19, 7e29])
    result = solve("rugged", centre, [1e-19, 1e29], bounds=[(1e-20, 1e-18), (1e28, 1e30)])
    np.testing.assert_allclose(result.x, centre, rtol=1e-9)


@pytest.mark.parametrize("change", [{"factor": 1e-6}, {"factor": 1e6}, {"offset": 1e6}, {"factor": 1e-100}])
def test_the_units_of_the_value_do_not_matter(change):
    np.testing.assert_allclose(solve("rugged", 0.7, bounds=BOX, **change).x, 0.7, rtol=1e-9)


def test_equal_bounds_pin_a_coordinate():
    result = solve(bounds=[(1, 1), (-2, 2)])
    assert result.x[0] == 1
    assert abs(result.x[1]) < 1e-9


@pytest.mark.parametrize("side", [(0, math.inf), (None, None), (-1e300, 1e300), (None, 50), (-1e12, 1e12)])
def test_open_and_huge_sides(side):
    np.testing.assert_allclose(solve(centre=3.0, bounds=[side] * 2).x, 3, rtol=1e-9)


def test_a_very_wide_box_does_not_merge_the_minima():
    values = [minimum.fun for minimum in solve("quartic", bounds=[(-1e5, 2e5)] * 2).minima]
    np.testing.assert_allclose(values, [-16 / 3, -37 / 12, -37 / 12, -5 / 6])


@pytest.mark.parametrize("stop", [{"callback": lambda so_far: so_far.nit == 6}, {"target": 1e-20}, {}])
@pytest.mark.parametrize("box", [None, [(-2, 2), (0, 2)]])
def test_a_saddle_is_not_listed_as_a_minimum_however_the_search_stops(stop, box):
    result = solve("saddle", x0=[1, 0], bounds=box, **stop)
    assert [minimum.fun for minimum in result.minima] == pytest.approx([0] * len(result.minima))


def test_an_early_stop_lists_the_minima_at_which_descents_met():
    assert len(solve("quartic", bounds=[(-4, 3)] * 2, callback=lambda so_far: so_far.nit == 6).minima) == 4


def test_a_minimum_on_a_far_wall_is_found():
    result = solve("slope", bounds=[(-1e300, 1e300)] * 2)
    assert result.success
    assert result.x.tolist() == [-1e300] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": [(0, 1), (2, 1)]}, r"lower\[1\] = 2"),
        ({"bounds": [(0, 1), (0, math.nan)]}, r"upper\[1\] = nan"),
        ({"bounds": BOX, "x0": [0, 3]}, r"x0\[1\] = 3"),
        ({"bounds": BOX, "x0": [0, 0, 0]}, "coordinate 2"),
        ({"x0": [0, math.nan]}, "coordinate 1"),
        ({"bounds": [(0, 1, 2)] * 2}, "pair"),
        ({"bounds": []}, "bounds"),
        ({}, "x0, bounds or both"),
        ({"bounds": BOX, "method": "BFGS"}, "method"),
        ({"bounds": BOX, "maxfev": 0}, "maxfev"),
        ({"bounds": BOX, "timeout": -1}, "timeout"),
        ({"bounds": BOX, "target": math.nan}, "target"),
        ({"bounds": BOX, "dtype": np.float16}, "dtype"),
        ({"bounds": BOX, "callback": 3}, "callback"),
        ({"bounds": BOX, "callback": lambda x, f, context: False}, r"callback\(result\).*\(x, f, context\)"),
        ({"bounds": BOX, "maxfun": 9, "rng": 1}, "maxfun: write maxfev.*\n- rng: write seed"),
        ({"bounds": ([0, 0], [5, 20])}, "two ways"),
        ({"bounds": {"a": (0, 1), "b": (0, 1)}}, "jd.reflecting"),
    ],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        solve(**options)


def test_bounds_by_position_lead_to_the_right_call():
    with pytest.raises(TypeError, match=r"jd\.minimize\(fun, bounds="):
        jd.minimize(jnp.sum, BOX)


@pytest.mark.parametrize("call", [jd.minimize, functools.partial(jd.search, budget=9)])
def test_a_function_of_more_coordinates_than_the_bounds_have_is_refused(call):
    for _ in range(2):
        with pytest.raises(ValueError, match="fun reads index 2"):
            call(lambda x: x[0] + x[1] + x[2], bounds=BOX)


def test_every_way_to_write_the_start_and_the_bounds_gives_the_same_result():
    frozen = np.ones(2)
    frozen.flags.writeable = False
    starts = [frozen, [1, 1], (1.0, 1.0), np.ones(2, int), jnp.ones(2)]
    boxes = [
        np.array(BOX),
        zip([-2, -2], [2, 2], strict=True),
        (-2, 2),
        scipy.optimize.Bounds(-2, 2),
        jd.reflecting(-2, 2),
    ]
    results = [solve("rugged", 0.3, x0=x0, bounds=box, target=1e-3) for x0, box in zip(starts, boxes, strict=True)]
    assert len({(result.fun, result.nfev, *result.x) for result in results}) == 1


def test_one_number_is_a_value_and_two_are_an_error():
    assert jd.minimize(lambda x: x**2, x0=[1], target=1e-9).success
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        jd.minimize(lambda x: x**2, x0=[1, 1])


@pytest.mark.parametrize("fun", [lambda x: np.sin(x).sum(), lambda x: x[0] if x[0] > 0 else 0.0, lambda x: x[x > 0]])
def test_a_function_that_cannot_be_traced_points_to_blackbox(fun):
    with pytest.raises((TypeError, IndexError), match=r"jd\.blackbox"):
        jd.minimize(fun, x0=[1.0])


@pytest.mark.parametrize("maxfev", [1, 20, 400])
def test_evaluations_are_counted_truly_and_the_best_of_them_is_returned(maxfev):
    result = solve(centre=2.4, fun=watched, bounds=BOX, maxfev=maxfev)
    assert 0.8 * maxfev <= len(seen) == result.nfev <= maxfev
    assert np.abs(seen).max() <= 2
    with jax.enable_x64(True):
        values = jax.vmap(jd.potentials.rastrigin)(np.array([result.x, *seen]) - 2.4)
        assert result.fun == pytest.approx(float(values[0]), rel=1e-14) == float(values.min())


def test_every_move_stays_inside_the_bounds():
    result = solve(centre=2.05, fun=watched, bounds=BOX, maxfev=4000)
    assert result.x.tolist() == [2, 2]
    assert result.njev < result.nfev == len(seen)
    assert np.abs(seen).max() <= 2


def test_it_stops_at_once_and_says_why():
    assert (result := solve(x0=[1, 1], target=2)).nfev <= 8
    assert (result.success, result.status) == (True, jd.Status.TARGET)
    assert (result := solve(x0=[1, 1], callback=lambda so_far: so_far.fun < math.inf)).nit == 1
    assert "callback" in result.message


def test_a_missed_target_is_a_failure():
    result = solve(bounds=BOX, target=-1, timeout=0.05)
    assert (result.success, result.status) == (False, jd.Status.TIMEOUT)
    assert "not reached" in result.message


def test_ctrl_c_keeps_the_best_so_far():
    result = solve(centre=0.5, bounds=BOX, target=-1, callback=lambda r: r.nit == 3 and _thread.interrupt_main())
    assert result.status == jd.Status.INTERRUPTED
    np.testing.assert_allclose(result.x, 0.5)


def test_a_seed_repeats_and_new_data_does_not_recompile(compilations):
    first, again, other = (solve("rugged", 0.3, bounds=BOX, seed=seed) for seed in (0, 0, 1))
    assert (first.nfev, *first.x) == (again.nfev, *again.x)
    assert first.nfev != other.nfev
    compilations.clear()
    for seed in range(5):
        solve("rugged", seed / 10, bounds=[(-3, 3 + seed)] * 2, seed=seed, callback=lambda r: r.nit > 4)
    assert compilations == []


def test_data_that_the_function_closes_over_is_neither_stale_nor_rounded():
    def fun(x):
        return jnp.sum((x - data) ** 2)

    for data in (np.array([0.1, 0.2]), np.array([0.7, 0.3])):
        in_float32 = jax.jit(lambda x: fun(x))
        before = in_float32(jnp.ones(2))
        for form in (fun, in_float32):
            np.testing.assert_allclose(jd.minimize(form, bounds=BOX, target=1e-26).x, data, rtol=1e-12)
            assert fun(jnp.ones(2)) == pytest.approx(before)
            assert in_float32(jnp.ones(2)) == before


def test_float32_keeps_inside_bounds_that_it_cannot_represent():
    result = jd.minimize(jnp.sum, bounds=[(0.7, 1)], dtype=np.float32, maxfev=50)
    assert result.x.dtype == np.float32
    assert 0.7 <= float(result.x[0]) < 0.7000001


def test_search_takes_the_hard_inputs_too_in_one_compilation(compilations):
    def search(kind, x0, bounds, centre=0.0, unit=1.0, factor=1.0, seed=0):
        args = (list(KINDS).index(kind), np.zeros(2) + centre, np.zeros(2) + unit, factor, 0.0)
        return jax.device_get(jd.search(family, x0=x0, bounds=bounds, args=args, budget=150, seed=seed))

    assert search("nan", [0, 0], BOX).fun == math.inf
    compilations.clear()
    assert search("root", [-0.5, -0.5], [(-1, 2)] * 2).fun < 2
    assert search("cone", [0, 0], None).fun == 0
    assert search("bowl", [1, 1], [(1, 1), (-2, 2)], seed=1).x.tolist()[0] == 1
    np.testing.assert_allclose(search("ball", [1, 1], BOX).x, 0.5, rtol=1e-4)
    np.testing.assert_allclose(search("bowl", [1, 1], [(0, None), (-1e300, 1e300)], 3, factor=1e-6).x, 3, rtol=1e-5)
    centre, box = [3e-19, 7e29], [(1e-20, 1e-18), (1e28, 1e30)]
    np.testing.assert_allclose(search("bowl", [1e-19, 1e29], box, centre, [1e-19, 1e29]).x, centre, rtol=1e-5)
    assert compilations == []


@given(*[st.lists(st.floats(-1e3, 1e3, allow_subnormal=False), min_size=2, max_size=2)] * 3)
def test_the_minimum_of_a_bowl_in_a_box_is_the_nearest_point(centre, a, b):
    lower, upper = np.minimum(a, b), np.maximum(a, b)
    result = solve(centre=np.array(centre), bounds=jd.reflecting(lower, upper))
    assert np.all((lower <= result.x) & (result.x <= upper))
    assert result.fun == pytest.approx(np.sum((np.clip(centre, lower, upper) - centre) ** 2), rel=1e-12, abs=1e-18)


def test_a_callback_may_call_a_function_that_closes_over_data():
    data, values = np.array([0.1, 0.2]), []

    def fun(x):
        return jnp.sum((jnp.asarray(x) - data) ** 2)

    result = jd.minimize(fun, bounds=BOX, target=1e-20, callback=lambda so_far: values.append(float(fun(so_far.x))))
    assert values[-1] == pytest.approx(result.fun, abs=1e-25)
    assert fun(jnp.ones(2)) == pytest.approx(1.45)
