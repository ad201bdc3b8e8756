import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from tests.oracles import assert_same, bowl, errors_from, quartic

tolerant = pytest.mark.filterwarnings("ignore::jaxdiff.SimulationWarning")


def shifted(x, origin):
    return quartic(x - origin)


def springs(x, stiffness):
    return jnp.sum(stiffness * x**2) / 2


def papers_example(c1, origin=0.0, **options):
    stepper = jd.gain_diffusion(shifted, 0.1, jd.gains.self_annealing(2, c1), args=(origin,), **options)
    return jd.simulate(stepper, origin + np.tile(np.linspace(-1, 1, 21), 200), 3000)


@pytest.mark.parametrize("origin", [0.0, -7.0, 1000.0])
@pytest.mark.parametrize("c1", [1.1, 2, 10])
def test_the_papers_example_loses_no_particle(c1, origin):
    run = papers_example(c1, origin)
    assert run.diverged == run.still_limited == 0
    assert np.all(abs(run.positions - origin) < 4)
    assert np.mean(run.positions < origin) > 0.98


def test_plain_euler_loses_half_and_the_guard_leaves_the_untouched_alone():
    with pytest.warns(jd.SimulationWarning, match="diverged"):
        plain = papers_example(2, guard=False)
    guarded = papers_example(2)
    assert errors_from(plain.state.diverged, 0.5) < 4
    assert plain.limited == 0
    assert np.isfinite(plain.positions).all()
    untouched = ~guarded.state.particles.limited
    assert untouched.sum() == 4200 - guarded.limited > 1000
    assert_same(guarded.positions[untouched], plain.positions[untouched], 1e-4)


@pytest.mark.parametrize(
    ("potential", "x0", "step_size", "temperature"),
    [
        (lambda x: jnp.linalg.norm(x), np.ones(3), 0.1, 1),
        (bowl, np.full(3, 1e6), 1.9, 1),
        (bowl, np.ones(3), 1.9, 0),
        (lambda x: 1e6 * bowl(x - 1000), np.full(3, 1001.0), 1e-7, 1),
        (lambda x: jnp.sum((np.arange(12.0).reshape(4, 3) @ x - np.array([1, 5, 2, 7])) ** 2), np.ones(3), 1e-3, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*far off")
def test_stable_steps_are_eulers(potential, x0, step_size, temperature):
    guarded, plain = (
        jd.simulate(jd.langevin(potential, step_size, temperature, guard=guard), x0, 300, particles=64)
        for guard in (True, False)
    )
    assert guarded.limited == 0
    assert_same(guarded.positions, plain.positions, 1e-3)


@pytest.mark.parametrize("others", [0, 49])
@pytest.mark.parametrize("stiffness", [2.5, 1000])
def test_stiff_directions_stay_bounded_and_the_suggested_step_will_do(stiffness, others):
    def run(step_size):
        stepper = jd.langevin(springs, step_size, 1, args=(np.append(stiffness, np.full(others, 0.5)),))
        return jd.simulate(stepper, np.ones(1 + others), 1000, particles=200)

    with pytest.warns(jd.SimulationWarning, match="law is off") as caught:
        limited = run(1.0)
    assert (limited.limited, limited.diverged) == (200, 0)
    assert np.mean(limited.positions[:, 0] ** 2) * stiffness < 60
    suggested = float(re.search(r"step_size=(\S+)\.$", str(caught[0].message))[1])
    assert 0.02 < suggested * stiffness < 0.11
    assert run(suggested).limited == 0


@pytest.mark.parametrize("potential", [jnp.linalg.norm, jd.potentials.ackley])
@pytest.mark.parametrize("options", [{"temperature": 1}, {"temperature": 0}, {"temperature": 1, "metropolis": True}])
def test_a_particle_on_a_kink_lives_on(potential, options):
    run = jd.simulate(jd.langevin(potential, 1e-3, **options), np.zeros(2), 20, particles=32)
    assert run.diverged == 0
    assert np.all(np.isfinite(run.positions) & ((run.positions != 0) == bool(options["temperature"])))


@tolerant
@pytest.mark.parametrize(
    ("potential", "inside"),
    [
        (lambda x: jnp.where(abs(x) < 1, x**2, jnp.inf), lambda x: abs(x) < 1),
        (lambda x: x - jnp.log(x), lambda x: x > 0),
        (lambda x: jnp.sqrt(x) + (x - 1) ** 2, lambda x: x >= 0),
    ],
)
@pytest.mark.parametrize("metropolis", [False, True])
def test_particles_keep_out_of_where_the_potential_is_not_finite(potential, inside, metropolis):
    run = jd.simulate(jd.langevin(potential, 0.05, 1, metropolis=metropolis), 0.5, 200, particles=2000)
    assert inside(run.positions).all()
    assert run.diverged == 0


def test_a_lost_particle_is_stopped_counted_and_spoils_no_other():
    stepper = jd.langevin(lambda x: jnp.sqrt(x) + (x - 1) ** 2, 1e-3, 0.01, domain=jd.reflecting(-1, 2))
    observe = {"moments": jd.observe.moments(), "best": jd.observe.best()}
    clean = jd.simulate(stepper, [1, 1, 1, 1], 100, seed=0, observe=observe)
    with pytest.warns(jd.SimulationWarning, match="2 of 4 particles diverged"):
        run = jd.simulate(stepper, [1, 1, -0.5, np.nan], 100, seed=0, observe=observe)
    assert_same(run.positions[:3], jnp.append(clean.positions[:2], -0.5))
    assert run.observed["moments"].count == 2
    assert run.observed["moments"].mean[0] == pytest.approx(float(clean.positions[:2].mean()))
    assert run.observed["best"].position[0] in run.positions[:2]


@pytest.mark.parametrize(
    "stepper",
    [
        jd.langevin(lambda x: -(x**4), 0.1, 0.1),
        jd.langevin(lambda x: jnp.nan * x, 0.1, 1),
        jd.langevin(lambda x, offset: x * x + offset, 0.1, 1, args=(np.inf,)),
        jd.langevin(lambda x, offset: jnp.exp(x) + offset, 0.1, 1, args=(np.nan,)),
        jd.langevin(bowl, 0.1, lambda count: 1 - count / 10),
    ],
    ids=["unbounded", "NaN everywhere", "infinite data", "NaN data", "negative temperature"],
)
def test_hopeless_runs_say_so(stepper):
    with pytest.warns(jd.SimulationWarning, match="16 of 16 particles diverged"):
        run = jd.simulate(stepper, 3, 100, particles=16)
    assert np.isfinite(run.positions).all()


def test_a_stuck_metropolis_chain_says_so():
    with pytest.warns(jd.SimulationWarning, match="never moved"):
        jd.simulate(jd.langevin(quartic, 0.1, 1, metropolis=True), 50, 200, particles=16)


def test_every_way_of_running_limits_the_same_steps():
    """Directly, where legs are first tried unguarded; under a derivative; and by bare steps."""
    stepper = jd.gain_diffusion(quartic, 0.1, jd.gains.self_annealing(2, 1.1))
    x0, key = jnp.full(64, 2.5), jax.random.key(3)
    with warnings.catch_warnings(action="ignore"):
        direct = jd.simulate(stepper, x0, 150, seed=key)
    steady = jax.jvp(lambda x0: jd.simulate(stepper, x0, 150, seed=key), (x0,), (x0,))[0]
    by_hand = jax.lax.fori_loop(0, 150, lambda _, state: stepper.step(key, state), stepper.init(x0[0]))
    assert by_hand.limited
    assert_same(direct.state, steady.state, 1e-3)
    assert_same(jax.tree.map(lambda leaf: leaf[0], direct.state.particles), by_hand._replace(recall=None), 1e-3)


@pytest.mark.parametrize(("c1", "lost"), [(np.e, 0.25), (10, 0)])
def test_plain_euler_loses_fewer_particles_for_larger_c1(c1, lost):
    with warnings.catch_warnings(action="ignore"):
        assert papers_example(c1, guard=False).diverged / 4200 == pytest.approx(lost, abs=4 * np.sqrt(lost / 4200))


@tolerant
@pytest.mark.parametrize(("step_size", "lost"), [(0.1, 0.63), (0.02, 0)])
def test_the_accelerated_gain_needs_the_guard_or_a_short_step(step_size, lost):
    gain, x0 = jd.gains.accelerated(10), np.tile(np.linspace(-1, 1, 21), 200)
    plain, guarded = (
        jd.simulate(
            jd.gain_diffusion(quartic, step_size, gain, jd.gains.annealing_noise(gain, 2, 10), guard=g), x0, 5000
        )
        for g in (False, True)
    )
    assert plain.diverged / 4200 == pytest.approx(lost, abs=4 * np.sqrt(lost * (1 - lost) / 4200))
    assert guarded.diverged == 0


@pytest.mark.parametrize("potential", [lambda x: jnp.exp(x) - 3 * x, jnp.cosh])
def test_a_start_high_on_a_cliff_comes_down_gently(potential):
    run = jd.simulate(jd.langevin(potential, 0.01, 1), [15, 20, 50], 4000)
    assert (run.limited, run.diverged) == (3, 0)
    assert np.all(abs(run.positions) < 5)


def test_overlapping_atoms_do_not_explode():
    stepper = jd.langevin(jd.potentials.lennard_jones, 1e-4, 0.1)
    run = jd.simulate(stepper, lambda key: 2 * jax.random.uniform(key, (7, 3)), 1500, particles=500)
    assert run.diverged == 0
    assert abs(run.positions).max() < 10


@tolerant
@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_the_guard_has_no_units(unit):
    def run(unit):
        stepper = jd.langevin(lambda x, unit: quartic(x / unit), 0.6 * unit**2, 1, args=(unit,))
        run = jd.simulate(stepper, 8 * unit, 6, particles=16)
        assert run.limited == 16
        return run.positions / unit

    assert_same(run(unit), run(1.0), 1e-3)


@tolerant
@pytest.mark.parametrize("wall", [np.array(np.inf), jnp.inf])
def test_a_wall_may_come_from_data(wall):
    def potential(x, height=wall):
        return jnp.where(x > 0, x, height)

    for args in ((), (wall,)):
        assert jd.simulate(jd.langevin(potential, 0.01, 1, args=args), 1, 300, particles=500).positions.min() > 0
