"""Awkward inputs and invariants, through `simulate` and through bare steps. Cases share compiled loops."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdiff as jd
from tests.oracles import assert_same, errors_from

PARTICLES = 64
seeds, step_sizes, temperatures = st.integers(-(2**63), 2**64 - 1), st.floats(1e-3, 0.9), st.floats(0, 10)


def spring(x, stiffness, centre, level):
    return level + jnp.sum(stiffness * (x - centre) ** 2) / 2


def langevin(step_size, temperature, stiffness=1.0, centre=0.0, level=0.0, box=(None, None)):
    args = (np.full(2, stiffness), np.full(2, centre), level)
    domain = jd.reflecting(*([side, side] for side in box))
    return jd.langevin(spring, step_size, temperature, args=args, domain=domain)


def in_simulate(stepper, x, steps):
    with warnings.catch_warnings(action="ignore", category=jd.SimulationWarning):
        return jd.simulate(stepper, x, steps, particles=PARTICLES).state.particles


@jax.jit
def _bare_steps(stepper, state, steps):
    def path(key):  # the key is not split, since the count keeps the steps' noise apart
        return jax.lax.fori_loop(0, steps, lambda _, state: stepper.step(key, state), state)

    return jax.vmap(path)(jax.random.split(jax.random.key(0), PARTICLES))


def in_bare_steps(stepper, x, steps):
    return _bare_steps(stepper, stepper.init(x), steps)


each_way = pytest.mark.parametrize("move", [in_simulate, in_bare_steps])


@given(seeds, step_sizes, temperatures, st.integers(0, 300), st.integers(0, 300))
@pytest.mark.filterwarnings("ignore:.*far off")
def test_a_run_may_be_broken_at_any_step(seed, step_size, temperature, first, second):
    stepper, start = langevin(step_size, temperature), {"particles": PARTICLES, "seed": seed}
    whole, part = (jd.simulate(stepper, [1, 2], steps, **start) for steps in (first + second, first))
    rest = jd.simulate(stepper, part.state, second)
    assert_same(*((run.state.particles, run.steps, run.times) for run in (rest, whole)))


@given(st.integers(0, 40), st.integers(4, 2500))
def test_records_are_where_shorter_runs_end(before, steps):
    stepper = langevin(0.1, 1)
    state = jd.simulate(stepper, [1, 2], before, particles=PARTICLES).state
    run = jd.simulate(stepper, state, steps, every=3, observe=jd.observe.paths(2))
    np.testing.assert_array_equal(run.steps - before, [*range(3, steps, 3), steps])
    np.testing.assert_allclose(run.times, 0.1 * run.steps, rtol=1e-6)
    for row in (0, len(run.steps) // 2, -2, -1):
        assert_same(run.observed[row], np.asarray(jd.simulate(stepper, state, run.steps[row] - before).positions)[:2])


@each_way
@given(step_sizes, st.integers(0, 100), st.floats(-100, 100))
def test_without_noise_stable_steps_shrink_geometrically(move, step_size, steps, x):
    end = move(langevin(step_size, 0), [x, 1], steps)
    np.testing.assert_allclose(end.position - np.array([x, 1]) * (1 - step_size) ** steps, 0, atol=1e-5 * (1 + abs(x)))
    assert np.all(end.count == steps)
    assert not np.any(end.limited | end.diverged)


@each_way
@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1e6), st.floats(-1e7, 1e7))
def test_no_step_leaves_a_box(move, lower, width, step_size, temperature, centre):
    box = np.float32([lower, lower + width])
    end = move(langevin(step_size, temperature, centre=centre, box=box), box, 20)
    assert np.all((box[0] <= end.position) & (end.position <= box[1]))
    assert not end.diverged.any()


@each_way
@given(st.floats(2.5, 1e6))
def test_an_unstable_direction_stays_bounded_and_is_counted(move, excess):
    end = move(langevin(0.1, 1, stiffness=[1, 10 * excess]), [0, 0], 200)
    assert np.all(abs(end.position) < 20)
    assert np.all(end.limited & ~end.diverged)


@each_way
@pytest.mark.parametrize(("scale", "level"), [(1e-6, 0.0), (1e6, 0.0), (1.0, 1e6)])
def test_the_unit_and_the_origin_of_energy_change_no_path(move, scale, level):
    scaled = langevin(0.1 / scale, scale, stiffness=scale, level=level)
    assert_same(move(scaled, [1, 2], 50).position, move(langevin(0.1, 1), [1, 2], 50).position)


@each_way
@pytest.mark.parametrize("x", [[1, 2], np.array([1, 2]), np.broadcast_to([1.0, 2.0], 2), jnp.array([1, 2]), [True, 2]])
def test_any_spelling_of_a_point(move, x):
    np.testing.assert_array_equal(*(move(langevin(0.1, 1), start, 5).position for start in (x, [1.0, 2.0])))
    assert list(x) == [1, 2]


@each_way
@pytest.mark.parametrize("box", [(0, np.inf), (-1e300, 1e300), (1, 1)])
def test_open_vast_and_empty_boxes(move, box):
    end = move(langevin(0.1, 1, box=box), [1, 1], 50)
    position = np.asarray(end.position, float)
    assert np.all((box[0] <= position) & (position <= box[1]) & (abs(position) < 6) & ~end.diverged[:, None])


@each_way
def test_where_all_is_nan_particles_stop_at_their_start(move):
    end = move(langevin(0.1, 1, centre=np.nan), [1, 2], 5)
    assert end.diverged.all()
    assert np.all(end.position == np.array([1, 2]))


@each_way
def test_particles_coordinates_and_steps_have_their_own_noise(move):
    ends = np.asarray(move(langevin(0.005, 1, stiffness=0.0), [0, 0], 100).position)
    assert len(np.unique(ends)) == ends.size
    assert errors_from(ends**2, 1) < 4
    assert errors_from(ends.prod(axis=1), 0) < 4


@each_way
@pytest.mark.parametrize(
    ("stepper", "x", "message"),
    [
        (jd.langevin(jnp.square, 0.1, 1), [1, 2], r"shape \(2,\)"),
        (jd.langevin(lambda x: np.sin(np.asarray(x)), 0.1, 1), 1, "blackbox"),
        (jd.langevin(lambda x: x if x > 0 else -x, 0.1, 1), 1, "blackbox"),
        (langevin(0.1, 1, box=(0, 1)), [0, 2], r"\[1\] = 2 lies outside"),
        (langevin(0.1, 1), [0, 1, 2], r"shape \(2,\).*shape \(3,\)"),
    ],
)
def test_mistakes_name_their_cause(move, stepper, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        move(stepper, x, 1)


def test_a_gain_that_turns_negative_stops_the_particle():
    end = in_bare_steps(jd.robbins_monro(lambda x, key: -x, 0.1, lambda t: 1 - t), 1, 40)
    assert end.diverged.all()
    np.testing.assert_allclose(end.position, np.prod(1 - 0.1 * (1 - 0.1 * np.arange(10))), rtol=1e-5)
