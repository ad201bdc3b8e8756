"""Going on from a checkpoint of format 1. The next save has the present format."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _digests
from jaxdiff._jaxpr import format_1
from jaxdiff.ensemble.checkpoint.identity import trace_call
from jaxdiff.ensemble.job import Job
from jaxdiff.ensemble.present import FrozenWatcher
from jaxdiff.ensemble.run import Outcome
from jaxdiff.observe import ScaledMoments


def digest_call(path: str, function: Callable, args: tuple) -> str:
    traces = [trace_call(function, args)]
    if path == "stepper.potential" and format_1.has_users_derivative(traces[0]):
        gradient = jax.grad(lambda potential, x, args: 1.0 * jnp.asarray(potential(x, *args)).reshape(()), 1)
        traces.append(trace_call(gradient, (args[0], args[1], args[2:])))
    return _digests.digest([format_1.of_program(traced) for traced in traces])


def as_it_began(job: Job, has_seed: bool) -> Job:
    """A run that began in format 1 keeps its rules: a seed left out was 0, and each call watched afresh."""
    afresh = {"since": job.began.time, "is_resumed": np.False_}
    watching = (dataclasses.replace(o, **afresh) if isinstance(o, FrozenWatcher) else o for o in job.observables)
    return dataclasses.replace(job, observables=tuple(watching), seed=job.seed if has_seed else np.zeros(2, np.uint32))


def without_units(outcome: Outcome) -> Outcome:
    return _map_moments(lambda moments: moments._replace(unit=None), outcome)


def with_units(outcome: Outcome) -> Outcome:
    return _map_moments(lambda moments: moments._replace(unit=jax.tree.map(np.ones_like, moments.mean)), outcome)


def _map_moments(change: Callable, outcome: Outcome) -> Outcome:
    records: Any = tuple(change(each) if isinstance(each, ScaledMoments) else each for each in outcome.records)
    return outcome._replace(records=records)
