"""`jaxdiff run`: one call of `simulate`."""

import argparse
import contextlib
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxdiff as jd
from jaxdiff import _checks, plot
from jaxdiff.cli import caching, loading, outputs, values
from jaxdiff.ensemble.checkpoint.store import as_folder
from jaxdiff.potentials import Potential

_RECORDS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    loading.add_arguments(parser)
    add("--particles", type=values.count, default=1_000_000, metavar="N", help="default 1e6")
    add("--steps", type=values.count, default=2000, metavar="N", help="default 2000")
    add(
        "--method",
        type=str.lower,
        choices=("annealing", "self-annealing", "langevin", "mala"),
        help="default annealing, or langevin if a temperature is given",
    )
    add("--step-size", type=values.number, metavar="H", help="default 0.01, or the built-in potential's own")
    add(
        "--gamma", type=values.number, help="annealing cools as gamma^2 / (2 log(t + c1)); default 2, or the built-in's"
    )
    add("--c1", type=values.number, help="default 10")
    add("--temperature", type=values.number, metavar="T", help="for langevin and mala; default 1")
    walls = parser.add_mutually_exclusive_group()
    for kind in ("reflecting", "periodic"):
        walls.add_argument(
            f"--{kind}", type=values.numbers, nargs=2, action="append", metavar=("LOWER", "UPPER"), help=f"a {kind} box"
        )
    add("--increments", choices=("gaussian", "rademacher"), default="gaussian")
    add("--float64", action="store_true", help="compute in double precision")
    add("--seed", type=values.count, default=0)
    outputs.add_arguments(parser, "the final positions and the records")
    caching.add_arguments(parser)
    add("--checkpoint", metavar="FOLDER", help="save the run there as it goes; the same command resumes from it")


def execute(options: argparse.Namespace) -> dict[str, Any]:
    outputs.check_writable(options.out, options.plot, overwrite=options.overwrite)
    if options.checkpoint is not None:
        options.checkpoint = as_folder(options.checkpoint)  # before the user's file can change directory
    # Without the option the setting is left alone, since the user's file may make it.
    precision = jax.enable_x64(True) if options.float64 else contextlib.nullcontext()
    with caching.keeping_compiled_programs(options), precision:
        try:
            return _execute(options)
        except ImportError as error:  # of orbax
            raise ValueError(error) from error


def _execute(options: argparse.Namespace) -> dict[str, Any]:
    potential, known, x0 = loading.load_with_start(options)
    method = options.method or ("annealing" if options.temperature is None else "langevin")
    stepper = _stepper(method, potential, known, options)

    _checks.count("--steps", options.steps, at_least=0)
    observe = {"energy": jd.observe.moments(potential), "best": jd.observe.best()}
    if known and known.in_global_well:
        observe["share"] = jd.observe.fraction(known.in_global_well)
    # A checkpoint always holds the records, so that --out and --plot can be added when it is resumed.
    keeps_records = (options.out or options.plot or options.checkpoint) and options.steps >= 1
    every = np.append(0, np.geomspace(1, options.steps, _RECORDS)) if keeps_records else None

    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught, caching.replacing_damaged_programs():
        warnings.simplefilter("always", jd.SimulationWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # among our dependencies, which say nothing of the run
        run = jd.simulate(
            stepper,
            x0,
            options.steps,
            particles=options.particles,
            seed=options.seed,
            observe=observe,
            every=every,
            checkpoint=options.checkpoint,
        )
    seconds = time.perf_counter() - start
    for warning in caught:
        print("jaxdiff: warning:", warning.message, file=sys.stderr)

    seen = jax.device_get(run.observed)
    arrays = {"positions": run.positions, "diverged": run.state.diverged, "steps": run.steps, "times": run.times}
    arrays |= {"mean_energy": seen["energy"].mean, "best_energy": seen["best"].value}
    arrays |= {"share_in_global_well": seen["share"]} if "share" in seen else {}
    saved = outputs.save(options, arrays, lambda: _picture(run, options.potential))
    return {
        "potential": options.potential,
        "method": method,
        "particles": options.particles,
        "steps": options.steps,
        "step_size": stepper.step_size,
        "seed": options.seed,
        "device": jax.default_backend(),
        "seconds": seconds,
        "share_in_global_well": float(seen["share"][-1]) if "share" in seen else None,
        "mean_energy": float(seen["energy"].mean[-1]),
        "best_energy": float(seen["best"].value[-1]),
        "best_position": seen["best"].position[-1].tolist(),
        "acceptance": float(run.acceptance) if method == "mala" and options.steps else None,
        "diverged": int(run.diverged),
        "limited": int(run.limited),
        "warnings": [str(warning.message) for warning in caught],
        **saved,
    }


def _stepper(method: str, potential: Callable, known: Potential | None, options: argparse.Namespace) -> Any:
    def setting(name: str, default: float) -> float:
        given = getattr(options, name)
        return getattr(known, name, default) if given is None else given

    anneals = method in ("annealing", "self-annealing")
    for name in ("temperature",) if anneals else ("gamma", "c1"):
        if getattr(options, name) is not None:
            raise ValueError(f"--{name} has no meaning for the method {method}")

    domain = jd.reflecting(known.lower, known.upper) if known and known.needs_box else None
    for make, limits in ((jd.reflecting, options.reflecting), (jd.periodic, options.periodic)):
        if limits:  # each time that the option is given, it adds coordinates
            domain = make(*(values.point(list(side)) for side in zip(*limits, strict=True)))
    shared: dict[str, Any] = {
        "step_size": setting("step_size", 0.01),
        "domain": domain,
        "increments": options.increments,
    }
    if not anneals:
        return jd.langevin(potential, temperature=setting("temperature", 1.0), metropolis=method == "mala", **shared)
    gamma, c1 = setting("gamma", 2.0), setting("c1", 10.0)
    if method == "annealing":
        return jd.simulated_annealing(potential, gamma=gamma, c1=c1, **shared)
    return jd.gain_diffusion(potential, gain=jd.gains.self_annealing(gamma, c1), **shared)


def _picture(run: jd.Run, title: str) -> Any:
    figure, (where, when) = outputs.two_panels(title)
    kept = np.asarray(run.positions)[~np.asarray(run.state.diverged)]
    plot.histogram(kept.reshape(len(kept), run.positions[0].size)[:, :2], bins=100, ax=where)
    for name in ("energy", "best"):
        plot.observable(run, name, ax=when)
    when.set_ylabel("energy")
    when.legend(when.lines, ["mean", "lowest"])
    return figure


def describe(report: dict[str, Any]) -> str:
    position = np.array2string(np.ravel(report["best_position"]), precision=4, threshold=8, separator=", ")
    lines = [
        "{potential}: {particles:,} particles, {steps:,} steps of {method}, {seconds:.1f} s on {device}".format(
            **report
        )
    ]
    if report["share_in_global_well"] is not None:
        lines.append(f"in the global well  {report['share_in_global_well']:.2%}")
    lines.append(f"mean energy         {report['mean_energy']:.6g}")
    lines.append(f"lowest energy       {report['best_energy']:.6g} at {position}")
    if report["acceptance"] is not None:
        lines.append(f"acceptance          {report['acceptance']:.2%}")
    lines.append(f"limited, diverged   {report['limited']:,}, {report['diverged']:,}")
    return "\n".join(lines + outputs.describe(report))
