"""The one fingerprint: a digest of all that a traced function computes, its custom derivatives included.

Compiled programs are found by it, with their numbers left out. A checkpoint stores it with the numbers in.
"""

import enum
import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff._digests import digest, hash_sum, is_key, of_array, of_python
from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.primitives import CALLS, INDEXING, OWN_DERIVATIVES, is_runtime_check, name_of, params_of
from jaxdiff._jaxpr.sameness import Same, SameCallback
from jaxdiff._jaxpr.tracing import trace
from jaxdiff._trees import is_traced

_DEEPEST_RULE = 2  # a rule within a rule, for second derivatives
_PLAIN = (type(None), str, int, float, complex, np.dtype, np.generic, enum.Enum)
# Hints, and places on devices, which change no result and which versions of JAX spell differently.
_INCIDENTAL = re.compile(
    r"name|computation|unroll|weak_type|linear|inline|keep_unused|donated_invars|.*(sharding|layout|mesh)s?"
)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Number(NamedTuple):
    """A constant of a jaxpr."""

    value: Any
    aval: Any


class Fingerprint(NamedTuple):
    digest: str
    objects: tuple
    """What the digest cannot describe, such as callbacks. These must be equal too."""
    numbers: list[Number]
    """The constants that it leaves out, in the order in which `interpret` and `enter` meet them."""
    exponents: frozenset[int]
    """Which of them are exponents."""
    indices: frozenset[int]
    """From which of them fixed indices are worked out."""
    indexes: bool
    """Whether any array is indexed."""


def fingerprint(traced: Any) -> Fingerprint:
    """For use within this process."""
    return _Reader().read(traced)


_inner_fingerprints: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def inner_fingerprint(traced: Any) -> Fingerprint:
    """Remembered, since JAX keeps the jaxpr of a jitted function or a loop's body, and so it comes again."""
    if traced not in _inner_fingerprints:
        _inner_fingerprints[traced] = fingerprint(traced)
    return _inner_fingerprints[traced]


def lasting_digest(traced: Any) -> str:
    """The same in any process and on any devices. Names, comments and `jit` play no part."""
    return _LastingReader().read(traced).digest


def signature(traced: Any, *inputs: jax.Array) -> jax.Array:
    """A 32-bit hash, made at run time, of a function, the traced values that it closes over, and some inputs."""
    word: Any = np.array(int(lasting_digest(traced)[:8], 16), np.uint32)
    for value in (*filter(is_traced, traced.consts), *inputs):
        word = jnp.multiply(word, np.uint32(0x9E3779B9)) + hash_sum(jax.lax.stop_gradient(value)[None])
    return word


class _Reader:
    """Interprets a jaxpr on names: that of a result is a digest of its operation and its operands' names."""

    def __init__(self, rules: tuple[str, ...] = ()) -> None:
        self.rules = rules  # the functions whose derivatives this jaxpr is part of
        self.objects: list = []
        self.numbers: list[Number] = []
        self.exponents: set[int] = set()
        self.indices: set[int] = set()
        self.made_from: dict[Any, Any] = {}  # the numbers behind each value that depends on no input
        self.indexes, self.effects = False, ""

    def read(self, traced: Any) -> Fingerprint:
        inputs = [f"input {i} {_type_of(var)}" for i, var in enumerate(interpreter.body_of(traced).invars)]
        outputs = interpreter.interpret(traced, inputs, self.apply, self.constant)
        whole = digest(inputs, outputs, self.effects, list(map(_type_of, self.numbers)))
        exponents, indices = frozenset(self.exponents), frozenset(self.indices)
        return Fingerprint(whole, tuple(self.objects), self.numbers, exponents, indices, self.indexes)

    def constant(self, value: Any, aval: Any) -> Any:
        self.numbers.append(Number(value, aval))
        index = len(self.numbers) - 1
        self.made_from[index] = frozenset([index])
        return index

    def apply(self, equation: Any, operands: list) -> list:
        name = name_of(equation)
        indexed_before, self.indexes, first = self.indexes, name in INDEXING, len(self.numbers)
        if name == "pow" and isinstance(operands[1], int):
            self.exponents.add(operands[1])
        results = list(map(_type_of, equation.outvars))
        call = digest(name, operands, results, self.operation(name, equation))
        if equation.effects or name == "new_ref":
            call = self.effects = digest(self.effects, call)
        names = [f"{call}{i}" for i in range(len(results))]

        sources: list = list(map(self.made_from.get, operands))
        if None not in sources:
            self.made_from |= dict.fromkeys(names, frozenset(range(first, len(self.numbers))).union(*sources))
        if self.indexes:
            pairs = zip(equation.invars, sources, strict=True)
            self.indices.update(*(source for atom, source in pairs if source and "int" in _type_of(atom)[1]))
        self.indexes |= indexed_before
        return names

    def operation(self, name: str, equation: Any) -> Any:
        params = params_of(equation)
        if name in OWN_DERIVATIVES:
            body = self.whole(interpreter.inner_jaxprs(equation)[0])
            is_known = body in self.rules or len(self.rules) == _DEEPEST_RULE
            return body, None if is_known else self.derivative(equation, body)
        if interpreter.can_enter(equation):
            inner = [self.entered(jaxpr) for jaxpr in interpreter.inner_jaxprs(equation)]
            return inner, [params.get(key) for key in ("length", "reverse", "cond_nconsts")], _scan_roles(params)
        described = [
            (key, (self.callback if key == "callback" else self.parameter)(params[key]))
            for key in sorted(params)
            if self.matters(key, params[key])
        ]
        if name.startswith("random_"):
            with equation.ctx.manager:
                described.append(("partitionable", jax.config.jax_threefry_partitionable))
        return described, self.foreign(equation.primitive) if name == "foreign" else None

    def matters(self, key: str, value: Any) -> bool:
        return value is not None and key not in ("name", "computation")  # the second comes as a jaxpr too

    def inner(self, traced: Any) -> Fingerprint:
        return type(self)(self.rules).read(traced) if self.rules else inner_fingerprint(traced)

    def entered(self, traced: Any) -> str:
        """An inner jaxpr whose numbers join ours."""
        inner, first = self.inner(traced), len(self.numbers)
        self.exponents.update(first + index for index in inner.exponents)
        self.indices.update(first + index for index in inner.indices)
        self.indexes |= inner.indexes
        self.numbers += inner.numbers
        return digest(self.with_objects(inner), first if inner.numbers else None)

    def with_objects(self, inner: Fingerprint) -> str:
        """Two inner jaxprs may differ only in what their digests leave out, so a name says where that is kept."""
        self.objects += inner.objects
        return digest(inner.digest, len(self.objects) if inner.objects else None)

    def whole(self, traced: Any, inner: Fingerprint | None = None) -> str:
        """An inner jaxpr that keeps its numbers."""
        if inner is None and any(name_of(equation) == "foreign" for equation in interpreter.equations(traced)):
            return self.object(traced)  # the rules of another library can take seconds to trace
        inner = inner or self.inner(traced)
        self.indexes |= inner.indexes
        return digest(self.with_objects(inner), list(map(self.value, inner.numbers)))

    def derivative(self, equation: Any, body: str) -> str:
        if (traced := _trace_derivative(equation)) is None:
            return self.parameter(list(params_of(equation).values()))
        return self.whole(traced, type(self)((*self.rules, body)).read(traced))

    def value(self, number: Number) -> str:
        return (
            of_number(number) if is_array(number.value) and not is_traced(number.value) else self.object(number.value)
        )

    def parameter(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if (traced := interpreter.as_jaxpr(value)) is not None:
            return self.whole(traced)
        if isinstance(value, tuple | list):
            return list(map(self.parameter, value))
        if isinstance(value, np.ndarray):
            return of_array(value, value.dtype)
        return self.object(value)

    def foreign(self, primitive: Any) -> str:
        return self.object(primitive)

    def callback(self, function: Any) -> str:
        return self.object(SameCallback(function))

    def object(self, thing: Any) -> str:
        self.objects.append((type(thing), Same.unless_hashable(thing)))
        return f"object {len(self.objects)}"


class _LastingReader(_Reader):
    def constant(self, value: Any, aval: Any) -> str:
        return self.value(Number(value, aval))

    def apply(self, equation: Any, operands: list) -> list:
        name = name_of(equation)
        if name in ("jit", "remat2"):
            return interpreter.interpret(equation.params[CALLS[name]], operands, self.apply, self.constant)
        types = {_type_of(atom) for atom in (*equation.invars, *equation.outvars)}
        if name in ("convert_element_type", "device_put", "reshard", "stage") and len(types) == 1:
            return operands
        if name in ("debug_callback", "debug_print") or is_runtime_check(equation):
            return [digest(name, operands)] * len(equation.outvars)
        return super().apply(equation, operands)

    def matters(self, key: str, value: Any) -> bool:
        return value is not None and not _INCIDENTAL.fullmatch(key)

    def inner(self, traced: Any) -> Fingerprint:
        return _LastingReader(self.rules).read(traced)

    def whole(self, traced: Any, inner: Fingerprint | None = None) -> str:
        return (inner or self.inner(traced)).digest

    def foreign(self, primitive: Any) -> str:
        return primitive.name

    def callback(self, function: Any) -> str:
        return of_python(getattr(function, "callback_func", function))

    def object(self, thing: Any) -> str:
        if is_traced(thing):
            self.objects.append(None)
            return f"traced {len(self.objects)}"
        if callable(thing):
            return of_python(thing)
        return type(thing).__name__ if isinstance(thing, jax.Ref) else _ADDRESS.sub("", repr(thing))


def is_array(value: Any) -> bool:
    """Other constants, such as a mutable array, have no value while they are traced."""
    return isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex)


def of_number(number: Number) -> str:
    return of_array(number.value, None if is_key(number.aval) else number.aval.dtype)


def _type_of(atom: Any) -> tuple:
    return getattr(atom.aval, "shape", None), str(getattr(atom.aval, "dtype", None))


def _scan_roles(params: dict) -> Sequence[int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "ft_in" in params:
        return [len(part) for part in params["ft_in"].unpack()[:2]]
    return [params[key] for key in ("num_consts", "num_carry") if key in params]


def _trace_derivative(equation: Any) -> Any:
    """The jaxpr of what an equation's own rule computes, or None if it cannot be traced apart from its caller."""
    avals, closed_over = [atom.aval for atom in equation.invars], equation.params.get("num_consts", 0)
    if not all(isinstance(aval, jax.core.ShapedArray) for aval in avals):
        return None
    varied = [i for i, aval in enumerate(avals) if i >= closed_over and jnp.issubdtype(aval.dtype, jnp.inexact)]

    def pulled_back(*operands: Any) -> Any:
        def call(own: dict) -> list:
            results = interpreter.run(equation, [own.get(i, operand) for i, operand in enumerate(operands)])
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        own = {i: operands[i] for i in varied}
        try:
            results, pull_back = jax.vjp(call, own)
            return pull_back(results)
        except (ValueError, NotImplementedError):
            return jax.jvp(call, (own,), (own,))

    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals]
    try:
        if "_prim" in equation.params:
            return jax.jit(pulled_back).trace(*shapes).lojax.jaxpr  # in terms of plain primitives
        return trace(pulled_back, *shapes)[0]
    except Exception:  # the user's own error comes when the derivative is needed, if it is
        return None
