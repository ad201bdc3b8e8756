"""A direct call sees the user's code as it is now, and compiles only what is new."""

import gc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff._jaxpr import tracing
from tests.oracles import assert_same

matplotlib.use("Agg")
CENTRE = 0.0


def descend(potential, **options):
    """One step of 1 lands on the bottom of (x − c)² / 2."""
    return jd.simulate(jd.langevin(potential, 1.0, 0), 1.0, 1, particles=2, **options)


class Still(NamedTuple):
    position: jax.Array
    count: int


class Jump:
    def __init__(self, read):
        self.read = read

    def init(self, x):
        return Still(x, 0)

    def step(self, key, state, args=None):
        return Still(0 * state.position + self.read(), state.count + 1)


def shifted_total(read):
    class Total(jd.observe.Observable):
        def summarize(self, values, group):
            return jnp.sum(values * group.alive)

        def combine(self, summaries):
            return summaries.sum() + read()

    return Total()


def own_gain(read):
    class Own(jd.gains.Gain):
        def __call__(self, t):
            return 0 * t + read()

    return Own()


def well(read):
    return lambda x: (x - read()) ** 2 / 2


def after_a_step(stepper):
    return lambda: stepper.step(0, stepper.init(0.0)).position


def after_a_run(stepper, x0=0.0):
    return lambda: jd.simulate(stepper, x0, 1, particles=2).positions[0]


def observed(observable):
    return descend(lambda x: x**2 / 2, observe=observable).observed


def plotted(potential):
    line = jd.plot.landscape(potential, (-1, 1)).lines[0]
    matplotlib.pyplot.close("all")
    return np.interp(0, *line.get_data())


# Each takes a function that reads a number, and gives a call whose result is that number.
CALLS = {
    "potential": lambda read: after_a_run(jd.langevin(well(read), 1.0, 0)),
    "bare step": lambda read: after_a_step(jd.langevin(well(read), 1.0, 0)),
    "under a new jit": lambda read: partial(lambda run: jax.jit(lambda: run())(), CALLS["potential"](read)),
    "in a loop": lambda read: after_a_run(
        jd.langevin(lambda x: jax.lax.fori_loop(0, 2, lambda _, total: total + well(read)(x) / 2, 0.0), 1.0, 0)
    ),
    "schedule": lambda read: after_a_run(jd.langevin(lambda x: -x, lambda n: read(), 0)),
    "gain": lambda read: after_a_run(jd.gain_diffusion(lambda x: -x, 1.0, lambda t: read(), 0.0)),
    "gain class": lambda read: after_a_step(jd.gain_diffusion(lambda x: -x, 1.0, own_gain(read), 0.0)),
    "mobility": lambda read: after_a_run(jd.adapted_diffusion(lambda x: -x, 1.0, 0, lambda x: read(), scheme="ito")),
    "measure": lambda read: after_a_run(jd.robbins_monro(lambda x, key: 0 * x + read(), 1.0, 1.0)),
    "start": lambda read: after_a_run(jd.langevin(lambda x: 0 * x, 1.0, 0), lambda key: read()),
    "own stepper": lambda read: after_a_run(Jump(read)),
    "moments": lambda read: partial(
        lambda moments: observed(moments).mean[0], jd.observe.moments(lambda x: x + read())
    ),
    "own observable": lambda read: partial(lambda total: observed(total)[0], shifted_total(read)),
    "minimize": lambda read: partial(lambda f: jd.minimize(f, bounds=(-20, 20), target=1e-12).x, well(read)),
    "search": lambda read: partial(lambda f: jd.search(f, bounds=(-20, 20), budget=60).x, well(read)),
    "exact": lambda read: partial(lambda f: jd.exact.gibbs(f, 1.0, (-10, 20)).mean(), well(read)),
    "plot": lambda read: partial(plotted, lambda x: x + read()),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_changed_attribute_is_seen_and_a_new_lambda_compiles_nothing(name, compilations):
    model = types.SimpleNamespace(centre=1.0)
    call = CALLS[name](lambda: model.centre)
    assert call() == pytest.approx(1, abs=1e-4)
    compilations.clear()
    for model.centre in (5.0, 10.0):
        assert call() == pytest.approx(model.centre, abs=1e-4)
    assert CALLS[name](lambda: 2.5)() == pytest.approx(2.5, abs=1e-4)
    assert len(compilations) == (3 if name == "under a new jit" else 0)


def test_a_predicate_sees_a_global(monkeypatch, compilations):
    watch = {"share": jd.observe.fraction(lambda x: x < CENTRE), "wait": jd.observe.first_passage(lambda x: x < CENTRE)}
    stepper = jd.langevin(lambda x: 0 * x, 1.0, 0)
    for centre in (0, 5, 10):
        monkeypatch.setitem(globals(), "CENTRE", centre)
        compilations.clear()
        seen = jd.simulate(stepper, np.arange(20) + 0.5, 1, observe=watch).observed
        assert (seen["share"], seen["wait"].arrived) == (pytest.approx(centre / 20), centre)
    assert not compilations


@pytest.mark.parametrize("name", ["potential", "bare step", "minimize", "search", "exact", "plot"])
def test_an_array_changed_in_place_is_seen_though_the_users_own_jit_holds_it(name):
    data = np.ones(2)

    def read():
        return jnp.sum(jnp.full(2, 0.5) * data)

    jitted, call = jax.jit(read), CALLS[name](read)
    assert jitted() == 1
    for data[:] in (1.0, 5.0):
        assert call() == pytest.approx(data[0], abs=1e-4)


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
def test_a_corrected_derivative_is_seen(kind):
    potential = getattr(jax, kind)(lambda x: (x - 3) ** 2 / 2)

    def define(slope):
        if kind == "custom_vjp":
            potential.defvjp(lambda x: (potential(x), x), lambda x, cotangent: (slope * (x - 3) * cotangent,))
        else:
            potential.defjvps(lambda tangent, _, x: slope * (x - 3) * tangent)

    def search():
        return jd.minimize(potential, x0=1.0, maxfev=30).fun

    define(0.0)
    assert search() > 1e-9
    assert descend(potential).positions[0] == 1
    define(1.0)
    assert search() < 1e-20
    assert descend(potential).positions[0] == 3


@pytest.mark.parametrize(
    "measure",
    [
        lambda x, key: jax.pure_callback(lambda x: x + CENTRE, x, x, vmap_method="expand_dims"),
        lambda x, key: (jax.debug.callback(lambda x: None, x), x)[1],
        lambda x, key: jax.lax.reduce(x[None], 0.0, lambda a, b: a + b, (0,)),
        lambda x, key: jax.checkpoint(lambda x: np.random.default_rng().random() * x)(x),
    ],
    ids=["pure_callback", "debug.callback", "reduce", "checkpoint"],
)
def test_an_inner_lambda_that_is_new_in_each_trace_compiles_nothing(measure, compilations):
    call = after_a_step(jd.robbins_monro(measure, 1.0, 1.0))
    call()
    compilations.clear()
    assert float(call()) == 0
    assert not compilations


@pytest.mark.parametrize(
    "wrap",
    [
        jax.jit,
        jax.checkpoint,
        lambda f: lambda x: jax.lax.map(f, x[None])[0],
        lambda f: jax.jit(lambda x: jax.pure_callback(f, x, x, vmap_method="expand_dims")),
    ],
    ids=["jit", "checkpoint", "map", "callback"],
)
def test_inner_functions_that_differ_only_in_their_numbers_are_told_apart(wrap):
    first, second = (wrap(lambda x, shift=shift: x + shift) for shift in (1.0, 3.0))

    def step(combine):
        return after_a_step(jd.robbins_monro(lambda x, key: combine(first(x), second(x)), 1.0, 1.0))()

    assert (step(lambda a, b: a - b), step(lambda a, b: b - a)) == (-2, 2)


def test_no_cache_keeps_the_users_data():
    data = np.linspace(0, 1, 1000, dtype=np.float32)
    reference = weakref.ref(data)
    descend(lambda x, data=data: jnp.mean((x - data) ** 2) / 2)
    del data
    gc.collect()
    assert reference() is None


def test_compiled_programs_are_bounded_and_the_least_used_goes(monkeypatch, compilations):
    monkeypatch.setattr(tracing, "MOST_PROGRAMS", 2)
    double = tracing.bounded_jit(lambda x: 2 * x)
    for size in (1, 2, 1, 3, 1, 2):
        assert np.sum(np.asarray(double(np.ones(size)))) == 2 * size
    assert len(compilations) == 4


def test_both_precisions_at_once_leave_the_users_jit_compiled(compilations):
    data = np.linspace(0.1, 1.3, 7)

    def potential(x):
        return jnp.mean((x - data) ** 2) / 2

    jitted = jax.jit(potential)
    before = float(jitted(1.0))
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(lambda f=f: descend(f).positions[0]) for f in (potential, jitted)]
        found = [pool.submit(lambda f=f: jd.minimize(f, x0=0.0, maxfev=100).x) for f in (potential, jitted)]
        runs.append(pool.submit(lambda: jd.exact.gibbs(potential, 0.1, (-3, 4)).mean()))
    assert_same([run.result() for run in runs], [0.7] * 3)
    assert_same([each.result() for each in found], [data.mean()] * 2, 1e-12)
    compilations.clear()
    assert float(jitted(1.0)) == before
    assert not compilations
    assert jax.jit(jax.grad(potential))(1.0).dtype == np.float32
