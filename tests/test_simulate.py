import dataclasses
import importlib
import signal
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdiff as jd
from jaxdiff._settings import own_settings
from jaxdiff.ensemble import drivers, host
from tests.oracles import assert_same, bowl, errors_from, quartic

STEPPER = jd.langevin(bowl, 0.1, 1)
ENTRY = importlib.import_module("jaxdiff.ensemble.simulate")


def ends(x0=(1.0,), steps=101, particles=16, **options):
    return np.asarray(jd.simulate(STEPPER, np.array(x0), steps, particles=particles, **options).positions)


def test_seeds():
    same = [None, 0, np.int64(0), jnp.int32(0), jax.random.key(0), jax.random.PRNGKey(0)]
    for seed in same:
        np.testing.assert_array_equal(ends(seed=seed), ends())
    others = [ends(seed=seed) for seed in (0, 1, 2**32, -1, jax.random.key(1, impl="rbg"))]
    assert len(np.unique(others)) == np.size(others)
    swept = jax.vmap(lambda seed: jd.simulate(STEPPER, [1], 101, particles=16, seed=seed).positions)(jnp.array([1, -1]))
    assert_same(swept, np.array([others[1], others[3]]))


def test_the_callers_arrays_and_states_survive():
    x0 = jnp.ones(16)
    state = jd.simulate(STEPPER, x0, 5).state
    np.testing.assert_array_equal(*(jd.simulate(STEPPER, state, 5).positions for _ in range(2)))
    assert np.all(x0 == 1)


@pytest.mark.parametrize(("particles", "cores"), [(1, 1), (21, 2), (4099, 3), (100_003, 7)])
def test_paths_do_not_depend_on_the_ensemble_or_the_cores(particles, cores, monkeypatch):
    reference = ends(particles=100_003)
    monkeypatch.setattr(ENTRY, "cpu_cores", lambda: cores)
    assert_same(ends(particles=particles), reference[:particles])


def test_the_timing_of_rounds_changes_no_bit(monkeypatch):
    def run():
        stepper = jd.gain_diffusion(quartic, 0.1, jd.gains.self_annealing(2, 2))
        return jd.simulate(stepper, 1, 3001, particles=5000, observe=jd.observe.moments(), every=[3, 1500])

    usual = run()
    monkeypatch.setattr(drivers, "_ROUND_SECONDS", 0)
    monkeypatch.setattr(drivers, "_FIRST_ROUND_WORK", 0)
    assert_same(run(), usual, tolerance=0)


def test_work_is_shared_among_threads(monkeypatch):
    names, wait = set(), jax.block_until_ready
    monkeypatch.setattr(jax, "block_until_ready", lambda x: (names.add(threading.current_thread().name), wait(x))[1])
    for module in (ENTRY, host):
        monkeypatch.setattr(module, "cpu_cores", lambda: 2)
    ends(particles=100_003, steps=500)
    assert len(names) == 2


def test_the_loop_for_accelerators_takes_the_same_path(monkeypatch):
    options = {"particles": 300, "observe": jd.observe.moments(), "every": 40}
    on_cpu = jd.simulate(STEPPER, [1, 2], 101, **options)
    pretend = type("Device", (), {"platform": "gpu", "memory_stats": lambda self: None})()
    monkeypatch.setattr(ENTRY, "device_of", lambda tree: pretend)
    assert_same(jd.simulate(STEPPER, [1, 2], 101, **options), on_cpu)


@pytest.mark.parametrize(
    ("steps", "every", "recorded"),
    [
        (0, 100, [0]),
        (1, 100, [1]),
        (101, 100, [100, 101]),
        (200, 100, [100, 200]),
        (101, None, [101]),
        (101, [50, 0, 7, 7], [0, 7, 50]),
        (100, np.geomspace(1, 100, 4), [1, 5, 22, 100]),
        (2500, 1, range(1, 2501)),
    ],
)
def test_records_fall_on_exactly_those_steps(steps, every, recorded):
    def run():
        return jd.simulate(STEPPER, [1], steps, particles=16, every=every, observe={"x": jd.observe.paths(99)})

    direct = run()
    np.testing.assert_array_equal(direct.steps, recorded)
    np.testing.assert_allclose(direct.times, 0.1 * np.array(recorded), rtol=2e-7)
    assert direct.observed["x"].shape == (len(recorded), 16, 1)
    for row in {0, len(recorded) // 2, -1}:
        assert_same(direct.observed["x"][row], ends(steps=recorded[row]))
    assert_same(direct.positions, ends(steps=steps))
    assert_same(jax.jit(run)(), direct)


def test_a_progress_bar_changes_nothing_and_is_silent_off_a_terminal(capsys):
    quiet = ends(steps=5)
    assert capsys.readouterr() == ("", "")
    np.testing.assert_array_equal(ends(steps=5, progress=True), quiet)
    assert "5/5" in capsys.readouterr().err


def test_a_seed_branches_a_continued_run():
    state = jd.simulate(STEPPER, [1], 37, particles=16, seed=4).state
    assert_same(jd.simulate(STEPPER, state, 64).positions, ends(seed=4))
    assert_same(jax.jit(lambda state: jd.simulate(STEPPER, state, 64).positions)(state), ends(seed=4))
    assert not np.isclose(jd.simulate(STEPPER, state, 64, seed=5).positions, ends(seed=4)).any()


def test_a_run_goes_on_with_another_stepper():
    state = jd.simulate(jd.langevin(bowl, 0.1, 1, metropolis=True), 1, 10, particles=16).state
    run = jd.simulate(jd.langevin(lambda x: (x - 7) ** 2 / 2, 1.0, 0), state, 1)
    np.testing.assert_allclose(run.positions, 7, rtol=1e-6)
    assert run.times == pytest.approx([2.0])


def test_starting_points_drawn_by_a_function():
    def draw(key):
        return {"x": 3 + jax.random.normal(key, (2,))}

    few, many = (jd.simulate(STEPPER, draw, 0, particles=n).positions["x"] for n in (5, 20_000))
    assert_same(few, many[:5])
    assert errors_from((many - 3) ** 2, 1) < 4


def test_time_and_schedules_advance_late_in_a_run_and_with_tiny_steps():
    stepper = jd.langevin(lambda x: -x, lambda count: jnp.where(count % 2 == 1, 1e-12, 3e-12), 0)
    state = jd.simulate(stepper, 0, 0, particles=1).state
    state = dataclasses.replace(state, clock=state.clock._replace(count=jnp.int32(2**30), time=jnp.float32(1e-3)))
    run = jd.simulate(stepper, state, 2000, every=1)
    assert run.positions == pytest.approx([4e-9], rel=1e-4)
    assert run.steps[-1] == 2**30 + 2000
    assert run.times[-1] - np.float32(1e-3) == pytest.approx(4e-9, abs=1.2e-10)
    with pytest.raises(ValueError, match="steps"):
        jd.simulate(stepper, state, 2**30)


def test_times_add_up_a_schedule():
    run = jd.simulate(jd.langevin(bowl, optax.exponential_decay(0.1, 100, 0.5), 1), 0, 500, particles=8, every=100)
    np.testing.assert_allclose(run.times, np.cumsum(0.1 * 0.5 ** (np.arange(500) / 100))[99::100], rtol=1e-5)


def test_grad_reaches_what_the_potential_closes_over():
    def mean(centre):
        stepper = jd.langevin(lambda x: (x - centre) ** 2 / 2, 0.1, 1)
        return jd.simulate(stepper, 0, 20, particles=16, observe=jd.observe.moments(), every=10).observed.mean

    for differentiate in (jax.jacrev, jax.jacfwd, lambda f: jax.jacrev(jax.jit(f))):
        np.testing.assert_allclose(differentiate(mean)(1.0), 1 - 0.9 ** np.array([10, 20]), rtol=1e-5)


def test_derivatives_are_those_of_bare_steps_with_and_without_the_guard_at_work():
    @jax.custom_jvp
    def doubled_slope(x):
        return x

    doubled_slope.defjvp(lambda x, dx: (x[0], 2 * dx[0]))

    def stepper(depth):
        return jd.langevin(lambda x: depth * doubled_slope(x) ** 4 / 8, 0.05, 1)

    def simulated(depth, x0):
        return jd.simulate(stepper(depth), x0, 21, particles=1, observe=jd.observe.paths(1), every=3).observed.sum()

    def stepped(depth, x0):
        def step(state, _):
            state = stepper(depth).step(jax.random.key(0), state)
            return state, state.position

        with own_settings():
            return jax.lax.scan(step, stepper(depth).init(x0), length=21)[1][2::3].sum()

    ours, expected = (jax.jit(jax.value_and_grad(run, (0, 1))) for run in (simulated, stepped))
    for x0 in (0.5, 9.0):
        assert_same(ours(1.0, x0), expected(1.0, x0), 1e-4)


def test_a_sweep_in_which_only_some_runs_need_the_guard():
    def run(c1):
        return jd.simulate(jd.gain_diffusion(quartic, 0.1, jd.gains.self_annealing(2, c1)), 1, 300, particles=32)

    swept = jax.vmap(run)(jnp.array([1.5, 1000.0]))
    assert swept.limited[0] > swept.limited[1] == 0
    assert_same(swept, jax.tree.map(lambda *runs: np.stack(runs), run(1.5), run(1000)), 1e-3)


def test_memory_under_jit_does_not_grow_with_the_steps():
    def memory(steps):
        program = jax.jit(lambda x0: jd.simulate(STEPPER, x0, steps).positions).lower(jnp.zeros(100_000)).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert memory(100_000) < 1.05 * memory(10)


def test_one_particle_of_two_hundred_scalars_is_a_flat_vector():
    tree = jd.simulate(STEPPER, {f"{i:03}": i for i in range(200)}, 101, particles=1).positions
    assert_same(np.transpose(jax.tree.leaves(tree)), ends(np.arange(200), particles=1))


class Moving(NamedTuple):
    position: jax.Array
    count: int
    velocity: jax.Array


@jd.pytree
class Underdamped:
    step_size: float
    temperature: float

    def init(self, x):
        return Moving(x, 0, jnp.zeros_like(x))

    def step(self, key, state, args=None):
        h, (x, count, v) = self.step_size, state
        v = v - h / 2 * x
        x = x + h / 2 * v
        v = jnp.exp(-h) * v + jnp.sqrt(self.temperature * (1 - jnp.exp(-2 * h))) * jax.random.normal(key, x.shape)
        x = x + h / 2 * v
        return Moving(x, count + 1, v - h / 2 * x)


def test_a_users_stepper_with_a_velocity():
    stepper = Underdamped(0.5, 2.0)
    whole, part = (jd.simulate(stepper, np.zeros(2), steps, particles=20_000) for steps in (60, 23))
    assert errors_from(whole.positions**2, 2) < 4
    assert whole.times == [30]
    assert np.all(whole.state.particles.count == 60)
    assert_same(jd.simulate(stepper, part.state, 37).state, whole.state)
    with pytest.warns(jd.SimulationWarning, match="diverged"):
        assert np.isfinite(jd.simulate(Underdamped(9.0, 2.0), np.zeros(2), 99, particles=20_000).positions).all()
    with pytest.raises(TypeError, match=r"run\.positions"):
        jd.simulate(STEPPER, part.state, 1)


@jd.pytree
class Wrapper:
    inner: object
    start: object = jd.static(default=None)

    def init(self, x):
        return (self.start or self.inner.init)(x)

    def step(self, key, state, args=None):
        return self.inner.step(key, state)


def test_a_wrapper_of_our_stepper_hands_on_divergence():
    with pytest.warns(jd.SimulationWarning, match="8 of 8"):
        jd.simulate(Wrapper(jd.langevin(quartic, 0.1, 1, guard=False)), 9, 50, particles=8)


def test_a_whole_number_that_becomes_a_float_is_not_truncated():
    with pytest.raises(TypeError, match=r"state\.velocity.*0\.0"):
        jd.simulate(Wrapper(Underdamped(0.1, 1.0), lambda x: Moving(x, 0, 0)), [1], 5)


def test_a_gain_goes_on_from_the_runs_time_with_another_step_size():
    def field(x, key):
        return 1.0

    def go_on(step_size, x0):
        return jd.simulate(jd.robbins_monro(field, step_size, jd.gains.power_law(1, 1)), x0, 50)

    def exact(h):
        times = np.concatenate([0.1 * np.arange(50), 5 + h * np.arange(50)])
        return np.sum(np.repeat([0.1, h], 50) / (times + 1))

    state = go_on(0.1, [0]).state
    for h in (0.01, 0.1, 0.3):
        assert go_on(h, state).positions[0] == pytest.approx(exact(h), rel=1e-5)
    slope = jax.jacfwd(lambda h: go_on(h, state).positions[0])(0.1)
    assert slope == pytest.approx((exact(0.1001) - exact(0.0999)) / 2e-4, rel=1e-4)


def test_continuing_in_another_precision_is_refused():
    with jax.enable_x64(True):
        state = jd.simulate(STEPPER, [1], 1).state
    with pytest.raises(ValueError, match="enable_x64"):
        jd.simulate(STEPPER, state, 1)


def test_a_plain_object_as_a_stepper_is_never_stale():
    class Drift:
        speed = 1.0

        def init(self, x):
            return Moving(x, 0, 0.0)

        def step(self, key, state, args=None):
            return state._replace(position=state.position + self.speed)

    stepper = Drift()
    assert jd.simulate(stepper, [0], 3).positions == 3
    stepper.speed = 2.0
    assert jd.simulate(stepper, [0], 3).positions == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepper": bowl}, "stepper"),
        ({"steps": -1}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"steps": 2**31}, "steps must be at most"),
        ({"particles": 0}, "particles"),
        ({"x0": np.zeros((0, 2))}, "x0 is empty"),
        ({"x0": 1.0}, "particles=N"),
        ({"x0": {"a": np.zeros(2), "b": np.zeros(3)}}, "leading particle axis"),
        ({"x0": [[1, 2], [3]]}, "x0.*unequal"),
        ({"x0": jax.random.normal}, "particles="),
        ({"seed": 1.5}, "seed"),
        ({"seed": jax.random.split(jax.random.key(0))}, "seed.*vmap"),
        ({"every": 0}, "every"),
        ({"every": [5, 11]}, "every"),
        ({"observe": {"u": bowl}}, r"observe\['u'\]"),
        ({"observe": jd.observe.fraction(bowl)}, "predicate"),
        ({"x0": np.zeros(10_000), "particles": 10**9}, r"needs about [\d,.]+ GB"),
        ({"x0": 0, "particles": 10**6, "steps": 10**9, "every": 1, "observe": jd.observe.paths(10**6)}, "GB"),
    ],
)
def test_mistakes_name_the_argument(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jd.simulate(**{"stepper": STEPPER, "x0": np.zeros(4), "steps": 10, **options})


def python(program, **options):
    return subprocess.Popen([sys.executable, "-c", program], text=True, stdout=subprocess.PIPE, **options)


def test_importing_has_no_side_effects():
    program = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
from jaxdiff import *
print(before.items() <= jax.config.values.items(), xla_bridge.backends_are_initialized())
print("matplotlib" in sys.modules or "orbax" in sys.modules)
"""
    assert python(program).communicate()[0].split() == ["True", "False", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_million_particles_fit_in_a_gigabyte_for_any_number_of_steps():
    program = """
import jaxdiff as jd
from jaxdiff._settings import own_settings
for steps in (10, 10, 300):
    jd.simulate(jd.simulated_annealing(jd.potentials.quartic, 0.01, 2, 10), 1, steps, particles=10**7)
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    first, short, long = (1024 * int(kilobytes) for kilobytes in python(program).communicate()[0].split())
    assert first < 1e9
    assert long < 1.15 * short


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("particles", [1, 100_000])
def test_ctrl_c_stops_a_run_that_would_take_hours(particles):
    program = f"""
import signal, jaxdiff as jd
signal.signal(signal.SIGINT, signal.default_int_handler)
stepper = jd.langevin(jd.potentials.rosenbrock, 1e-4, 1)
jd.simulate(stepper, [0] * 10, 1, particles={particles})
try:
    print("running", flush=True)
    jd.simulate(stepper, [0] * 10, 2e9, particles={particles})
except KeyboardInterrupt:
    print(jd.simulate(stepper, [0] * 10, 3, particles={particles}).steps[0])
"""
    with python(program) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "3\n"
        finally:
            process.kill()
