"""The gradient steppers as optax transformations.

Each one owns the learning rate and the noise, so it goes last in a chain. `update(..., key=)` overrides the seed.
"""

from jaxdiff.optim.optimisers import adapted_diffusion, gain_diffusion, langevin, simulated_annealing
from jaxdiff.optim.update import DiffusionState

__all__ = ["DiffusionState", "adapted_diffusion", "gain_diffusion", "langevin", "simulated_annealing"]
