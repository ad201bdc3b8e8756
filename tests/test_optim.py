"""The optax forms, against the steppers, theory and unguarded runs."""

import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdiff as jd
from jaxdiff import optim
from tests.strictness import strict_settings

TREE = {"a": np.float32(0.3), "b": [np.array([0.5, -0.2], np.float32)]}
COVARIANCE = np.array([[1.0, 0.0, 0.5], [0.0, 1.0, 1.0], [-1.0, -2.0, 0.0], [0.5, 0.0, -1.0]])


def bowl(x):
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(x)) / 2


def omega(x):
    return 1 + jnp.tanh(bowl(x))


def descend(tx, x, steps, gradient=lambda x, i: x, located=True, loss=None, **extra):
    """The path and the last state. `gradient` and `loss` get the point and the step."""

    def step(carry, i):
        x, state = carry
        updates, state = tx.update(gradient(x, i), state, x if located else None, value=loss and loss(x, i), **extra)
        x = optax.apply_updates(x, updates)
        return (x, state), x

    x = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), x)
    (_, state), path = jax.lax.scan(step, (x, tx.init(x)), jnp.arange(steps))
    return path, state


def over_seeds(run, count):
    return jax.device_get(jax.jit(jax.vmap(run))(jnp.arange(count)))


def key_at(seed, i):
    return jax.random.fold_in(jax.random.key(seed), i)


def assert_close(a, b, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), a, b)


METHODS = {
    "schedules": ("langevin", lambda: (optax.linear_schedule(0.1, 0.01, 20), jd.schedules.geometric(1.0, 0.1)), {}),
    "signs": ("langevin", lambda: (0.1, 1.0), {"increments": "rademacher", "guard": False}),
    "walls": ("langevin", lambda: (0.1, 1.0), {"domain": jd.reflecting(-0.6, 0.6)}),
    "circle": ("langevin", lambda: (0.1, 1.0), {"domain": jd.periodic(-0.6, 0.6)}),
    "mala": ("langevin", lambda: (0.9, 1.0), {"metropolis": True}),
    "annealing": ("simulated_annealing", lambda: (0.1, 2.0, 10.0), {}),
    "gain": ("gain_diffusion", lambda: (0.1, jd.gains.self_annealing(2.0, 10.0), 0.5), {}),
    "adapted": ("adapted_diffusion", lambda: (0.5, 1.0, omega), {}),
    "ito": ("adapted_diffusion", lambda: (0.05, 1.0, omega), {"scheme": "ito"}),
    "curvature": ("adapted_diffusion", lambda: (0.02, 1.0, jd.mobility.inverse_gradient(0.5)), {"scheme": "ito"}),
    "value": ("adapted_diffusion", lambda: (0.02, 1.0, jd.mobility.flattening(2.0, 0.0)), {"scheme": "ito"}),
    "matrix": ("adapted_diffusion", lambda: (0.1, 1.0, jd.mobility.covariance(COVARIANCE)), {"scheme": "uncorrected"}),
}


@pytest.mark.parametrize("method", METHODS)
def test_the_path_is_the_steppers(method):
    name, settings, options = METHODS[method]
    settings = settings()
    stepper = getattr(jd, name)(bowl, *settings, **options | {"guard": False})  # its steps are stable

    def step(state, _):
        state = stepper.step(jax.random.key(7), state)
        return state, state.position

    expected = jax.lax.scan(step, stepper.init(TREE), length=20)[1]
    assert_close(descend(getattr(optim, name)(*settings, seed=7, **options), TREE, 20, value_fn=bowl)[0], expected)


@pytest.mark.parametrize("x64", [False, True])
def test_stable_steps_are_eulers_in_the_parameters_precision(x64):
    with jax.enable_x64(True):
        x = np.array([3.0, -1.0], np.float64 if x64 else np.float32)
        guarded, state = descend(optim.langevin(1.9, 1e-4), x, 300)
        assert (guarded.dtype, bool(state.limited)) == (x.dtype, False)
        assert_close(guarded, descend(optim.langevin(1.9, 1e-4, guard=False), x, 300)[0], 64 * np.finfo(x.dtype).eps)
        assert_close(descend(optim.langevin(0.1, 0.0), x, 9)[0][-1], x * 0.9**9, 16 * np.finfo(x.dtype).eps)


@pytest.mark.parametrize(
    ("rates", "metropolis", "steps", "variances"),
    [([0.01, 0.001, 0.5], False, 3000, [1, 1, 4 / 3]), ([0.5], True, 40, 1)],
)
def test_the_variance_in_a_bowl(rates, metropolis, steps, variances):
    def last(rate):
        tx = optim.langevin(rate, 1.0, metropolis=metropolis)
        if metropolis:  # a test judges all coordinates together, so each needs a run of its own
            return jax.vmap(lambda key: descend(tx, 0.0, steps, value_fn=bowl, key=key)[0][-1])(jnp.arange(3000))
        return descend(tx, jnp.zeros(3000), steps)[0][-1]

    samples = jax.jit(lambda rates: jax.lax.map(last, rates))(jnp.array(rates))
    np.testing.assert_allclose(np.var(samples, axis=1), variances, rtol=4 * np.sqrt(2 / 3000))


def test_noise_is_independent_across_keys_leaves_and_steps():
    tx, zeros = optim.langevin(0.5, 1.0, seed=3), (0.0, 0.0)

    def kicks(seed):
        first, state = tx.update(zeros, tx.init(zeros), zeros, key=jax.random.key(seed))
        return jnp.array([*first, *tx.update(zeros, state, zeros, key=jax.random.key(seed))[0]])

    samples = over_seeds(kicks, 4000)
    np.testing.assert_allclose(np.cov(samples.T), np.eye(4), atol=4 * np.sqrt(2 / 4000))
    assert_close(np.array(tx.update(zeros, tx.init(zeros), unknown="ignored")[0]), samples[3, :2])


@pytest.mark.parametrize("located", [True, False])
@pytest.mark.parametrize("size", [1, 50])
def test_a_stiff_direction_stays_bounded(size, located):
    def run(stiffness, temperature):
        curvature = jnp.full(size, 0.1).at[0].set(stiffness)
        tx = optim.langevin(1.0, temperature)
        path, state = descend(tx, jnp.ones(size), 2000, lambda x, i: curvature * x, located=located)
        return abs(path[:, 0]).max(), abs(path[100:, 0]).max(), state.limited

    worst, late, limited = jax.jit(jax.vmap(run))(jnp.array([2.5, 2.5, 1e3, 1e3]), jnp.array([0.0, 1.0, 0.0, 1.0]))
    assert limited.all()
    assert worst.max() < 1100  # the first step at 1000 cannot be foreseen
    assert (late < np.array([10, 60, 1e-3, 20])).all()


def test_a_matrix_mobility_is_judged_in_its_own_coordinates():
    mobility = jd.mobility.covariance(30 * COVARIANCE)
    top = np.linalg.eigvalsh(mobility.factor @ mobility.factor.T).max()

    def run(rate):
        path, state = descend(optim.adapted_diffusion(rate, 0.0, mobility, scheme="ito"), jnp.ones(3), 300)
        return abs(path).max(), state.limited

    worst, limited = jax.jit(jax.vmap(run))(jnp.array([1.9, 2.5]) / top)
    assert limited.tolist() == [False, True]
    assert worst.max() < 100


def test_a_far_start_on_the_quartic_comes_home():
    slope = jax.grad(jd.potentials.quartic)
    path, _ = jax.vmap(lambda x: descend(optim.langevin(0.1, 0.0), x, 600, lambda x, i: slope(x)))(
        jnp.array([10.0, -1e3, 1e5])
    )
    assert (np.abs(path[:, -1, None] - np.array([-2, 1])).min(axis=1) < 1e-3).all()


def test_crossing_a_periodic_face_is_no_instability():
    tx = optim.langevin(1.5, 0.0, domain=jd.periodic(-np.pi, np.pi))
    path, state = descend(tx, 3.0, 40, lambda x, i: jnp.where(i < 10, 1e-4, 1) * -jnp.sin(x))
    assert (np.diff(np.sign(path)) != 0).sum() > 3
    assert not state.limited


def test_parameters_never_round_past_a_wall():
    domain = jd.reflecting(np.array([0.1, 0.7, 1.0]), np.array([0.100001, 0.7, 1e3]))
    path, _ = descend(optim.langevin(1.0, 1e4, domain=domain), np.array([0.1, 0.7, 5.0], np.float32), 2000)
    assert ((path >= np.float32(domain.lower)) & (path <= np.float32(domain.upper))).all()


def test_a_batch_of_nan_is_survived():
    path, state = descend(optim.langevin(0.1, 0.0), 1.0, 200, lambda x, i: jnp.where(i % 50 == 5, jnp.nan, x))
    assert state.limited
    assert np.isfinite(path).all()
    assert abs(path[-1]) < 1e-6


def test_an_infinite_value_is_a_wall():
    tx = optim.langevin(1.0, 0.0)
    move, state = tx.update(2.0, tx.init(1.0), 1.0, value=0.0)
    assert tx.update(2.0, state, 1.0 + move, value=np.inf)[0] == -move


def test_a_throw_from_a_cliff_is_taken_back():
    start = jnp.zeros(20).at[0].set(25)
    path, state = descend(
        optim.langevin(0.1, 0.0), start, 300, lambda x, i: jnp.exp(x), loss=lambda x, i: jnp.exp(x).sum()
    )
    assert state.limited
    assert -50 < path[-1].min() <= path[-1].max() < 0  # plain Euler lands at −7e9


def test_a_long_tree_gets_the_steppers_noise_with_or_without_a_key():
    x = {"a": np.zeros((101, 201), np.float32), "b": np.zeros(6, np.float32)}
    tx, stepper = optim.langevin(0.1, 1.0, seed=1), jd.langevin(lambda x: 0.0, 0.1, 1.0, guard=False)
    state, start = tx.init(x), stepper.init(x)
    for count, key in enumerate([None, None, jax.random.key(2), None, None, jax.random.key(2), None]):
        updates, state = tx.update(x, state, key=key)
        assert_close(updates, stepper.step(1 if key is None else key, start._replace(count=jnp.int32(count))).position)


def test_a_schedule_that_turns_negative_does_not_freeze_the_parameters():
    tx = optim.langevin(0.1, lambda count: 5.0 - count)
    assert np.isnan(tx.update(1.0, tx.init(1.0)._replace(count=jnp.int32(6)))[0])


NOISES = {
    "gaussian": lambda key: 5 * jax.random.normal(key),
    "heavy tails": lambda key: jnp.exp(1.5 * jax.random.normal(key)),
    "rare spikes": lambda key: -100.0 * (jax.random.uniform(key) < 0.01),
}


def test_gradient_noise_is_not_taken_for_instability():
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    def run(seed, kind):
        def gradient(x, i):
            return x + jax.lax.switch(kind, list(NOISES.values()), key_at(seed, i))

        optimisers = [optim.langevin(0.01, 1e-6, guard=guard) for guard in (True, False)]
        return [descend(tx, 0.0, 3000, gradient)[0][2000:] for tx in optimisers]

    for kind, name in enumerate(NOISES):
        guarded, plain = jax.device_get(run(np.arange(100), kind))
        assert np.mean(abs(guarded - plain) < 0.01) > 0.98, name
        assert abs(guarded.mean() - plain.mean()) < 0.02 * plain.std(), name


def test_a_loss_that_changes_is_followed():
    def last(seed):
        return descend(optim.langevin(0.1, 1e-10, seed=seed), 1.0, 400, lambda x, i: x - 100.0 * (i >= 200))[0][-1]

    np.testing.assert_allclose(over_seeds(last, 50), 100, atol=0.01)


def test_a_small_network_trains_as_without_the_guard():
    rng = np.random.default_rng(0)
    inputs = jnp.asarray(rng.normal(size=(256, 4)))
    labels = inputs[:, 0] * inputs[:, 1] > 0
    start = {"hidden": rng.normal(size=(4, 16)) / 2, "bias": np.zeros(16), "out": rng.normal(size=16) / 4}

    def loss(w, rows=slice(None)):
        logits = jnp.tanh(inputs[rows] @ w["hidden"] + w["bias"]) @ w["out"]
        return optax.sigmoid_binary_cross_entropy(logits, labels[rows]).mean()

    def run(seed):
        def on_batch(w, i):
            return loss(w, jax.random.randint(key_at(seed, i), (8,), 0, 256))

        optimisers = [optim.langevin(0.2, 1e-6, seed=seed, guard=guard) for guard in (True, False)]
        runs = [descend(tx, start, 2000, jax.grad(on_batch), loss=on_batch) for tx in optimisers]
        return [loss(jax.tree.map(lambda leaf: leaf[-1], path)) for path, _ in runs], runs[0][1].limited

    (guarded, plain), limited = over_seeds(run, 8)
    assert not limited.any()
    assert guarded.max() < 0.25
    np.testing.assert_allclose(guarded, plain, rtol=0.01)


def test_unstable_minibatch_steps_stay_bounded():
    def run(seed):
        def gradient(w, i):
            batch = jax.random.normal(key_at(seed, i), (16, 5))
            return batch.T @ (batch @ (w - 1)) / 16

        return abs(descend(optim.langevin(4.0, 1e-4, seed=seed), jnp.zeros(5), 3000, gradient)[0] - 1).max(axis=1)

    error = over_seeds(run, 10)
    assert error.max() < 1e3
    assert np.median(error[:, 1000:]) < 0.2


def test_in_a_chain():
    chained = optax.chain(optax.add_decayed_weights(0.5), optim.langevin(0.1, 1.0, seed=1))
    path = descend(chained, 1.0, 20, key=jax.random.key(2))[0]
    assert_close(path, descend(optim.langevin(0.1, 1.0, seed=2, guard=False), 1.0, 20, lambda x, i: 1.5 * x)[0])


def test_in_multi_steps():
    path = descend(optax.MultiSteps(optim.langevin(0.1, 1.0), 3), 1.0, 30, lambda x, i: x + i % 3 - 1)[0]
    assert_close(path[2::3], descend(optim.langevin(0.1, 1.0, guard=False), 1.0, 10)[0])


@pytest.mark.parametrize(
    ("make", "settings", "static"),
    [
        (optim.langevin, (optax.linear_schedule(0.0, 0.1, 5), 1.0), ()),
        (optim.simulated_annealing, (0.1, 2, 10), ()),
        (optim.gain_diffusion, (0.1, jd.gains.power_law(1.0, 0.5)), "gain"),
        (optim.adapted_diffusion, (0.1, 1.0, omega), "mobility"),
    ],
)
def test_in_inject_hyperparams(make, settings, static):
    injected = optax.inject_hyperparams(make, static_args=static)(*settings, seed=5)
    paths = [descend(tx, 1.0, 10, value_fn=bowl)[0] for tx in (injected, make(*settings, seed=5, guard=False))]
    assert_close(*paths)


def test_a_saved_state_resumes():
    def advance(x, state, steps):
        for _ in range(steps):
            updates, state = tx.update(x, state, x)
            x = x + updates
        return x, state

    tx, start = optim.langevin(2.5, 1.0, seed=jax.random.key(4)), jnp.ones(2)
    x, state = advance(start, tx.init(start), 37)
    leaves, structure = jax.tree.flatten(state)
    np.savez(file := io.BytesIO(), *leaves)
    file.seek(0)
    state = structure.unflatten(list(np.load(file).values()))
    assert state.limited
    assert_close(advance(x, state, 63), advance(start, tx.init(start), 100))


def test_new_numbers_do_not_recompile(compilations):
    def once(seed):
        tx, x = optim.langevin(0.1 + seed / 100, seed, seed=seed), np.ones(2, np.float32)
        tx.update(x, tx.update(x, tx.init(x), x)[1], x)

    once(0)
    compilations.clear()
    once(1)
    assert not compilations


def test_value_fn_gets_the_arguments_that_it_names():
    tx = optim.langevin(0.5, 0.0, metropolis=True)
    updates, state = tx.update(0.0, tx.init(0.0), 0.0, value_fn=lambda x, centre: bowl(x - centre), centre=4, other=1)
    assert (updates, state.memory.accepted) == (2, 1)


def test_a_mobility_can_use_the_given_value():
    tx = optim.adapted_diffusion(0.1, 0.0, jd.mobility.flattening(1.0, 0.0), scheme="uncorrected")
    assert tx.update(1.0, tx.init(1.0), value=np.log(3))[0] == pytest.approx(-0.3)


def test_the_learning_rate_can_be_differentiated():
    slope = jax.grad(lambda rate: descend(optim.langevin(rate, 0.0), 1.0, 5)[0][-1])(0.1)
    assert slope == pytest.approx(-5 * 0.9**4, rel=1e-5)


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def optimiser(method, **more):
    name, settings, options = METHODS[method]
    return getattr(optim, name)(*settings(), **options | more)


@pytest.mark.parametrize("method", ["schedules", "signs", "mala", "ito", "matrix"])
def test_tree_map_params_reaches_every_leaf_of_a_finite_state(method):
    tx = optax.chain(optax.trace(0.5), optimiser(method, domain=jd.periodic({"a": -1, "b": -2}, 1)))
    state = tx.init(TREE)
    assert is_finite(state)
    marks = optax.tree_map_params(tx, lambda _: "copy", state, transform_non_params=lambda _: "other")
    assert jax.tree.structure(marks) == jax.tree.structure(state)
    assert [set(jax.tree.leaves(part)) for part in marks] == [{"copy"}, {"other"}]


@pytest.mark.parametrize("extra", [{}, {"key": 3}, {"value": 1.0}])
def test_the_state_stays_finite(extra):
    tx = optim.langevin(0.1, 1.0)
    state = tx.init(TREE)
    for _ in range(3):
        state = tx.update(TREE, state, TREE, **extra)[1]
        assert is_finite(state)


def test_a_state_that_marks_what_it_lacks_by_nan_goes_on():
    tx, x = optim.langevin(0.1, 1.0), jnp.ones(2)
    state = tx.update(x, tx.init(x), x, key=1)[1]
    stored = state._replace(
        spare=state.spare * np.nan, trail=state.trail._replace(notes=state.trail.notes.at[3].set(np.nan))
    )
    assert_close(tx.update(x, stored, x), tx.update(x, state, x))


@pytest.mark.parametrize("method", ["schedules", "mala", "matrix"])
def test_a_group_of_a_partition_may_be_empty(method):
    tx = optax.partition({"used": optax.sgd(0.5), "unused": optimiser(method)}, {"a": "used", "b": "used"})
    assert_close(descend(tx, TREE, 3)[0], descend(optax.with_extra_args_support(optax.sgd(0.5)), TREE, 3)[0])


@pytest.mark.parametrize("nothing", [{}, None, {"w": np.zeros((0, 3))}])
def test_there_may_be_no_parameters(nothing):
    tx = optim.langevin(0.1, 1.0)
    updates, state = tx.update(nothing, tx.init(nothing), nothing)
    assert (jax.tree.map(np.shape, updates), state.count) == (jax.tree.map(np.shape, nothing), 1)


def two_groups(tx):
    return optax.partition({0: tx, 1: tx}, {"a": 0, "b": 1})


GROUPED = {
    "partition": lambda: two_groups(optim.langevin(0.5, 1.0)),
    "injected": lambda: two_groups(optax.inject_hyperparams(optim.gain_diffusion)(1.0, 1.0)),
    "masks": lambda: optax.chain(
        optax.masked(optim.simulated_annealing(1.0, 1.0, np.e), {"a": True, "b": False}),
        optax.masked(optim.adapted_diffusion(0.5, 1.0, 1.0, scheme="ito"), {"a": False, "b": True}),
    ),
}


@pytest.mark.parametrize(("kind", "key"), [*((kind, None) for kind in GROUPED), ("partition", 5)])
def test_equal_groups_get_independent_noise_that_repeats(kind, key):
    def kicks():
        tx, zeros = GROUPED[kind](), dict.fromkeys("ab", np.zeros(4000, np.float32))
        return np.array(jax.tree.leaves(tx.update(zeros, tx.init(zeros), zeros, key=key)[0]))

    np.testing.assert_allclose(np.cov(kicks()), np.eye(2), atol=4 * np.sqrt(2 / 4000))
    np.testing.assert_array_equal(kicks(), kicks())


def test_a_given_seed_holds_in_a_group_and_a_whole_tree_has_seed_0():
    alone = descend(optim.langevin(0.1, 1.0), 1.0, 5)[0]
    assert_close(descend(two_groups(optim.langevin(0.1, 1.0, seed=0)), {"a": 1.0, "b": 1.0}, 5)[0]["b"], alone)


@pytest.mark.parametrize("method", ["schedules", "walls", "mala", "gain", "curvature", "matrix"])
@pytest.mark.parametrize("wrap", [lambda update: update, jax.jit], ids=["direct", "jit"])
def test_strict_settings_change_nothing(method, wrap):
    def last():
        tx = optimiser(method, seed=jax.random.key(1))
        update, state = wrap(lambda state: tx.update(TREE, state, TREE, value_fn=bowl)), tx.init(TREE)
        return update(update(state)[1])

    expected = last()
    with strict_settings():
        found = last()
    assert_close(found, expected)


class Knob(jd.mobility.Mobility):
    value = 1.0

    def __call__(self, site):
        return self.value


@pytest.mark.parametrize(
    "make",
    [
        lambda knob: optim.langevin(lambda count: knob.value, 0.0),
        lambda knob: optim.gain_diffusion(1.0, lambda t: knob.value, 0.0),
        lambda knob: optim.gain_diffusion(1.0, 1.0, jd.gains.annealing_noise(lambda t: knob.value**-2, 1.0, np.e)),
        lambda knob: optim.adapted_diffusion(1.0, 0.0, lambda x: knob.value, scheme="ito"),
        lambda knob: optim.adapted_diffusion(1.0, 0.0, knob, scheme="uncorrected"),
    ],
    ids=["schedule", "gain", "noise", "mobility", "class"],
)
def test_a_direct_update_sees_the_present_and_compiles_nothing_for_it(make, compilations):
    tx = make(knob := Knob())
    state = tx.init(1.0)
    drift, noise = (float(tx.update(gradient, state, 1.0)[0]) for gradient in (1.0, 0.0))
    compilations.clear()
    knob.value = 3.0
    for same in (tx, make(knob)):
        assert same.update(0.0 if noise else 1.0, state, 1.0)[0] == pytest.approx(3 * (noise or drift), rel=1e-5)
    assert compilations == []


def test_value_fn_is_read_at_each_update():
    centre, tx = np.zeros(1, np.float32), optim.langevin(0.5, 0.0, metropolis=True)

    def loss(x):
        return bowl(x - centre)

    for centre[0] in (2, 6):
        assert tx.update(0.0, tx.init(0.0), 0.0, value_fn=loss)[0] == centre[0] / 2


def one_update(tx, *params):
    return tx.update(1.0, tx.init(1.0), *params)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: optim.langevin(-0.1, 1.0), "learning_rate"),
        (lambda: optim.langevin(0.1, -1.0), "temperature"),
        (lambda: optim.langevin(0.1, 1.0, seed=0.5), "seed"),
        (lambda: optim.langevin(jd.gains.constant(1.0), 1.0), "learning_rate takes a number or a schedule"),
        (lambda: optim.simulated_annealing(lambda n: 0.1, 2.0, 10.0), "learning_rate must be a number"),
        (lambda: optim.langevin(0.1, 1.0, domain=jd.reflecting(2, 3)).init(1.0), "outside"),
        (lambda: one_update(optim.langevin(0.1, 1.0), np.ones(2)), "shape"),
        (lambda: one_update(optim.langevin(0.1, 1.0, domain=jd.periodic(0, 2))), "state, params"),
        (lambda: one_update(optim.adapted_diffusion(0.1, 1.0, omega, scheme="ito")), "state, params"),
        (lambda: one_update(optim.langevin(0.1, 1.0, metropolis=True), 1.0), "value_fn"),
        (
            lambda: one_update(optim.adapted_diffusion(1, 1, jd.mobility.inverse_gradient(1), scheme="ito"), 1.0),
            "value_fn",
        ),
        (
            lambda: one_update(optim.adapted_diffusion(1, 1, jd.mobility.flattening(1, 0), scheme="ito"), 1.0),
            "value_fn",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
