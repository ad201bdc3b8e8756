"""Poliannikov, Zhizhina and Krim, "A New Approach to Global Optimization by an Adapted Diffusion"."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxdiff import mobility, observe, plot, schedules
from jaxdiff.domains import Domain, periodic
from jaxdiff.ensemble.simulate import simulate
from jaxdiff.potentials import Potential, ridge, ripple
from jaxdiff.reproduce.part import Arrays, Part, Report, row
from jaxdiff.steppers.adapted import AdaptedDiffusion, adapted_diffusion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The paper leaves these open: k of the mobility (8), C0 of Theorem 1, K of the cooling (9), and the length of a run.
K_MOBILITY, C0, K_COOLING, STEPS = 0.01, 1.0, 0.01, 1000
EARLY = 100  # steps, after which a large step size is still large
PARTICLES = 20_000
DRAWN = 100  # as in the paper's figures
SCHEMES = ("ito", "uncorrected", "metropolis")
METHODS = ("classical", *SCHEMES)


@dataclasses.dataclass(frozen=True)
class Example:
    name: str
    potential: Potential
    goal: str
    at_goal: Callable[[np.ndarray], np.ndarray]
    uniform_share: float
    """The share of the box that is at the goal."""

    @property
    def box(self) -> Domain:
        return periodic(self.potential.lower, self.potential.upper)

    def stepper(self, method: str, a0: float) -> AdaptedDiffusion:
        step_size = schedules.geometric(a0, K_COOLING)
        omega, scheme = (1.0, "ito") if method == "classical" else (mobility.inverse_gradient(K_MOBILITY), method)
        temperature = schedules.step_coupled(step_size, C0)
        return adapted_diffusion(self.potential, step_size, temperature, omega, scheme=scheme, domain=self.box)


LINE = Example(
    "1-D", ripple, "within 0.15 of a global minimum", lambda x: abs(abs(x) - ripple.minimizer) < 0.15, 0.3 / np.pi
)
PLANE = Example("2-D", ridge, "with |x[0] - x[1]| < 0.5", lambda x: abs(x[:, 0] - x[:, 1]) < 0.5, 1 - (19.5 / 20) ** 2)


@dataclasses.dataclass
class Figure(Part):
    """Every method is run at the figure's settings. Those that the paper's figure is about are drawn."""

    number: int
    example: Example
    a0: float
    adapted: bool
    claim: str

    def __post_init__(self) -> None:
        kind = "adapted" if self.adapted else "classical"
        self.drawn: Sequence[str] = SCHEMES if self.adapted else ("classical",)
        self.title = f"Figure {self.number}: {kind} {self.example.name} diffusion, a0 = {self.a0:g}"
        self.panels = len(self.drawn)

    def run(self, seed: int = 0) -> Arrays:
        arrays, start = {}, self.example.potential.start
        for method in METHODS:
            stepper, everyone = self.example.stepper(method, self.a0), observe.paths(PARTICLES)
            run = simulate(
                stepper, start, STEPS, particles=PARTICLES, seed=seed, observe=everyone, every=[EARLY, STEPS]
            )
            arrays[f"{method}_early"], arrays[method] = np.asarray(run.observed)
        return arrays

    def report(self, arrays: Arrays) -> Report:
        def shares(suffix: str) -> dict[str, float]:
            return {method: float(self.example.at_goal(arrays[method + suffix]).mean()) for method in METHODS}

        return {
            "a0": self.a0,
            "steps": STEPS,
            "particles": PARTICLES,
            "paper": self.claim,
            "goal": self.example.goal,
            "uniform_share": self.example.uniform_share,
            "ours": shares(""),
            "early_steps": EARLY,
            "ours_early": shares("_early"),
        }

    def describe(self, report: Report) -> list[str]:
        return [
            "Paper: {paper}.".format(**report),
            "Ours: the share of {particles:,} particles {goal}; {uniform_share:.1%} if uniform.".format(**report),
            row("", METHODS),
            row(f"after {report['early_steps']:,} steps", report["ours_early"].values(), ".1%"),
            row(f"after {report['steps']:,} steps", report["ours"].values(), ".1%"),
        ]

    def draw(self, arrays: Arrays, axes: Sequence[Axes]) -> None:
        potential, shares = self.example.potential, self.report(arrays)["ours"]

        def dots(x: np.ndarray) -> np.ndarray:
            return x[:DRAWN].T if potential.shape else np.array([x[:DRAWN], jax.vmap(potential)(x[:DRAWN])])

        for method, ax in zip(self.drawn, axes, strict=True):
            plot.landscape(potential, self.example.box, colorbar=ax is axes[-1], ax=ax)
            ax.plot(*dots(arrays[f"{method}_early"]), ".", color="C0", markersize=4, label=f"step {EARLY:,}")
            ax.plot(*dots(arrays[method]), "o", color="C1", mec="0.2", mew=0.5, ms=5, label=f"step {STEPS:,}")
            ax.set_title(
                f"Figure {self.number}: {method}, a₀ = {self.a0:g}\n{shares[method]:.1%} {self.example.goal}", size=11
            )
            ax.legend(loc="lower right" if potential.shape else "upper center", fontsize="small")


PARTS: dict[str, Part] = {
    f"figure{figure.number}": figure
    for figure in (
        Figure(1, LINE, 0.5, False, "with a small a0, classical diffusion fails to leave local minima"),
        Figure(2, LINE, 50, False, "with a large a0, classical diffusion covers the whole domain uniformly"),
        Figure(3, LINE, 0.5, True, "adapted diffusion (ito) is a great improvement at locating the global minima"),
        Figure(4, PLANE, 0.9, False, "with a small a0, classical diffusion hovers around a local minimum"),
        Figure(5, PLANE, 20, False, "with a large a0, classical diffusion spreads over the whole domain"),
        Figure(6, PLANE, 0.5, True, "under adapted diffusion (ito), particles cluster around the global minimum"),
    )
}
