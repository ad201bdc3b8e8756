"""When two objects that no digest describes, such as callbacks, count as the same."""

import types
from collections.abc import Hashable
from typing import Any

import jax


class Same:
    """Equal only to itself. It is held, so that nothing else takes its place in memory."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing
        self.key: Any = id(thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @classmethod
    def unless_hashable(cls, thing: Any) -> Hashable:
        """As in JAX's own caches, a parameter is known by its own equality if it has one."""
        try:
            hash(thing)
        except TypeError:
            return cls(thing)
        return cls(thing) if isinstance(thing, jax.Ref) else thing


class SameCallback(Same):
    """Equal to one with the same code and variables. It reads them when it runs, so it is never stale."""

    def __init__(self, function: Any) -> None:
        self.thing, self.key = function, self._key(function)

    def _key(self, thing: Any) -> Any:
        if hasattr(thing, "callback_func"):
            return self._key(thing.callback_func), thing.in_tree
        if isinstance(thing, dict):
            return tuple((name, self._key(value)) for name, value in thing.items())
        if not isinstance(thing, types.FunctionType):
            return type(thing), Same.unless_hashable(thing)
        cells = thing.__closure__ or ()
        if str(thing.__module__).startswith("jax._src."):  # a wrapper, which is new in each trace
            return thing.__code__, *(self._key(cell.cell_contents) for cell in cells)
        defaults = (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
        return tuple(map(id, (thing.__code__, thing.__globals__, *cells, *defaults)))
