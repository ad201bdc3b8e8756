import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxdiff as jd
from jaxdiff import noise
from jaxdiff._jaxpr.philox import philox

WORDS = st.integers(0, 2**32 - 1)


def numbers(source, particles, steps, coordinates, seed=0):
    """With the axes (particle, step, coordinate)."""
    draw, words = noise.Draw(source, coordinates), noise.seed_words(seed)
    every_step = jax.vmap(lambda particle, step: draw.once(words, particle, step), (None, 0))
    return np.asarray(jax.jit(jax.vmap(every_step, (0, None)))(np.asarray(particles), np.asarray(steps)), float)


@pytest.mark.parametrize(
    ("inputs", "answer"),
    [  # The known answers published with Random123: key, then counter.
        ((0, 0, 0), (0xFF1DAE59, 0x6CD10DF2)),
        ((0xFFFFFFFF,) * 3, (0x2C3F628B, 0xAB4FD7AD)),
        ((0x13198A2E, 0x243F6A88, 0x85A308D3), (0xDD7CE038, 0xF62A4C12)),
    ],
)
@pytest.mark.parametrize("double", [False, True])
def test_philox_gives_the_published_bits(inputs, answer, double):
    with jax.enable_x64(double):
        assert tuple(map(int, philox(*np.uint32(inputs)))) == answer


@given(WORDS, WORDS, WORDS)
def test_philox_agrees_with_whole_number_arithmetic(key, first, second):
    found = tuple(map(int, philox(*np.uint32([key, first, second]))))
    for _ in range(10):
        high, low = divmod(first * 0xD256D193, 2**32)
        first, second, key = high ^ key ^ second, low, (key + 0x9E3779B9) % 2**32
    assert found == (first, second)


def test_normals_are_box_muller_out_past_seven_sigma():
    random = np.random.default_rng(0)
    first = np.uint32(np.append(np.zeros(1000), 2 ** random.uniform(0, 32, 50_000)))
    second = random.integers(0, 2**32, len(first), np.uint32)
    pair = np.asarray(jax.jit(noise.GAUSSIAN.pack)(first, second))
    uniform = ((first >> 1) + ((second & 63) + 0.5) / 64) / 2**31
    angle = (second << 2).view(np.int32) / 2**31 * np.pi / 4 + np.pi / 4
    np.testing.assert_allclose(abs(pair) ** 2, -2 * np.log(uniform), rtol=2e-6, atol=3e-7)
    np.testing.assert_allclose(abs(pair.real), abs(pair) * np.cos(angle), atol=3e-6)
    assert pair.real.max() > 7
    assert pair.imag.min() < -7


@pytest.mark.parametrize("level", [5, 6, 6.5])
def test_tail_weight_is_right(level):
    """Only first words below a bound can pass the level, so sampling those alone gives its weight."""
    random, draws = np.random.default_rng(1), 1_000_000
    bound = 2 * int(2**31 * np.exp(-(level**2) / 2)) + 4
    pair = jax.jit(noise.GAUSSIAN.pack)(*(random.integers(0, top, draws, np.uint32) for top in (bound, 2**32)))
    expected = draws * 2 * stats.norm.sf(level) * 2**32 / bound
    for part in (pair.real, pair.imag):
        assert abs(int((abs(part) > level).sum()) - expected) < 4 * np.sqrt(expected)


def test_laws_fit_and_a_slightly_wrong_one_does_not():
    normals = numbers(noise.GAUSSIAN, range(2**14), range(16), 4).ravel()
    assert stats.kstest(normals, "norm").pvalue > 1e-3
    assert stats.kstest(1.02 * normals, "norm").pvalue < 1e-6
    assert stats.kstest(numbers(noise.EXPONENTIAL, range(2**14), range(16), 1).ravel(), "expon").pvalue > 1e-3
    signs = numbers(noise.SIGNS, range(2**12), range(64), 2)
    assert set(np.unique(signs)) == {-1, 1}
    assert abs(signs.mean()) < 4 / np.sqrt(signs.size)


def correlation_errors(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) * np.sqrt(a.size)


@pytest.mark.parametrize("source", [noise.GAUSSIAN, noise.SIGNS], ids=["gaussian", "signs"])
def test_particles_steps_coordinates_and_seeds_are_independent(source):
    z, other = (numbers(source, range(512), range(128), 40, seed) for seed in (0, 1))
    pairs = [(z, other), (z[1:], other[:-1]), (z[:40, :, :], z[:40].transpose(2, 1, 0) * (1 - np.eye(40))[:, None])]
    for axis in range(3):
        rows = np.moveaxis(z, axis, 0)
        pairs += [(rows[lag:], rows[:-lag]) for lag in (1, 2, 32)]
    for a, b in pairs:
        assert correlation_errors(a, b) < 5
    if source is noise.GAUSSIAN:
        assert all(correlation_errors(a**2, b**2) < 4 for a, b in pairs)
    assert correlation_errors(z, other + 0.01 * z) > 10


def test_noise_does_not_repeat_past_four_billion_draws():
    far = [0, 1, 2**16, 2**24, 2**30, 2**31 - 2]
    z = numbers(noise.GAUSSIAN, far, far, 3)
    assert len(np.unique(z)) == z.size


def test_simulate_adds_exactly_this_noise():
    stepper = jd.langevin(lambda x: 0 * jnp.sum(x), step_size=0.5, temperature=1.0)
    run = jd.simulate(stepper, np.zeros(3), 70, particles=5001, seed=7)
    np.testing.assert_allclose(run.positions, numbers(noise.GAUSSIAN, range(5001), range(70), 3, 7).sum(1), atol=3e-5)
