"""Counter-based noise: each number is a pure function of (seed, particle, step, coordinate).

The step is Philox's key, and the particle and the coordinate, each masked by a word from the seed, are its counter.
So no hash is used twice in a run, and any number can be drawn without those before it.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._jaxpr.philox import philox

_SIGN = np.uint32(2**31)


def seed_words(seed: Any, name: str = "seed") -> Any:
    """An int, a typed key or a legacy key as two uint32 words: those of `jax.random.key(seed)`."""
    if isinstance(seed, int | np.integer) and not isinstance(seed, bool):
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"{name} must fit in 64 bits, got {seed}")
        return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)
    if isinstance(seed, jax.Array | np.ndarray):
        if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) and seed.shape == ():
            words = jax.random.key_data(seed)
            return words if words.shape == (2,) else jax.random.bits(seed, (2,), np.uint32)
        if seed.dtype == np.uint32 and seed.shape == (2,):
            return seed
        if jnp.issubdtype(seed.dtype, jnp.integer) and seed.shape == ():
            high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.where(seed < 0, -1, 0)
            return jnp.stack([high.astype(np.uint32), seed.astype(np.uint32)])
    found = f"an array of shape {seed.shape}; use jax.vmap for several" if np.ndim(seed) else repr(seed)
    raise TypeError(f"{name} must be an int or one JAX key, got {found}")


class Source:
    """A kind of random number. One hash serves `span` consecutive steps."""

    tag: int
    span: int
    dtype: Any = np.float32

    def stream(self, seed: jax.Array) -> jax.Array:
        """The two words that set this source and seed apart from all others."""
        return jnp.stack(philox(np.uint32(self.tag), seed[0], seed[1]))

    def draw(self, stream: jax.Array, particle: Any, group: Any, coordinate: Any) -> jax.Array:
        """Packed numbers for the steps from `group * span` on. The indices broadcast."""
        particle, group, coordinate = (jnp.asarray(index, np.uint32) for index in (particle, group, coordinate))
        return self.pack(*philox(group, particle ^ stream[0], coordinate ^ stream[1]))

    def pack(self, first: jax.Array, second: jax.Array) -> jax.Array:
        raise NotImplementedError

    def pick(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        """One step's numbers from those of its group."""
        raise NotImplementedError


class _Pairs(Source):
    """Two floats per hash, held as one complex number: XLA gives a CPU kernel one output, and would hash twice."""

    span = 2

    def pick(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.where(step & 1 == 0, packed.real, packed.imag)


class Gaussian(_Pairs):
    """Standard normals by Box-Muller, out to 7.2 standard deviations."""

    tag = 1

    def pack(self, first: jax.Array, second: jax.Array) -> jax.Array:
        # `second` gives two signs, 24 bits of angle within a quadrant, and six more bits for the radius.
        radius = jnp.sqrt(_exponential(first, _to_float(second & np.uint32(63)) / 64 + 1 / 128))
        angle = (_to_float(second << 2) * 2.0**-31) * (math.pi / 4)
        square = angle * angle
        sin = angle * _polynomial(square, 1.0, -0.16666651, 8.3319786e-3, -1.9495633e-4)
        cos = _polynomial(square, 1.0, -0.49999895, 4.1656294e-2, -1.359782e-3)
        # Turning by 45° brings the factor √2 that the radius lacks.
        return lax.complex(_flip((cos - sin) * radius, second), _flip((cos + sin) * radius, second << 1))


class Exponential(_Pairs):
    """−log of a uniform number, for Metropolis tests."""

    tag = 2

    def pack(self, first: jax.Array, second: jax.Array) -> jax.Array:
        return lax.complex(_exponential(first, 0.5), _exponential(second, 0.5))


class Signs(Source):
    """±1 with equal odds, one bit per step."""

    tag = 3
    span = 32

    def pack(self, first: jax.Array, second: jax.Array) -> jax.Array:
        return first

    def pick(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        return _flip(jnp.ones(packed.shape, np.float32), packed << (step & 31).astype(np.uint32))


class Keys(Source):
    """The words of JAX keys, for code that draws its own numbers. Draw two coordinates for each key."""

    span = 1
    dtype = np.uint32

    def __init__(self, tag: int) -> None:
        self.tag = tag

    def pack(self, first: jax.Array, second: jax.Array) -> jax.Array:
        return first

    def pick(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        return packed

    @staticmethod
    def wrap(words: jax.Array) -> jax.Array:
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    @staticmethod
    @functools.cache
    def shape() -> jax.ShapeDtypeStruct:
        return jax.eval_shape(Keys.wrap, jax.ShapeDtypeStruct((2,), np.uint32))


GAUSSIAN, EXPONENTIAL, SIGNS = Gaussian(), Exponential(), Signs()
STEP_KEYS, START_KEYS = Keys(tag=4), Keys(tag=5)
INCREMENTS: dict[str, Source] = {"gaussian": GAUSSIAN, "rademacher": SIGNS}


class Draw(NamedTuple):
    """A request for `size` numbers from a source, for each particle and step."""

    source: Source
    size: int

    @property
    def shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), self.source.dtype)

    def once(self, seed: jax.Array, particle: Any, step: Any) -> jax.Array:
        """The numbers of one particle at one step."""
        source, step = self.source, jnp.asarray(step)
        return source.pick(source.draw(source.stream(seed), particle, step // source.span, jnp.arange(self.size)), step)


def _exponential(word: jax.Array, fraction: Any) -> jax.Array:
    """−log u for u = (the word's top 31 bits + fraction) / 2³¹. Knowing u's range halves the cost of the logarithm."""
    root_half = np.float32(math.sqrt(0.5)).view(np.int32)
    bits = lax.bitcast_convert_type(_to_float(word >> 1) + fraction, np.int32) - root_half
    f = lax.bitcast_convert_type((bits & 0x7FFFFF) + root_half, np.float32) - 1  # 1 + f is between √½ and √2
    numerator = f * _polynomial(f, 1.0, 1.0020681, 0.18365428)
    log_mantissa = numerator / _polynomial(f, 1.0, 1.5020681, 0.60135723, 0.04998759)
    return (31 - (bits >> 23)).astype(np.float32) * math.log(2) - log_mantissa


def _polynomial(x: jax.Array, *coefficients: float) -> jax.Array:
    value = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * x + coefficient
    return value


def _to_float(word: jax.Array) -> jax.Array:
    """The word read as a signed integer, which CPUs convert in one instruction."""
    return lax.bitcast_convert_type(word, np.int32).astype(np.float32)


def _flip(value: jax.Array, word: jax.Array) -> jax.Array:
    """Negate the value where the word's top bit is set."""
    return lax.bitcast_convert_type(lax.bitcast_convert_type(value, np.uint32) ^ (word & _SIGN), np.float32)
