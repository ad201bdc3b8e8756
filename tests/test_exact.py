"""`python -m tests.test_exact` prints the table of speed-ups in docs/exact.md."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, optimize, stats

import jaxdiff as jd
from jaxdiff import exact
from jaxdiff.exact import chain
from tests.oracles import bowl, gibbs_mean, quartic

BOX, CIRCLE = (-4, 4), jd.periodic(-np.pi, np.pi)


def flat(x):
    return 0 * x


def waves(x):
    return jnp.cos(x) + jnp.sin(2 * x) / 2


def two_wells(x):
    return (x**2 - 1) ** 2


def three_wells(x):
    return jnp.cos(3 * x) + 0.3 * jnp.cos(x)


def tilted(x, tilt, unit):
    return unit * (two_wells(x / unit) + tilt * x / unit)


def left(x):
    return x < 0


def bumpy(x):
    return jnp.exp(jnp.sin(x))


def errors_between(share, probability, particles):
    return np.max(abs(share - probability) / np.sqrt(probability * (1 - probability) / particles))


# The Gibbs law


def test_gibbs_matches_the_reference_figures():
    law = exact.gibbs(quartic, 1.0, jd.reflecting(-5, 5))
    assert law.mean() == pytest.approx(-1.48474, abs=5e-6)
    assert law.probability(left) == pytest.approx(0.88775, abs=5e-6)
    assert exact.gibbs(waves, 0.5, CIRCLE).mean(waves) == pytest.approx(-0.9097, abs=5e-5)


@pytest.mark.parametrize(("unit", "temperature"), [(1.0, 1.0), (1.0, 1e-5), (1e-19, 0.1), (1e29, 0.1)])
def test_gibbs_in_a_parabola_is_normal_in_any_units(unit, temperature):
    law = exact.gibbs(lambda x, unit: 1e6 + bowl(x / unit), temperature, (-7 * unit, 8 * unit), args=(unit,))
    deviation = unit * np.sqrt(temperature)
    assert law.mean(lambda x: (x / deviation) ** 2) == pytest.approx(1, rel=1e-4)
    assert law.probability(lambda x: x > 0.7 * deviation) == pytest.approx(stats.norm.sf(0.7), abs=1e-5)


def test_a_well_narrower_than_the_first_cells_is_found():
    def needle(x):
        return -12 * math.exp(-(((x - 0.3) / 3e-4) ** 2))  # plain Python will do

    inside = integrate.quad(lambda x: np.exp(-needle(x)), 0.29, 0.31, points=[0.299, 0.3, 0.301])[0]
    share = exact.gibbs(needle, 1.0, (-1, 1)).probability(lambda x: abs(x - 0.3) < 0.01)
    assert share == pytest.approx(inside / (inside + 1.98), rel=1e-4)
    with pytest.raises(ValueError, match="cells=256 is too coarse"):
        exact.gibbs(needle, 1.0, (-1, 1), cells=256)


def test_a_jump_in_the_potential_is_located():
    law = exact.gibbs(lambda x: jnp.where(x < 0.1234, 0, 1), 1.0, (-1, 1))
    assert law.probability(left) == pytest.approx(1 / (1.1234 + 0.8766 / np.e), abs=2e-5)


def test_an_infinite_potential_is_a_wall():
    def well(x):
        return jnp.where(abs(x) < 0.7, 0.0, jnp.inf)

    assert exact.gibbs(well, 1.0, (-2, 3)).mean(jnp.square) == pytest.approx(0.7**2 / 3, rel=1e-4)
    assert exact.spectral_gap(well, 1.0, CIRCLE) == pytest.approx((np.pi / 1.4) ** 2, rel=1e-4)


@pytest.mark.parametrize("x64", [False, True])
def test_results_are_float64_and_the_setting_is_left_alone(x64):
    with jax.enable_x64(x64):
        law = exact.gibbs(lambda x: 1e9 + quartic(x), 1.0, BOX, cells=301)
        assert jax.config.jax_enable_x64 == x64
    assert (type(law.density), law.density.dtype, law.x.shape) == (np.ndarray, np.float64, (301,))
    assert law.mean() == pytest.approx(-1.48474, abs=1e-4)


@pytest.mark.parametrize("wrap", [lambda U: U, jax.jit], ids=["plain", "jitted"])
def test_a_potential_that_closes_over_numpy_data_serves_both_precisions(wrap):
    data = np.array([0.1, 0.2, 0.9])
    U = wrap(lambda x: jnp.sum((data - x) ** 2))
    single = jax.jit(jax.grad(U))
    assert single(0.0) == pytest.approx(-2.4)
    assert exact.gibbs(U, 1.0, BOX).mean() == pytest.approx(0.4, abs=1e-12)
    assert jax.jit(jax.value_and_grad(U))(0.0)[1] == pytest.approx(-2.4)


def test_a_global_that_changes_is_seen_and_new_args_do_not_recompile(compilations):
    def U(x, shift):
        return bowl(x - centre - shift)

    for centre in (0.5, -1.0):
        assert exact.gibbs(U, 0.1, BOX, args=(0.1,)).mean() == pytest.approx(centre + 0.1)
    compilations.clear()
    assert exact.gibbs(lambda x, shift: U(x, shift), 0.2, BOX, args=(0.3,)).mean() == pytest.approx(-0.7)
    assert not compilations


@settings(max_examples=10)
@given(st.floats(-3, 3), st.floats(0.02, 3), st.floats(1e-3, 1e3))
def test_a_change_of_units_only_rescales_the_answers(tilt, temperature, unit):
    def answers(unit):
        problem = {
            "U": tilted,
            "temperature": unit * temperature,
            "domain": (-4 * unit, 4 * unit),
            "args": (tilt, unit),
        }
        return exact.spectral_gap(**problem) * unit, exact.passage_time(**problem, start=unit, target=-unit) / unit

    assert answers(unit) == pytest.approx(answers(1.0), rel=1e-4)


# The law over time


@pytest.mark.parametrize("cells", [2, 65, 150, 256])
def test_the_implicit_step_solves_its_equation(cells, float64):
    mass, right, back = np.random.default_rng(0).random((3, cells))
    flows = np.roll(np.diag(right), 1, 0) + np.roll(np.diag(back), 1, 1)
    padded = (np.pad(array, (0, 256 - cells))[:, None] for array in (mass, right, back))
    result = jax.jit(chain.implicit_euler)(*padded, np.ones((256, 1)), cells)[:cells, 0]
    np.testing.assert_allclose((np.diag(1 + flows.sum(0)) - flows) @ result, mass, rtol=1e-12)


def test_evolve_follows_ornstein_uhlenbeck_under_a_gain():
    times = np.array([3.0, 0.05, 0.5, 3.0])
    law = exact.evolve(bowl, 0.5, (-5, 6), 2.0, times, gain=jd.gains.power_law(1.0, 1.0), mobility=2.0)
    decay = (1 + times[:, None]) ** -2.0
    expected = stats.norm.cdf(law.edges, 2 * decay, np.sqrt(0.5 * (1 - decay**2)))
    np.testing.assert_allclose(law.cumulative(law.edges), expected, atol=2e-4)
    np.testing.assert_allclose(law.mass.sum(1), 1, rtol=1e-12)
    assert law.density.min() >= 0


def test_evolve_on_the_flat_circle_from_each_kind_of_start():
    times = np.array([0, 0.4, 2])
    decay = np.exp(-0.5 * times)
    from_point = exact.evolve(flat, 0.5, CIRCLE, 3 * np.pi, times)
    np.testing.assert_allclose(from_point.mean(jnp.cos), -decay, atol=1e-4)
    from_function = exact.evolve(flat, 0.5, CIRCLE, lambda x: 3 + 3 * jnp.sin(x), times)
    np.testing.assert_allclose(from_function.mean(jnp.sin), decay / 2, atol=1e-4)
    continued = exact.evolve(flat, 0.5, CIRCLE, from_point, times)
    np.testing.assert_allclose(continued.mean(jnp.cos), -decay[-1] * decay, atol=1e-4)


def test_a_brief_burst_of_heat_is_not_stepped_over():
    law = exact.evolve(flat, lambda t: jnp.where(abs(t - 70) < 0.25, 2.0, 1e-3), CIRCLE, 0.0, [100.0])
    assert law.mean(jnp.cos)[0] == pytest.approx(np.exp(-1.0995), rel=3e-3)


def test_a_quench_to_zero_keeps_the_weight_of_each_basin():
    warm = exact.gibbs(quartic, 1.0, BOX)
    law = exact.evolve(quartic, 0.0, BOX, warm, [100])
    assert law.probability(lambda x: abs(x + 2) < 0.01)[0] == pytest.approx(warm.probability(left), abs=1e-3)


def test_600_000_steps_of_annealing_end_near_the_gibbs_law():
    annealing = jd.simulated_annealing(quartic, 0.1, gamma=2.0, c1=10.0)
    law = exact.evolve_stepper(annealing, 1.0, [600_000], domain=BOX)
    assert law.mean()[0] == pytest.approx(gibbs_mean(lambda x: x, quartic, 2 / np.log(60_010), *BOX), abs=1e-4)
    by_time = exact.evolve(quartic, lambda t: 2 / jnp.log(t + 10), BOX, 1.0, [60_000])
    assert law.probability(lambda x: x > 0) == pytest.approx(by_time.probability(lambda x: x > 0), rel=0.02)


@pytest.mark.parametrize(
    "stepper",
    [
        jd.langevin(quartic, optax.linear_schedule(0.004, 0.001, 800), jd.schedules.geometric(2.0, 0.002)),
        jd.gain_diffusion(quartic, 0.002, jd.gains.self_annealing(2.0, 3.0), domain=jd.reflecting(-2.5, 1.5)),
        jd.langevin(lambda x: waves(x) - x, 0.003, 1.0, domain=CIRCLE),
        jd.adapted_diffusion(waves, 0.003, 1.0, bumpy, scheme="ito", domain=CIRCLE),
        jd.adapted_diffusion(waves, 0.003, 1.0, bumpy, scheme="uncorrected", domain=CIRCLE),
    ],
    ids=["schedules", "gain", "tilted circle", "ito", "uncorrected"],
)
def test_particles_follow_the_law_of_their_stepper(stepper):
    steps, particles, domain = np.array([300, 1000]), 10_000, stepper.domain or BOX
    run = jd.simulate(stepper, 1.0, 1000, particles=particles, observe=jd.observe.fraction(left), every=steps)
    law = exact.evolve_stepper(stepper, 1.0, np.r_[steps, 2 * steps], domain=domain).probability(left)
    assert errors_between(run.observed, law[:2], particles) < 4
    assert errors_between(run.observed, law[2:], particles) > 8


# Passage times


def test_passage_time_matches_the_reference_and_its_mirror_image():
    assert exact.passage_time(quartic, 0.25, BOX, 1, -2) == pytest.approx(16.435, abs=5e-4)
    assert exact.passage_time(lambda x: quartic(-x), 0.25, BOX, -1, 2) == pytest.approx(16.435, abs=5e-4)


def test_passage_times_of_free_diffusion():
    assert exact.passage_time(flat, 0.5, (0, 3), 0, 2) == pytest.approx(4)
    assert exact.passage_time(flat, 0.5, (0, 3), 1, 2, mobility=3.0) == pytest.approx(1)
    assert exact.passage_time(flat, 0.5, CIRCLE, 3, -3) == pytest.approx(6 * (2 * np.pi - 6))
    assert exact.passage_time(flat, 0.5, CIRCLE, 1, 1) == 0


def test_passage_time_is_what_particles_take():
    stepper = jd.adapted_diffusion(waves, 0.001, 1.0, bumpy, scheme="ito")
    arrival = jd.observe.first_passage(lambda x: (x > 2) | (x < 2 - 2 * np.pi))
    times = np.asarray(jd.simulate(stepper, 1.0, 100_000, particles=500, observe=arrival).observed.times)
    error = times.std() / np.sqrt(len(times))
    assert abs(times.mean() - exact.passage_time(waves, 1.0, CIRCLE, 1, 2, mobility=bumpy)) < 4 * error
    assert abs(times.mean() - exact.passage_time(waves, 1.0, CIRCLE, 1, 2)) > 8 * error


# The spectral gap


def test_gaps_with_closed_forms():
    assert exact.spectral_gap(bowl, 0.3, (-6, 6), mobility=2.0) == pytest.approx(2, rel=1e-4)
    assert exact.spectral_gap(flat, 0.3, CIRCLE) == pytest.approx(0.3, rel=1e-4)
    assert exact.spectral_gap(flat, 0.3, (-np.pi, np.pi)) == pytest.approx(0.3 / 4, rel=1e-4)
    assert exact.spectral_gap(flat, 1.0, (-1, 1), lambda x: 1 - x**2) == pytest.approx(2, rel=1e-4)  # Legendre


def test_the_gap_on_a_circle_matches_a_fourier_method():
    x = np.linspace(-np.pi, np.pi, 401)[:-1]
    weight, orders = np.exp(-2 * np.cos(x) - np.sin(2 * x)), np.arange(-20, 21)[:, None]
    basis = np.exp(1j * orders * x)
    stiffness = 0.5 * (orders * basis * weight * np.exp(np.sin(x))) @ (orders * basis).conj().T
    expected = linalg.eigvalsh(stiffness, (basis * weight) @ basis.conj().T)[1]
    assert exact.spectral_gap(waves, 0.5, CIRCLE, bumpy) == pytest.approx(expected, rel=1e-4)


def test_gaps_far_below_round_off_follow_kramers():
    escape = np.sqrt(6) / (2 * np.pi) * np.exp(-5 / 12 / 0.002)
    assert exact.spectral_gap(quartic, 0.002, BOX) / escape == pytest.approx(1, abs=3e-3)
    assert exact.passage_time(quartic, 0.002, BOX, 1, -2) * escape == pytest.approx(1, abs=3e-3)
    hop = 9 / (2 * np.pi) * np.exp(-2 / 0.01)  # among three equal wells, whose two slow modes have one rate
    assert exact.spectral_gap(lambda x: jnp.cos(3 * x), 0.01, CIRCLE) / (3 * hop) == pytest.approx(1, abs=5e-3)


def test_walls_of_any_height_leave_the_gap_alone():
    assert exact.spectral_gap(jnp.cosh, 1.0, (-60, 60)) == pytest.approx(exact.spectral_gap(jnp.cosh, 1.0, BOX), 1e-4)


# The critical γ


@pytest.mark.parametrize(
    ("U", "domain", "depth"),
    [
        (quartic, BOX, 5 / 12),
        (lambda x: 1e6 + quartic(x), BOX, 5 / 12),
        (quartic, (-1, 4), 5 / 12),  # the global minimum is at a wall
        (quartic, (-4, 0.5), -quartic(0.5)),  # and here the other one is
        (bowl, BOX, 0),
        (flat, CIRCLE, 0),
        (two_wells, (-2, 2.3), 0),
        (lambda x: two_wells(x) + 1e-7 * x, (-2, 2.3), 1),
        (lambda x: jnp.cos(3 * x + 0.3), CIRCLE, 0),
        (jnp.sin, CIRCLE, 0),
        (jnp.sin, (-np.pi, np.pi), 1),
    ],
)
def test_critical_gamma(U, domain, depth):
    assert exact.critical_gamma(U, domain) ** 2 == pytest.approx(2 * depth, rel=1e-6)


def test_critical_gamma_takes_the_easier_way_to_either_global_minimum():
    def ripple(x):
        return x**2 * np.cos(10 * x)

    bottom = optimize.minimize_scalar(ripple, bounds=(2.1, 2.3)).fun
    top = optimize.minimize_scalar(lambda x: -ripple(x), bounds=(2.4, 2.6)).fun
    assert exact.critical_gamma(jd.potentials.ripple, CIRCLE) ** 2 == pytest.approx(2 * (-top - bottom), rel=1e-6)


# Learned mobilities

PROBLEMS = {
    "two wells": (two_wells, 0.15, jd.reflecting(-2.5, 2.5), -1.0, left),
    "three wells": (three_wells, 0.3, CIRCLE, 1.05, lambda x: (x > 0) & (x < 2.07)),
}


@functools.cache
def learned(problem, step_size=None):
    return exact.learn_mobility(*PROBLEMS[problem][:3], step_size=step_size)


def rivals(problem):
    U, temperature, domain = PROBLEMS[problem][:3]
    floor = float(U(exact.gibbs(U, temperature, domain).x).min())
    return {
        "classical": jd.mobility.constant(),
        "inverse_gradient": jd.mobility.inverse_gradient(0.2),
        "flattening": jd.mobility.flattening(temperature, floor),
    }


def mean_of(mobility, U, temperature, domain, power=1):
    omega = jax.tree_util.Partial(lambda mobility, x: mobility.at(U, x) ** power, mobility)
    return exact.gibbs(U, temperature, domain).mean(omega)


def relaxation_steps(problem, mobility, step_size, particles):
    """How many steps it takes until a well's excess population has fallen to 1/e, and a way to run on."""
    U, temperature, domain, start, in_well = PROBLEMS[problem]
    stepper = jd.adapted_diffusion(U, step_size, temperature, mobility, domain=domain)
    advance = functools.partial(jd.simulate, stepper, steps=1000, observe=jd.observe.fraction(in_well), every=50)
    settled = exact.gibbs(U, temperature, domain).probability(in_well)
    runs = [advance(start, particles=particles)]
    while runs[-1].observed[-1] > settled + (1 - settled) / np.e:
        runs.append(advance(runs[-1].state))
        assert len(runs) < 1000
    excess = (np.concatenate([run.observed for run in runs]) - settled) / (1 - settled)
    return 50 * (1 + np.argmax(excess <= 1 / np.e)), functools.partial(advance, runs[-1].state)


@pytest.mark.parametrize(("problem", "lead"), [("two wells", 0.95), ("three wells", 1.4)])
def test_a_learned_mobility_matches_or_beats_the_others_at_the_same_mean(problem, lead):
    setting, mobility = PROBLEMS[problem][:3], learned(problem)
    assert mean_of(mobility, *setting) == pytest.approx(1, rel=1e-4)
    gap = exact.spectral_gap(*setting, mobility)
    assert gap > 15 * exact.spectral_gap(*setting)
    for other in rivals(problem).values():
        assert gap > lead * exact.spectral_gap(*setting, other) / mean_of(other, *setting)


def test_a_learned_mobility_mixes_particles_ten_times_faster():
    classical, _ = relaxation_steps("two wells", 1.0, 0.002, 256)
    adapted, run_on = relaxation_steps("two wells", learned("two wells"), 0.002, 256)
    assert classical > 10 * adapted
    assert errors_between(run_on(steps=40_000, every=None).observed, 0.5, 256) < 4


def test_learning_for_a_long_step_allows_for_rejections():
    for_short, _ = relaxation_steps("three wells", learned("three wells"), 0.02, 1000)
    for_long, _ = relaxation_steps("three wells", learned("three wells", 0.02), 0.02, 1000)
    assert for_short > 1.5 * for_long


def test_learning_keeps_to_the_cap_and_the_mean_square():
    setting = PROBLEMS["three wells"][:3]
    mobility = exact.learn_mobility(*setting, power=2, cap=4.0)
    assert mean_of(mobility, *setting, power=2) == pytest.approx(1, rel=1e-4)
    assert 1 / 4.001 < mobility.values.min() < mobility.values.max() < 4.001
    assert exact.spectral_gap(*setting, mobility) > 3 * exact.spectral_gap(*setting)


def test_learning_finds_the_known_optima():
    # Between walls the best mobility is a parabola, with a gap of 12 T / L². On a flat circle none beats a constant.
    best = exact.learn_mobility(flat, 1.0, (0, 1), smoothing=0)
    assert exact.spectral_gap(flat, 1.0, (0, 1), best) == pytest.approx(12, rel=0.01)
    assert exact.spectral_gap(flat, 1.0, CIRCLE, exact.learn_mobility(flat, 1.0, CIRCLE)) == pytest.approx(1, rel=1e-3)


# Mistakes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.gibbs(quartic, 0.0, BOX), "temperature must be greater"),
        (lambda: exact.gibbs(quartic, 1.0, None), "domain must be a pair"),
        (lambda: exact.gibbs(quartic, 1.0, (0, np.inf)), "finite, positive width"),
        (lambda: exact.gibbs(quartic, 1.0, jd.reflecting([0, 0], [1, 1])), "one dimension"),
        (lambda: exact.gibbs(jnp.sqrt, 1.0, BOX), "U must be finite.* nan at x"),
        (lambda: exact.gibbs(lambda x: jnp.stack([x, x]), 1.0, BOX), r"shape \(2,\)"),
        (lambda: exact.gibbs(quartic, 1e-12, BOX), "too coarse"),
        (lambda: exact.gibbs(quartic, 1.0, BOX).probability(bowl), "True or False"),
        (lambda: exact.spectral_gap(quartic, 0.01, BOX, cells=50), "cells=50 is too coarse"),
        (lambda: exact.spectral_gap(quartic, 1.0, BOX, jnp.sin), "mobility must be positive"),
        (lambda: exact.passage_time(quartic, 0.01, BOX, 1, -2, cells=10), "cells=10 is too coarse"),
        (lambda: exact.passage_time(quartic, 1.0, BOX, 1, 5), "target = 5 lies outside"),
        (lambda: exact.evolve(quartic, 0.01, BOX, 1.0, [1.0], cells=50), "cells=50 is too coarse"),
        (lambda: exact.evolve(quartic, 1.0, BOX, 1.0, [-1.0]), "times must be"),
        (lambda: exact.evolve(quartic, lambda t: 1 - t, BOX, 1.0, [2.0]), "temperature must be finite and at least 0"),
        (lambda: exact.evolve(quartic, jd.schedules.logarithmic(1.0), BOX, 1.0, [1.0]), "got a schedule"),
        (lambda: exact.evolve(quartic, 1.0, (0, 1), exact.gibbs(quartic, 1.0, BOX), [1.0]), "outside the domain"),
        (lambda: exact.evolve(quartic, 1.0, BOX, jnp.sin, [1.0]), "x0 must be a density"),
        (lambda: exact.evolve_stepper(jd.langevin(quartic, 0.1, 1.0), 1.0, [10]), "give domain="),
        (lambda: exact.evolve_stepper(quartic, 1.0, [10]), "stepper must follow a gradient"),
        (lambda: exact.learn_mobility(quartic, 1.0, BOX, cap=1), "cap must be greater"),
        (lambda: exact.learn_mobility(quartic, 1.0, BOX, step_size=1e-7), "too short"),
        (lambda: exact.gibbs(quartic, 1.0, [BOX], cells=2e9), "cells must be at most"),
        (lambda: exact.evolve(quartic, 1.0, BOX, 1.0, np.arange(1e6)), "GB; ask for fewer times"),
        (lambda: jax.grad(lambda T: exact.spectral_gap(quartic, T, BOX))(1.0), "temperature is traced"),
        (lambda: jax.jit(lambda: exact.gibbs(quartic, 1.0, BOX).mean())(), "outside jit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def print_speed_ups(problem, particles=4000):
    setting = PROBLEMS[problem][:3]
    for step_size in 0.002, 0.02:
        print(f"{problem}, step size {step_size}")
        mobilities = rivals(problem) | {"learned": learned(problem), "for this step": learned(problem, step_size)}
        classical = None
        for name, mobility in mobilities.items():
            # Dividing the step by the mean of ω is the same as dividing ω by it.
            mean = mean_of(mobility, *setting)
            gap = exact.spectral_gap(*setting, mobility) / mean
            steps, _ = relaxation_steps(problem, mobility, step_size / mean, particles)
            classical = classical or (gap, steps)
            print(f"  {name:17} gap {gap:.5f} ({gap / classical[0]:.1f}x), {steps} steps ({classical[1] / steps:.1f}x)")


if __name__ == "__main__":
    for problem in PROBLEMS:
        print_speed_ups(problem)
