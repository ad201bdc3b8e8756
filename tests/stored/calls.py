"""The calls behind the checkpoints in checkpoints.tar.xz, made by jaxdiff 0.1.0 on jax 0.10.1. Do not change them.

Each sample is a folder with the checkpoint after SAVED steps, what that call returned, and what the call with RESUMED
steps then returned. `python calls.py FOLDER` makes such samples with the installed versions.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdiff as jd

SAVED, RESUMED = 25, 45
DATA = np.linspace(0.5, 1.5, 6)
POINTS = np.linspace(-1.5, 1.5, 24).reshape(12, 2)
FIELDS = {"moments": ("mean", "variance", "count"), "best": ("value", "position"), "passage": ("times",)}


def quartic(x):
    return jnp.sum(x**4 / 4 + x**3 / 3 - x**2)


def ripples(x):
    return jnp.sum(jnp.cos(x) + 0.3 * jnp.sin(2 * x))


def fit(x, targets, weight):
    return jnp.sum((x["slope"] * DATA + x["offsets"].sum() - targets) ** 2) / 2 + weight * jnp.sum(x["offsets"] ** 2)


def branching(x):
    """With a loop, a branch, an inner jit and one of JAX's own custom derivatives."""
    total, _ = jax.lax.scan(lambda total, a: (total + jax.nn.softplus(a * x[0]) / 6, None), 0.0, jnp.asarray(DATA))
    return total + jax.lax.cond(x[1] > 0, jnp.square, lambda y: 2 * y**2, x[1]) + jax.jit(lambda y: y @ y / 2)(x)


@jax.custom_jvp
def rounded_cone(x):
    return jnp.sum((1 + x**2) ** 0.75)


rounded_cone.defjvps(lambda tangent, value, x: jnp.sum(1.5 * x * (1 + x**2) ** -0.25 * tangent))


def noisy_field(x, key, centre):
    return centre - x + 0.3 * jax.random.normal(key, x.shape)


def noisy_value(x, key):
    return quartic(x) + 0.1 * jax.random.normal(key)


class Moving(NamedTuple):
    position: jax.Array
    count: int
    velocity: jax.Array


@jd.pytree
class Spring:
    step_size: float

    def init(self, x):
        return Moving(x, 0, jnp.zeros_like(x))

    def step(self, key, state, args=None):
        h, (x, count, v) = self.step_size, state
        v = v - h * (x + v) + jnp.sqrt(2 * h) * jax.random.normal(key, x.shape)
        return Moving(x + h * v, count + 1, v)


@jd.pytree
class Rightmost(jd.observe.Observable):
    def measure(self, x, stepper):
        return jnp.max(x)

    def summarize(self, values, group):
        return jnp.max(jnp.where(group.alive, values, -jnp.inf))

    def combine(self, summaries):
        return summaries.max()


@jd.pytree
class Farthest(jd.observe.Watcher):
    centre: float

    def start(self, x, time):
        return jnp.max(abs(x - self.centre))

    def watch(self, note, x, time):
        return jnp.maximum(note, jnp.max(abs(x - self.centre)))

    def summarize(self, values, group):
        return jnp.max(jnp.where(group.alive, values, 0))

    def combine(self, summaries):
        return summaries.max()


def langevin_guarded():
    """The start is so far out that the guard acts."""
    observe = {"moments": jd.observe.moments(), "passage": jd.observe.first_passage(lambda x: x < 1.8)}
    return jd.langevin(quartic, 0.05, 1.0), 9.0, {"particles": 12, "seed": 1, "observe": observe, "every": 10}


def langevin_plain():
    stepper = jd.langevin(
        ripples, 0.05, jd.schedules.geometric(1.0, 0.01), domain=jd.periodic(-np.pi, np.pi), guard=False
    )
    observe = {"histogram": jd.observe.histogram(np.linspace(-3, 3, 5)), "paths": jd.observe.paths(3)}
    return stepper, 2 * POINTS, {"observe": observe, "every": 10}


def langevin_metropolis():
    stepper = jd.langevin(fit, 0.05, 0.5, args=(2 * DATA, 0.5), metropolis=True)
    observe = {"moments": jd.observe.moments(), "best": jd.observe.best()}
    return stepper, {"slope": 1.0, "offsets": np.zeros(2)}, {"particles": 12, "seed": 2, "observe": observe, "every": 5}


def langevin_float64():
    stepper = jd.langevin(branching, lambda n: 0.05 / (1 + n / 100), 0.5, domain=jd.reflecting(-1.0, [1.0, np.inf]))
    options = {"particles": 12, "seed": jax.random.key(3), "observe": {"moments": jd.observe.moments(branching)}}
    return stepper, lambda key: jax.random.uniform(key, (2,)), options


def langevin_continued():
    stepper = jd.langevin(rounded_cone, 0.05, 1.0, increments="rademacher")
    observe = {"farthest": Farthest(0.5), "passage": jd.observe.first_passage(lambda x: x[0] > 0.5)}
    return stepper, jd.simulate(stepper, POINTS, 0, seed=4).state, {"observe": observe, "every": 10}


def simulated_annealing():
    """As `jaxdiff run` calls it."""
    U = jd.potentials.quartic
    observe = {
        "moments": jd.observe.moments(U),
        "best": jd.observe.best(),
        "share": jd.observe.fraction(U.in_global_well),
    }
    options = {"particles": 12, "seed": 0, "observe": observe, "every": [0, 1, 3, 10, 25]}
    return jd.simulated_annealing(U, 0.01, gamma=2.0, c1=10.0), 1.0, options


def gain_self_annealing():
    stepper = jd.gain_diffusion(quartic, 0.02, jd.gains.self_annealing(1.5, 10.0))
    return stepper, 1.0, {"particles": 12, "observe": {"share": jd.observe.fraction(lambda x: x < 0.8)}, "every": 10}


def gain_function():
    stepper = jd.gain_diffusion(quartic, 0.02, lambda t: 1 / (1 + t), noise_scale=0.8)
    return stepper, POINTS, {"seed": 5, "observe": {"best": jd.observe.best(lambda x: x[0])}, "every": 10}


def adapted_metropolis():
    mobility = jd.mobility.covariance(np.array([[-1.0, -1.0], [1.0, 1.0], [-0.5, 0.5], [0.5, -0.5]]), shrinkage=0.25)
    return jd.adapted_diffusion(quartic, 0.1, 1.0, mobility), POINTS, {"observe": {"paths": jd.observe.paths(2)}}


def adapted_ito():
    stepper = jd.adapted_diffusion(quartic, 0.01, 0.5, lambda x: 1 + x**2 / 4, scheme="ito")
    return stepper, 1.0, {"particles": 12, "seed": 6, "observe": {"rightmost": Rightmost()}, "every": 10}


def adapted_uncorrected():
    mobility, domain = jd.mobility.inverse_gradient(0.5), jd.periodic(-np.pi, np.pi)
    return jd.adapted_diffusion(ripples, 0.02, 0.5, mobility, scheme="uncorrected", domain=domain), POINTS, {"seed": 7}


def robbins_monro():
    stepper = jd.robbins_monro(noisy_field, 0.1, jd.gains.power_law(1.0, 0.6), args=(0.5,), added_noise=0.2)
    return stepper, POINTS, {"observe": {"moments": jd.observe.moments()}, "every": 10}


def kiefer_wolfowitz():
    stepper = jd.kiefer_wolfowitz(noisy_value, 0.05, 0.5, lambda t: 0.3 / (1 + t), domain=jd.reflecting(-2.0, 2.0))
    return stepper, POINTS, {"seed": 8}


def spsa():
    gain = jd.gains.self_annealing(0.5, 10.0)
    stepper = jd.spsa(noisy_value, 0.1, gain, jd.gains.annealing_width(gain, 0.5, 10.0), max_move=0.05)
    return stepper, np.array([1.5, -1.0]), {"particles": 12, "seed": 9}


def own_stepper():
    observe = {"rightmost": Rightmost(), "farthest": Farthest(0.0)}
    return Spring(0.05), jax.random.normal, {"particles": 12, "seed": 10, "observe": observe, "every": 10}


CALLS = {
    call.__name__: call
    for call in (
        *(langevin_guarded, langevin_plain, langevin_metropolis, langevin_float64, langevin_continued),
        *(simulated_annealing, gain_self_annealing, gain_function),
        *(adapted_metropolis, adapted_ito, adapted_uncorrected),
        *(robbins_monro, kiefer_wolfowitz, spsa, own_stepper),
    )
}


def prepare(name):
    """A function of the steps and the folder, which makes the call and returns its results as named arrays."""
    with jax.enable_x64(name.endswith("float64")):
        stepper, x0, options = CALLS[name]()

    def call(steps, folder):
        with jax.enable_x64(name.endswith("float64")):
            return results(jd.simulate(stepper, x0, steps, checkpoint=folder, **options))

    return call


def results(run):
    found = {name: getattr(run, name) for name in ("positions", "steps", "times", "diverged", "limited")}
    for name, record in run.observed.items():
        found |= {f"{name}.{f}": getattr(record, f) for f in FIELDS[name]} if name in FIELDS else {name: record}
    return {
        name + jax.tree_util.keystr(path): np.asarray(leaf)
        for name, tree in found.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def store(name, sample):
    call = prepare(name)
    saved = call(SAVED, sample / "checkpoint")
    np.savez(sample / "saved.npz", **saved)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(sample / "checkpoint", Path(scratch, "checkpoint"))
        np.savez(sample / "resumed.npz", **call(RESUMED, copy))


if __name__ == "__main__":
    for name in CALLS:
        jax.clear_caches()  # or 0.1.0 would give a run in float64 the data of one in float32
        store(name, Path(sys.argv[1], name))
