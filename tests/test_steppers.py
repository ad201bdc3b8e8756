"""The contract that every stepper keeps."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxdiff as jd
from tests.oracles import assert_same, bowl


def well(x, centre=0.0):
    return bowl(jax.tree.map(lambda leaf: leaf - centre, x))


def noisy_well(x, key, centre=0.0):
    return well(x, centre) + 0.1 * jax.random.normal(key)


def noisy_pull(x, key, centre=0.0):
    flat, unravel = ravel_pytree(x)
    return unravel(centre - flat + jax.random.normal(key, flat.shape, flat.dtype))


def adapted(scheme):
    def make(h, heat, **options):
        return jd.adapted_diffusion(
            well, h, heat, jd.mobility.inverse_gradient(0.7), scheme=scheme, guard=True, **options
        )

    return make


# Each takes a step size, a number that sets the strength of the noise, and the shared options.
STEPPERS = {
    "langevin": lambda h, heat, **options: jd.langevin(well, h, heat, **options),
    "unguarded signs": lambda h, heat, **o: jd.langevin(well, h, heat, guard=False, increments="rademacher", **o),
    "mala": lambda h, heat, **options: jd.langevin(well, h, heat, metropolis=True, **options),
    "annealing": lambda h, heat, **options: jd.simulated_annealing(well, h, heat, 10, **options),
    "gain": lambda h, heat, **options: jd.gain_diffusion(well, h, jd.gains.self_annealing(2 * heat, 10), **options),
    **{scheme: adapted(scheme) for scheme in ("ito", "uncorrected", "metropolis")},
    "robbins-monro": lambda h, heat, **o: jd.robbins_monro(noisy_pull, h, jd.gains.power_law(heat, 0.5), **o),
    "kiefer-wolfowitz": lambda h, heat, **o: jd.kiefer_wolfowitz(noisy_well, h, 1, heat / 4, max_move=9, **o),
    "spsa": lambda h, heat, **options: jd.spsa(noisy_well, h, 1, 0.3, added_noise=heat / 4, **options),
}
every_stepper = pytest.mark.parametrize("make", STEPPERS.values(), ids=STEPPERS)
KEY = jax.random.key(5)


def by_hand(stepper, x, steps, key=KEY):
    return jax.lax.scan(lambda state, _: (stepper.step(key, state), None), stepper.init(x), length=steps)[0]


@every_stepper
@pytest.mark.parametrize("double", [False, True])
def test_a_scan_of_steps_is_particle_zero_of_simulate(make, double):
    """On a pytree with two equal leaves, in a box."""
    with jax.enable_x64(double):
        stepper = make(0.1, 1.0, domain=jd.reflecting(-1, 2), args=(0.5,))
        x = {"a": np.ones(2), "b": np.ones(2), "c": (1, np.ones((2, 2)))}
        state, run = by_hand(stepper, x, 41), jd.simulate(stepper, x, 41, particles=40, seed=KEY)
        # Normals are made in float32, and jax 0.10 can round their last bit differently in two programs.
        tight = 1e-11 if jax.__version_info__ >= (0, 11) else 1e-7
        first = jax.tree.map(lambda leaf: leaf[0], run.state.particles)
        assert_same(state._replace(recall=None), first, tight if double else 1e-4)
    assert state.count == 41
    assert state.position["a"].dtype == run.positions["a"].dtype == (np.float64 if double else np.float32)
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.positions)])
    assert len(np.unique(flat)) > 0.9 * flat.size
    assert -1 <= flat.min() < flat.max() <= 2


@every_stepper
def test_float32_positions_stay_float32_in_double_precision(make, float64):
    stepper, x = make(0.1, 1.0, args=(np.float64(1),), domain=jd.periodic(-3, 3)), np.zeros(2, np.float32)
    assert jd.simulate(stepper, x, 3, particles=8).positions.dtype == by_hand(stepper, x, 3).position.dtype == x.dtype


@every_stepper
def test_vmap_and_grad_over_the_numbers(make, float64):
    def numbers_to_end(numbers, run):
        h, heat, centre, x = numbers
        return jnp.sum(run(make(h, heat, args=(centre,)), jnp.array([x, 2.0])) ** 2)

    numbers, nudges = np.array([0.1, 1.0, 0.5, 1.0]), 1e-6 * np.eye(4)
    for run in (lambda s, x: by_hand(s, x, 9).position, lambda s, x: jd.simulate(s, x, 9, particles=8).positions):
        ends = jax.jit(jax.vmap(numbers_to_end, (0, None)), static_argnums=1)(
            numbers + np.vstack([nudges, -nudges]), run
        )
        differentiate = jax.jit(jax.grad(numbers_to_end), static_argnums=1)
        if make in (STEPPERS["mala"], STEPPERS["metropolis"]):
            with pytest.raises(TypeError, match="Metropolis test have no derivative"):
                differentiate(numbers, run)
            continue
        slopes = differentiate(numbers, run)
        np.testing.assert_allclose(slopes, (ends[:4] - ends[4:]) / 2e-6, rtol=2e-4, atol=1e-6)
        assert np.all(slopes != 0)


@every_stepper
def test_a_run_is_the_same_in_one_go_or_saved_and_continued(make):
    stepper = make(0.1, 1.0)
    whole, part = (jd.simulate(stepper, np.ones(2), steps, particles=24, seed=3) for steps in (100, 37))
    rest = jd.simulate(stepper, pickle.loads(pickle.dumps(part.state)), 63)
    assert_same(rest.state, whole.state)
    assert (rest.steps, rest.times) == ([100], pytest.approx([10]))


@every_stepper
def test_a_lost_particle_spoils_no_other_and_a_pinned_coordinate_stays(make):
    stepper, x0 = make(0.1, 1.0, domain=jd.reflecting([1, None], [1, None])), np.ones((24, 2))
    clean = jd.simulate(stepper, x0, 10, seed=0)
    x0[3, 1] = np.nan
    with pytest.warns(jd.SimulationWarning, match="1 of 24"):
        run = jd.simulate(stepper, x0, 10, seed=0)
    np.testing.assert_array_equal(np.delete(run.positions, 3, 0), np.delete(clean.positions, 3, 0))
    assert np.all(run.positions[:, 0] == 1)
    assert clean.positions[:, 1].std() > 0


@every_stepper
def test_new_numbers_compile_nothing(make, compilations):
    def run(n, number):
        stepper = make(number(1) / (n + 100), number(1 + n % 3), args=(np.full(2, n, np.float32),))
        stepper.step(jax.random.PRNGKey(n), stepper.init([n, 1]))
        return jd.simulate(stepper, [n, 1], 5 + n, particles=5000, seed=n)

    run(0, float)
    assert compilations
    compilations.clear()
    for n in range(1, 20):
        run(n, (int, float, np.float32, np.float64)[n % 4])
    assert compilations == []


def test_laws_of_different_types_with_the_same_fields_never_share_a_compiled_loop():
    coolings = jd.schedules.logarithmic(1.0), jd.schedules.iterated_log(1.0)
    for cooling in coolings:
        stepper = jd.langevin(jnp.negative, cooling, 0)
        assert jd.simulate(stepper, [0], 5).positions[0] == pytest.approx(float(cooling(np.arange(5)).sum()))


def test_schedules_may_end_at_zero():
    cooled = jd.langevin(well, 0.01, optax.linear_schedule(1.0, 0.0, 1000))
    assert np.all(abs(jd.simulate(cooled, 1, 3000, particles=16).positions) < 1e-6)
    assert jd.simulate(jd.langevin(well, optax.linear_schedule(0.3, 0, 1000), 1), 1, 1100, particles=16).diverged == 0


def test_a_schedule_that_has_run_down_leaves_the_derivative_finite():
    def end(rate):
        stepper = jd.langevin(well, 0.001, jd.schedules.geometric(1.0, rate))
        return by_hand(stepper, 1.0, 150).position

    slope = float(end(1.01) - end(0.99)) / 0.02
    assert jax.grad(end)(1.0) == pytest.approx(slope, rel=0.02)


def test_a_metropolis_test_stops_particles_that_can_never_move():
    undefined = jd.langevin(lambda x: jnp.sqrt(x) + (x - 1) ** 2, 0.01, 0.01, metropolis=True)
    assert [bool(one_step(undefined, x).diverged) for x in (-0.5, 0.5)] == [True, False]
    assert one_step(jd.langevin(well, 0.1, lambda count: count - 1.0, metropolis=True)).diverged


def test_differences_allow_for_the_rounding_of_their_probes():
    def step(width):
        return one_step(jd.kiefer_wolfowitz(lambda x, key: (x - 1e4) ** 2, 0.1, 1.0, width), 10_001.0)

    assert step(7e-4).position == pytest.approx(10_000.8, abs=2e-3)
    assert step(1e-9).diverged


def test_a_step_without_noise_is_gradient_descent_on_the_minibatch():
    stepper = jd.langevin(lambda x, data: jnp.sum((x - data) ** 2) / 2, optax.linear_schedule(0.5, 0.1, 1), 0)
    state = stepper.step(KEY, stepper.init(0), args=(4.0,))
    assert state.position == 2
    assert stepper.step(KEY, state, args=(12.0,)).position == 3


def test_vmapped_steps_with_split_keys_sample_the_law():
    stepper = jd.langevin(bowl, 0.5, 1)

    def step(states, key):
        return jax.vmap(stepper.step)(jax.random.split(key, 50_000), states), None

    states = jax.lax.scan(step, jax.vmap(stepper.init)(jnp.zeros(50_000)), jax.random.split(KEY, 20))[0]
    assert states.position.var() == pytest.approx(4 / 3, abs=4 * 4 / 3 * np.sqrt(2 / 50_000))


def test_mapped_steps_are_single_steps_and_have_their_derivatives():
    keys, x = jax.random.split(KEY, 20), np.linspace(-9, 9, 40, dtype=np.float32).reshape(20, 2)

    def moved(depth, key, x):
        stepper = jd.langevin(lambda x: depth * jnp.sum(x**4) + jnp.sin(x[0] * x[1]), 0.01, 1)
        return stepper.step(key, stepper.init(x)).position

    mapped = jax.vmap(moved, (None, 0, 0))
    one_by_one = jax.jit(lambda depth: jax.lax.map(lambda one: moved(depth, *one), (keys, x)))
    assert_same(mapped(1.0, keys, x), one_by_one(1.0), 1e-4)
    slopes = jax.jacfwd(one_by_one)(1.0)
    followed = np.isfinite(slopes).all(axis=1)  # the guard refuses the moves from far out
    assert 0 < followed.sum() < 20
    assert_same(
        jax.jit(jax.jacrev(mapped))(1.0, keys, np.where(followed[:, None], x, 0))[followed], slopes[followed], 1e-4
    )
    assert np.isnan(jax.grad(lambda depth: mapped(depth, keys, x).sum())(1.0))


def test_the_count_saturates():
    stepper = jd.simulated_annealing(bowl, 0.1, 2, 10)
    state = stepper.step(KEY, stepper.init(0)._replace(count=jnp.int32(2**31 - 1)))
    assert state.count == 2**31 - 1
    assert not state.diverged


def test_a_result_of_shape_one_counts_as_a_scalar():
    steppers = jd.langevin(lambda x: x**2 / 2, 0.1, 1), jd.langevin(bowl, 0.1, 1)
    assert_same(*(by_hand(stepper, np.ones(1), 3) for stepper in steppers))


def one_step(stepper, x=1.0):
    return stepper.step(KEY, stepper.init(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jd.langevin(bowl, -0.1, 1), "step_size"),
        (lambda: jd.langevin(bowl, 0.1, -1), "temperature"),
        (lambda: jd.langevin(bowl, 0.1, np.ones(2)), "temperature.*vmap"),
        (lambda: jd.langevin(1.0, 0.1, 1), "U must be a function"),
        (lambda: jd.langevin(bowl, 0.1, 1, args=np.ones(2)), r"args=\(data,\)"),
        (lambda: jd.langevin(bowl, 0.1, 1, guard="no"), "guard"),
        (lambda: jd.langevin(bowl, 0.1, 1, increments="uniform"), "increments"),
        (lambda: jd.langevin(bowl, 0.1, 1, increments="rademacher", metropolis=True), "Metropolis"),
        (lambda: jd.langevin(bowl, 0.1, jd.gains.constant(1)), "temperature.*jd.schedules"),
        (lambda: jd.gain_diffusion(bowl, 0.1, jd.schedules.geometric(1, 1)), "gain.*jd.gains"),
        (lambda: jd.gain_diffusion(bowl, optax.constant_schedule(0.1), 1), "step_size must be a number"),
        (lambda: jd.simulated_annealing(bowl, 0.1, 2, 1), "c1"),
        (lambda: one_step(jd.langevin(lambda x: x**2, 0.1, 1), np.ones(2)), r"shape \(2,\)"),
        (lambda: one_step(jd.langevin(lambda x: x[2], 0.1, 1), np.ones(2)), "index 2"),
        (lambda: one_step(jd.spsa(lambda x, key: x[2], 0.1, 1, 1), np.ones(2)), "index 2"),
        (lambda: one_step(jd.langevin(lambda x: None, 0.1, 1)), "one number"),
        (lambda: one_step(jd.langevin(lambda x: np.sin(x), 0.1, 1)), "blackbox"),
        (lambda: one_step(jd.langevin(lambda x: x if x > 0 else -x, 0.1, 1)), "blackbox"),
        (lambda: one_step(jd.langevin(bowl, 0.1, 1), "1.0"), "x must hold numbers"),
        (lambda: one_step(jd.langevin(bowl, 0.1, 1), np.float16(1)), "float32"),
        (lambda: jd.langevin(bowl, 0.1, 1).step(KEY, 1.0), "init"),
    ],
)
def test_mistakes_name_the_argument(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
