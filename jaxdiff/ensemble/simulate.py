"""`simulate`: check the arguments, pick a driver, and put the result together."""

import contextlib
import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks, noise
from jaxdiff._jaxpr.derivatives import nan_derivative
from jaxdiff._jaxpr.tracing import is_top_level
from jaxdiff._settings import full_precision, own_settings
from jaxdiff._trees import PyTree, Sealed, as_position, as_tree, is_traced
from jaxdiff.ensemble import accuracy, drivers, health, present
from jaxdiff.ensemble.checkpoint.saver import Saver
from jaxdiff.ensemble.checkpoint.store import as_folder
from jaxdiff.ensemble.host import device_of
from jaxdiff.ensemble.job import Job, Origin
from jaxdiff.ensemble.layout import cpu_cores
from jaxdiff.ensemble.mesh import Split, choose_mesh
from jaxdiff.ensemble.plan import lay_out, make_plan
from jaxdiff.ensemble.records import Records
from jaxdiff.ensemble.run import Clock, Ensemble, Run
from jaxdiff.observe import Observable, check_complete
from jaxdiff.steppers.protocol import Rule, State, Stepper


@own_settings()
def simulate(
    stepper: Stepper,
    x0: Any,
    steps: int,
    *,
    particles: int | None = None,
    seed: Any = None,
    observe: Any = None,
    every: Any = None,
    progress: bool | None = None,
    mesh: jax.sharding.Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Run:
    """Move an ensemble of independent particles, and record observables on the way.

    Called directly, it uses every CPU core or every local accelerator, and Ctrl-C stops it. Under `jit`, `vmap` or
    `grad` it is one pure loop.

    Args:
        stepper: one of jaxdiff's, or any pytree with `init(x)` and `step(key, state)`.
        x0: starting positions, with a leading particle axis on every leaf; or an earlier `run.state`, to go on.
        steps: how many steps to take.
        particles: the size of the ensemble, if x0 is one point or a function of a key that draws one.
        seed: an int or a JAX key. Left out, it is 0, or a digest of x0 if that is an ensemble of different
            positions. A continued run keeps its own noise unless given a seed.
        observe: a dict of observables from `jd.observe`.
        every: the interval between records, or a list of steps, counted from the start of this call. With an
            interval the last step is recorded too; left out, only the last step is.
        progress: whether to show a bar. By default one appears on a terminal or in a notebook after two seconds.
        mesh: devices, of one host or several, over which to split the particles; all its axes are used.
        checkpoint: a folder in which the run is saved as it goes, and from which the same call resumes.

    Returns:
        A `Run`, with the final `positions`, the records in `observed`, and the `state` from which to go on.

    Warns:
        SimulationWarning: in a direct call, if particles diverged, were limited to the end or never moved, or if the
            step size leaves their law far off.

    >>> import jaxdiff as jd
    >>> stepper = jd.langevin(lambda x: x**2 / 2, step_size=0.01, temperature=1.0)
    >>> run = jd.simulate(stepper, 0.0, 500, particles=100_000, observe={"x": jd.observe.moments()})
    >>> round(float(run.observed["x"].variance[-1]), 1)
    1.0
    """
    if isinstance(stepper, type) or not (hasattr(stepper, "init") and hasattr(stepper, "step")):
        raise TypeError(f"stepper must have init and step, as jd.langevin(U, ...) has; got {type(stepper).__name__}")
    steps = _checks.count("steps", steps, at_least=0)
    records = Records.parse(steps, every)
    origin = _origin(stepper, x0, particles)
    observables, names, structure = _observables(observe, origin.particles)
    if progress is not None:
        _checks.flag("progress", progress)
    folder = None if checkpoint is None else as_folder(checkpoint)

    earlier = x0 if isinstance(x0, Ensemble) else None
    zero = np.zeros((), jax.dtypes.result_type(float))
    began = earlier.clock if earlier else Clock(np.zeros((), np.int32), zero, zero)
    if not is_traced(began.count) and int(began.count) + steps > _checks.MAX_COUNT:
        raise ValueError(f"steps: a run can take {_checks.MAX_COUNT:,} in all, and has taken {int(began.count):,}")
    words = noise.seed_words(seed) if seed is not None else earlier.seed if earlier else origin.default_seed()
    written = Job(stepper, observables, words, began)

    direct, device = is_top_level(), device_of(origin.source)
    if folder and not direct:
        raise ValueError(
            "checkpoint needs a direct call; under jit, vmap or grad, simulate is one loop that cannot save"
        )
    mesh = choose_mesh(mesh, written, origin, device, direct)
    split = None if mesh is None else Split(mesh, origin.particles)
    device = mesh.local_devices[0] if isinstance(mesh, jax.sharding.Mesh) else device
    on_cpu = device.platform == "cpu"
    spacing = records.spacing(exact=not direct, may_group=not folder)  # a save must suit every layout

    with contextlib.nullcontext() if on_cpu else full_precision():
        job, start, point = present.frozen_start(written, origin)
        layout = lay_out(job, start, spacing, cpu_cores() if direct else 1, on_cpu, split)
        watching = [present.frozen_observable(o, stepper, point, began.time, layout) for o in observables]
        job, start = present.with_observables(job, start, watching, earlier.watches if earlier else ())
        plan = make_plan(job, start, layout, split)
        plan.check_fits(len(records), device)
        if direct:
            saver = Saver(folder, written, origin, names, plan, records) if folder else None
            with saver.running(job, start, has_seed=seed is not None) if saver else contextlib.nullcontext(job) as job:
                outcome = drivers.run_from_host(Sealed(job), Sealed(start), plan, records, progress, saver)
        else:
            outcome = drivers.run_purely(Sealed(job), Sealed(start), plan, records)

    (states, diverged, notes), clock = outcome.particles, outcome.clock
    symptoms = (getattr(states, "memory", None), getattr(earlier and earlier.particles, "memory", None), diverged)
    if direct and on_cpu and not split:
        symptoms = jax.tree.map(np.asarray, symptoms)  # views, on which NumPy needs no compiling
    report = health.examine(*symptoms, np.asarray(clock.count) if direct else clock.count, steps)

    counts = (np.asarray(began.count) if direct else began.count) + records.stops.astype(np.int32)
    counts, times, rows = jax.tree.map(lambda leaf: leaf[: len(records)], (counts, outcome.times, outcome.records))
    watches = present.watches_of(job, notes)
    if not direct:
        rows, notes = _withhold_jumps(observables, (rows, notes), states.position)
    run = Run(
        state=Ensemble(states, diverged, clock, job.seed, watches),
        observed=structure.unflatten(o.finish(*parts) for o, *parts in zip(observables, rows, notes, strict=True)),
        steps=counts,
        times=times,
        diverged=report.diverged,
        limited=report.limited,
        still_limited=report.still_limited,
        _acceptance=report.acceptance,
    )
    if direct:
        stiffness = accuracy.inspect(run, job, start, point, layout, steps)
        health.warn(report, job.stepper, origin.particles, int(clock.count), stiffness)
    return run


def _withhold_jumps(observables: tuple[Observable, ...], results: tuple, positions: PyTree) -> tuple:
    """What changes in jumps has the derivative 0 along each path, though its mean does not. So it gets NaN instead."""
    if not any(o.jumps for o in observables):
        return results
    slope = nan_derivative(positions)

    def withhold(observable: Observable, part: PyTree) -> PyTree:
        is_smooth = not observable.jumps
        return jax.tree.map(lambda leaf: leaf if is_smooth or leaf.dtype.kind != "f" else leaf + slope, part)

    return tuple(tuple(map(withhold, observables, parts)) for parts in results)


def _origin(stepper: Stepper, x0: Any, particles: Any) -> Origin:
    if particles is not None:
        particles = _checks.count("particles", particles, at_least=1)
    if isinstance(x0, Run | State):
        raise TypeError(f"x0 is a {type(x0).__name__}; give run.state to continue a run, or positions to start one")
    if isinstance(x0, Ensemble):
        if particles not in (None, len(x0.diverged)):
            raise ValueError(f"particles={particles}, but the run to continue has {len(x0.diverged)}; leave it out")
        if any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(x0)) and not jax.enable_x64.value:
            raise ValueError("x0 is the state of a run in double precision; continue it inside jax.enable_x64(True)")
        return Origin((x0.particles, x0.diverged), "run", len(x0.diverged))
    if callable(x0) and (jax.tree_util.all_leaves([x0]) or isinstance(x0, functools.partial)):
        if particles is None:
            raise ValueError("x0 is a function that draws one point, so say how many to draw with particles=")
        return Origin(as_tree(x0), "sampler", particles)

    x0 = as_position("x0", x0)
    sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(x0)}
    if particles is None and (len(sizes) > 1 or () in sizes):
        raise ValueError(
            f"x0 needs the same leading particle axis on every leaf, but has shape {jax.tree.map(jnp.shape, x0)}. "
            "To start N particles from one point, pass particles=N."
        )
    if isinstance(stepper, Rule) and stepper.domain is not None:
        stepper.domain.check_contains("x0", x0, leading=int(particles is None))
    return Origin(x0, "point", particles) if particles else Origin(x0, "ensemble", sizes.pop()[0])


def _observables(observe: Any, particles: int) -> tuple[tuple[Observable, ...], list[str], Any]:
    found, structure = jax.tree.flatten_with_path(
        {} if observe is None else observe, is_leaf=lambda node: isinstance(node, Observable)
    )
    names = [f"observe{jax.tree_util.keystr(path)}" for path, _ in found]
    for name, (_, observable) in zip(names, found, strict=True):
        if not isinstance(observable, Observable):
            raise TypeError(
                f"{name} must be an observable such as jd.observe.moments(fn), got {type(observable).__name__}"
            )
        check_complete(name, observable)
    return tuple(observable.for_ensemble(particles) for _, observable in found), names, structure
