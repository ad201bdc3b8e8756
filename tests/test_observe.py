import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff import observe
from tests.oracles import assert_same, bowl

EDGES = np.array([-1, -0.5, 0, 2, 3])
STEPPER = jd.langevin(bowl, 0.1, 1)


class Largest(observe.Observable):
    def summarize(self, values, group):
        return jnp.max(jnp.where(group.alive, values[:, 0], -jnp.inf))

    def combine(self, summaries):
        return summaries.max()


OBSERVE = {
    "paths": observe.paths(10**6),
    "few": observe.paths(3),
    "moments": observe.moments(),
    "energy": observe.moments(lambda x: {"u": bowl(x), "right": x[0] > 0}),
    "histogram": observe.histogram(EDGES),
    "radial": observe.histogram(EDGES, jnp.linalg.norm),
    "fraction": observe.fraction(lambda x: x[1] < 0),
    "best": observe.best(),
    "leftmost": observe.best(lambda x: x[0]),
    "passage": observe.first_passage(lambda x: x[0] > 1),
    "own": Largest(),
}


@pytest.mark.filterwarnings("ignore::jaxdiff.SimulationWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_every_observable_against_numpy_on_the_paths(wrap):
    x0 = np.zeros((10_007, 2))
    x0[-3], x0[5], x0[6] = np.nan, 3, -1  # one diverged, and two on the outer edges
    run = wrap(lambda: jd.simulate(STEPPER, x0, 12, observe=OBSERVE, every=range(13)))()
    seen = jax.device_get(run.observed)
    x = np.delete(seen["paths"], -3, axis=1).astype(float)
    energy, rows = (x**2).sum(-1) / 2, np.arange(13)

    assert_same(seen["few"], x[:, :3])
    assert_same(tuple(seen["moments"]), (x.mean(1), x.var(1), np.full(13, 10_006)))
    assert_same(seen["energy"].std, {"u": energy.std(1), "right": (x[..., 0] > 0).std(1)})
    counts = np.apply_along_axis(lambda values: np.histogram(values, EDGES)[0], -1, x.transpose(0, 2, 1))
    np.testing.assert_array_equal(seen["histogram"], counts)
    np.testing.assert_array_equal(seen["radial"][-1], np.histogram(np.sqrt(2 * energy[-1]), EDGES)[0])
    assert_same(seen["fraction"], (x[..., 1] < 0).mean(1))
    assert_same(tuple(seen["best"]), (energy.min(1), x[rows, energy.argmin(1)]))
    assert_same(seen["leftmost"].value, x[..., 0].min(1))
    assert_same(seen["own"], x[..., 0].max(1))

    there = x[..., 0] > 1
    there[1:] |= x[1:, :, 0] + 0.46 * np.clip(np.diff(x[..., 0], axis=0), -4 * 0.2**0.5, 4 * 0.2**0.5) > 1
    times = np.where(there.any(0), 0.1 * there.argmax(0), np.inf)
    assert_same(np.delete(seen["passage"].times, -3), times)
    assert seen["passage"].arrived[-1] == there.any(0).sum()
    assert seen["passage"].rate[-1] == pytest.approx(there.any(0).sum() / np.minimum(times, 1.2).sum(), rel=1e-5)


def test_first_passage_looks_between_records_and_across_restarts():
    watch = observe.first_passage(lambda x: x > 2)
    dense, sparse = (jd.simulate(STEPPER, 0, 300, particles=500, observe=watch, every=e).observed for e in (1, None))
    assert_same(dense.times, sparse.times)
    first = jd.simulate(STEPPER, 0, 111, particles=500, observe=watch)
    second = jd.simulate(STEPPER, first.state, 189, observe=watch)
    assert_same(second.observed, sparse)


@pytest.mark.filterwarnings("ignore::jaxdiff.SimulationWarning")
def test_an_arrival_counts_though_the_particle_then_runs_off():
    cubic = jd.langevin(lambda x: x**2 / 2 - x**3 / 3, 0.02, 0.1)
    run = jd.simulate(cubic, 0, 1000, particles=500, observe=observe.first_passage(lambda x: x > 2))
    times = np.asarray(run.observed.times)
    assert run.observed.arrived == np.isfinite(times).sum() >= run.diverged > 100
    assert run.observed.rate == pytest.approx(np.isfinite(times).sum() / np.minimum(times, 20).sum(), rel=1e-4)


def test_records_that_share_a_leg_are_those_taken_one_by_one():
    uneven = np.array([-np.inf, -1, 0.1, 0.2, 3])
    watch = {"all": observe.paths(50), "uneven": observe.histogram(uneven), "passage": OBSERVE["passage"]}
    start = jd.simulate(STEPPER, np.zeros(2), 7, particles=50).state
    shared, apart = (jd.simulate(STEPPER, start, 401, observe=watch, every=e) for e in (3, [*range(3, 401, 3), 401]))
    assert_same(shared, apart)
    counts = [np.histogram(x[:, 0], uneven)[0] for x in shared.observed["all"]]
    np.testing.assert_array_equal(shared.observed["uneven"][:, 0], counts)


def test_the_rate_allows_for_particles_that_have_not_arrived():
    watch = observe.first_passage(lambda x: x > 3)
    passage = jd.simulate(
        STEPPER, jax.random.normal, 20_000, particles=5000, observe=watch, every=[200, 20_000]
    ).observed
    assert passage.arrived[0] < 0.4 * passage.arrived[1]
    assert abs(passage.rate[0] - passage.rate[1]) < 4 * passage.rate_error[0]


def test_counts_and_moments_keep_their_digits_in_a_large_ensemble_far_from_the_origin():
    particles = 2**24 + 3  # float32 cannot count this far
    watch = {"all": observe.histogram([0, 2e4]), "moments": observe.moments()}
    seen = jd.simulate(jd.langevin(lambda x: 0 * x, 0.5, 1), 1e4, 1, particles=particles, observe=watch).observed
    assert seen["all"] == seen["moments"].count == particles
    assert seen["moments"].variance == pytest.approx([1], abs=4 * np.sqrt(2 / particles))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: observe.histogram(50), "edges"),
        (lambda: observe.histogram([1, 0]), "edges"),
        (lambda: observe.paths(0), "count"),
        (lambda: observe.fraction(0.5), "predicate"),
        (lambda: observe.moments(2), "fn"),
    ],
)
def test_mistakes_name_the_argument(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
