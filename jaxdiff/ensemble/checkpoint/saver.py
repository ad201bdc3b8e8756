"""When a run is saved, what a save holds, and whether a saved run is this one."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxdiff import _digests
from jaxdiff._trees import Sealed
from jaxdiff.ensemble.checkpoint import identity
from jaxdiff.ensemble.checkpoint.signals import HeldSignals
from jaxdiff.ensemble.checkpoint.store import Store
from jaxdiff.ensemble.job import Job, Origin, start_particle
from jaxdiff.ensemble.mesh import largest_of_hosts, shapes_of
from jaxdiff.ensemble.plan import Plan
from jaxdiff.ensemble.records import Records
from jaxdiff.ensemble.run import Outcome

_SHORTEST_WAIT, _LONGEST_WAIT = 3.0, 60.0  # between these, the wait is a tenth of the time run so far
_WAIT_PER_SAVE = 40  # but never less than this many times what the last save took


class Saver:
    def __init__(self, folder: Path, job: Job, origin: Origin, names: list[str], plan: Plan, records: Records) -> None:
        if jax.process_count() > 1 and not (plan.split and _hosts_of(plan.split.mesh) == jax.process_count()):
            raise ValueError("with several hosts, checkpoint needs a mesh that has devices of each of them")
        self.records, self.job, self.origin = records, job, origin
        self.store, self.signals = Store(folder, plan.split), HeldSignals()
        if split := plan.split:
            job, origin = split.place(job, P()), split.place(origin, split.spec_of(origin))
        self.code, shape = identity.describe_code(job, origin, names)
        self.identity = identity.describe_values(job, origin, names, records) | self.code | shape
        # JAX would reuse a loop compiled before a global changed, and the save would not be what it says it is.
        self.plan = dataclasses.replace(plan, code=_digests.digest(self.code, shape))
        self.saved_step = -1

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.store.claimed():
            self.began = time.perf_counter()
            self.due = self.began + _SHORTEST_WAIT
            try:
                yield
            finally:
                self.signals.release()
        self.signals.deliver()

    def restore(self) -> Outcome | None:
        """The run as last saved, with those records that this call asks for."""
        if (note := self.store.together(self._read_own_note)) is None:
            return None
        split = self.plan.split
        rows = NamedSharding(split.mesh, split.rows) if split and split.mesh.is_multi_process else None
        with self.store.reading():
            shapes = self._shapes(note["records"])
            where = {name: rows if name.startswith("particles") else None for name in _named(shapes)}
            saved = _from_named(self.store.read_arrays(where), shapes)
            saved = saved._replace(particles=self._place(saved.particles))
            if _checksum(saved) != note["checksum"]:
                raise ValueError("its checksum does not match")
        self.saved_step = int(saved.clock.count)
        # An extended run has no record where the shorter one ended.
        wanted = np.searchsorted(self.records.stops, self.saved_step - int(self.job.began.count), side="right")
        times, records = jax.tree.map(lambda leaf: leaf[:wanted], (saved.times, saved.records))
        return saved._replace(times=times, records=records)

    def _read_own_note(self) -> dict[str, Any] | None:
        if (note := self.store.read_note()) is None:
            return None
        with self.store.reading():
            differences = identity.differences(note["run"], self.identity)
            taken, version = note["step"] - int(self.job.began.count), note["jax"]
            retraced = note["run"] | {path: code for path, code in self.code.items() if path in note["run"]}
        advice = "Repeat the original call, or give another folder."
        if differences and retraced == self.identity:
            # Only the user can tell an upgrade from an edit. The name vouches for this code and no other.
            voucher = self.store.folder / f"same-code-{self.plan.code[:12]}"
            differences = [] if voucher.exists() else differences
            advice += (
                f" A new version of jax or another library can also trace the same code differently (jax was {version}"
                f", and is {jax.__version__}). If your code is unchanged, create the empty file {voucher} to resume."
            )
        if not differences and taken > self.records.steps:
            differences = [f"it has taken {taken:,} steps, more than steps={self.records.steps:,}"]
        if differences:
            raise ValueError(
                f"the checkpoint in {self.store.folder} belongs to a different run: {'; '.join(differences[:4])}. "
                + advice
            )
        return note

    def _shapes(self, records: int) -> Outcome:
        def outcome(sealed: Sealed) -> Outcome:
            job, origin = sealed.content
            particles = jax.vmap(lambda index: start_particle(job, origin, index))(
                jnp.arange(origin.particles, dtype=jnp.int32)
            )
            record = dataclasses.replace(self.plan, split=None).slabs(job).first_record(origin)[1]
            rows = jax.tree.map(lambda leaf: leaf.repeat(records, axis=0), (job.began.time[None], record))
            return Outcome(particles, job.began, *rows)

        return jax.eval_shape(outcome, shapes_of(Sealed((self.job, self.origin))))

    def _place(self, particles: Any) -> Any:
        if split := self.plan.split:
            return split.place(particles, split.rows)
        committed = (leaf.sharding for leaf in jax.tree.leaves(self.origin) if getattr(leaf, "committed", False))
        return jax.device_put(particles, next(committed, None))

    def after_round(self, step: int, outcome: Callable[[], Outcome]) -> None:
        """Save if it is time to, or if the run is about to be interrupted."""
        self.signals.hold()
        due, interrupted = largest_of_hosts(self.plan.split, time.perf_counter() >= self.due, self.signals.pending)
        if due or interrupted:
            self.save(step, outcome)
        if interrupted:
            if not self.signals.pending:
                raise KeyboardInterrupt("another host was interrupted")
            self.signals.deliver()

    def save(self, step: int, outcome: Callable[[], Outcome]) -> None:
        if step == self.saved_step:
            return
        began, now = time.perf_counter(), outcome()
        note = {"jax": jax.__version__, "step": step, "records": len(now.times), "checksum": _checksum(now)}
        arrays = {name: jax.random.key_data(a) if _digests.is_key(a) else a for name, a in _named(now).items()}
        self.store.write(step, {**note, "run": self.identity}, arrays)
        self.saved_step, ended = step, time.perf_counter()
        wait = min(max((ended - self.began) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        self.due = ended + max(wait, _WAIT_PER_SAVE * (ended - began))


def _hosts_of(mesh: Any) -> int:
    return len({device.process_index for device in mesh.devices.flat})


def _names(outcome: Outcome) -> list[str]:
    """One for each leaf, in order."""
    return [f"{name}_{i}" for name, part in outcome._asdict().items() for i in range(len(jax.tree.leaves(part)))]


def _named(outcome: Outcome) -> dict[str, Any]:
    """Without the empty arrays, which orbax refuses."""
    return {name: leaf for name, leaf in zip(_names(outcome), jax.tree.leaves(outcome), strict=True) if leaf.size}


def _from_named(arrays: dict[str, Any], shapes: Outcome) -> Outcome:
    def leaf(name: str, like: Any) -> Any:
        if _digests.is_key(like):
            return jax.random.wrap_key_data(arrays[name], dtype=like.dtype)
        return arrays[name] if like.size else np.zeros(like.shape, like.dtype)

    return jax.tree.unflatten(jax.tree.structure(shapes), map(leaf, _names(shapes), jax.tree.leaves(shapes)))


def _checksum(outcome: Outcome) -> str:
    others = _named(outcome._replace(particles=None)).values()
    return _digests.digest(_digests.of_rows(outcome.particles), list(map(_digests.of_array, others)))
