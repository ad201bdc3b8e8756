"""Each optimiser is a stepper without a potential, behind optax's `init` and `update`."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdiff import _laws, noise
from jaxdiff._jaxpr.frozen import shapes_of
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._laws import Law
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree, Scalar, Sealed, as_position, without_functions
from jaxdiff.domains import Domain
from jaxdiff.mobility import constant
from jaxdiff.optim.update import DiffusionState, first_state, next_update
from jaxdiff.steppers import adapted, gradient
from jaxdiff.steppers.euler import Diffusion
from jaxdiff.steppers.metropolis import Metropolis


def langevin(
    learning_rate: Law,
    temperature: Law,
    *,
    seed: Any = None,
    metropolis: bool = False,
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """`jd.langevin` as an optimiser: the update is −rate · gradient + √(2 · rate · T) · noise. On minibatches, SGLD.

    Args:
        learning_rate: a number or a schedule.
        temperature: T in the law exp(−loss/T); a number or a schedule. A mean over N examples needs T/N.
        seed: an int or a key. Left out it is 0, but each group of an `optax.partition` gets one of its own.
        metropolis: add a Metropolis test (MALA). It needs `update(..., params, value_fn=loss)`.
        domain: `jd.periodic(...)` or `jd.reflecting(...)`. It needs `update(..., params)`.
        increments: "gaussian" or "rademacher".
        guard: take back moves that blow up, and go on with a shorter step.

    >>> tx = langevin(learning_rate=0.5, temperature=0.0)
    >>> updates, state = tx.update(2.0, tx.init(2.0), 2.0)
    >>> float(updates)
    -1.0
    """
    options: dict[str, Any] = {"domain": domain, "increments": increments, "guard": guard}
    rule = gradient.langevin(_no_loss, 1.0, temperature, metropolis=metropolis, **options)
    return _transformation(rule, learning_rate, seed)


def simulated_annealing(
    learning_rate: Scalar,
    gamma: Scalar,
    c1: Scalar,
    *,
    seed: Any = None,
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """`jd.simulated_annealing` as an optimiser: T = gamma² / (2 log(t + c1)) at t = count × learning_rate.

    `learning_rate` must be a number, `gamma` sets the heat, and `c1` must exceed 1. The rest is as in `langevin`.
    """
    rule = gradient.simulated_annealing(_no_loss, 1.0, gamma, c1, domain=domain, increments=increments, guard=guard)
    return _transformation(rule, learning_rate, seed)


def gain_diffusion(
    learning_rate: Scalar,
    gain: Law,
    noise_scale: Law = 1.0,
    *,
    seed: Any = None,
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """`jd.gain_diffusion` as an optimiser: dx = gain(t) (−∇U dt + noise_scale(t) dB) at t = count × learning_rate.

    `learning_rate` must be a number. `gain` and `noise_scale` are numbers or functions of time; see `jd.gains`.
    `optax.inject_hyperparams` takes any function for a schedule, so name functions of time in its `static_args`.
    The rest is as in `langevin`.
    """
    rule = gradient.gain_diffusion(_no_loss, 1.0, gain, noise_scale, domain=domain, increments=increments, guard=guard)
    return _transformation(rule, learning_rate, seed)


def adapted_diffusion(
    learning_rate: Law,
    temperature: Law,
    mobility: Any,
    *,
    seed: Any = None,
    scheme: str = "metropolis",
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool | None = None,
) -> optax.GradientTransformationExtraArgs:
    """`jd.adapted_diffusion` as an optimiser: steps that are longer where the mobility is higher.

    `mobility`, `scheme` and `guard` are as for that stepper, and the rest is as in `langevin`.
    `update` needs `value_fn=loss` for the scheme "metropolis", and for "ito" if the mobility depends on the gradient.
    A mobility that depends on the loss needs `value=` or `value_fn=`.
    """
    options: dict[str, Any] = {"domain": domain, "increments": increments, "guard": guard}
    rule = adapted.adapted_diffusion(_no_loss, 1.0, temperature, mobility, scheme=scheme, **options)
    return _transformation(rule, learning_rate, seed)


def _no_loss(params: PyTree) -> jax.Array:
    raise TypeError(
        "this optimiser evaluates the loss itself, for its Metropolis test or its mobility; call "
        "update(grads, state, params, value_fn=loss)"
    )


@own_settings()
def _transformation(rule: Diffusion, learning_rate: Law, seed: Any) -> optax.GradientTransformationExtraArgs:
    if callable(learning_rate) and isinstance(rule, gradient.GainDiffusion):
        raise TypeError(
            "learning_rate must be a number here, since time is count × learning_rate; vary the gain instead, or give "
            "the schedule to jd.optim.langevin"
        )
    # Zero is allowed, since a warm-up under inject_hyperparams starts there.
    rule = dataclasses.replace(rule, step_size=_laws.schedule("learning_rate", learning_rate, at_least=0))
    words = None if seed is None else noise.seed_words(seed)
    bare = without_functions(rule)  # the state does not depend on them
    bare = dataclasses.replace(bare, mobility=constant()) if isinstance(bare, adapted.AdaptedDiffusion) else bare

    @own_settings()
    def init(params: PyTree) -> DiffusionState:
        own_words = _group_words(params) if words is None else words
        if _is_empty(params):  # `optax.tree_map_params` learns the structure of the state from such a call
            return _compiled_init(Sealed(dataclasses.replace(bare, domain=None)), np.float32(0), own_words)
        params = _as_arrays("params", params)
        if rule.domain is not None:
            rule.domain.check_contains("params", params, leading=0)
        return _compiled_init(Sealed(bare), params, own_words)

    @own_settings()
    def update(
        updates: PyTree,
        state: DiffusionState,
        params: PyTree = None,
        *,
        key: Any = None,
        value: Any = None,
        value_fn: Callable | None = None,
        **extra_args: Any,
    ) -> tuple[PyTree, DiffusionState]:
        if not isinstance(state, DiffusionState):
            raise TypeError(f"update(grads, state, params) needs the state from init, got {type(state).__name__}")
        if _is_empty(updates) and _is_empty(params):
            return updates, state._replace(count=optax.safe_increment(state.count))
        updates = _as_arrays("the gradient", updates)
        if params is not None:
            params = _as_arrays("params", params)
            shapes = [jax.tree.map(jnp.shape, tree) for tree in (updates, params)]
            if shapes[0] != shapes[1]:
                raise ValueError(f"the gradient has shape {shapes[0]}, but params has shape {shapes[1]}")
        # All groups of a partition are given the same key.
        key = None if key is None else noise.seed_words(key, "key") ^ _group_words(updates)
        point = shapes_of(updates if params is None else params)
        if value_fn is not None and (rule.kernel_type is Metropolis or isinstance(rule, adapted.AdaptedDiffusion)):
            present = dataclasses.replace(rule, potential=_with_its_arguments(value_fn, extra_args)).frozen(point)
        else:
            present = dataclasses.replace(rule, **rule.frozen_parts(point))
        return _compiled_update(Sealed(present), updates, state, params, value, key)

    return optax.GradientTransformationExtraArgs(init, update)


def _is_empty(tree: PyTree) -> bool:
    return all(0 in getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(tree))


def _group_words(tree: PyTree) -> np.ndarray:
    """The seed 0 for a whole tree. For the part of one that `optax.masked` shows, a digest of where its leaves lie."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, optax.MaskedNode))
    if not any(isinstance(leaf, optax.MaskedNode) for leaf in leaves):
        return np.zeros(2, np.uint32)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
    return np.frombuffer(hashlib.sha256(repr(paths).encode()).digest()[:8], "<u4").astype(np.uint32)


def _as_arrays(name: str, tree: PyTree) -> PyTree:
    """Unlike a position, a list stays a list: optax needs the structure back."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, as_position(name, tuple(leaves)))


def _with_its_arguments(value_fn: Any, extra_args: dict[str, Any]) -> Callable:
    """As in optax's line searches, value_fn gets the extra arguments that it names."""
    if not callable(value_fn):
        raise TypeError(f"value_fn must be a function of the parameters, got {type(value_fn).__name__}")
    names = list(inspect.signature(value_fn).parameters)[1:] if extra_args else ()
    return lambda params: value_fn(params, **{name: extra_args[name] for name in names if name in extra_args})


@bounded_jit
def _compiled_init(rule: Sealed, params: PyTree, seed: jax.Array) -> DiffusionState:
    return first_state(rule.content, params, seed)


@bounded_jit
def _compiled_update(rule: Sealed, *inputs: Any) -> tuple[PyTree, DiffusionState]:
    return next_update(rule.content, *inputs)
