"""Ordinary potentials keep the paths that make them fast, and other functions leave them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from benchmarks import cases
from jaxdiff._jaxpr.frozen import hoisted, shapes_of
from jaxdiff._jaxpr.inspection import footprint
from jaxdiff._jaxpr.interpreter import equations, evaluate
from jaxdiff._jaxpr.lanes import map_lanes
from jaxdiff._jaxpr.scalars import scalarize
from jaxdiff._jaxpr.walls import showing_walls
from jaxdiff.ensemble import drivers
from tests import libraries
from tests.h100 import as_if_on_gpu

CASES = {case.name: case for case in cases.TUNED + cases.HELD_OUT}
LANES = 37


def kernel_of(potential, start):
    point = shapes_of(jax.tree.map(lambda leaf: np.float32(leaf), start))
    return jd.langevin(potential, 0.01, 1).frozen(point).kernel(point)


def names_in(traced):
    return {equation.primitive.name for equation in equations(traced)}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_benchmarks_potential_is_tried_unguarded_with_the_particles_last(case):
    kernel = kernel_of(case.potential, case.start)
    assert kernel.can_hasten
    quick = showing_walls(kernel.value, kernel.example)
    traced = jax.make_jaxpr(map_lanes(jax.grad(quick)))(np.zeros((kernel.size, LANES), np.float32))
    shapes = [var.aval.shape for equation in equations(traced) for var in equation.outvars]
    assert all(shape[-1] == LANES for shape in shapes if LANES in shape and np.prod(shape) > LANES)
    assert not names_in(traced) & {"sin", "cos"}


@pytest.mark.parametrize("name", ["diffrax", "optimistix", "error_if", "callback", "while", "custom_root"])
def test_what_might_notice_or_never_end_is_not_tried_unguarded(name):
    assert not kernel_of(libraries.POTENTIALS[name], np.zeros(2)).can_hasten


@pytest.mark.parametrize(
    "potential",
    [
        lambda x: jnp.where(x > 0, x, 5.0),
        lambda x: jax.lax.cond(x > 0, lambda: x, lambda: 5.0),
        lambda x: jnp.arange(3.0)[x.astype(int)] + x,
        lambda x: jax.lax.stop_gradient(jnp.sqrt(x)),
    ],
)
def test_the_value_is_computed_where_the_gradient_could_miss_a_wall(potential):
    assert showing_walls(potential, np.float32(1)) is None


def test_short_sums_products_and_simple_powers_are_written_out():
    traced = jax.make_jaxpr(map_lanes(lambda x: jnp.sum(x**2.5) + x @ x))(np.ones((3, LANES)))
    assert not names_in(traced) & {"reduce_sum", "dot_general", "pow"}


def test_what_depends_on_closed_over_numbers_alone_is_computed_before_the_loop():
    def potential(x):
        return x @ jnp.exp(-0.5 * jnp.eye(3)) @ x

    frozen = jd.langevin(potential, 0.01, 1).frozen(shapes_of(np.ones(3))).potential
    assert "exp" in names_in(jax.make_jaxpr(frozen)(np.ones(3)))
    assert "exp" not in names_in(jax.make_jaxpr(hoisted(frozen))(np.ones(3)))


def test_a_gpu_keeps_a_cluster_in_scalars_though_its_indices_are_computed():
    def dimer(x):
        i, j = jnp.arange(1), jnp.arange(1) + 1
        return jnp.sum((x[i] - x[j] - 1.5) ** 2)

    frozen = jd.langevin(dimer, 0.01, 1).frozen(shapes_of(np.ones(2))).potential
    traced = jax.make_jaxpr(scalarize(lambda *x: list(jax.grad(hoisted(frozen))(jnp.stack(x)))))(0.0, 1.0)
    assert footprint(traced)[1] == 4
    np.testing.assert_allclose(evaluate(traced, 0.0, 1.0), [-5, 5])


@pytest.mark.parametrize(("potential", "in_registers"), [(jnp.linalg.norm, True), (libraries.checked, False)])
def test_a_gpu_takes_apart_only_what_it_knows(potential, in_registers, monkeypatch):
    def stop(job, origin, plan, *_):
        raise InterruptedError(plan.layout.in_registers)

    monkeypatch.setattr(drivers, "run_from_host", stop)
    with as_if_on_gpu(), pytest.raises(InterruptedError, match=str(in_registers)):
        jd.simulate(jd.langevin(potential, 0.01, 1), np.ones((4, 2)), 5)
