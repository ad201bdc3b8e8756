"""When a run is saved, what a save holds, and whether a saved run is this one."""

import contextlib
import dataclasses
import functools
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
from jaxdiff._jaxpr.frozen import shapes_of
from jaxdiff._trees import Sealed
from jaxdiff.ensemble.checkpoint import format_1, identity
from jaxdiff.ensemble.checkpoint.signals import HeldSignals
from jaxdiff.ensemble.checkpoint.store import FORMAT, Store
from jaxdiff.ensemble.job import Job, Origin, start_particle
from jaxdiff.ensemble.mesh import largest_of_hosts
from jaxdiff.ensemble.plan import Plan
from jaxdiff.ensemble.records import Records
from jaxdiff.ensemble.run import Outcome

_SHORTEST_WAIT, _LONGEST_WAIT = 3.0, 60.0  # between these, the wait is a tenth of the time run so far
_WAIT_PER_SAVE = 40  # but never less than this many times what the last save took


class Saver:
    """`job` and `origin` are as the user wrote them, since that is what identifies the run."""

    def __init__(self, folder: Path, job: Job, origin: Origin, names: list[str], plan: Plan, records: Records) -> None:
        if jax.process_count() > 1 and not (plan.split and _hosts_of(plan.split.mesh) == jax.process_count()):
            raise ValueError("with several hosts, checkpoint needs a mesh that has devices of each of them")
        self.plan, self.records = plan, records
        self.store, self.signals = Store(folder, plan.split), HeldSignals()
        if split := plan.split:
            job, origin = split.place(job, P()), split.place(origin, split.spec_of(origin))
        self._describe_code = functools.partial(identity.describe_code, job, origin, names)
        self.values = identity.describe_values(job, origin, names, records)
        self.code, self.shape = self._describe_code(identity.digest_call)
        self.saved_step, self.first_format = -1, FORMAT

    @property
    def identity(self) -> identity.Description:
        return self.values | self.code | self.shape

    @contextlib.contextmanager
    def running(self, job: Job, origin: Origin, has_seed: bool) -> Iterator[Job]:
        """Takes the frozen job, and gives the one that goes on from what is saved."""
        self.job, self.origin = job, origin
        with self.store.claimed():
            self.note = self.store.together(lambda: self._read_own_note(has_seed))
            self.began = time.perf_counter()
            self.due = self.began + _SHORTEST_WAIT
            try:
                yield self.job
            finally:
                self.signals.release()
        self.signals.deliver()

    def restore(self) -> Outcome | None:
        """The run as last saved, with those records that this call asks for."""
        if (note := self.note) is None:
            return None
        split = self.plan.split
        rows = NamedSharding(split.mesh, split.rows) if split and split.mesh.is_multi_process else None
        with self.store.reading():
            shapes = self._shapes(note["records"])
            shapes = format_1.without_units(shapes) if note["format"] == 1 else shapes
            where = {name: rows if name.startswith("particles") else None for name in _named(shapes)}
            saved = _from_named(self.store.read_arrays(where), shapes)
            saved = saved._replace(particles=self._place(saved.particles))
            if _checksum(saved) != note["checksum"]:
                raise ValueError("its checksum does not match")
        saved = format_1.with_units(saved) if note["format"] == 1 else saved
        self.saved_step = int(saved.clock.count)
        # An extended run has no record where the shorter one ended.
        wanted = np.searchsorted(self.records.stops, self.saved_step - int(self.job.began.count), side="right")
        times, records = jax.tree.map(lambda leaf: leaf[:wanted], (saved.times, saved.records))
        return saved._replace(times=times, records=records)

    def _read_own_note(self, has_seed: bool) -> dict[str, Any] | None:
        if (note := self.store.read_note()) is None:
            return None
        self.first_format = note.get("first format", note["format"])
        if self.first_format == 1:
            is_continued = self.origin.kind == "run"
            self.job = format_1.as_it_began(self.job, has_seed or is_continued)
            self.values |= {} if has_seed or is_continued else {"seed": "0"}
        code = self._describe_code(format_1.digest_call)[0] if note["format"] == 1 else self.code
        given = self.values | code | self.shape
        # A start that is the end of another run moves by round-off whenever a library changes.
        excused = code | ({"x0": given["x0"]} if self.origin.kind == "run" else {})
        with self.store.reading():
            differences = identity.differences(note["run"], given)
            taken, version = note["step"] - int(self.job.began.count), note["jax"]
            retraced = note["run"] | {path: digest for path, digest in excused.items() if path in note["run"]}
        advice = "Repeat the original call, or give another folder."
        if differences and retraced == given:
            # Only the user can tell an upgrade from an edit. The name vouches for this code and no other.
            vouched = excused if note["run"].get("x0") != given.get("x0") else code
            voucher = self.store.folder / f"same-code-{_digests.digest(vouched, self.shape)[:12]}"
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
        self.store.write(step, {**note, "first format": self.first_format, "run": self.identity}, arrays)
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
