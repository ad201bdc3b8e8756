"""Where to search: the user's x0 and bounds as one flat box, with a natural length for each coordinate."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._trees import PyTree, as_position, is_traced, pytree, static
from jaxdiff.domains import Box, Domain, reflecting

_SEPARATE_UNITS = 24  # the largest array whose entries each get their own scale
_DECADES_FOR_LOG = 2  # a positive range wider than this is also sampled evenly in the logarithm
_LARGEST = 5_000_000  # coordinates
_BYTES_PER_COORDINATE = 1600  # measured for `minimize` on two cores


@dataclasses.dataclass(frozen=True)
class Form:
    """The structure and the leaf shapes of the user's points."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def unflatten(self, flat: Any) -> PyTree:
        """One point, or many along leading axes."""
        sizes = [math.prod(shape) for shape in self.shapes]
        parts: Sequence
        if isinstance(flat, np.ndarray):
            parts = [flat[..., end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]
        else:  # the derivative of one split is one concatenation, and that of many slices a long sum
            parts = lax.split(flat, sizes, flat.ndim - 1) if len(sizes) > 1 else [flat]
        leaves = (part.reshape(flat.shape[:-1] + shape) for part, shape in zip(parts, self.shapes, strict=True))
        return self.structure.unflatten(leaves)


@pytree
class Space:
    """Points are columns: each field has the shape (coordinates, 1), and many points have (coordinates, lanes)."""

    rows: jax.Array
    """The fields below, in one array, since each array adds to the cost of a compiled call."""
    wraps: bool = static()

    lower = property(lambda self: self.rows[0], doc="An open side is a far wall.")
    upper = property(lambda self: self.rows[1])
    start = property(lambda self: self.rows[2], doc="x0, or the centre.")
    centre = property(lambda self: self.rows[3])
    scale = property(lambda self: self.rows[4], doc="The width of the box, or a guess where it is open.")
    is_open = property(lambda self: self.rows[5] > 0)

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    @property
    def dtype(self) -> Any:
        return self.rows.dtype

    def fold(self, x: jax.Array) -> jax.Array:
        """Bring any numbers, NaN too, into the box."""
        folded = Box(self.lower, self.upper, self.wraps).fold(x)
        return jnp.where(jnp.isnan(folded), self.start, folded)

    def resolution(self, x: jax.Array) -> jax.Array:
        """The least change in each coordinate that means anything."""
        return jnp.finfo(self.dtype).eps * (abs(x) + 1e-2 * jnp.minimum(self.scale, 1))

    def sample(self, uniform: jax.Array, style: jax.Array) -> jax.Array:
        """Random points, from a uniform number for each coordinate and one more for each point."""
        # Where a side is open the scale is only a guess, so points are spread from a third of it to a hundredfold.
        spread = jnp.where(self.is_open, jnp.exp(math.log(300) * style**2) / 3, 1)
        even = self.centre + self.scale * spread * (uniform - 0.5)
        is_wide = (self.lower > 0) & (self.upper > 10**_DECADES_FOR_LOG * self.lower) & ~self.is_open
        logarithmic = self.lower * jnp.exp(uniform * (jnp.log(self.upper) - jnp.log(self.lower)))
        return self.fold(jnp.where(is_wide & (style < 0.5), logarithmic, even))


def _check_size(size: int) -> None:
    if size > _LARGEST:
        raise ValueError(
            f"x has {size:,} coordinates, and a global search takes at most {_LARGEST:,}: minimize would need about "
            f"{_BYTES_PER_COORDINATE * size / 1e9:,.0f} GB. Anneal it with jd.simulate or jd.optim"
        )


def make_space(
    x0: PyTree, bounds: Any, dtype: Any = None, check_size: Callable[[int], None] = _check_size
) -> tuple[Space, Form]:
    """Check x0 and bounds. Without a `dtype`, x0's is kept. `check_size` may refuse a number of coordinates."""
    if x0 is None and bounds is None:
        raise ValueError("give x0, bounds or both: they tell the shape of x")
    check_size(max(_size(x0), _size_of_bounds(bounds)))  # before either is copied
    if x0 is not None:
        # SciPy reads a tuple of numbers as a vector.
        x0 = as_position("x0", list(x0) if type(x0) is tuple and all(map(np.isscalar, x0)) else x0)
    domain = _as_domain(bounds, x0)
    point = _point_like(domain) if x0 is None else x0
    check_size(_size(point))
    leaves, structure = jax.tree.flatten(point)
    dtype = dtype or (jnp.result_type(float) if x0 is None else jnp.result_type(*leaves))
    if x0 is not None:
        _check_start(x0, domain)

    xp: Any = jnp if is_traced((x0, domain)) else np
    with np.errstate(all="ignore"):
        lower, upper = (_flat(xp, limit) for limit in domain.limits(point))
        start, magnitude = (None if x0 is None else _flat(xp, part) for part in (x0, jax.tree.map(_magnitude, x0)))
        rows = _rows(xp, lower, upper, start, magnitude, dtype)
    return Space(rows[..., None], domain.wraps), Form(structure, tuple(np.shape(leaf) for leaf in leaves))


def _size(tree: PyTree) -> int:
    return sum(math.prod(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(tree))


def _size_of_bounds(bounds: Any) -> int:
    """The coordinates that they stand for, as far as can be told without reading them."""
    if isinstance(bounds, Domain):
        return max(_size(bounds.lower), _size(bounds.upper))
    return _size(bounds.lb) if hasattr(bounds, "lb") else operator.length_hint(bounds)


def _flat(xp: Any, tree: PyTree) -> Any:
    return xp.concatenate([xp.ravel(xp.asarray(leaf)) for leaf in jax.tree.leaves(tree)])


def _magnitude(leaf: Any) -> Any:
    """A few parameters may each have their own unit, but a large array is one kind of thing."""
    return abs(leaf) if leaf.size <= _SEPARATE_UNITS else 0 * leaf + abs(leaf).mean()


def _rows(xp: Any, exact_lower: Any, exact_upper: Any, start: Any, magnitude: Any, dtype: Any) -> Any:
    far = float(np.finfo(dtype).max) / 8
    lower, upper = (xp.clip(limit, -far, far).astype(dtype) for limit in (exact_lower, exact_upper))
    # Rounding must not move a wall outward.
    lower = xp.where(lower < exact_lower, xp.nextafter(lower, upper), lower)
    upper = xp.where(upper > exact_upper, xp.nextafter(upper, lower), upper)

    # A limit such as 1e300 is a way to write "none".
    remote = 1e100 if dtype == np.float64 else 1e35
    has_lower, has_upper = lower > -remote, upper < remote
    is_open = ~(has_lower & has_upper) & (upper - lower > remote) & (abs(xp.clip(0, lower, upper)) < remote)
    inset = xp.where(has_lower, lower + xp.maximum(abs(lower), 1), upper - xp.maximum(abs(upper), 1))
    middle = xp.where(is_open, xp.where(has_lower | has_upper, inset, 0), lower / 2 + upper / 2)
    start = middle if start is None else xp.where(xp.isfinite(start), start, middle).astype(dtype)
    scale = xp.where(is_open, 6 * (abs(start) if magnitude is None else magnitude), upper - lower)
    scale = xp.where(scale > 0, scale, 6)
    return xp.stack([lower, upper, start, xp.where(is_open, start, middle), scale, is_open]).astype(dtype)


def _as_domain(bounds: Any, x0: PyTree) -> Domain:
    if bounds is None or isinstance(bounds, Domain):
        return bounds or reflecting(None, None)
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # SciPy's Bounds, which holds a scalar as shape (1,)
        return reflecting(*(side[0] if len(side) == 1 and x0 is not None else side for side in (bounds.lb, bounds.ub)))
    try:
        pairs = list(bounds.tolist() if isinstance(bounds, np.ndarray) else bounds)
        is_one_pair = len(pairs) == 2 and all(side is None or np.ndim(side) == 0 for side in pairs)
        lower, upper = pairs if is_one_pair else zip(*pairs, strict=True)
        if isinstance(bounds, Mapping):
            raise TypeError
    except (TypeError, ValueError):
        raise TypeError(
            "bounds must be a list with a (lower, upper) pair for each coordinate, a scipy.optimize.Bounds, or "
            "jd.reflecting(lower, upper), which also bounds matrices and pytrees"
        ) from None
    if is_one_pair:
        return _from_sides([lower], [upper], ())
    _check_unambiguous(bounds)
    if x0 is None:
        return _from_sides(lower, upper, (len(lower),))
    if not jax.tree_util.all_leaves([x0]):
        raise TypeError("x0 is a pytree, so give bounds as jd.reflecting(lower, upper) with limits shaped like it")
    if x0.size != len(lower):
        index, lacking = min(x0.size, len(lower)), "bounds" if x0.size > len(lower) else "x0"
        raise ValueError(
            f"x0 has {x0.size} coordinates but bounds has {len(lower)} pairs: coordinate {index} is not in {lacking}"
        )
    return _from_sides(lower, upper, x0.shape)


def _check_unambiguous(bounds: Any) -> None:
    """`curve_fit` and others take (all lower limits, all upper limits), which in two dimensions looks like pairs."""
    is_like_sides = type(bounds) is tuple and len(bounds) == 2 and not any(type(side) is tuple for side in bounds)
    if is_like_sides and not is_traced(bounds) and np.all(np.less(*np.array(bounds, float))):
        raise ValueError(
            f"bounds={bounds} can be read in two ways. For a (lower, upper) pair for each coordinate, give a list of "
            "pairs; for all the lower limits and then all the upper, give jd.reflecting(lower, upper)"
        )


def _from_sides(lower: Sequence, upper: Sequence, shape: tuple[int, ...]) -> Domain:
    def side(limits: Sequence, open_side: float) -> Any:
        limits = [open_side if limit is None else limit for limit in limits]
        return (jnp if is_traced(limits) else np).asarray(limits, float).reshape(shape)

    return reflecting(side(lower, -np.inf), side(upper, np.inf))


def _point_like(domain: Domain) -> PyTree:
    fuller = max((domain.lower, domain.upper), key=lambda limit: not jax.tree_util.all_leaves([limit]))
    lower, upper = (jax.tree.broadcast(limit, fuller) for limit in (domain.lower, domain.upper))
    point = jax.tree.map(lambda low, high: np.zeros(np.broadcast_shapes(np.shape(low), np.shape(high))), lower, upper)
    if not sum(leaf.size for leaf in jax.tree.leaves(point)):
        raise ValueError("bounds is empty: it needs at least one coordinate")
    return point


def _check_start(x0: PyTree, domain: Domain) -> None:
    domain.check_contains("x0", x0, leading=0)
    if not is_traced(x0):
        flat = _flat(np, x0)
        for index in np.flatnonzero(~np.isfinite(flat))[:1]:
            raise ValueError(f"x0 must be finite, but its coordinate {index} is {flat[index]}")
