"""The diffusion as a Markov chain between neighbouring cells, and its implicit integration in time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._trees import select

_SUBSTEPS = np.arange(4, 0, -1)
_FRACTIONS = np.minimum(np.arange(1, 5)[:, None] / _SUBSTEPS, 1)  # of a step, at the end of each substep of each try
# Polynomial extrapolation to a substep of zero: of order 4 from all four results, and of order 3 from the best three.
_ORDER_4, _ORDER_3 = np.array([64, -81, 24, -1]) / 6, np.array([8, -9, 2, 0])
_TOLERANCE = 3e-6  # of cumulative probability in one step
_BLOCK = 64
CAPACITY = 2048  # shorter grids are padded to this, so that they share one compilation


class Faces(NamedTuple):
    """Face i lies between cell i and the next one round the ring."""

    rise: Any
    """Of U across it."""
    rightwards: Any
    """The factor on the rate of crossing it to the right; 0 if it is closed."""
    leftwards: Any


def _rates(faces: Faces, temperature: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Scharfetter and Gummel's flux across each face, rightwards and leftwards: exact where U is linear.

    The two are in the ratio exp(−rise / T), which is detailed balance. At T = 0 only the downhill one is left.
    """
    rise, rightwards, leftwards = (column[:, None] for column in faces)
    height = jnp.maximum(abs(rise), 1e-200)
    steep = height / temperature
    # By its series where it is gentle, since XLA's expm1 does not vectorise.
    uphill = jnp.where(steep < 1e-3, temperature - height / 2 + height * steep / 12, height / (jnp.exp(steep) - 1))
    return rightwards * (uphill + jnp.maximum(-rise, 0)), leftwards * (uphill + jnp.maximum(rise, 0))


def implicit_euler(mass: jax.Array, right: jax.Array, left: jax.Array, stay: jax.Array, cells: Any) -> jax.Array:
    """Solve stay · p + outflow(p) − inflow(p) = mass on a ring of the first `cells` rows, given each face's two rates.

    In each block all cells but the first are eliminated in turn, which leaves a shorter ring. Nothing is subtracted,
    so p is positive and keeps its digits for a step of any length.
    """
    if len(mass) == 1:
        return mass / stay
    length = min(len(mass), _BLOCK)
    arrays = mass, right, left, stay, jnp.arange(len(mass))[:, None] < cells
    rows = [array.reshape(-1, length, array.shape[1]).swapaxes(0, 1) for array in arrays]
    mass, right, left, stay, _ = (array[0] for array in rows)

    def eliminate(carry: Any, cell: Any) -> Any:
        # What the eliminated cells add to this one and to the first, and the rates between these two.
        handed, held, handed_first, held_first, to_first, from_first = carry
        mass, right, left, stay, is_cell = cell
        mass, stay = mass + handed, stay + held
        wait = 1 / (stay + right + to_first)
        onward, back, kept = right * wait, to_first * wait, stay * wait
        sums = mass * onward, left * kept, handed_first + mass * back, held_first + from_first * kept
        shares = mass * wait, from_first * wait, left * wait
        return select(is_cell, ((*sums, left * back, from_first * onward), shares), (carry, (0.0, 0.0, 1.0)))

    start = (*[jnp.zeros_like(mass)] * 4, left, right)
    (handed, held, *gained, left, right), shares = lax.scan(eliminate, start, [array[1:] for array in rows])
    blocks = -(-cells // length)
    before, after = ((jnp.arange(len(mass)) + shift) % blocks for shift in (-1, 1))
    first = implicit_euler(mass + gained[0] + handed[before], right, left, stay + gained[1] + held[before], blocks)

    def substitute(following: jax.Array, shares: Any) -> Any:
        here = shares[0] + shares[1] * first + shares[2] * following
        return here, here

    others = lax.scan(substitute, first[after], shares, reverse=True)[1]
    return jnp.concatenate([first[None], others]).swapaxes(0, 1).reshape(arrays[0].shape)


@jax.jit
def _try_step(mass: jax.Array, faces: Faces, cells: Any, length: Any, temperatures: jax.Array) -> jax.Array:
    """The masses after one step, taken in 4, 3, 2 and 1 substeps."""

    def substep(number: Any, tries: jax.Array) -> jax.Array:
        short = jnp.where(number < _SUBSTEPS, length / _SUBSTEPS, 0)
        right, left = _rates(faces, temperatures[number])
        return implicit_euler(tries, short * right, short * left, jnp.ones_like(tries), cells)

    return lax.fori_loop(0, len(_SUBSTEPS), substep, jnp.tile(mass[:, None], len(_SUBSTEPS)))


def integrate(mass: np.ndarray, faces: Faces, temperature_at: Callable, stops: np.ndarray) -> Iterator[np.ndarray]:
    """The cells' masses at each of the increasing times, by extrapolated implicit Euler steps of adaptive length."""
    cells, capacity = len(mass), CAPACITY
    while capacity < cells:
        capacity *= 2
    padding = np.zeros(capacity - cells)
    # A step is hundreds of tiny kernels, which is no work for a GPU.
    faces = jax.device_put(Faces(*(np.r_[column, padding] for column in faces)), jax.local_devices(backend="cpu")[0])
    time, step = 0.0, np.inf
    for stop in stops:
        while time < stop:
            length = float(min(step, stop - time))
            temperatures = temperature_at(time + length * _FRACTIONS)
            tries = np.asarray(_try_step(np.concatenate([mass, padding]), faces, cells, length, temperatures))[:cells]
            error = abs(np.cumsum(tries @ (_ORDER_4 - _ORDER_3))).max() / _TOLERANCE
            if not np.isfinite(error):
                raise ValueError("the density overflowed; narrow the domain to where U is of moderate size")
            proposal = length * min(max(0.85 * max(error, 1e-12) ** -0.25, 0.1), 5)
            if error > 1:
                step = proposal
                continue
            # Extrapolation can undershoot zero, by less than the tolerance.
            mass = np.maximum(tries @ _ORDER_4, 0)
            mass /= mass.sum()
            # A step that was cut short by a stop says nothing against longer ones.
            time, step = (stop, max(proposal, step)) if length < step else (time + length, proposal)
        yield mass
