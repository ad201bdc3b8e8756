"""What makes a run the same run: every number that goes into it, and what each of the user's functions computes.

The description is a flat dict, so a refusal can name what differs. It leaves out our own code and the devices.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _digests, _laws
from jaxdiff._jaxpr.fingerprint import lasting_digest
from jaxdiff._jaxpr.frozen import shapes_of
from jaxdiff._jaxpr.tracing import trace
from jaxdiff._trees import Sealed
from jaxdiff.ensemble.foreign import kernel_of
from jaxdiff.ensemble.job import Job, Origin, Particle, start_particle
from jaxdiff.ensemble.records import Records
from jaxdiff.observe import Group, Watcher
from jaxdiff.steppers.protocol import Rule

Description = dict[str, str]


def describe_values(job: Job, origin: Origin, names: list[str], records: Records) -> Description:
    """`names` are those of the observables. The number of steps is left out, so that a run can be extended."""
    listed = records.listed
    interval = str(listed.start or None) if isinstance(listed, range) else None
    found = {
        "particles": str(origin.particles),
        "precision": jax.dtypes.result_type(float).name,
        "seed": str(int.from_bytes(np.asarray(job.seed, ">u4").tobytes())),
        "every": interval or _digests.digest(records.stops[: len(records)].tolist()),
        "starting step": str(int(job.began.count)),
        "starting time": str(float(job.began.time)),
    }
    parts = {"stepper": job.stepper, **dict(zip(names, job.observables, strict=True))}
    if origin.has_rows:
        found["x0"] = _digests.of_rows(origin.source)
    else:
        parts["x0"] = origin.source
    for name, part in parts.items():
        _map_parts(lambda path, value: found.update(_values(path, value)), name, part, found)
    return found


def trace_call(function: Callable, args: tuple) -> Any:
    """The jaxpr of a call whose arguments may hold things other than numbers."""
    return trace(lambda sealed: function(*sealed.content), Sealed(args))[0]


def digest_call(path: str, function: Callable, args: tuple) -> str:
    return lasting_digest(trace_call(function, args))


def describe_code(job: Job, origin: Origin, names: list[str], digest: Callable) -> tuple[Description, Description]:
    """The user's functions, and the state that they give a particle."""
    found: Description = {}

    def note(path: str, function: Callable, args: tuple) -> None:
        if path not in found:
            found[path] = digest(path, function, args)

    def rehearse(sealed: Sealed) -> Particle:
        job, origin = sealed.content
        return _rehearse(job, origin, names, found, note)

    particle = trace(rehearse, shapes_of(Sealed((job, origin))))[1]
    layout = [
        (jax.tree_util.keystr(path), leaf.shape, str(leaf.dtype)) for path, leaf in jax.tree.leaves_with_path(particle)
    ]
    return found, {"the shape of a particle": _digests.digest(layout)}


def differences(saved: Description, given: Description) -> list[str]:
    """In words, leaving out what only follows from a difference further up."""
    paths = [path for path in {**given, **saved} if saved.get(path) != given.get(path)]
    paths = [path for path in paths if not any(path.startswith(other + ".") for other in paths)]

    def in_words(path: str) -> str:
        then, now = (description.get(path, "absent") for description in (saved, given))
        return f"{path} differs" if max(len(then), len(now)) >= 32 else f"{path} was {then}, and is now {now}"

    return list(map(in_words, paths))


def _map_parts(function: Callable[[str, Any], Any], path: str, node: Any, found: Description) -> Any:
    """Map over what the user put into our steppers, gains and observables, and note which of these they are."""
    is_ours = isinstance(node, Rule) or type(node).__module__.startswith("jaxdiff.")
    if not (is_ours and dataclasses.is_dataclass(node) and not isinstance(node, type)):
        return function(path, node)
    found[path] = type(node).__name__.lstrip("_")
    fields = (field.name for field in dataclasses.fields(node))
    parts = {name: _map_parts(function, f"{path}.{name}", getattr(node, name), found) for name in fields}
    return dataclasses.replace(node, **parts)


def _values(path: str, value: Any) -> Description:
    if isinstance(value, str | type):
        return {path: getattr(value, "__name__", str(value))}
    leaves = [(keys, leaf) for keys, leaf in jax.tree.leaves_with_path(value) if isinstance(leaf, _digests.NUMBERS)]
    return {path + jax.tree_util.keystr(keys): _value(leaf) for keys, leaf in leaves}


def _value(leaf: Any) -> str:
    if np.ndim(leaf) or _digests.is_key(leaf):
        return _digests.of_array(leaf)
    return str(np.asarray(leaf, jax.dtypes.result_type(leaf)))


def _rehearse(job: Job, origin: Origin, names: list[str], found: Description, note: Callable) -> Particle:
    """Start, move and record one particle, with a spy on each function of the user's."""

    def spied(path: str, node: Any, always: bool) -> Any:
        def wrap(inner: str, part: Any) -> Any:
            is_code = (always and inner == path) or (callable(part) and not isinstance(part, type))
            return _Spy(inner, part, note) if is_code else part

        return _map_parts(wrap, path, node, found)

    stepper, zero, time = spied("stepper", job.stepper, True), jnp.int32(0), job.began.time
    observables = tuple(spied(*pair, True) for pair in zip(names, job.observables, strict=True))
    origin = dataclasses.replace(origin, source=spied("x0", origin.source, False))
    particle = start_particle(Job(stepper, observables, job.seed, job.began), origin, zero)

    x = particle.state.position
    kernel = kernel_of(stepper, x)
    noise = {name: draw.once(job.seed, zero, zero) for name, draw in kernel.draws.items()}
    kernel.advance(kernel.read(kernel.pack(particle.state)), noise, kernel.coefficients(zero), zero)
    _laws.evaluate("step_size", getattr(stepper, "step_size", 1.0), zero)

    for observable, own in zip(observables, particle.notes, strict=True):
        is_watcher = isinstance(observable, Watcher)
        value = observable.watch(own, x, time) if is_watcher else observable.measure(x, job.stepper)
        summary = observable.summarize(_twice(value), Group(jnp.ones(2, bool), time, time, jnp.ones(2, bool)))
        observable.combine(_twice(summary))
    return particle


def _twice(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), tree)


class _Spy:
    """Stands in for a function or an object, and notes what it computes when it or one of its methods is called."""

    def __init__(self, path: str, target: Any, note: Callable, method: str = "") -> None:
        self._path, self._target, self._note, self._method = path, target, note, method

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Watcher if isinstance(self._target, Watcher) else _Spy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self._target, name)
        return _Spy(f"{self._path}.{name}", self._target, self._note, name) if callable(value) else value

    def __call__(self, *args: Any) -> Any:
        def call(target: Any, *args: Any) -> Any:
            return (getattr(target, self._method) if self._method else target)(*args)

        self._note(self._path, call, (self._target, *args))
        return call(self._target, *args)
