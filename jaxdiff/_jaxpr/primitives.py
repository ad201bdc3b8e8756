"""What is known of JAX's primitives. One that is not listed here is never rewritten, or tried on doubtful input."""

import functools
import sys
from typing import Any

from jax import lax
from jax.extend import core


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Primitives that only call an inner function, and the parameter that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
OWN_DERIVATIVES = names("custom_jvp_call custom_vjp_call CustomJVPTraced CustomVJPTraced CustomRoot")
CALLBACKS = names("pure_callback io_callback")
MOVES = names("broadcast_in_dim convert_element_type reshape slice squeeze transpose")
INDEXING = names("dynamic_slice dynamic_update_slice gather scatter scatter-add scatter-max scatter-min scatter-mul")
REDUCTIONS = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
}
ELEMENTWISE = names("""
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e cbrt
    ceil clamp clz complex conj convert_element_type copy cos cosh cospi digamma div eq eq_to erf erf_inv erfc exp exp2
    exp2m1 expm1 floor fma fmuladd ge gt imag integer_pow is_finite jaxdiff_map le le_to lgamma log log1p log2 log2p1
    logistic lt lt_to max min mul mulhi ne neg nextafter not one_minus_square or population_count pow real
    reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi
    sqrt square stop_gradient sub tan tanh tanpi xor
""")

HARMLESS = frozenset((*CALLS, *MOVES, *INDEXING, *ELEMENTWISE)) | names("""
    argmax argmin bitcast_convert_type cholesky concatenate cond conv_general_dilated cumlogsumexp cummax cummin cumprod
    cumsum custom_linear_solve device_put dot_general empty fft geqrf householder_product iota jaxdiff_philox lu
    lu_pivots_to_permutation name optimization_barrier pad platform_index polygamma polynomial qr random_bits
    random_clone random_fold_in random_seed random_split random_unwrap random_wrap reduce_and reduce_max reduce_min
    reduce_or reduce_prod reduce_sum reduce_window_max reduce_window_min reduce_window_sum reduce_xor rev scan
    scatter-sub select_and_gather_add select_and_scatter_add sort split stack stage tile top_k triangular_solve
    tridiagonal_solve unstack zeta closed_call empty2 eval_jaxpr pvary reshard sharding_constraint zeros_like
    CustomJVPTraced CustomVJPTraced Frexp Ldexp Nonzero RematTraced SearchSorted
""")
"""They end on any input, NaN too, and do nothing but compute their results."""

PURE = HARMLESS | names("eig eigh igamma igamma_grad_a igammac random_gamma regularized_incomplete_beta svd while")
"""The rest iterate until they converge. Under `jax.vmap` each particle gets from all of these what it would alone."""


def name_of(equation: Any) -> str:
    """Its primitive's name, or "foreign" for another library's, which could have any name."""
    if not _is_jaxs_or_ours(equation.primitive):
        return "foreign"
    return type(equation.params["_prim"]).__name__ if "_prim" in equation.params else equation.primitive.name


def params_of(equation: Any) -> dict[str, Any]:
    """JAX's newer primitives are objects, which hold their parameters."""
    return equation.params["_prim"].params if "_prim" in equation.params else equation.params


@functools.lru_cache(maxsize=1024)
def _is_jaxs_or_ours(primitive: core.Primitive) -> bool:
    homes = [module for name, module in sys.modules.copy().items() if name.startswith(("jax._src.", __package__))]
    return any(value is primitive for module in homes for value in list(vars(module).values()))


def has_only(equation: Any, known: frozenset[str]) -> bool:
    """Whether every parameter is one of those known, or unset."""
    return all(key in known or value is None for key, value in equation.params.items())


def is_runtime_check(equation: Any) -> bool:
    """Whether it is the callback of `equinox.error_if`, which returns nothing, since it only runs in order to raise."""
    function = getattr(equation.params.get("callback"), "callback_func", None)
    return getattr(function, "__module__", None) == "equinox._errors"
