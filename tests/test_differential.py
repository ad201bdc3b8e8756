"""Every loop against Euler steps by plain `vmap(grad)`, on the same noise."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax import lax

import jaxdiff as jd
from jaxdiff import noise
from jaxdiff._jaxpr.tracing import settled_scans
from jaxdiff.ensemble import fused
from tests import libraries
from tests.h100 import as_if_on_gpu
from tests.oracles import assert_same

STEP, HEAT, STEPS, PARTICLES, SEED = 0.01, 0.5, 5, 16, 3


@pytest.fixture(autouse=True)
def kernels_that_compile_quickly(monkeypatch):
    monkeypatch.setattr(fused, "_MOST_STEPS", 2)


def own_scans(function):
    """Under `jax_scan3` plain JAX is no oracle: its loops can lose their carry."""

    def settled(*args, **options):
        with settled_scans():
            return function(*args, **options)

    return settled


@own_scans
def euler(gradient, x0, streams):
    """Each particle's noise is that of its entry in `streams`."""
    draw = jax.vmap(noise.Draw(noise.GAUSSIAN, x0.shape[1]).once, (None, 0, None))

    def step(x, count):
        return x - STEP * jax.vmap(gradient)(x) + (2 * STEP * HEAT) ** 0.5 * draw(
            noise.seed_words(SEED), streams, count
        ), None

    return lax.scan(step, x0, jnp.arange(STEPS))[0]


def simulated(stepper, x0):
    return jd.simulate(stepper, x0, STEPS, seed=SEED).positions


def on_gpu(stepper, x0):
    with as_if_on_gpu():
        return simulated(stepper, x0)


@own_scans
def stepped(stepper, x0):
    def step(states, _):
        return jax.vmap(stepper.step, (None, 0))(SEED, states), None

    return lax.scan(step, jax.vmap(stepper.init)(x0), length=STEPS)[0].position


def check_loops(potential, x0, loops, differentiate=jax.grad):
    stepper, x0 = jd.langevin(potential, STEP, HEAT), jnp.asarray(x0, float)
    oracle = jax.jit(functools.partial(euler, differentiate(potential)))
    for loop in loops:
        streams = np.arange(len(x0)) * (loop is not stepped)  # with one key, bare steps share their noise
        assert_same(loop(stepper, x0), oracle(x0, streams), 1e-4)


def check_derivative(potential, x0):
    x0, stepper = jnp.asarray(x0, float), jd.langevin(potential, STEP, HEAT)
    oracle = functools.partial(euler, jax.grad(potential), streams=np.arange(len(x0)))
    ours, expected = (
        jax.jit(jax.value_and_grad(lambda x0, run=run: jnp.sum(jnp.sin(run(x0)))))(x0)
        for run in (functools.partial(simulated, stepper), oracle)
    )
    assert_same(ours, expected, 2e-4)


def start(size):
    return np.random.default_rng(0).uniform(0.5, 1.5, (PARTICLES, size))


@pytest.mark.parametrize("name", libraries.POTENTIALS)
def test_other_peoples_functions(name):
    if name == "diffrax" and jax.config.jax_custom_vjp3:
        pytest.skip("diffrax has no gradient under this flag, in plain JAX either")
    differentiate = jax.jacfwd if name in libraries.FORWARD_ONLY else jax.grad
    check_loops(libraries.POTENTIALS[name], start(2), (simulated, on_gpu, stepped), differentiate)


@pytest.mark.parametrize("name", ["optimistix", "error_if", "numpyro", "custom_root"])
def test_derivatives_through_other_peoples_functions(name):
    check_derivative(libraries.POTENTIALS[name], start(2))


EDGES = {
    "huge angles": lambda x: jnp.sum(1e-9 * jnp.sin(2.0**30 * jnp.floor(x) + 0 * x) * x + jnp.sin(x)),
    "angles past the quick sine": lambda x: jnp.sum(jnp.cos(x + 2.0**14) / 1000 + jnp.sin(x)),
    "a logarithm's wall nearby": lambda x: jnp.sum(x - jnp.log(x + 0.5) + jnp.log1p(x)),
    "half powers": lambda x: jnp.sum((x + 1) ** 2.5 / 10 + (x + 1) ** -1.5 + (x + 1) ** 0.3),
    "a primitive with the name of JAX's": lambda x: jnp.sum(libraries.tripled(x) ** 2) / 10,
}


@pytest.mark.parametrize("potential", EDGES.values(), ids=EDGES)
def test_the_edges_of_our_rewrites(potential):
    check_loops(potential, start(2), (simulated, on_gpu))


@jax.custom_vjp
def damped(x):
    return x


damped.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent / 2,))
MATRIX = np.random.default_rng(1).normal(size=(3, 3)) / 2

# Each maps two vectors of three modest numbers, and a Python number, to another such vector.
OPERATIONS = {
    "scaled": lambda a, b, c: a * c - b / (1 + c),
    "waves": lambda a, b, c: jnp.sin(c * a) * jnp.cos(b),
    "logarithm": lambda a, b, c: jnp.log(c + a**2) + jnp.log1p(b**2),
    "powers": lambda a, b, c: (1 + a**2) ** -1.5 + (1 + b**2) ** (c / 3),
    "matrix": lambda a, b, c: MATRIX @ a + jnp.outer(a, b) @ jnp.tanh(b) / 9,
    "gather": lambda a, b, c: a[np.array([2, 0, 2])] - jnp.roll(b, 1),
    "scatter": lambda a, b, c: a.at[np.array([1, 1, 7])].add(b / 2).at[0].set(c),
    "pad": lambda a, b, c: jnp.pad(a, 1, constant_values=c)[:3] + jnp.concatenate([b[1:], a[:1]])[::-1],
    "reductions": lambda a, b, c: jnp.cumsum(a) / 3 + jnp.tanh(b).prod() + jax.nn.logsumexp(a) / 2,
    "choice": lambda a, b, c: jnp.where(a > c, (a - c) ** 3 / 9, 0) + jax.nn.softplus(b),
    "sort": lambda a, b, c: jnp.sort(jnp.tanh(a) - 3 * jnp.arange(3)) / 3 * b[jnp.argmax(b + jnp.array([0, 99, 0]))],
    "scan": lambda a, b, c: lax.scan(lambda total, x: (c * jnp.tanh(total + x),) * 2, b[0], a, reverse=True)[1],
    "branch": lambda a, b, c: lax.cond(a[0] > c, lambda: b + jnp.tanh(a[0] - c) ** 3, lambda: b),
    "jit": lambda a, b, c: jax.jit(lambda y: c * y + MATRIX[0])(a) * jnp.tanh(b),
    "checkpoint": lambda a, b, c: jax.checkpoint(lambda y: jnp.exp(-c * y**2))(a) + b,
    "own derivative": lambda a, b, c: damped(a) * c + lax.stop_gradient(b),
    "solve": lambda a, b, c: jnp.linalg.solve(jnp.outer(a, a) + (1 + c) * jnp.eye(3), b),
    "draws": lambda a, b, c: a * jax.random.uniform(jax.random.key(1), (3,)) + b / 2,
}
LINES = st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(0, 9), st.integers(0, 9), st.floats(0.25, 1.5))


def program(lines):
    def potential(x):
        values = [x]
        for name, first, second, number in lines:
            values.append(OPERATIONS[name](values[first % len(values)], values[second % len(values)], number))
        return sum(jnp.sum(jnp.tanh(value / 2) ** 2) for value in values)

    return potential


PATIENT = settings(suppress_health_check=list(HealthCheck), phases=["generate"])


@settings(PATIENT, max_examples=10)
@given(st.lists(LINES, min_size=3, max_size=5))
def test_random_programs(lines):
    check_loops(program(lines), start(3), (simulated, stepped))


@settings(PATIENT, max_examples=4)
@given(st.lists(LINES, min_size=2, max_size=3))
def test_random_programs_in_the_gpus_loop(lines):
    check_loops(program(lines), start(3), (on_gpu,))


@settings(PATIENT, max_examples=4)
@given(st.lists(LINES, min_size=2, max_size=3))
def test_derivatives_through_random_programs(lines):
    check_derivative(program(lines), start(3))


def test_every_operation_at_once_and_that_the_oracle_can_tell():
    lines = [(name, i, i + 3, 0.75) for i, name in enumerate(OPERATIONS)]
    check_loops(program(lines), start(3), (simulated,))
    with pytest.raises(AssertionError):
        check_loops(program(lines[:2]), start(3), (simulated,), lambda f: jax.grad(lambda x: 1.05 * f(x)))
