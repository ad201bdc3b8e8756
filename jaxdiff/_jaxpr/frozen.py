"""A user's function as it is now: its operations as structure, and its numbers as leaves.

So a call sees the present, while a new lambda, or a new number in a closure, finds the program already compiled.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._digests import is_key
from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.fingerprint import Fingerprint, Number, fingerprint, inner_fingerprint, is_array, of_number
from jaxdiff._jaxpr.inspection import are_ordinary, is_shaped
from jaxdiff._jaxpr.interpreter import Body
from jaxdiff._jaxpr.primitives import MOVES, PURE, name_of
from jaxdiff._jaxpr.tracing import trace
from jaxdiff._trees import PyTree, Sealed, flatten_exactly, is_traced, pytree, static


@dataclasses.dataclass(frozen=True)
class Program:
    """Two are equal if they do the same to their numbers and inputs."""

    key: Hashable
    body: Body = dataclasses.field(compare=False)
    sources: list[tuple] = dataclasses.field(compare=False)
    """For each constant and each number of the data: ("fixed", value), ("array", index) or (dtype, index)."""
    constants: int = dataclasses.field(compare=False)
    inputs: PyTree = dataclasses.field(compare=False)
    outputs: PyTree = dataclasses.field(compare=False)
    """With `inputs`, as shapes."""
    indexes: bool = dataclasses.field(compare=False)
    """Whether it indexes any array."""
    original: Callable | None = dataclasses.field(compare=False)
    """On a mesh a jaxpr fits only the place where it was traced. There the function itself is called, on the inputs and
    the numbers of its data, and all its constants are part of the key."""

    def marks(self, *inputs: int) -> list[bool]:
        """A flag for each input of the body, set for these."""
        return [i in inputs for i in range(len(self.body.invars))]


@pytree
class Frozen:
    """Call it on inputs of the shapes that it was traced for."""

    scalars: dict[str, Any]
    """One vector for each type, since each leaf adds to the cost of a compiled call."""
    arrays: list
    program: Program = static()

    def __call__(self, *inputs: Any) -> Any:
        if original := self.program.original:
            return original(inputs, list(map(self._number, self.program.sources[self.program.constants :])))
        return jax.tree.unflatten(jax.tree.structure(self.program.outputs), self.interpret(inputs, _apply))

    def interpret(self, inputs: tuple, apply: Callable) -> list:
        """By `apply(equation, operands, inside)`, where `inside(jaxpr, *inputs)` interprets an inner jaxpr."""
        program = self.program
        numbers, likes = list(map(self._number, program.sources)), jax.tree.leaves(program.inputs)
        leaves = [jnp.asarray(leaf, like.dtype) for leaf, like in zip(jax.tree.leaves(inputs), likes, strict=True)]
        assert [leaf.shape for leaf in leaves] == [like.shape for like in likes]
        return _interpret(program.body, numbers[: program.constants], [*leaves, *numbers[program.constants :]], apply)

    def _number(self, source: tuple) -> Any:
        where, what = source
        if where == "fixed":
            return what
        return (
            jnp.asarray(self.arrays[what])
            if where == "array"
            else lax.index_in_dim(self.scalars[where], what, 0, False)
        )


def freeze(function: Callable, *inputs: Any, data: PyTree = ()) -> Frozen:
    """`lambda *inputs: function(*inputs, *data)`, for inputs of these shapes. The numbers in `data` are traced."""
    # Only the numbers are passed, since JAX's caches would hold on to a tree's structure, and so to its functions.
    given, frame = jax.tree.flatten(Sealed(data))

    def call(inputs: tuple, given: list) -> Any:
        return function(*inputs, *jax.tree.unflatten(frame, given).content)

    traced, outputs = trace(call, inputs, given)
    found, body = fingerprint(traced), interpreter.body_of(traced)
    is_portable = are_ordinary([var.aval for var in (*body.constvars, *body.invars) if is_shaped(var.aval)])
    is_used = interpreter.used_inputs(body)[len(body.invars) - len(given) :] if is_portable else [True] * len(given)
    inputs, outputs = shapes_of((inputs, outputs))

    scalars: dict[str, list] = {}
    arrays: list = []

    def as_array(value: Any) -> tuple:
        # A new view, which JAX converts afresh, in the present precision.
        arrays.append(np.asarray(value).view() if isinstance(value, np.ndarray) else value)
        return "array", len(arrays) - 1

    def place(index: int, number: Number) -> tuple:
        value, aval = number
        if not is_portable or _is_structure(index, number, found):
            return "fixed", value if isinstance(value, jax.Array) or not np.ndim(value) else value.copy()
        if isinstance(value, jax.Array) or np.ndim(value):
            return as_array(value)
        scalars.setdefault(aval.dtype.name, []).append(value)
        return aval.dtype.name, len(scalars[aval.dtype.name]) - 1

    sources = list(itertools.starmap(place, enumerate(found.numbers)))
    key = [
        _identity(number) if where == "fixed" else where
        for number, (where, _) in zip(found.numbers, sources, strict=True)
    ]
    sources += [
        as_array(_fitting(leaf)) if used else ("fixed", None) for leaf, used in zip(given, is_used, strict=True)
    ]
    structures = flatten_exactly(inputs)[1], flatten_exactly(outputs)[1]
    bare = body._replace(consts=[None] * len(body.consts))  # so that no cache holds the user's data
    whole_key = (found.digest, found.objects, tuple(key), tuple(is_used), structures)
    program = Program(
        whole_key, bare, sources, len(found.numbers), inputs, outputs, found.indexes, None if is_portable else call
    )
    with np.errstate(over="ignore"):
        return Frozen({name: np.array(values, name) for name, values in scalars.items()}, arrays, program)


def hoisted(function: Any) -> Any:
    """For use in a loop: all that a frozen function works out from its numbers alone is computed now, and once."""
    if not isinstance(function, Frozen) or function.program.original:
        return function
    body = interpreter.body_of(trace(function, *function.program.inputs)[0])
    if not all(name_of(equation) in PURE for equation in interpreter.equations(body)):
        return function
    varying = {id(equation) for equation, _ in interpreter.dependent_equations(body)}
    early = [equation for equation in body.eqns if id(equation) not in varying]
    # A broadcast costs less to repeat than to store.
    kept = [equation for equation in early if name_of(equation) not in (*MOVES, "iota")]
    known = [var for equation in kept for var in equation.outvars]
    values = interpreter.evaluate(body._replace(invars=(), eqns=early, outvars=known))
    stored = set(map(id, kept))
    late = [equation for equation in body.eqns if id(equation) not in stored]
    body = Body([*body.constvars, *known], body.invars, late, body.outvars, [*body.consts, *values])
    structure: Any = jax.tree.structure(function.program.outputs)
    return lambda *inputs: structure.unflatten(interpreter.evaluate(body, *jax.tree.leaves(inputs)))


def shapes_of(tree: PyTree) -> PyTree:
    """The arrays' types, without their place on a mesh."""

    def shape(leaf: Any) -> Any:
        aval = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
        return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)

    return jax.tree.map(shape, tree)


def _is_structure(index: int, number: Number, found: Fingerprint) -> bool:
    """Whether a constant is compiled in: indices and simple exponents make far better code when they are known."""
    value, aval = number
    if is_traced(value) or is_key(aval):
        return False
    if not is_array(value) or aval.dtype != jax.dtypes.canonicalize_dtype(aval.dtype):
        return True
    if index in found.exponents:
        return np.ndim(value) == 0 and np.isreal(value) and 2 * float(np.real(value)) % 1 == 0
    return index in found.indices


def _identity(number: Number) -> Hashable:
    return of_number(number) if is_array(number.value) and not is_traced(number.value) else id(number.value)


def _fitting(leaf: Any) -> Any:
    """JAX would wrap 64-bit integers round without a word."""
    if isinstance(leaf, np.ndarray | np.integer) and leaf.dtype.kind in "iu" and leaf.size:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(leaf.dtype))
        if limits.bits < 8 * leaf.dtype.itemsize and not limits.min <= leaf.min() <= leaf.max() <= limits.max:
            raise ValueError(
                f"args holds whole numbers from {leaf.min():,} to {leaf.max():,}, which would wrap round in "
                f"{limits.dtype}. Convert them to floats, or work in double precision, inside jax.enable_x64(True)."
            )
    return leaf


def _interpret(traced: Any, numbers: Sequence | None, inputs: Sequence, apply: Callable) -> list:
    """With these numbers, if given, in place of its constants."""
    rest = iter(numbers or ())

    def with_own_numbers(equation: Any, operands: list) -> list:
        entered = interpreter.inner_jaxprs(equation) if numbers and interpreter.can_enter(equation) else ()
        own = {id(jaxpr): list(itertools.islice(rest, len(inner_fingerprint(jaxpr).numbers))) for jaxpr in entered}
        return apply(equation, operands, lambda jaxpr, *inputs: _interpret(jaxpr, own.get(id(jaxpr)), inputs, apply))

    return interpreter.interpret(traced, inputs, with_own_numbers, lambda value, _: next(rest) if numbers else value)


def _apply(equation: Any, operands: list, inside: Callable) -> list:
    if name_of(equation) == "div" and interpreter.is_literal(equation.invars[1]) and _is_float(equation.outvars[0]):
        return [lax.mul(operands[0], lax.reciprocal(operands[1]))]  # as XLA does with a constant
    if interpreter.can_enter(equation):
        with equation.ctx.manager:
            return interpreter.enter(equation, operands, inside)
    return interpreter.run(equation, operands)


def _is_float(var: Any) -> bool:
    return var.aval.dtype in (np.float32, np.float64)
