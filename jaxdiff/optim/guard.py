"""The steppers' guard, one update late: an optimiser learns the gradient at a move's end only when it is there.

To the steppers' test, minibatch noise looks like curvature: in one dimension it would refuse every fourth move. But a
blow-up makes the gradient unusually large, and does so again at the next step, unlike an odd batch.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxdiff._trees import select
from jaxdiff.optim.reading import Needs, read
from jaxdiff.steppers.euler import Coefficients, Reading, zero_unless_finite
from jaxdiff.steppers.guard import HOPELESS, Guarded, GuardMemory, judge

# Gradients are compared with the mean of those that were followed safely.
_UNUSUAL = 8.0  # an unstable move to a gradient of this many times the mean is a strike
_OVERWHELMING = 500.0  # beyond this, and well beyond their peak, one strike is enough; else it takes two in a row
_WINDOW = 100  # steps that the mean reaches back
_ROUTINE = 7  # while gradients are ordinary, one move in this many is reviewed, to keep the mean up to date
_NOWHERE, _ABSOLUTE, _RELATIVE = range(3)
_UNKNOWN = -(2.0**-120)  # stands for NaN in a state, which users check for finiteness


class Notes(NamedTuple):
    """The guard's numbers. They are stored as one array, since each leaf of a state costs a jitted call some time."""

    frame: Any
    """How the last move's start is given: not yet, as a point, or (without params) relative to the move's end."""
    rate: jax.Array
    spread: jax.Array
    value: Any
    """The loss at the start; NaN if unknown."""
    size: jax.Array
    """Of the gradient at the start."""
    mean: jax.Array
    """Of the sizes of the gradients that were followed safely."""
    peak: jax.Array
    """The largest of those."""
    warned: jax.Array
    """Whether the last move to be judged was a strike."""
    astray: jax.Array
    """Whether the way back to the start was so long that rounding missed it."""

    def packed(self, dtype: Any) -> jax.Array:
        return jnp.array(self._replace(value=jnp.where(jnp.isfinite(self.value), self.value, _UNKNOWN)), dtype)

    @classmethod
    def unpack(cls, array: jax.Array) -> "Notes":
        notes = cls(*array)
        return notes._replace(value=jnp.where(notes.value == _UNKNOWN, jnp.nan, notes.value))


class Trail(NamedTuple):
    """What the guard keeps of the last move, to judge it when the gradient at its end arrives."""

    start: jax.Array
    reading: Reading
    notes: jax.Array


def no_trail(kernel: Guarded) -> Trail:
    reading = jax.eval_shape(lambda x: read(kernel, x, x, None, Needs(False)), kernel.example)
    shapes = kernel.example, reading, jax.ShapeDtypeStruct((len(Notes._fields),), kernel.dtype)
    return Trail(*jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes))


def advance(
    kernel: Guarded,
    memory: GuardMemory,
    trail: Trail,
    position: jax.Array | None,
    reading: Reading,
    numbers: dict[str, jax.Array],
    count: jax.Array,
) -> tuple[jax.Array, GuardMemory, Trail]:
    """Judge the last move, now that its gradient has arrived. Then take it back, or take the next step.

    The shorter step waits for a fresh gradient at the old point, since the loss may have changed meanwhile.
    """
    x, frame = (jnp.zeros_like(trail.start), _RELATIVE) if position is None else (position, _ABSOLUTE)
    notes, size = Notes.unpack(trail.notes), _size(lax.stop_gradient(reading))
    came_back = memory.limited & (memory.refused_at == count - 1)
    step = kernel.coefficients(count).scaled(memory.scale(count))

    def onward(notes: Notes, reading: Reading, size: jax.Array) -> tuple[jax.Array, Trail]:
        shift = kernel.displaced(jnp.zeros_like(x), kernel.displacement(reading, numbers, step))
        # No later update could undo an overflow. The NaN of a schedule that turns negative is passed on, to be seen.
        shift = jnp.where(jnp.isfinite(x + shift) | jnp.isnan(step.spread), shift, 0)
        value = jnp.nan if reading.value is None else reading.value
        notes = notes._replace(frame=frame, rate=step.rate, spread=step.spread, value=value, size=size)
        return shift, Trail(x, reading._replace(value=None), notes.packed(x.dtype))

    def unreviewed() -> tuple[jax.Array, GuardMemory, Trail]:
        shift, ahead = onward(notes, reading, size)
        return shift, memory, ahead

    def reviewed() -> tuple[jax.Array, GuardMemory, Trail]:
        usable = reading.usable()
        usable_size = _size(lax.stop_gradient(usable))
        refused, cut, learnt = _review(kernel, *lax.stop_gradient((x, reading, size, trail)), came_back, count)
        known = notes.frame == frame
        refused &= known
        learnt = select(known, learnt, notes._replace(mean=usable_size))
        # If the way back takes a second update, the step has been cut already.
        cut_to = jnp.where(came_back, memory.cut_to, jnp.maximum(memory.scale(count - 1) * cut, HOPELESS))
        back = zero_unless_finite(trail.start - x)
        missed = abs(x + back - trail.start).max() > jnp.finfo(x.dtype).eps ** 0.5 * abs(trail.start).max()
        learnt = learnt._replace(astray=refused & missed)
        shift, ahead = onward(learnt, usable, usable_size)
        held = trail._replace(notes=learnt.packed(x.dtype))
        return select(refused, (back, GuardMemory(count, cut_to), held), (shift, memory, ahead))

    ordinary = (jnp.maximum(size, notes.size) <= _UNUSUAL * notes.mean) & (notes.frame == frame)
    settled = (notes.warned == 0) & (notes.astray == 0) & (notes.peak > 0) & ~came_back
    shift, memory, trail = lax.cond(ordinary & settled & (count % _ROUTINE != 0), unreviewed, reviewed)
    if position is None:
        trail = trail._replace(start=trail.start - shift)
    elif kernel.box is not None and kernel.box.wraps:  # the start crosses a face along with the particle
        trail = trail._replace(start=trail.start + (kernel.fold(x + shift) - (x + shift)))
    return shift, memory, trail


def _review(
    kernel: Guarded,
    x: jax.Array,
    reading: Reading,
    size: jax.Array,
    trail: Trail,
    came_back: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, jax.Array, Notes]:
    """Whether to take the last move back, the cut in the step if so, and the notes with what the move has taught."""
    notes, move = Notes.unpack(trail.notes), x - trail.start
    if (factor := kernel.rule.factor) is not None:
        move = solve_triangular(factor.astype(x.dtype), move, lower=True)
    before = trail.reading._replace(value=notes.value)
    verdict = judge(x, move, before, reading, Coefficients(notes.rate, notes.spread))
    strike = verdict.refused & ~verdict.stable & (size > _UNUSUAL * notes.mean)
    overwhelming = size > jnp.maximum(_OVERWHELMING * notes.mean, _UNUSUAL * notes.peak)
    # A stable move is refused only as a throw from a cliff. Batches differ in their loss, which can feign one, but
    # hardly after a slope that was steeper than any known, and promised a fall of many times the whole loss.
    steep = (notes.size > _UNUSUAL * notes.mean) | (notes.peak == 0)
    thrown = verdict.refused & verdict.stable & steep & (-jnp.sum(before.gradient * move) > _UNUSUAL * abs(notes.value))
    refused = (strike & ((notes.warned > 0) | overwhelming)) | thrown | (notes.astray > 0)

    safe = verdict.stable & ~thrown & ~came_back
    moves = jnp.where(steep, 1, jnp.where(count % _ROUTINE == 0, _ROUTINE, 0))  # that this review stands for
    weight = jnp.minimum(moves / jnp.clip(count, 1, _WINDOW).astype(x.dtype), 1)
    mean = notes.mean + jnp.where(safe & (notes.warned == 0), weight * (notes.size - notes.mean), 0)
    peak = jnp.where(safe, jnp.maximum(notes.peak, notes.size), notes.peak)
    # Halving keeps a run that is unstable for good from raising its own bar.
    return (
        refused,
        verdict.cut,
        notes._replace(mean=jnp.where(refused, mean / 2, mean), peak=peak, warned=strike | came_back),
    )


def _size(reading: Reading) -> jax.Array:
    """The largest entry of the gradient times the mobility; inf if any is NaN."""
    pull = abs(reading.gradient if reading.mobility is None else reading.mobility * reading.gradient)
    # Positive floats are in the order of their bits, with NaN on top, and integers are compared several times faster.
    size = pull.view(f"int{8 * pull.itemsize}").max().view(pull.dtype)
    return jnp.where(jnp.isnan(size), jnp.inf, size)
