"""Draw the README's picture: python docs/picture.py"""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxdiff as jd


def U(x):
    return jnp.sum(x**4 / 4 + x**3 / 3 - x**2)


stepper = jd.simulated_annealing(U, step_size=0.1, gamma=2.0, c1=10.0)
observe = {"some": jd.observe.paths(1000), "share": jd.observe.fraction(lambda x: (x < 0).all())}
run = jd.simulate(stepper, jnp.ones(2), 10_000, particles=100_000, observe=observe, every=[1, 30, 10_000])

figure, axes = plt.subplots(1, 3, figsize=(9, 3.1), layout="constrained")
for ax, step, points, share in zip(axes, run.steps, run.observed["some"], run.observed["share"], strict=True):
    jd.plot.landscape(U, [(-3.2, 2.4)] * 2, colorbar=False, ax=ax)
    ax.scatter(*points.T, s=3, color="orangered", linewidths=0)
    ax.set(xlim=(-3.2, 2.4), ylim=(-3.2, 2.4), xticks=[], yticks=[], xlabel="", ylabel="")
    ax.set_title(f"step {step:,}: {share:.1%} in the deepest well", fontsize=10)
figure.savefig(Path(__file__).with_name("annealing.png"), dpi=100)
