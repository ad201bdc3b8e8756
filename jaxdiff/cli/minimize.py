"""`jaxdiff minimize`: one call of `minimize`."""

import argparse
import time
from typing import Any

import jax
import numpy as np

import jaxdiff as jd
from jaxdiff import _checks
from jaxdiff.cli import caching, outputs, values
from jaxdiff.cli.loading import add_start, blaming, check_potential, given_start, load_potential
from jaxdiff.potentials import Potential

_LISTED = 5
_MOST_COORDINATES = 10**7  # so that the box is not what fills the memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("potential", help="a built-in name or path/to/file.py:function")
    add_start(parser, "a starting point, such as 1,2")
    pairs = "a pair for each coordinate, or one for all"
    add("--bounds", type=values.limits, nargs="+", action="extend", metavar="LOW,HIGH", help=pairs)
    add("--dimension", type=values.count, metavar="N", help="the length of x, if one pair bounds it all")
    add("--target", type=values.number, help="search until a value is no higher than this")
    add("--maxfev", type=values.count, metavar="N", help="search for this many evaluations")
    add("--timeout", type=values.number, metavar="SECONDS", help="search for this long")
    add("--blackbox", action="store_true", help="the function uses NumPy or calls a simulator")
    add("--noisy", action="store_true", help="a blackbox whose values are noisy")
    add("--seed", type=values.count, default=0)
    outputs.add_arguments(parser, "the minima")
    caching.add_arguments(parser)


def execute(options: argparse.Namespace) -> dict[str, Any]:
    outputs.check_writable(options.out, options.plot, overwrite=options.overwrite)
    # Double precision holds while the file loads too, so that its data is not rounded.
    with caching.keeping_compiled_programs(options), jax.enable_x64(True):
        potential = load_potential(options.potential)
        x0, bounds = _region(options, potential)
        history: list[tuple[int, float]] = []
        settings = {name: getattr(options, name) for name in ("seed", "target", "maxfev", "timeout")}
        fun: Any = potential
        if options.blackbox or options.noisy:
            fun = jd.blackbox(blaming(options.potential, potential)(potential), noisy=options.noisy)
        else:
            check_potential(options.potential, potential, np.zeros(bounds.lower.shape) if x0 is None else x0)
        began = time.perf_counter()
        try:
            result = jd.minimize(
                fun, x0=x0, bounds=bounds, callback=lambda r: history.append((r.nfev, r.fun)), **settings
            )
        except Exception as error:
            if not hasattr(error, "search"):
                raise
            result = error.search.result  # a simulator has failed, but its evaluations so far may have taken hours
            best = f"The best of {result.nfev:,} evaluations was {result.fun!r} at {result.x.tolist()}"
            saved = outputs.describe(_save(result, history, options))
            raise ValueError(". ".join([str(error), best, *saved])) from error
    seconds = time.perf_counter() - began
    return {
        "potential": options.potential,
        "x": result.x.tolist(),
        **{name: getattr(result, name) for name in ("fun", "fun_error", "success", "message", "nit", "nfev", "njev")},
        "status": result.status.name.lower(),
        "seed": options.seed,
        "seconds": seconds,
        "minima": [{"x": m.x.tolist(), "fun": m.fun, "hits": m.hits} for m in result.minima],
        **_save(result, history, options),
    }


def _save(result: jd.Result, history: list[tuple[int, float]], options: argparse.Namespace) -> dict[str, Any]:
    arrays: dict[str, Any] = {"x": result.x, "fun": result.fun}
    arrays |= {f"minima_{name}": [getattr(m, name) for m in result.minima] for name in ("x", "fun", "hits")}
    history = [*history, (result.nfev, result.fun)]
    return outputs.save(options, arrays, lambda: _picture(history, result.minima, options.potential))


def _region(options: argparse.Namespace, potential: Any) -> tuple[np.ndarray | None, Any]:
    known = potential if isinstance(potential, Potential) else None
    x0 = given_start(options)
    limits = [limit for word in options.bounds or [] for limit in word]
    limits = [(np.inf if n % 2 else -np.inf) if limit is None else limit for n, limit in enumerate(limits)]
    if options.bounds and (len(limits) % 2 or not limits):
        raise ValueError(f"--bounds needs a lower and an upper limit for each coordinate, got {len(limits)} numbers")
    if x0 is None and not (limits or known or options.dimension):
        raise ValueError("give --x0 or --bounds, which tell how many coordinates the function takes")

    pairs = np.reshape(limits or ([known.lower, known.upper] if known else [-np.inf, np.inf]), (-1, 2))
    sizes = {"--bounds": len(pairs)} if len(pairs) > 1 else {}
    sizes |= {} if x0 is None else {"--x0": x0.size}
    if options.dimension is not None:
        if options.dimension > _MOST_COORDINATES:
            raise ValueError(f"--dimension {options.dimension:,} is far more coordinates than a search can hold")
        sizes["--dimension"] = _checks.count("--dimension", options.dimension, at_least=1)
    if len(set(sizes.values())) > 1:
        raise ValueError("the number of coordinates differs: " + ", ".join(f"{n} in {o}" for o, n in sizes.items()))
    size = next(iter(sizes.values()), None)
    shape = x0.shape if x0 is not None else (size,) if size else known.shape if known else ()
    lower, upper = (np.broadcast_to(side[0] if len(side) == 1 else side, shape) for side in pairs.T)
    return x0, jd.reflecting(lower, upper)


def _picture(history: list[tuple[int, float]], minima: list, title: str) -> Any:
    figure, (progress, found) = outputs.two_panels(title)
    progress.step(*zip(*history, strict=True), where="post", marker=".")
    progress.set(xscale="log", xlabel="evaluations", ylabel="lowest value")
    found.stem([m.fun for m in minima] or [np.nan], [m.hits for m in minima] or [0], basefmt=" ")
    found.set(xlabel="value of the minimum", ylabel="descents that ended there")
    return figure


def describe(report: dict[str, Any]) -> str:
    def show(x: Any) -> str:
        return np.array2string(np.ravel(x), precision=8, threshold=8, separator=", ", max_line_width=200)

    error = f" ± {report['fun_error']:.2g}" if report["fun_error"] else ""
    lines = ["{potential}: {message}; {nfev:,} evaluations, {seconds:.1f} s".format(**report)]
    lines.append(f"minimum  {report['fun']:.12g}{error} at {show(report['x'])}")
    lines += [f"also     {m['fun']:.12g} at {show(m['x'])}" for m in report["minima"][1:_LISTED]]
    return "\n".join(lines + outputs.describe(report))
