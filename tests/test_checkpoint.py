import errno
import fcntl
import json
import os
import random
import re
import resource
import shutil
import signal
import threading
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff import _digests
from jaxdiff._jaxpr.fingerprint import lasting_digest
from jaxdiff.ensemble import drivers
from jaxdiff.ensemble.checkpoint import saver, store
from tests.oracles import assert_same
from tests.processes import in_process

# When one read of a damaged save fails, orbax closes its event loop on the others.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*Event loop is closed:pytest.PytestUnraisableExceptionWarning")

SAMPLE = Path(__file__).parent / "checkpoint-format-1"
DATA = np.linspace(0.5, 1.5, 50)


def well(scale=1.0, data=DATA):
    return lambda x, centre: scale * jnp.sum(data * (x - centre) ** 2) / 100


WELL = well()
OBSERVE = {"x": jd.observe.moments(), "passage": jd.observe.first_passage(lambda x: x < -1)}


def run(folder, steps=2000, U=WELL, temperature=1.0, centre=0.0, x0=1.0, **options):
    """The call that made SAMPLE, with steps=200."""
    options = {"particles": 21, "seed": 7, "observe": OBSERVE, "every": 90, **options}
    return jd.simulate(jd.langevin(U, 0.1, temperature, args=(centre,)), x0, steps, checkpoint=folder, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def saved_steps(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in folder.glob("step-*"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "my run ü")


def hurried(saves=True):
    """Rounds of one leg, with a save after each."""
    waits = {"_SHORTEST_WAIT": 0, "_LONGEST_WAIT": 0, "_WAIT_PER_SAVE": 0} if saves else {"_SHORTEST_WAIT": 1e9}
    return mock.patch.multiple(drivers, _ROUND_SECONDS=0, _FIRST_ROUND_WORK=0), mock.patch.multiple(saver, **waits)


def assert_same_but_early_arrivals(resumed, whole):
    """The sample's first 200 steps did not look for crossings between steps, so their arrivals are later."""
    assert_same((resumed.state.particles, resumed.observed["x"]), (whole.state.particles, whole.observed["x"]))
    late = resumed.observed["passage"].times - whole.observed["passage"].times
    assert np.all(late > -1e-3)


def test_the_stored_sample_resumes_with_its_records(sample, whole):
    assert_same(whole, run(None), tolerance=0)
    with mock.patch("jaxdiff.ensemble.crews.Threads.advance", side_effect=AssertionError("nothing is left to do")):
        np.testing.assert_array_equal(run(sample, 200).steps, [90, 180, 200])
    assert_same_but_early_arrivals(run(sample), whole)
    assert sorted(os.listdir(sample)) == ["jaxdiff.lock", "step-0000002000"]


def test_a_save_names_no_path_and_no_host(tmp_path):
    run(tmp_path, 200)
    for data in filter(None, (contents(tmp_path) | contents(SAMPLE)).values()):
        assert not any(
            word in data for word in (os.fsencode(tmp_path), b"/tmp/", b"/home/", b"site-packages", b'"host')
        )


def be_killed(folder, cache, moment):
    """At a number of seconds after the first save begins, or when the second save calls a function."""
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    write, saves = store.Store.write, []

    def kill(*args, **options):
        os.kill(os.getpid(), signal.SIGKILL)

    def doomed_write(*args):
        saves.append(args)
        if isinstance(moment, float) and len(saves) == 1:
            threading.Timer(moment, kill).start()
        if isinstance(moment, str) and len(saves) == 2:
            mock.patch(moment, kill).start()
        if len(saves) == 4:  # however fast the machine, the run must not end
            kill()
        write(*args)

    for patch in (*hurried(), mock.patch.object(store.Store, "write", doomed_write)):
        patch.start()
    run(folder)


def test_a_run_killed_again_and_again_ends_as_one_left_alone(tmp_path, whole):
    folder, chance, reached = tmp_path / "run", random.Random(0), [0]
    in_a_save = ["orbax.checkpoint.PyTreeCheckpointHandler.finalize", "pathlib.Path.rename", "os.rmdir"]
    for moment in [*in_a_save, *(chance.uniform(0, 0.15) for _ in range(3))]:
        assert in_process(be_killed, folder, tmp_path / "cache", moment) == -signal.SIGKILL
        reached.append(saved_steps(folder)[-1])
    assert reached == sorted(reached)
    assert reached[3] >= 3 * 90
    assert_same(run(folder), whole, tolerance=0)
    assert sorted(os.listdir(folder)) == ["jaxdiff.lock", "step-0000002000"]


def fill_the_disk(folder):
    run(folder, 1, particles=20_000)
    before = contents(folder)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    with pytest.raises(OSError, match=r"could not save step 5 in .*: File too large\. .*step-0000000001 is intact"):
        run(folder, 5, particles=20_000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert contents(folder).items() >= before.items()
    return int(run(folder, 5, particles=20_000).state.count)


def test_a_full_disk_keeps_the_last_good_checkpoint(tmp_path, sample, whole):
    assert in_process(fill_the_disk, tmp_path / "large") == 5
    before, full = contents(sample), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("os.fsync", side_effect=full), pytest.raises(OSError, match=r"No space left.*200 is intact"):
        run(sample)
    assert contents(sample) == before
    assert_same_but_early_arrivals(run(sample), whole)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_before_it_is_handled(number, tmp_path, whole):
    after_round, (short_rounds, no_saves) = saver.Saver.after_round, hurried(saves=False)

    def interrupted(self, step, *args, **options):
        if step == 270:
            signal.raise_signal(number)
        after_round(self, step, *args, **options)

    earlier = signal.signal(number, signal.default_int_handler)
    try:
        with (
            short_rounds,
            no_saves,
            mock.patch.object(saver.Saver, "after_round", interrupted),
            pytest.raises(KeyboardInterrupt),
        ):
            run(tmp_path)
    finally:
        assert signal.signal(number, earlier) is signal.default_int_handler
    assert saved_steps(tmp_path) == [270]
    assert_same(run(tmp_path), whole, tolerance=0)


@pytest.mark.parametrize("cost", [0.01, 2.0, 30.0])
def test_saves_begin_early_and_take_a_small_share_of_the_time(cost, tmp_path):
    now, saves, after_round = [0.0], [], saver.Saver.after_round

    def write(*args):
        saves.append(now[0])
        now[0] += cost

    def slow_round(*args, **options):
        now[0] += 1 + cost
        after_round(*args, **options)

    with (
        hurried()[0],
        mock.patch.object(saver, "time", mock.Mock(perf_counter=lambda: now[0])),
        mock.patch.object(store.Store, "write", write),
        mock.patch.object(saver.Saver, "after_round", slow_round),
    ):
        run(tmp_path, 90 * 150)
    assert saves[0] < 4 + cost
    assert len(saves) > 3
    assert len(saves) * cost < 0.05 * now[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"U": lambda x, centre: jnp.sum(DATA * (x - centre) ** 4) / 100}, "stepper.potential differs"),
        ({"U": well(scale=1 + 2e-7)}, "stepper.potential differs"),
        ({"U": well(data=np.where(np.arange(50) == 31, 1.0, DATA))}, "stepper.potential differs"),
        ({"temperature": 1.5}, "stepper.temperature was 1.0, and is now 1.5"),
        ({"temperature": lambda count: 1.0}, "stepper.temperature differs"),
        ({"centre": 0.1}, r"stepper.args\[0\] was 0.0"),
        ({"x0": 2.0}, "x0 was 1.0"),
        ({"seed": 8}, "seed was 7"),
        ({"particles": 22}, "particles was 21"),
        ({"every": 45}, "every was 90"),
        ({"steps": 199}, "has taken 200 steps"),
        ({"observe": {"x": OBSERVE["x"]}}, r"observe\['passage'\] was FirstPassage, and is now absent"),
        ({"observe": OBSERVE | {"passage": jd.observe.first_passage(lambda x: x < -2)}}, "predicate differs"),
    ],
)
def test_another_run_is_refused_and_the_folder_left_untouched(change, message, sample):
    before = contents(sample)
    with pytest.raises(ValueError, match=f"belongs to a different run: .*{message}"):
        run(sample, **change)
    assert contents(sample) == before


def test_another_spelling_of_the_same_run_is_taken(sample):
    def renamed(position, middle):
        return 1.0 * jnp.sum(jnp.asarray(DATA) * jax.jit(lambda gap: gap**2)(position - middle)) / 100

    same = {"U": renamed, "temperature": 1, "x0": jnp.array(1), "seed": jax.random.key(7)}
    assert run(str(sample), 200, **same).steps[-1] == 200


def test_the_user_can_vouch_for_code_that_traces_differently(sample, whole):
    def retraced(x, centre):
        return WELL(x, centre) + 0

    with pytest.raises(ValueError, match=r"potential differs.*jax was 0\.10\.1") as refusal:
        run(sample, 200, U=retraced)
    Path(re.search("empty file (.*) to resume", str(refusal.value))[1]).touch()
    assert_same(run(sample, 200, U=retraced).observed["x"].mean[:2], whole.observed["x"].mean[:2])
    for change in ({"U": well(scale=2)}, {"U": retraced, "seed": 8}, {"U": retraced, "steps": 100}):
        with pytest.raises(ValueError, match="different run"):
            run(sample, **change)


def through_numpy(slope):
    def measure(x, key):
        return jax.pure_callback(lambda x: slope * x, x, x, vmap_method="expand_dims")

    return jd.robbins_monro(measure, 0.1, 1.0)


SLOPE = 1.0


def through_a_global(slope):
    globals()["SLOPE"] = slope

    def measure(x, key):
        return jax.pure_callback(lambda x: sum(SLOPE * x for _ in "a"), x, x, vmap_method="expand_dims")

    return jd.robbins_monro(measure, 0.1, 1.0)


class Simulator:
    def __init__(self, slope):
        self.settings = {"slopes": [slope]}

    def field(self, x):
        return self.settings["slopes"][0] * x

    def measure(self, x, key):
        return jax.pure_callback(self.field, x, x, vmap_method="expand_dims")


def with_own_derivative(slope):
    potential = jax.custom_jvp(lambda x: x**2)
    potential.defjvps(lambda tangent, value, x: slope * x * tangent)
    return jd.langevin(potential, 0.1, 1)


class Jittery(NamedTuple):
    position: jax.Array
    count: int
    key: jax.Array
    nothing: jax.Array


class Jitter:
    def __init__(self, size):
        self.size = size

    def init(self, x):
        return Jittery(x, 0, jax.random.key(0), jnp.zeros(0))

    def step(self, key, state, args=None):
        return state._replace(position=state.position + self.size * jax.random.normal(state.key), key=key)


def scaled_sum(scale):
    class Sum(jd.observe.Observable):
        def summarize(self, values, group):
            return jnp.sum(values * group.alive)

        def combine(self, summaries):
            return scale * summaries.sum()

    return Sum()


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        (lambda a: {"stepper": through_numpy(a)}, "stepper.measure"),
        (lambda a: {"stepper": through_a_global(a)}, "stepper.measure"),
        (lambda a: {"stepper": jd.robbins_monro(Simulator(a).measure, 0.1, 1.0)}, "stepper.measure"),
        (lambda a: {"stepper": with_own_derivative(a)}, "stepper.potential"),
        (lambda a: {"stepper": jd.gain_diffusion(jnp.square, 0.1, lambda t: a / (1 + t))}, "stepper.gain"),
        (lambda a: {"stepper": jd.adapted_diffusion(jnp.square, 0.1, 1, lambda x: a + x**2)}, "stepper.mobility"),
        (lambda a: {"stepper": Jitter(a)}, "stepper.step"),
        (lambda a: {"observe": scaled_sum(a)}, "observe.combine"),
        (lambda a: {"x0": lambda key: a * jax.random.normal(key), "particles": 2}, "x0"),
        (lambda a: {"x0": np.roll([1.0, 2.0], int(a))}, "x0"),
    ],
)
def test_all_of_the_users_code_is_part_of_a_runs_identity(options, culprit, tmp_path):
    def identity(a):
        call = {"stepper": jd.langevin(jnp.square, 0.1, 1), "x0": np.ones(2), "steps": 1, "seed": 0, **options(a)}
        with (
            mock.patch.object(drivers, "run_from_host", side_effect=InterruptedError) as driver,
            pytest.raises(InterruptedError),
        ):
            jd.simulate(**call, checkpoint=tmp_path)
        return driver.call_args.args[-1].identity

    first, again, other = identity(1.0), identity(1.0), identity(2.0)
    assert first == again
    (difference,) = saver.identity.differences(first, other)
    assert difference.startswith(culprit)


def root_of(power):
    def solve(function, y):
        return jax.lax.fori_loop(0, 20, lambda _, y: y - function(y) / jax.grad(function)(y), y)

    return lambda x: jax.lax.custom_root(lambda y: y**power + y - x, 0.0, solve, lambda line, y: y / line(1.0)) ** 2


def with_own_cotangent(slope):
    potential = jax.custom_vjp(lambda x: x**2)
    potential.defvjp(lambda x: (x**2, x), lambda x, cotangent: (slope * x * cotangent,))
    return potential


def with_a_rule_for_jaxs_function(slope):
    potential = jax.custom_jvp(jnp.cosh)
    potential.defjvps(lambda tangent, value, x: slope * x * tangent)
    return potential


@pytest.mark.parametrize(
    ("potential", "first", "second"),
    [
        (root_of, 3, 1),
        (lambda side: lambda x: x**2 * jnp.searchsorted(DATA, x, side=side), "left", "right"),
        (lambda a: jax.checkpoint(lambda x: a * x**2), 1.0, 2.0),
        (with_own_cotangent, 2.0, 3.0),
        (with_a_rule_for_jaxs_function, 2.0, 3.0),
        (lambda a: lambda x: jax.lax.fori_loop(0, 3, lambda i, total: total + a * x**2, 0.0), 1.0, 2.0),
        (lambda a: lambda x: jax.new_ref(jnp.stack([x**2, x**4]))[a], 0, 1),
    ],
    ids=["custom_root", "searchsorted", "checkpoint", "custom_vjp", "custom_jvp", "loop", "mutable array"],
)
def test_a_change_deep_inside_a_potential_is_refused(potential, first, second, tmp_path):
    def run(setting):
        return jd.simulate(jd.langevin(potential(setting), 1e-3, 1), np.ones(2), 2, checkpoint=tmp_path).positions

    np.testing.assert_array_equal(run(first), run(first))
    with pytest.raises(ValueError, match="potential differs"):
        run(second)


def test_a_function_that_changed_since_it_was_compiled_is_compiled_again(tmp_path):
    slope = [1.0]
    stepper = jd.langevin(lambda x: -slope[0] * x, 1.0, 0.0, guard=False)
    assert jd.simulate(stepper, [0], 1, checkpoint=tmp_path / "first").positions == 1
    slope[0] = 2.0
    assert jd.simulate(stepper, [0], 1, checkpoint=tmp_path / "second").positions == 2


def test_a_continued_run_with_keys_and_empty_arrays_in_double_precision(tmp_path, float64):
    state = jd.simulate(Jitter(1.0), np.zeros(3), 5).state
    jd.simulate(Jitter(1.0), state, 4, checkpoint=tmp_path)
    resumed, direct = (jd.simulate(Jitter(1.0), state, 9, checkpoint=folder) for folder in (tmp_path, None))
    assert (resumed.positions.dtype, resumed.steps) == (np.float64, [14])
    np.testing.assert_array_equal(resumed.positions, direct.positions)


def test_the_digest_of_rows_sees_every_bit_and_its_place():
    rows = np.zeros((3, 2), np.float32)
    changed = [rows + np.float32(1e-30) * np.eye(6, dtype=np.float32)[i].reshape(3, 2) for i in range(6)]
    assert len({_digests.of_rows(table) for table in (rows, -rows, rows.T, *changed)}) == 9


def test_the_digest_of_a_program_sees_writes_but_not_prints():
    def digest(value, says=None):
        def function(x):
            cell = jax.new_ref(x)
            cell[...] = value
            if says:
                jax.debug.print(says)
            return cell[...]

        return lasting_digest(jax.make_jaxpr(function)(0.0))

    assert digest(1.0) == digest(1.0, "hello") != digest(2.0)


def test_the_users_files_are_safe(tmp_path, sample):
    (tmp_path / "thesis.tex").write_text("years of work")
    before = contents(tmp_path)
    for path, message in ((tmp_path, "holds other files"), (tmp_path / "thesis.tex", "is a file")):
        with pytest.raises(ValueError, match=message):
            run(path)
    assert contents(tmp_path) == before

    shutil.copytree(sample / "step-0000000200", sample / "step-0000000200.copy")
    (sample / "jaxdiff.lock").unlink()
    run(sample)
    assert sorted(os.listdir(sample)) == ["jaxdiff.lock", "step-0000000200.copy", "step-0000002000"]


def test_two_runs_cannot_share_a_folder(sample):
    def second_run(*args, **options):
        with pytest.raises(ValueError, match="in use"):
            run(sample)
        raise InterruptedError

    with mock.patch.object(saver.Saver, "after_round", second_run), pytest.raises(InterruptedError):
        run(sample)
    with (sample / "jaxdiff.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def edit_note(save, **changes):
    (save / "run.json").write_text(json.dumps(json.loads((save / "run.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda save: edit_note(save, format=3), "has format 3"),
        (lambda save: edit_note(save, checksum="0"), "damaged.*checksum"),
        (lambda save: (save / "run.json").write_text('{"form'), "damaged"),
        (lambda save: [path.write_bytes(b"") for path in save.glob("arrays/**/d/*")], "damaged"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_left_as_it_is(harm, message, sample):
    harm(sample / "step-0000000200")
    before = contents(sample)
    with pytest.raises(ValueError, match=message):
        run(sample)
    assert contents(sample) == before


@pytest.mark.parametrize("wrong", [True, "", "gs://bucket/run"])
def test_a_checkpoint_is_a_folder(wrong):
    with pytest.raises((TypeError, ValueError), match="path of a folder"):
        run(wrong)


def test_a_traced_run_cannot_be_saved(tmp_path):
    with pytest.raises(ValueError, match="direct call"):
        jax.jit(lambda: run(tmp_path / "run"))()
    assert not (tmp_path / "run").exists()
