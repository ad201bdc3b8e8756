"""A bare step carries a costly gradient to the next one, and never uses a stale one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from tests.oracles import assert_same

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)


def fit(rows):
    return lambda x, shift: jnp.mean(jnp.tanh(rows @ x - shift) ** 2)


FIT = fit(ROWS)


def stepper(potential=FIT, shift=1.0, **options):
    return jd.langevin(potential, 0.1, 0.05, args=(shift,), **options)


def afresh(stepper, state):
    return stepper.step(KEY, state._replace(recall=None))


@pytest.mark.parametrize("metropolis", [False, True])
def test_a_recalled_gradient_is_used_and_right(metropolis):
    walk = stepper(metropolis=metropolis)
    state = expected = walk.init(np.ones(3))
    for _ in range(20):
        state, expected = walk.step(KEY, state), afresh(walk, expected)
    assert_same(state._replace(recall=None), expected)
    forged = state._replace(recall=state.recall._replace(numbers=state.recall.numbers + 1))
    assert not np.allclose(walk.step(KEY, forged).position, walk.step(KEY, state).position)


def test_any_change_between_steps_is_noticed():
    walk = stepper()
    state = walk.step(KEY, walk.init(np.ones(3)))
    moved = state._replace(position=-state.position)
    for changed, start in [(walk, moved), (stepper(shift=-1.0), state), (stepper(fit(-ROWS)), state)]:
        assert_same(changed.step(KEY, start).position, afresh(changed, start).position)
    assert_same(walk.step(KEY, state, args=(-1.0,)).position, afresh(stepper(shift=-1.0), state).position)
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), state, moved)
    expected = np.stack([afresh(walk, one).position for one in (state, moved)])
    assert_same(jax.vmap(walk.step, (None, 0))(KEY, both).position, expected)


def test_the_derivative_reaches_the_data_behind_a_recalled_gradient():
    state = stepper().step(KEY, stepper().init(np.ones(3)))
    slopes = [
        jax.grad(lambda shift, start=start: stepper(shift=shift).step(KEY, start).position.sum())(1.0)
        for start in (state, state._replace(recall=None))
    ]
    assert slopes[0] == pytest.approx(float(slopes[1]), rel=1e-5)
    assert slopes[0] != 0


def test_the_same_data_in_another_role_is_noticed():
    potentials = jax.jit(lambda x, a, b: FIT(x, a)), jax.jit(lambda x, a, b: FIT(x, b))
    first, second = (jd.langevin(potential, 0.1, 0.05, args=(1.0, -1.0)) for potential in potentials)
    state = first.step(KEY, first.init(np.ones(3)))
    assert_same(second.step(KEY, state).position, afresh(second, state).position)


def test_named_axes_mutable_data_and_symbolic_sizes_pass_through_a_step():
    x = np.linspace(-1, 1, 96, dtype=np.float32).reshape(32, 3)

    def moved(walk, **options):
        return jax.vmap(lambda x: walk.step(KEY, walk.init(x)).position, **options)

    expected, shift = moved(stepper())(x), jax.new_ref(jnp.ones(()))
    mean_field = stepper(lambda x, shift: FIT(x, shift * jax.lax.pmean(1.0 + 0 * x[0], "all")))
    assert_same(moved(mean_field, axis_name="all")(x), expected)
    assert_same(moved(stepper(lambda x, _: FIT(x, shift[...])))(x), expected)
    any_number = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), x.dtype)
    assert_same(jax.export.export(jax.jit(moved(stepper())))(any_number).call(x), expected)
