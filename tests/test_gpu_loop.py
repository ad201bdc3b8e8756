"""The GPU's form of the loop, run on whatever device is at hand, against the CPU's."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff._jaxpr.inspection import footprint
from jaxdiff._jaxpr.interpreter import equations
from jaxdiff._jaxpr.scalars import scalarize
from jaxdiff.ensemble import fused, layout
from tests.h100 import as_if_on_gpu
from tests.oracles import assert_same, bowl, quartic
from tests.test_lanes import FUNCTIONS

ridge = jd.potentials.ridge


@pytest.fixture(autouse=True)
def small_kernels_and_blocks(monkeypatch):
    """Quick to compile, and a small run has several blocks and legs."""
    monkeypatch.setattr(fused, "_MOST_STEPS", 2)
    monkeypatch.setattr(layout, "_GPU_LANES", 32)
    monkeypatch.setattr(layout, "_GPU_LEG", 20)


def on_both(run):
    with warnings.catch_warnings(action="ignore", category=jd.SimulationWarning):
        with jax.default_device(jax.devices("cpu")[0]):
            expected = run()
        with as_if_on_gpu():
            return run(), expected


class Kicked(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    count: jax.Array


class Kinetic(NamedTuple):
    step_size: float

    def init(self, x):
        return Kicked(x, jnp.zeros_like(x), 0)

    def step(self, key, state, args=None):
        velocity = 0.9 * state.velocity - self.step_size * state.position + jax.random.uniform(key, (), minval=-1)
        return Kicked(state.position + self.step_size * velocity, velocity, state.count + 1)


def reading(x, key):
    return bowl(x) + 0.1 * jax.random.uniform(key)


def pytree_potential(x, weights):
    return quartic(x["a"]) + jnp.sum(weights * (x["b"] - x["a"]) ** 2)


CASES = {
    "refused moves": (jd.simulated_annealing(quartic, 0.1, 2, 10), 9.0),
    "divergence": (jd.langevin(quartic, 0.1, 1, guard=False), lambda key: 100.0 * (jax.random.uniform(key) < 0.2)),
    "signs, periodic": (jd.langevin(bowl, 0.1, 1, increments="rademacher", domain=jd.periodic(-1, 1.1)), 0.3),
    "metropolis, walls": (jd.langevin(ridge, 0.1, 1, metropolis=True, domain=jd.reflecting(-1, 1)), [0.0, 0.5]),
    "adapted": (jd.adapted_diffusion(quartic, 0.01, 1, lambda x: 1 + x**2 / 9, scheme="ito", guard=False), 1.0),
    "pytree, data, schedule": (
        jd.langevin(pytree_potential, lambda n: 0.05 / (1 + n), 1, args=(np.array([1.0, 2.0]),), guard=False),
        {"a": 1.0, "b": np.zeros(2)},
    ),
    "whole arrays": (jd.langevin(jd.potentials.rosenbrock, 1e-4, 1), np.zeros(24)),
    "spsa": (jd.spsa(reading, 0.1, 1.0, 0.5, added_noise=0.1, max_move=0.2), [1.0, 2.0]),
    "user's own": (Kinetic(0.1), 1.0),
}


@pytest.mark.parametrize(("stepper", "x0"), CASES.values(), ids=CASES)
def test_paths_are_the_cpus(stepper, x0):
    fused_run, expected = on_both(lambda: jd.simulate(stepper, x0, 45, particles=67))
    assert_same(fused_run, expected, 2e-4)


def test_long_kernels_keep_records_and_continue_from_any_step(monkeypatch):
    monkeypatch.setattr(fused, "_MOST_STEPS", 8)
    stepper = jd.langevin(quartic, 0.02, 2.0, guard=False)
    observe = {"x": jd.observe.moments(), "passage": jd.observe.first_passage(lambda x: x < 0)}

    def run():
        first = jd.simulate(stepper, 1.0, 53, particles=33, observe=observe, every=[0, 1, 19, 53])
        return first, jd.simulate(stepper, first.state, 70, observe=observe, every=[3, 37, 38, 70])

    fused_runs, expected = on_both(run)
    assert 0 < expected[0].observed["passage"].arrived[-1] < 33
    assert_same(fused_runs, expected, 2e-4)


@jax.custom_jvp
def biased(x):
    return x


biased.defjvp(lambda x, tangent: (biased(*x), 2 * tangent[0]))


def test_derivatives_keep_the_users_own_rules(float64):
    def spread(stiffness):
        stepper = jd.langevin(lambda x: biased(stiffness * x) ** 2 / 2, 0.05, 1.0, guard=False)
        return jd.simulate(stepper, 1.0, 25, particles=8).positions.var()

    assert_same(*on_both(lambda: jax.grad(spread)(1.0)), 1e-6)


@pytest.mark.parametrize("chosen", [None, "tensorfloat32"])
def test_matrix_products_keep_their_digits_unless_the_user_chooses(chosen):
    matrix = np.eye(40, dtype=np.float32)

    def energy(x):
        return x @ matrix @ x

    observe = [jd.observe.best(), jd.observe.moments(energy), jd.observe.first_passage(lambda x: energy(x) > 1)]
    with as_if_on_gpu(), jax.default_matmul_precision(chosen):
        stepper = jd.langevin(energy, 0.1, 1)
        traced = jax.make_jaxpr(lambda x: jd.simulate(stepper, x, 4, particles=3, observe=observe))(matrix[0])
        expected = jax.make_jaxpr(lambda x: jnp.dot(x, x, precision=chosen or "highest"))(matrix).eqns[0]
    products = [equation for equation in equations(traced) if equation.primitive.name == "dot_general"]
    assert {product.params["precision"] for product in products} == {expected.params["precision"]}


LEFT_OUT = ("large matrices", "fixed matrix", "dense pairs", "linear algebra", "powers", "own indices")
SMALL = {name: function for name, function in FUNCTIONS.items() if name not in LEFT_OUT}
SMALL["out of range"] = lambda x: x.at[np.array([1, 7])].get(mode="fill", fill_value=2.0) * jnp.cumsum(x[::-1], 1)[:2]
NEED_ARRAYS = ("scatters", "control flow", "reductions", "out of range")


@pytest.mark.parametrize("name", SMALL)
def test_scalars_give_the_values_and_gradients_of_arrays(name, float64):
    def both(scalars):
        x = jnp.stack(scalars).reshape(6, 3)
        return [*SMALL[name](x).ravel(), *jax.grad(lambda x: jnp.sum(SMALL[name](x) ** 2))(x).ravel()]

    scalars = list(np.random.default_rng(1).normal(size=18))
    traced = jax.make_jaxpr(scalarize(both))(scalars)
    assert_same(jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *scalars), jax.jit(both)(scalars), 1e-9)
    if name not in NEED_ARRAYS:
        assert footprint(traced.jaxpr)[1] == 8


def test_scalars_work_out_indices_inside_a_mesh():
    def swap(x):
        return jnp.stack([x, 2 * x])[jnp.arange(2)[::-1]]

    with jax.set_mesh(jax.make_mesh((1,), ("x",))):
        on_mesh = jax.shard_map(scalarize(swap), in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
        assert jax.jit(on_mesh)(1.0).tolist() == [2, 1]
