"""A result that depends on a read past the end of an array is refused; one that does not is JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.ndimage import map_coordinates

import jaxdiff as jd
from jaxdiff._jaxpr.frozen import freeze
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._settings import own_settings
from tests.oracles import assert_same

BONDS = np.array([[0, 1], [1, 2]])

NEED_THREE = {
    "number": lambda x: x[2],
    "from the end": lambda x: x[-3],
    "column": lambda x: x[None][:, 2],
    "NumPy array": lambda x: x[BONDS],
    "JAX array": lambda x: x[jnp.asarray(BONDS)[:, 1]],
    "two arrays": lambda x: jnp.outer(x, x)[BONDS[:, 0], BONDS[:, 1]],
    "computed": lambda x: x[jnp.arange(2) + 1],
    "passed to jit": lambda x: jax.jit(lambda x, i: x[i])(x, 2),
    "loop counter": lambda x: jax.lax.fori_loop(0, 2, lambda i, total: total + x[i + 1], 0.0),
    "scanned": lambda x: jax.lax.scan(lambda _, bond: (None, x[bond[1]] - x[bond[0]]), None, BONDS)[1],
    "in a while": lambda x: jax.lax.while_loop(lambda y: y < 100, lambda y: y + x[2] ** 2, 0.0),
    "for a callback": lambda x: jax.pure_callback(pytest.fail, x[0], x[2], vmap_method="sequential"),
    "differentiated": jax.grad(lambda x: x[2] ** 2),
}

MEANT = {
    "clip": lambda x: x.at[BONDS].get(mode="clip") + x.at[2].get(mode="clip"),
    "fill": lambda x: x.at[BONDS].get(mode="fill", fill_value=0) + jnp.take(x, 2),
    "wrapped": lambda x: x[(jnp.arange(2) + 1) % 2] + jnp.roll(x, 3),
    "window": lambda x: jax.lax.dynamic_slice(x, (1,), (2,)),
    "from x": lambda x: x[x.argmax() + 5],
    "library": lambda x: jnp.median(x) + jnp.interp(3.0, x, x) + jnp.pad(x, 3, "reflect").sum() + jnp.diag(x).trace(),
    "padded list": lambda x: x[BONDS] * (BONDS < 2),
    "masked by where": lambda x: jnp.sum(jnp.where(BONDS < 2, (x[BONDS] - x) ** 2, 0)),
    "masked in a loop": lambda x: jax.lax.fori_loop(0, 2, lambda i, total: total + jnp.where(i < 1, x[i + 1], 0), 0.0),
}


@own_settings()
def check(function, size):
    check_indices("f", freeze(function, np.ones(size)))


@pytest.mark.parametrize("function", NEED_THREE.values(), ids=NEED_THREE)
def test_a_fixed_index_past_the_end_is_refused(function):
    check(function, 3)
    with pytest.raises(ValueError, match=r"f reads index (2|-3) on axis \d of an array of shape \(.*2,?\), at .*ices"):
        check(function, 2)


@pytest.mark.parametrize("function", MEANT.values(), ids=MEANT)
def test_reading_past_the_end_on_purpose_is_allowed(function):
    check(function, 2)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["direct", "jit"])
@pytest.mark.parametrize(
    ("stepper", "observe"),
    [
        (jd.langevin(lambda x: x[2] ** 2, 0.1, 1.0), None),
        (jd.spsa(lambda x, key: x[2] ** 2, 0.1, 1.0, 1.0), None),
        (jd.langevin(jnp.sum, 0.1, 1.0), jd.observe.moments(lambda x: x[2])),
        (jd.langevin(jnp.sum, 0.1, 1.0), jd.observe.first_passage(lambda x: x[2] > 0)),
    ],
)
def test_simulate_refuses_a_start_with_too_few_coordinates(stepper, observe, transform):
    with pytest.raises(ValueError, match=r"index 2 on axis \d of an array of shape \(.*2,?\)"):
        transform(lambda x: jd.simulate(stepper, x, 5, particles=4, observe=observe))(np.ones(2))


def test_a_mask_that_is_traced_may_hide_a_read():
    def end(mask):
        stepper = jd.langevin(lambda x, mask: jnp.sum(mask * x[BONDS] ** 2), 0.1, 0, args=(mask,))
        return jd.simulate(stepper, np.ones((1, 2)), 1).positions

    assert_same(jax.jit(end)(BONDS < 2), np.array([[0.8, 0.6]]))


def springs(x, bonds):
    bonds = bonds.astype(int)
    return jnp.sum((x[bonds[:, 0]] - x[bonds[:, 1]] - 1) ** 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda bonds: jd.minimize(springs, x0=np.zeros(3), args=(bonds,), target=1e-9),
        lambda bonds: jd.search(springs, x0=np.zeros(3), args=(bonds,), budget=10),
        lambda bonds: jd.simulate(jd.langevin(springs, 0.01, 1, args=(bonds,)), np.zeros((2, 3)), 1),
        lambda bonds: (walk := jd.langevin(springs, 0.01, 1)).step(0, walk.init(np.zeros(3)), args=(1.0 * bonds,)),
    ],
    ids=["minimize", "search", "simulate", "step"],
)
def test_indices_in_args_that_count_from_one_are_refused(call):
    call(BONDS)
    with pytest.raises(ValueError, match=r"index 3 on axis 0.*count from 0"):
        call(BONDS + 1)


@pytest.mark.parametrize(
    "potential",
    [
        lambda x: jnp.sum(x.at[np.array([0, 9])].set(x[1:3], mode="drop") ** 2),
        lambda x: jnp.sum(map_coordinates(x, [jnp.arange(4.0)], 1) ** 2),
        lambda x: jnp.sum(jax.ops.segment_sum(x, np.array([0, 1, 7, 1]), 2) ** 2),
    ],
    ids=["drop", "map_coordinates", "segment_sum"],
)
def test_what_jax_reads_past_the_end_for_itself_runs(potential):
    x = np.linspace(1, 2, 4)
    end = jd.simulate(jd.langevin(potential, 0.1, 0), x, 1, particles=2).positions[0]
    assert_same(end, x - 0.1 * jax.grad(potential)(jnp.asarray(x)))
