"""Functions that XLA's CPU back end computes slowly or one number at a time, rewritten so that they vectorise."""

import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

REACH = {np.float32: 1e4, np.float64: 1e8}  # of the sine and the cosine
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")


@jax.custom_jvp
def sin(x: jax.Array) -> jax.Array:
    """Within a few units in the last place up to |x| = 10⁴ (10⁸ in float64), and NaN beyond."""
    turns = jnp.floor(x * (1 / math.pi) + 0.5)
    return _shifted_sine(x, turns, turns)


@jax.custom_jvp
def cos(x: jax.Array) -> jax.Array:
    turns = jnp.floor(x * (1 / math.pi)) + 1
    return _shifted_sine(x, turns - 0.5, turns)


sin.defjvps(lambda tangent, _, x: tangent * cos(x))
cos.defjvps(lambda tangent, _, x: -tangent * sin(x))


def _shifted_sine(x: jax.Array, shift: jax.Array, parity: jax.Array) -> jax.Array:
    """(−1)^parity · sin(x − shift · π), where that angle lies within ±π/2."""
    single = x.dtype == np.float32
    for piece in _pieces_of_pi(bits=11 if single else 25):
        x = x - shift * piece
    x = jnp.where(abs(parity) <= REACH[x.dtype.type] / math.pi + 1, x, jnp.nan)
    if single:
        coefficients = [-0.1666666, 8.33307329e-3, -1.98099099e-4, 2.60605873e-6]
    else:
        coefficients = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11)]
    square = x * x
    series = square * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        series = (series + coefficient) * square
    signed = x * (1 - 4 * (parity / 2 - jnp.floor(parity / 2)))
    return signed + signed * series


def _pieces_of_pi(bits: int) -> list[float]:
    """π as a sum. All but the last piece are short, so that their products with a whole number are exact."""
    pieces, rest = [], _PI
    for n in (1, 2):
        pieces.append(Fraction(round(rest * 2 ** (n * bits - 2)), 2 ** (n * bits - 2)))
        rest -= pieces[-1]
    return [float(piece) for piece in (*pieces, rest)]


def power(x: jax.Array, exponent: float) -> jax.Array:
    """x to a whole or half power."""
    if exponent == round(exponent):
        return lax.integer_pow(x, int(exponent))
    base = jnp.where((x == 0) | jnp.isinf(x), abs(x), x)  # a root keeps the sign of −0, and has no value at −inf
    return lax.integer_pow(jnp.sqrt(base), int(2 * exponent))


def threefry(key: tuple[jax.Array, jax.Array], counter: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32-20 of the counter (0, counter): JAX's default hash, which on CPUs it runs as a loop of kernels."""
    schedule = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = jnp.broadcast_arrays(key[0], key[1] + counter)
    for group, turns in enumerate(itertools.islice(itertools.cycle(((13, 15, 26, 6), (17, 29, 16, 24))), 5), start=1):
        for turn in turns:
            left = lax.add(left, right)
            right = left ^ (
                lax.shift_left(right, np.uint32(turn)) | lax.shift_right_logical(right, np.uint32(32 - turn))
            )
        left, right = left + schedule[group % 3], right + (schedule[(group + 1) % 3] + np.uint32(group))
    return left, right
