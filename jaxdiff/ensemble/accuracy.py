"""What a few of the final particles show of the errors that the step size and the precision have left."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff._jaxpr.inspection import calls_out
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._trees import PyTree, Sealed
from jaxdiff.ensemble.job import Job, Origin, start_particle
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.run import Ensemble, Run
from jaxdiff.steppers.euler import Diffusion
from jaxdiff.steppers.guard import Guarded
from jaxdiff.steppers.metropolis import Metropolis

_SAMPLE, _SAMPLE_BYTES = 32, 2**20
_ITERATIONS = 6  # of the power method
_FAR = 1e-3  # of a coordinate's size: a particle held this far from where it belongs is wrong, not just rounded
_MANY_ROUNDINGS = 16
_NOTABLE = 0.1  # share of the way that a particle has gone, or of `_FAR`


class Probe(NamedTuple):
    """For each particle of the sample, after a displacement. All is NaN beyond a wall."""

    drift: Any
    spread: Any
    value: Any
    temperature: Any


def inspect(run: Run, job: Job, origin: Origin, point: PyTree, layout: Layout, steps: int) -> np.ndarray:
    """Raise if the run is wrong. Otherwise give the `stiffness` of some particles, where that can be had."""
    stepper: Any = job.stepper
    if not (steps and isinstance(job.stepper, Diffusion)) or calls_out(stepper.potential.program.body):
        return np.zeros(0)  # a callback would notice the extra evaluations
    sample = Sample(job, point, run.state, layout)
    try:
        with np.errstate(all="ignore"):
            sample.check_gradient()
            sample.check_precision(steps, origin)
            return sample.stiffness()
    except ValueError as error:
        vars(error)["run"] = run
        error.add_note("The run is kept in this exception's attribute `run`.")
        raise


class Sample:
    """Particles of a stepper that follows a gradient. The last is one that has diverged, if any has."""

    def __init__(self, job: Job, point: PyTree, state: Ensemble, layout: Layout) -> None:
        flags = np.asarray(_own_rows(state.diverged))
        size = max(min(_SAMPLE, len(flags), _SAMPLE_BYTES // layout.widest), 1)
        rows = np.append(np.linspace(0, len(flags) - 1, size).astype(int), flags.argmax())
        self.x, self.diverged, self.rows, self.job = _flat_rows(state.position, rows), flags[rows], rows, job
        self.stepper: Any = job.stepper
        self._arguments = Sealed(Job(job.stepper, (), None, job.began)), _Shapes(point), np.int32(int(state.count) - 1)
        self.here = self.probe(np.zeros_like(self.x))

    def probe(self, move: np.ndarray) -> Probe:
        return jax.device_get(_probe(*self._arguments, self.x, move.astype(self.x.dtype)))

    def check_gradient(self) -> None:
        is_modest = abs(self.here.value[-1]) < np.finfo(self.x.dtype).max ** 0.5  # beyond, something has overflowed
        if (
            self.diverged[-1]
            and is_modest
            and np.isnan(self.here.drift[-1]).any()
            and np.isfinite(self.here.spread).all()
        ):
            raise ValueError(
                f"the gradient of the potential is NaN at x = {np.array2string(self.x[-1], threshold=12)}, where its "
                "value is finite, so particles cannot follow it. jnp.where takes the gradient of both its branches, "
                "and sqrt and norm have none at 0. Keep their inputs safe, as in "
                "jnp.where(ok, f(jnp.where(ok, x, 1.0)), 0.0)."
            )

    def check_precision(self, steps: int, origin: Origin) -> None:
        is_tested = self.stepper.kernel_type is Metropolis and not callable(self.stepper.temperature)
        if self._is_stalled(steps, origin):
            fault = "steps are lost in the rounding of x, so particles stand still"
            fault += ". Use a larger step_size, or measure x from a nearer origin"
        elif is_tested and self._is_test_blind():
            fault = "changes of the potential are lost in its rounding, so the Metropolis test is blind"
            fault += ". Subtract the potential's large constant"
        else:
            return
        cure = "; or work in double precision, inside jax.enable_x64(True)" if self.x.dtype == np.float32 else ""
        raise ValueError(f"in {self.x.dtype} precision, {fault}{cure}.")

    def _is_stalled(self, steps: int, origin: Origin) -> bool:
        drift, spread, rounding = self.here.drift, self.here.spread, np.spacing(abs(self.x))
        lost = np.where(abs(drift) + spread < rounding / 2, steps * abs(drift) + steps**0.5 * spread, 0)
        is_lost = (lost > _MANY_ROUNDINGS * rounding) & ~self.diverged[:, None]
        if self.stepper.factor is not None or np.mean(is_lost.any(axis=1)) <= 0.5:
            return False
        # Every descent ends by standing still, at the bottom of a well or on a plateau. So a particle has stalled only
        # if it has the energy to go far, and if what it has lost is a notable part of its way.
        move = np.where(is_lost, np.copysign(_FAR * self.x, drift), 0).astype(float)
        surplus = np.sum((drift + self.probe(move).drift) * move, axis=1) + spread[:, 0].astype(float) ** 2
        way = abs(self.x - self._starts(origin)).max(axis=1)
        way = np.maximum(way, _FAR * abs(self.x).max(axis=1)) if origin.kind == "run" else way
        return bool(np.mean((surplus > 0) & ((lost * is_lost).max(axis=1) > _NOTABLE * way)) > 0.5)

    def _starts(self, origin: Origin) -> np.ndarray:
        if origin.has_rows:
            source = origin.source[0].position if origin.kind == "run" else origin.source
            return _flat_rows(jax.tree.map(jnp.asarray, source), self.rows)
        starts = jax.vmap(lambda row: start_particle(self.job, origin, row).state.position)(self.rows)
        return _flat_rows(starts, np.arange(len(self.rows)))

    def _is_test_blind(self) -> bool:
        drift, spread, value, temperature = (part.astype(float) for part in self.here)
        rounding = np.spacing(abs(self.here.value))
        # Far up a slope a step changes the potential by far more than its rounding, which so does no harm.
        change = 2 * temperature * np.sum(abs(drift) * (abs(drift) + spread) / spread**2, axis=1)
        is_blind = (rounding > temperature / 4) & (change < _MANY_ROUNDINGS * rounding) & np.isfinite(value)
        return bool(np.mean(is_blind) > 0.5)

    def stiffness(self) -> np.ndarray:
        """For each guarded particle with noise: the step times the largest curvature, over the length of a step."""
        length = self.here.spread[:, :1].astype(float)
        usable = ~self.diverged & (length[:, 0] > 100 * np.spacing(abs(self.x).max(axis=1)))
        if self.stepper.kernel_type is not Guarded or not usable.any():
            return np.zeros(0)
        direction = np.sin(1.0 + np.arange(self.x.size) ** 1.5).reshape(self.x.shape)
        for _ in range(min(self.x.shape[1] ** 2, _ITERATIONS)):
            unit = np.nan_to_num(direction / np.linalg.norm(direction, axis=1, keepdims=True))
            direction = (self.here.drift - self.probe(np.nan_to_num(length) * unit).drift) / length
        stiffness = np.sum(direction * unit, axis=1)
        return stiffness[usable & np.isfinite(stiffness)]


def _flat_rows(positions: PyTree, rows: np.ndarray) -> np.ndarray:
    return np.hstack([np.asarray(_own_rows(leaf)[rows]).reshape(len(rows), -1) for leaf in jax.tree.leaves(positions)])


def _own_rows(array: Any) -> Any:
    """Those on this host's first device; on a CPU as a NumPy view, which needs no compiling."""
    rows = array.addressable_shards[0]
    return np.asarray(rows.data) if rows.device.platform == "cpu" else rows.data


@jax.tree_util.register_static
class _Shapes(tuple):
    def __new__(cls, point: PyTree) -> "_Shapes":
        leaves, structure = jax.tree.flatten(point)
        return super().__new__(cls, (structure, *leaves))


@bounded_jit
def _probe(sealed: Sealed, point: _Shapes, count: jax.Array, points: jax.Array, moves: jax.Array) -> Probe:
    job = sealed.content
    kernel = job.stepper.kernel(point[0].unflatten(point[1:]))
    step = kernel.coefficients(job.ticks(count))

    def probe(x: jax.Array, move: jax.Array) -> Probe:
        target = kernel.displaced(x, kernel.unpinned(move))
        reading = kernel.evaluate(kernel.fold(target))
        is_inside = kernel.box is None or kernel.box.wraps or ~kernel.box.excludes(target).any()
        spread = jnp.broadcast_to(reading.spread(step), x.shape)
        found = Probe(reading.drift(step), spread, reading.value, step.spread**2 / (2 * step.rate))
        return jax.tree.map(lambda part: jnp.where(is_inside, part, jnp.nan), found)

    return jax.vmap(probe)(points, moves)
