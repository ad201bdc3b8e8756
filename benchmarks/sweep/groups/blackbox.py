"""NumPy functions, three seeds a call. Without noise both sides stop within 1e-4 of the minimum, and peers restart.
With noise (σ = 0.1), each gets the least budget, a power of two, that ends within 0.01 of it, and pycma its best
population. All but the simulator take microseconds, so these rows time the search's own work;
`benchmarks.evaluations` counts evaluations.
"""

import itertools
from collections.abc import Callable, Iterator

import cma
import jax
import numpy as np
from scipy import integrate, optimize

import jaxdiff as jd
from benchmarks.sweep.row import Row

SEEDS, TARGET, NOISE = range(3), 1e-4, 0.1


class Reached(Exception):
    pass


def _cma_es(fun: Callable, size: int, seed: int, budget: float = np.inf, doublings: int = 0) -> np.ndarray:
    """By ask and tell, with a population that doubles at each restart."""
    random, spent = np.random.default_rng(seed), 0
    for restart in itertools.count(doublings):
        options = {"bounds": [-5, 5], "verbose": -9, "seed": int(random.integers(1, 2**31))}
        options["popsize"] = (4 + int(3 * np.log(size))) * 2**restart
        strategy = cma.CMAEvolutionStrategy(random.uniform(-4, 4, size), 2, options)
        while not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, fun(np.array(points)).tolist())
            if (spent := spent + len(points)) >= budget:
                return strategy.result.xfavorite
    raise AssertionError


def _dual_annealing(fun: Callable, size: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    while True:
        optimize.dual_annealing(fun, [(-5, 5)] * size, rng=random)


def _differential_evolution(fun: Callable, size: int, seed: int) -> None:
    options = {"vectorized": True, "updating": "deferred", "rng": np.random.default_rng(seed)}
    while True:
        optimize.differential_evolution(lambda columns: fun(columns.T), [(-5, 5)] * size, **options)


PEERS = {"pycma": _cma_es, "dual_annealing": _dual_annealing, "differential_evolution": _differential_evolution}


def _all_below(limit: float) -> Callable:
    def agree(ours: list[float], theirs: list[float]) -> None:
        assert max(*ours, *theirs) <= limit, (ours, theirs)

    return agree


def exact(name: str, fun: Callable, size: int, form: str, peer: str) -> Row:
    def watched(x: np.ndarray) -> np.ndarray:
        if (values := fun(x)).min() <= TARGET:
            raise Reached(values.min())
        return values

    def theirs(seed: int) -> float:
        try:
            return PEERS[peer](watched, size, seed)
        except Reached as end:
            return end.args[0]

    def ours(seed: int) -> float:
        options = {"bounds": [(-5, 5)] * size, "seed": seed, "target": TARGET}
        if form != "AskTell":
            return jd.minimize(jd.blackbox(fun, vectorized=form == "vectorized"), progress=False, **options).fun
        opt = jd.AskTell(**options)
        while not opt.done:
            opt.tell(fun(opt.ask()))
        return opt.result.fun

    name = f"{name}, {size}-D, {form}"
    return Row(name, lambda: list(map(ours, SEEDS)), peer, lambda: list(map(theirs, SEEDS)), _all_below(TARGET))


def noisy(size: int, form: str, our_budget: int, their_budget: int, doublings: int) -> Row:
    def measure(x: jax.Array, key: jax.Array) -> jax.Array:
        return _soft_bowl(x) + NOISE * jax.random.normal(key)

    def reader(seed: int) -> Callable:
        random = np.random.default_rng(seed)
        return lambda x: _soft_bowl(x) + NOISE * random.normal(size=x.shape[:-1])

    def ours(seed: int) -> float:
        fun = jd.noisy(measure) if form == "jd.noisy" else jd.blackbox(reader(seed), noisy=True)
        return _soft_bowl(jd.minimize(fun, bounds=[(-5, 5)] * size, maxfev=our_budget, seed=seed, progress=False).x)

    def theirs(seed: int) -> float:
        return _soft_bowl(_cma_es(reader(seed), size, seed, their_budget, doublings))

    name = f"noisy bowl, {size}-D, {form}"
    return Row(name, lambda: list(map(ours, SEEDS)), "pycma", lambda: list(map(theirs, SEEDS)), _all_below(0.01))


def _shifted(x: np.ndarray) -> np.ndarray:
    return x - 2 * np.sin(1 + np.arange(x.shape[-1]))


def _soft_bowl(x: np.ndarray) -> np.ndarray:
    return ((1 + 4 * _shifted(x) ** 2) ** 0.5 - 1).sum(axis=-1)


def _valley(x: np.ndarray) -> np.ndarray:
    z = _shifted(x) + 1
    return np.sum(100 * (z[..., 1:] - z[..., :-1] ** 2) ** 2 + (z[..., :-1] - 1) ** 2, axis=-1)


def _ridges(x: np.ndarray) -> np.ndarray:
    return np.sum(abs(np.cumsum(_shifted(x), axis=-1)), axis=-1)


def _rastrigin(x: np.ndarray) -> np.ndarray:
    z = _shifted(x)
    return np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z), axis=-1)


def _swing(p: np.ndarray) -> np.ndarray:
    stiffness, friction, drive = (p + 5) * [2, 0.1, 0.3]

    def motion(y: np.ndarray, t: float) -> tuple[float, float]:
        return y[1], drive * np.cos(1.3 * t) - stiffness * np.sin(y[0]) - friction * y[1]

    return integrate.odeint(motion, (1.0, 0.0), np.linspace(0, 10, 50))[:, 0]


def rows() -> Iterator[Row]:
    data = _swing(np.array([-2.0, -1.0, 1.0]))
    yield exact("pendulum simulator", lambda p: np.mean((_swing(p) - data) ** 2), 3, "blackbox", "dual_annealing")
    yield exact("Rastrigin", _rastrigin, 2, "blackbox", "dual_annealing")
    yield exact("Rastrigin", _rastrigin, 10, "blackbox", "dual_annealing")
    yield exact("curved valley", _valley, 6, "blackbox", "dual_annealing")
    yield exact("soft bowl", _soft_bowl, 50, "blackbox", "dual_annealing")
    yield exact("soft bowl", _soft_bowl, 150, "blackbox", "dual_annealing")
    yield exact("Rastrigin", _rastrigin, 5, "vectorized", "differential_evolution")
    yield exact("ridges", _ridges, 5, "vectorized", "differential_evolution")
    yield exact("Rastrigin", _rastrigin, 3, "AskTell", "pycma")
    yield exact("curved valley", _valley, 6, "AskTell", "pycma")
    yield exact("ridges", _ridges, 5, "AskTell", "pycma")
    yield exact("soft bowl", _soft_bowl, 20, "AskTell", "pycma")
    yield noisy(4, "blackbox", 512, 1024, doublings=3)
    yield noisy(4, "jd.noisy", 512, 1024, doublings=3)
