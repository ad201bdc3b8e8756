"""How good an answer each solver gets from so many evaluations: python -m benchmarks.evaluations

Solvers see values only, and all start from the same random point. Their own cost in time does not count.
"""

import argparse
import contextlib
import itertools
import math
import warnings
from collections.abc import Callable

import cma
import jax
import jax.numpy as jnp
import noisyopt
import numpy as np
import scipy.optimize

import jaxdiff as jd
from benchmarks import problems
from benchmarks.problems import Problem, landscape

BUDGETS = (100, 1000, 10_000)


def _named(*names: str) -> list[Problem]:
    known = {problem.name: problem for problem in problems.TUNED + problems.HELD_OUT}
    return [known[name] for name in names]


def _bowl(z):
    return z @ z


def _rosenbrock(z):
    return jnp.sum(100 * ((z[:-1] + 1) ** 2 - z[1:] - 1) ** 2 + z[:-1] ** 2)


def _powers(z):
    return jnp.sum(abs(z) ** np.linspace(2, 6, len(z)))


def _ridge(z):
    return z[0] ** 2 + 100 * jnp.linalg.norm(z[1:])


def _lopsided(z):
    return jnp.sum(jnp.exp(z / 2) - z / 2 - 1)


def _huber(z):
    return jnp.sum(jnp.sqrt(1 + z**2) - 1)


def _kinks(z):
    return jnp.sum(abs(z))


EXACT = [
    landscape("ellipsoid", 10, _bowl, 1e6),
    landscape("Rosenbrock", 8, _rosenbrock),
    landscape("different powers", 20, _powers),
    landscape("sharp ridge", 5, _ridge, 10),
    landscape("separable Rastrigin", 10, problems.rastrigin, 10, rotated=False),
    *_named("Rastrigin, 2-D", "Rastrigin, 10-D", "Schwefel, 10-D", "Gallagher 101, 5-D", "Griewank, 10-D"),
    *_named("two tones, 6-D", "three peaks, 9-D"),
    landscape("ill-conditioned Huber", 15, _huber, 1e4),
    landscape("kinks", 6, _kinks, 100),
]
EXACT_HELD_OUT = [
    *_named("Büche-Rastrigin, 20-D", "Levy, 15-D", "ill-conditioned Schaffers, 8-D", "damped chirp, 5-D"),
    *_named("two resonances, 7-D"),
]
# Each with the standard deviation of its noise.
NOISY = [
    (landscape("sphere", 10, _bowl), 1.0),
    (landscape("ellipsoid", 5, _bowl, 1e3), 1.0),
    (landscape("Rosenbrock", 4, _rosenbrock), 0.1),
    (landscape("lopsided bowl", 3, _lopsided, 10), 0.1),
    (landscape("Rastrigin", 2, problems.rastrigin, 10), 1.0),
    (landscape("kinks", 4, _kinks), 0.3),
]
NOISY_HELD_OUT = [
    (landscape("Huber", 8, _huber, 100), 0.3),
    (landscape("Levy", 4, problems.levy), 0.1),
    (landscape("Ackley", 5, problems.ackley), 0.5),
]


class Enough(Exception):
    pass


class Trial:
    """One solver's run on one problem. It raises `Enough` at the budget or, without noise, at the target."""

    def __init__(self, problem: Problem, fun: Callable, noise: float, budget: int, seed: int) -> None:
        self.problem, self.fun, self.noise, self.budget, self.seed = problem, fun, noise, budget, seed
        self.lower, self.upper = np.array(problem.bounds, float).T
        self.random = np.random.default_rng(seed)
        self.start = self.answer = self.random.uniform(0.1, 0.9, len(self.lower))
        self.count, self.lowest = 0, math.inf

    def truth(self, unit: np.ndarray) -> float:
        """Solvers work in the unit box, so that none suffers from unequal sides."""
        return float(self.fun(self.lower + np.clip(unit, 0, 1) * (self.upper - self.lower)))

    def __call__(self, unit: np.ndarray) -> float:
        if self.count >= self.budget or (not self.noise and self.lowest <= self.problem.target):
            raise Enough
        value = self.truth(unit) + (self.noise and self.noise * self.random.normal())
        self.count, self.lowest = self.count + 1, min(self.lowest, value)
        return value

    def recommend(self, unit: np.ndarray) -> None:
        self.answer = np.array(unit)

    @property
    def box(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * len(self.start)


def run_jaxdiff(trial: Trial) -> None:
    fun = jd.blackbox(trial, noisy=trial.noise > 0)
    trial.recommend(jd.minimize(fun, x0=trial.start, bounds=trial.box, maxfev=trial.budget, seed=trial.seed).x)


def _cma_options(trial: Trial) -> dict:
    return {"bounds": [0, 1], "seed": trial.seed + 1, "verbose": -9, "verb_log": 0, "verb_disp": 0}


def run_cma(trial: Trial, handles_noise: bool = False) -> None:
    """With restarts that double the population. With noise its answer is the mean, as its authors advise."""
    starts = itertools.chain([trial.start], (trial.random.uniform(0.1, 0.9, len(trial.start)) for _ in range(99)))
    cma.fmin2(
        trial,
        lambda: next(starts),
        0.2,
        _cma_options(trial),
        restarts=9,
        noise_handler=cma.NoiseHandler(len(trial.start), maxevals=[1, 1, 30]) if handles_noise else None,
        callback=lambda strategy: trial.recommend(strategy.to_phenotype(strategy.mean)),
    )


def run_annealing(trial: Trial) -> None:
    scipy.optimize.dual_annealing(trial, trial.box, x0=trial.start, maxiter=10**6, rng=trial.seed)


def run_compass(trial: Trial) -> None:
    np.random.seed(trial.seed)
    options = {"deltainit": 0.2, "deltatol": 1e-6, "paired": False, "funcNinit": 3, "callback": trial.recommend}
    noisyopt.minimizeCompass(trial, trial.start, bounds=trial.box, **options)


def run_spsa(trial: Trial) -> None:
    """The gain is set from 10 pairs of readings, so that the first steps are about a twentieth of the box."""
    np.random.seed(trial.seed)
    signs = trial.random.choice([-0.05, 0.05], (10, len(trial.start)))
    slope = np.mean([abs(trial(trial.start + sign) - trial(trial.start - sign)) for sign in signs]) / 0.1
    steps = trial.budget // 2 - 10
    options = {"a": 0.05 * (1 + steps / 100) ** 0.602 / slope, "c": 0.05, "paired": False, "callback": trial.recommend}
    noisyopt.minimizeSPSA(trial, trial.start.copy(), bounds=trial.box, niter=steps, **options)


EXACT_SOLVERS = {"jaxdiff": run_jaxdiff, "pycma": run_cma, "dual_annealing": run_annealing}
NOISY_SOLVERS = {
    "jaxdiff": run_jaxdiff,
    "pycma": run_cma,
    "pycma, noise handler": lambda trial: run_cma(trial, handles_noise=True),
    "noisyopt compass": run_compass,
    "noisyopt SPSA": run_spsa,
}


def trials(solver: Callable, problem: Problem, noise: float, budget: int, seeds: int) -> list[Trial]:
    fun = jax.jit(problem.fun)
    runs = [Trial(problem, fun, noise, budget, seed) for seed in range(seeds)]
    for trial in runs:
        with contextlib.suppress(Enough), warnings.catch_warnings(action="ignore"):
            solver(trial)
    return runs


def evaluations_to_target(solver: Callable, problem: Problem, seeds: int) -> list[float]:
    runs = trials(solver, problem, 0.0, BUDGETS[-1], seeds)
    return [trial.count if trial.lowest <= problem.target else math.inf for trial in runs]


def excess(solver: Callable, problem: Problem, noise: float, budget: int, seeds: int) -> float:
    """The median height of the answer above the minimum, without the noise."""
    runs = trials(solver, problem, noise, budget, seeds)
    return float(np.median([trial.truth(trial.answer) - problem.minimum for trial in runs]))


def _row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def _header(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _median_and_hits(counts: list[float]) -> str:
    hits = [count for count in counts if count < math.inf]
    if not hits:
        return "–"
    return f"{np.median(hits):,.0f}" + (f" ({len(hits)}/{len(counts)})" if len(hits) < len(counts) else "")


def exact_table(seeds: int) -> None:
    _header("problem", *EXACT_SOLVERS)
    counts: dict[str, list[float]] = {name: [] for name in EXACT_SOLVERS}
    for problem, mark in [(problem, "") for problem in EXACT] + [(problem, " †") for problem in EXACT_HELD_OUT]:
        for name, solver in EXACT_SOLVERS.items():
            counts[name] += evaluations_to_target(solver, problem, seeds)
        _row(problem.name + mark, *(_median_and_hits(runs[-seeds:]) for runs in counts.values()))
    for budget in sorted((*BUDGETS, 500)):
        _row(f"**runs solved within {budget:,}**", *(f"{np.mean(np.array(c) <= budget):.0%}" for c in counts.values()))


def noisy_table(seeds: int) -> None:
    _header("problem", "σ", "budget", *NOISY_SOLVERS)
    heights: dict[int, list[list[float]]] = {budget: [] for budget in BUDGETS}
    for (problem, noise), mark in [(case, "") for case in NOISY] + [(case, " †") for case in NOISY_HELD_OUT]:
        for budget in BUDGETS:
            heights[budget].append([excess(solver, problem, noise, budget, seeds) for solver in NOISY_SOLVERS.values()])
            labels = (problem.name + mark, f"{noise:g}") if budget == BUDGETS[0] else ("", "")
            _row(*labels, f"{budget:,}", *map(_two_digits, heights[budget][-1]))
    for budget, rows in heights.items():
        _row("**geometric mean**", "", f"{budget:,}", *map(_two_digits, np.exp(np.log(rows).mean(axis=0))))


def _two_digits(number: float) -> str:
    return np.format_float_positional(number, precision=2, fractional=False, trim="-")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=["exact", "noisy"])
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if options.only != "noisy":
        exact_table(options.seeds)
    if options.only != "exact":
        noisy_table(options.seeds)
