import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff._indices import check_indices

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
    "in a loop": lambda x: jax.lax.fori_loop(0, 2, lambda _, total: total + x[2], 0.0),
    "differentiated": jax.grad(lambda x: x[2] ** 2),
}

MEANT = {
    "clip": lambda x: x.at[BONDS].get(mode="clip") + x.at[2].get(mode="clip"),
    "fill": lambda x: x.at[BONDS].get(mode="fill", fill_value=0) + jnp.take(x, 2),
    "wrapped": lambda x: x[(jnp.arange(2) + 1) % 2] + jnp.roll(x, 3),
    "window": lambda x: jax.lax.dynamic_slice(x, (1,), (2,)),
    "from x": lambda x: x[x.argmax() + 1],
    "library": lambda x: jnp.median(x) + jnp.interp(3.0, x, x) + jnp.pad(x, 3, "reflect").sum() + jnp.diag(x).trace(),
}


@pytest.mark.parametrize("function", NEED_THREE.values(), ids=NEED_THREE)
def test_a_fixed_index_past_the_end_is_refused(function, compilations):
    check_indices("f", jax.make_jaxpr(function)(np.ones(3)))
    short = jax.make_jaxpr(function)(np.ones(2))
    compilations.clear()
    with pytest.raises(ValueError, match=r"f reads index (2|-3) on axis \d of an array of shape \(.*2,?\), at .*ices"):
        check_indices("f", short)
    assert not compilations


@pytest.mark.parametrize("function", MEANT.values(), ids=MEANT)
def test_reading_past_the_end_on_purpose_is_allowed(function):
    check_indices("f", jax.make_jaxpr(function)(np.ones(2)))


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
