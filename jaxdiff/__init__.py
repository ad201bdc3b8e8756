"""Global minima by diffusion: millions of noisy particles in JAX."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdiff import exact, gains, mobility, observe, optim, plot, potentials, schedules
    from jaxdiff._trees import pytree, static
    from jaxdiff.domains import periodic, reflecting
    from jaxdiff.ensemble.health import SimulationWarning
    from jaxdiff.ensemble.run import Run
    from jaxdiff.ensemble.simulate import simulate
    from jaxdiff.minimizer.measured.ask_tell import AskTell
    from jaxdiff.minimizer.measured.functions import blackbox, noisy
    from jaxdiff.minimizer.minimize import minimize
    from jaxdiff.minimizer.result import Result, Status
    from jaxdiff.minimizer.search import search
    from jaxdiff.steppers.adapted import adapted_diffusion
    from jaxdiff.steppers.approximation import kiefer_wolfowitz, robbins_monro, spsa
    from jaxdiff.steppers.calibration import calibrate
    from jaxdiff.steppers.gradient import gain_diffusion, langevin, simulated_annealing
    from jaxdiff.steppers.protocol import State, Stepper

__all__ = [
    "AskTell",
    "Result",
    "Run",
    "SimulationWarning",
    "State",
    "Status",
    "Stepper",
    "adapted_diffusion",
    "blackbox",
    "calibrate",
    "exact",
    "gain_diffusion",
    "gains",
    "kiefer_wolfowitz",
    "langevin",
    "minimize",
    "mobility",
    "noisy",
    "observe",
    "optim",
    "periodic",
    "plot",
    "potentials",
    "pytree",
    "reflecting",
    "robbins_monro",
    "schedules",
    "search",
    "simulate",
    "simulated_annealing",
    "spsa",
    "static",
]

# Each name loads on first use, so a program pays only for the parts that it calls. The other names are modules.
_HOMES = {
    "AskTell": "minimizer.measured.ask_tell",
    "Result": "minimizer.result",
    "Run": "ensemble.run",
    "SimulationWarning": "ensemble.health",
    "State": "steppers.protocol",
    "Status": "minimizer.result",
    "Stepper": "steppers.protocol",
    "adapted_diffusion": "steppers.adapted",
    "blackbox": "minimizer.measured.functions",
    "calibrate": "steppers.calibration",
    "gain_diffusion": "steppers.gradient",
    "kiefer_wolfowitz": "steppers.approximation",
    "langevin": "steppers.gradient",
    "minimize": "minimizer.minimize",
    "noisy": "minimizer.measured.functions",
    "periodic": "domains",
    "pytree": "_trees",
    "reflecting": "domains",
    "robbins_monro": "steppers.approximation",
    "search": "minimizer.search",
    "simulate": "ensemble.simulate",
    "simulated_annealing": "steppers.gradient",
    "spsa": "steppers.approximation",
    "static": "_trees",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES and not (name.isidentifier() and importlib.util.find_spec(f"jaxdiff.{name}")):
        raise AttributeError(f"module 'jaxdiff' has no attribute {name!r}")
    module = importlib.import_module(f"jaxdiff.{_HOMES.get(name, name)}")
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return __all__
