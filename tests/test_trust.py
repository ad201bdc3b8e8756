"""With default settings a run gives the right answer, or says why it cannot."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from benchmarks.cases import muller_brown
from tests.oracles import assert_same, bowl, errors_from, gibbs_mean


@pytest.mark.parametrize("loop", ["python", "scan", "one particle"])
def test_a_loop_of_restarts_draws_fresh_noise(loop):
    stepper = jd.langevin(bowl, 0.01, 1)

    def restart(x, _=None):
        x = jd.simulate(stepper, x, 10).positions
        return x, x

    if loop == "python":
        x = np.zeros(4000)
        for _ in range(60):
            x, _ = restart(x)
    elif loop == "scan":
        x = jax.lax.scan(restart, {"a": jnp.zeros(4000)}, length=60)[0]["a"]
    else:
        x = jax.lax.scan(restart, jnp.zeros(1), length=40_000)[1][::40]
    assert errors_from(x**2, 1.005) < 4


def test_a_seed_left_out_repeats_and_is_0_for_copies_of_a_point():
    def run(x0, **options):
        return jd.simulate(jd.langevin(bowl, 0.01, 1), x0, 3, **options).positions

    np.testing.assert_array_equal(run(np.arange(4)), run(jnp.arange(4.0)))
    np.testing.assert_array_equal(run(np.ones(4)), run(np.ones(4), seed=0))


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda x: jnp.arccos(jnp.cos(x)), np.linspace(-1e-3, 1e-3, 64)),
        (lambda x: jnp.sin(x) - jnp.cos(x), np.geomspace(1e3, 1e30, 64)),
        (lambda x: jnp.stack([x**-0.5, x**1.5, x**-3.0, x**0.3]), np.resize([-0.0, 0.0, -1.0, 2.0, 1e-30], 64)),
    ],
    ids=["arccos", "huge angles", "powers"],
)
def test_an_observable_gets_the_values_that_jax_gives(function, points):
    class Values(type(jd.observe.paths(1))):
        def measure(self, x, stepper):
            return function(x)

        def for_ensemble(self, particles):
            return self

    seen = jd.simulate(jd.langevin(lambda x: 0 * x, 1, 0), points, 0, observe=Values(64)).observed[0]
    np.testing.assert_allclose(seen, jax.jit(jax.vmap(function))(points), rtol=1e-6)


@pytest.mark.parametrize(
    "potential",
    [
        lambda x, h: jnp.where(x > 0, x, x + h),
        lambda x, h: x + jnp.stack([h, 0])[(x > 0).astype(int)],
        lambda x, h: jax.lax.cond(x > 0, lambda: x, lambda: x + h),
        lambda x, h: x + 1e-9 * jnp.log(x) + 0 / h,
    ],
    ids=["where", "table", "cond", "logarithm"],
)
@pytest.mark.filterwarnings("ignore:.*still had their steps limited")
def test_no_particle_ends_where_data_makes_the_potential_infinite(potential):
    run = jd.simulate(jd.langevin(potential, 0.01, 1, args=(np.inf,)), 0.5, 300, particles=500)
    assert run.positions.min() > 0
    assert run.diverged == 0


def pair_energy(atoms):
    return jnp.sum(jnp.triu(jnp.exp(-jnp.linalg.norm(atoms[:, None] - atoms[None], axis=-1)), 1))


@pytest.mark.parametrize(
    ("potential", "x0"),
    [
        (lambda x: jnp.where(x > 0, x**1.5, 0) + x**2 / 2, 1.0),
        (pair_energy, np.eye(3)),
        (lambda x: jnp.sqrt(jnp.maximum(x, 0)) + x**2, 0.5),
    ],
    ids=["where", "norm", "root"],
)
def test_a_gradient_that_is_nan_where_the_value_is_finite_is_named(potential, x0):
    with pytest.raises(ValueError, match=r"gradient of the potential is NaN.*jnp\.where\(ok") as caught:
        jd.simulate(jd.langevin(potential, 0.01, 1), x0, 200, particles=200)
    assert caught.value.run.diverged > 0


@pytest.mark.filterwarnings("ignore:.*still had their steps limited")
def test_a_gradient_that_is_nan_behind_a_high_wall_does_no_harm():
    stepper = jd.langevin(lambda x: jnp.where(x > 0, x**1.5, 1e6), 0.001, 1)
    x = jd.simulate(stepper, 1.0, 3000, particles=1000).positions
    assert errors_from(x, gibbs_mean(lambda x: x, lambda x: x**1.5, 1, 0, 20)) < 4


def spread_slope(step_size, steps, differentiate=jax.grad, **options):
    def spread(k):
        stepper = jd.langevin(lambda x: k * x**4 / 4, step_size, 1, **options)
        return jnp.mean(jd.simulate(stepper, 0, steps, particles=4000).positions ** 2)

    return differentiate(spread)(1.0)


def test_a_derivative_is_right_or_withheld():
    assert spread_slope(0.01, 400) == pytest.approx(-0.338, abs=0.03)
    assert np.isnan(spread_slope(0.3, 100))
    assert np.isnan(spread_slope(0.3, 100, jax.jacfwd))
    with pytest.raises(TypeError, match="Metropolis test have no derivative"):
        spread_slope(0.5, 100, metropolis=True)


def test_what_jumps_has_no_derivative_and_spoils_no_other():
    watch = {
        "x": jd.observe.moments(),
        "share": jd.observe.fraction(jnp.signbit),
        "wait": jd.observe.first_passage(jnp.signbit),
    }

    def run(centre):
        return jd.simulate(
            jd.langevin(lambda x: (x - centre) ** 2 / 2, 0.1, 1), 1, 10, particles=64, observe=watch
        ).observed

    slopes = jax.jacfwd(lambda centre: ((seen := run(centre))["share"], seen["wait"].rate))(0.0)
    assert np.isnan(slopes).all()
    assert jax.grad(lambda centre: run(centre)["x"].mean[0])(0.0) == pytest.approx(1 - 0.9**10)


@pytest.mark.parametrize(
    ("stepper", "x0", "predicate", "expected"),
    [
        (jd.langevin(bowl, 0.01, 1), 0.0, lambda x: x > 2.5, lambda: jd.exact.passage_time(bowl, 1, (-9, 3), 0, 2.5)),
        (jd.langevin(lambda x: 0 * x[0], 0.002, 1), np.zeros(3), lambda x: x @ x > 1, lambda: 1 / 6),
        (jd.langevin(lambda x: 0 * x, 0.01, 1, domain=jd.periodic(0, 4)), 0.0, lambda x: abs(x - 2) < 1, lambda: 1 / 2),
    ],
    ids=["climb", "ball", "circle"],
)
def test_first_passage_allows_for_crossings_between_steps(stepper, x0, predicate, expected):
    expected, watch = expected(), jd.observe.first_passage(predicate)
    steps = round(16 * expected / stepper.step_size)
    times = jd.simulate(stepper, x0, steps, particles=20_000, observe=watch).observed.times
    assert abs(times.mean() / expected - 1) < 0.03  # the ends of steps alone are 8 to 17% late


def test_a_descent_without_noise_arrives_only_where_it_goes():
    watch = jd.observe.first_passage(lambda x: x < -0.1)
    assert jd.simulate(jd.langevin(bowl, 1.0, 0), 1.0, 5, particles=2, observe=watch).observed.arrived == 0


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_a_continued_run_has_the_whole_runs_passages_if_it_looks_for_the_same(wrap):
    def run(x0, steps, level=2.0, **options):
        watch = {
            "far": jd.observe.first_passage(lambda x: x > level),
            "back": jd.observe.first_passage(lambda x: x < -1),
        }
        return wrap(lambda x0: jd.simulate(jd.langevin(bowl, 0.05, 1), x0, steps, observe=watch, **options))(x0)

    first, whole = (run(0.0, steps, particles=300) for steps in (100, 300))
    assert_same(run(run(first.state, 100).state, 100).observed, whole.observed)
    other = run(first.state, 200, level=1.5).observed
    assert_same(other["back"], whole.observed["back"])
    assert other["far"].times.min() >= first.times[-1]


def test_the_acceptance_is_this_calls():
    def run(step_size, x0, steps, **options):
        return jd.simulate(jd.langevin(bowl, step_size, 1, metropolis=True), x0, steps, **options)

    first = run(0.5, 0.0, 1000, particles=200)
    with pytest.warns(jd.SimulationWarning, match="never moved"):
        assert run(1e6, first.state, 100).acceptance < 1e-3
    assert run(1e-4, first.state, 100).acceptance > 0.999 > first.acceptance > 0.9
    assert jax.jit(lambda state: run(1e6, state, 100).acceptance)(first.state) < 1e-3


def advice(run, step_size):
    with pytest.warns(jd.SimulationWarning, match="law is (far )?off") as caught:
        run(step_size)
    return float(re.search(r"step_size=(\S+)\.$", str(caught[0].message))[1])


@pytest.mark.parametrize(
    ("stiffness", "step_size"), [([1.0], 1.9), ([1.0], 5.0), ([0.01] * 30 + [100.0], 0.012), ([1e-20], 1e20)]
)
def test_a_law_that_is_far_off_is_reported_and_the_advice_is_accurate(stiffness, step_size):
    def run(step_size):
        stepper = jd.langevin(lambda x, k: jnp.sum(k * x * x) / 2, step_size, 1, args=(np.array(stiffness),))
        return jd.simulate(stepper, np.zeros(len(stiffness)), 300, particles=4000).positions[:, -1]

    assert np.var(np.asarray(run(advice(run, step_size)), float)) * stiffness[-1] == pytest.approx(1.04, abs=0.1)


def test_the_advice_on_muller_brown_gives_its_mean_energy():
    def run(step_size):
        stepper = jd.langevin(muller_brown, step_size, 12.0)
        return jax.vmap(muller_brown)(jd.simulate(stepper, [-0.56, 1.44], 1000, particles=2000).positions)

    assert advice(run, 3.8e-4) < 5e-5
    assert run(advice(run, 1e-3)).mean() == pytest.approx(float(run(1e-5).mean()), abs=1.5)  # each within 0.3


@pytest.mark.parametrize("unit", [4.14e-21, 1e-30, 1e30])
def test_the_spread_of_very_small_and_very_large_numbers(unit):
    def run():
        watch = jd.observe.moments(lambda x: unit * bowl(x))
        return jd.simulate(jd.langevin(bowl, 0.01, 1), 0, 500, particles=20_000, observe=watch).observed.std[0]

    assert [float(run()) / unit, float(jax.jit(run)()) / unit] == pytest.approx([0.5**0.5] * 2, rel=0.05)


def test_a_trap_in_joules():
    def energy(x):
        return 1e-6 * x**2 / 2

    run = jd.simulate(jd.langevin(energy, 1e4, 4.14e-21), 0, 500, particles=20_000, observe=jd.observe.moments(energy))
    assert run.observed.std[0] / 2.93e-21 == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("stepper", "x0"),
    [
        (jd.langevin(lambda x: (x - 1000) ** 2 / 2, 1e-5, 0), 1002.0),
        (jd.simulated_annealing(lambda x: bowl(x - 1e6), 1e-6, 0.1, 10), [1.01e6, 1e6]),
        (jd.langevin(lambda x: 0 * x, 1e-3, 1e-3), 1e5),
        (jd.langevin(lambda x: bowl(x) + 1e9, 0.5, 1, metropolis=True), 0.0),
        (jd.adapted_diffusion(lambda x: bowl(x) - 1e5, 0.1, 1e-3, 1.0), 0.0),
    ],
    ids=["descent", "annealing", "free", "mala", "adapted"],
)
def test_what_float32_cannot_resolve_is_refused_and_float64_will_do(stepper, x0):
    with pytest.raises(ValueError, match=r"in float32 precision.*enable_x64"):
        jd.simulate(stepper, x0, 10_000, particles=8)
    with jax.enable_x64(True):
        assert np.all(jd.simulate(stepper, x0, 10_000, particles=8).positions != np.array(x0))


@pytest.mark.parametrize(
    ("stepper", "x0", "steps"),
    [
        (jd.langevin(lambda x: -jnp.sum(jnp.exp(-(x**2) / 2)), 0.1, 0), [1.0, 5.5], 1000),
        (jd.langevin(lambda x: bowl(x - 10), lambda n: 0.5 * 0.99**n, 1), 0.0, 2950),
        (jd.langevin(lambda x: (x - 1) ** 4, 0.01, 0), 0.0, 200_000),
    ],
    ids=["plateau", "dying steps", "flat bottom"],
)
def test_a_run_that_comes_to_rest_is_not_taken_for_stalled(stepper, x0, steps):
    run = jd.simulate(stepper, x0, steps, particles=8)
    assert_same(jd.simulate(stepper, run.state, 1000).positions, run.positions, 1e-3)


def test_a_descent_that_has_arrived_is_not_taken_for_stalled():
    for step_size in (0.1, 1e-3):
        end = jd.simulate(jd.langevin(lambda x: (x - 1000) ** 2 / 2, step_size, 0), 1002.0, 10_000, particles=8)
        assert_same(end.positions, np.full(8, 1000), 1e-4)


@pytest.mark.parametrize("data", [np.array([3 * 10**9]), np.int64(-3 * 10**9), np.array([[2**33]], np.uint64)])
def test_whole_numbers_that_would_wrap_round_are_refused(data):
    stepper = jd.langevin(lambda x, n: jnp.sum((x - n / 1e9) ** 2) / 2, 1.0, 0, args=(data,))
    with pytest.raises(ValueError, match=r"wrap round in u?int32.*enable_x64"):
        jd.simulate(stepper, [0.0], 1)
    with jax.enable_x64(True):
        assert jd.simulate(stepper, [0.0], 1).positions == pytest.approx(np.sum(data) / 1e9)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda n: 1 / (1 + n**2 / 1e9),
        lambda n: 1e-15 * (n * n * n + 1),
        lambda n: jnp.where(100_000 * n > 10**9, 2.0, 1.0) * jnp.arange(1.0, 3)[n % 2],
    ],
)
def test_a_schedule_does_not_overflow(schedule):
    counts = np.arange(60_000)
    with jax.enable_x64(True):
        expected = float(jnp.sum(schedule(jnp.asarray(counts))))
    run = jd.simulate(jd.langevin(lambda x: 0 * x, schedule, 1), [0.0], len(counts))
    assert run.times[-1] == pytest.approx(expected, rel=1e-4)


def test_a_schedule_that_uses_an_overflowed_whole_number_stops_the_run():
    with pytest.warns(jd.SimulationWarning, match="overflows"):
        jd.simulate(jd.langevin(bowl, 0.1, lambda n: 1.0 + n * n % 7), [0.0], 50_000)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("jax_numpy_rank_promotion", "raise"), ("jax_numpy_dtype_promotion", "strict"), ("jax_debug_nans", True)],
)
def test_strict_settings_trip_over_nothing_of_ours(setting, value):
    stepper = jd.langevin(lambda x: jnp.sum(x * x), 0.1, jd.schedules.logarithmic(1.0), domain=jd.reflecting(-3, 3))
    watch = [jd.observe.moments(), jd.observe.histogram([-1, 0, 1]), jd.observe.first_passage(lambda x: x[0] > 1.0)]
    before = jax.config.values[setting]
    jax.config.update(setting, value)
    try:
        run = jd.simulate(stepper, np.ones(2), 20, particles=2**15, observe=watch, every=7)
        state = jax.vmap(lambda x: stepper.step(0, stepper.init(x)))(jnp.ones((20, 2)))
        slope = jax.grad(lambda x: jd.simulate(stepper, x, 3, particles=4).positions.sum())(jnp.ones(2))
        found = (
            jd.minimize(stepper.potential, bounds=[(-1, 2)] * 2, maxfev=2000),
            jd.search(jnp.square, x0=1.0, budget=99),
        )
        law = jd.exact.gibbs(jnp.square, 1.0, (-5, 5))
    finally:
        jax.config.update(setting, before)
    assert (run.diverged, state.count[0]) == (0, 1)
    assert_same(slope, np.full(2, 4 * 0.8**3))
    assert_same([found[0].fun, found[1].fun, law.mean()], [0, 0, 0])


def test_an_incomplete_observable_and_a_vector_of_temperatures_name_their_cause():
    class Counter(jd.observe.Watcher):
        def start(self, x, time):
            return 0 * x

        def watch(self, note, x, time):
            return note + 1

    for observable, lacking in [(Counter(), "summarize and combine"), (jd.observe.Watcher(), "start and watch")]:
        with pytest.raises(TypeError, match=rf"observe\['own'\] is a \w+, which lacks {lacking}"):
            jd.simulate(jd.langevin(bowl, 0.1, 1), [0.0], 1, observe={"own": observable})
    for arguments in [(0.1, np.linspace(1, 0, 100)), ([0.1, 0.2], 1)]:
        with pytest.raises(TypeError, match=r"one real number.*jax\.vmap.*lambda n: jnp\.asarray\(table\)\[n\]"):
            jd.langevin(bowl, *arguments)
