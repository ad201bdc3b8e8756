"""Splitting the particles over a mesh of devices, each of which holds one slab."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxdiff._trees import PyTree, is_traced
from jaxdiff.ensemble.job import Job, Origin, Particle
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.leg import Block
from jaxdiff.ensemble.slab import Slabs


def choose_mesh(mesh: Any, job: Job, origin: Origin, device: Any, direct: bool) -> Any:
    """The mesh for a call of `simulate`, or None if it runs on the one device."""
    if mesh is not None:
        return _given_mesh(mesh, (job, origin))
    x0 = _arrays(origin)
    if not direct:
        split = (jax.typeof(leaf).sharding for leaf in x0 if origin.has_rows)
        return next((sharding.mesh for sharding in split if sharding.spec[0]), None)
    if placed := [leaf.sharding for leaf in x0 if leaf.committed]:
        return placed[0].mesh if isinstance(placed[0], NamedSharding) else None
    if not (entered := jax.sharding.get_mesh()).empty:
        return entered
    if device.platform == "cpu" or jax.config.jax_default_device is device:
        return None
    devices = jax.local_devices()[: origin.particles]
    return Mesh(np.array(devices), ("particles",)) if len(devices) > 1 else None


def _given_mesh(mesh: Any, inputs: PyTree) -> Mesh:
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"mesh must be a Mesh, such as jax.make_mesh((jax.device_count(),), ('x',)); got {mesh!r}")
    # Explicit axes, the default of `jax.make_mesh`, get in the way of slicing and `grad` for those who do not use them.
    in_use = [jax.sharding.get_abstract_mesh(), *(jax.typeof(leaf).sharding.mesh for leaf in _arrays(inputs))]
    if mesh.abstract_mesh in in_use:
        return mesh
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def _arrays(tree: PyTree) -> list[jax.Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]


@dataclasses.dataclass(frozen=True)
class Split:
    """How an ensemble lies on a mesh."""

    mesh: Any
    particles: int

    @property
    def share(self) -> int:
        return -(-self.particles // self.mesh.size)

    @property
    def is_even(self) -> bool:
        return self.particles % self.mesh.size == 0

    @property
    def slabs(self) -> P:
        return P(self.mesh.axis_names)

    @property
    def rows(self) -> P:
        """For arrays with a row for each particle. JAX cannot split an axis unevenly, so then each device has all."""
        return self.slabs if self.is_even else P()

    def spec_of(self, origin: Origin) -> P:
        return self.rows if origin.has_rows else P()

    def first(self) -> jax.Array:
        """Inside `map`, the index of this device's first particle."""
        return lax.axis_index(self.mesh.axis_names) * self.share

    def map(self, function: Callable, in_specs: Any, out_specs: Any) -> Callable:
        # Unchecked, since the check would have users mark the loop carries in their own potentials and steppers.
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    def place(self, tree: PyTree, spec: P) -> PyTree:
        """Send each device its part of the arrays."""

        def put(leaf: Any) -> Any:
            if is_traced(leaf):
                explicit = self.mesh.explicit_axes
                typed = NamedSharding(self.mesh.abstract_mesh, P(explicit) if spec else spec)
                return jax.reshard(leaf, typed) if explicit else leaf
            if not isinstance(leaf, jax.Array | np.ndarray):
                return leaf
            sharding = NamedSharding(self.mesh, spec)
            if self.mesh.is_multi_process and getattr(leaf, "is_fully_addressable", True):
                # `device_put` would first gather every host's copy, to compare them.
                return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)
            return jax.device_put(leaf, sharding)

        return jax.tree.map(put, tree)


def largest_of_hosts(split: Split | None, *numbers: float) -> list[float]:
    """Each number's maximum over the hosts, which must all take the same decisions or their collectives would jam."""
    if split is None or not split.mesh.is_multi_process:
        return list(numbers)
    table = split.place(np.tile(np.array(numbers, np.float32), (split.mesh.size, 1)), split.slabs)
    return np.asarray(_largest(split, table)).tolist()


@functools.partial(jax.jit, static_argnums=0)
def _largest(split: Split, table: jax.Array) -> jax.Array:
    return split.map(lambda row: lax.pmax(row[0], split.mesh.axis_names), split.slabs, P())(table)


class DeviceSlab(Slabs):
    """One device's part of a run, for use inside `Split.map`."""

    def __init__(self, job: Job, layout: Layout, point: PyTree, differentiable: bool, split: Split) -> None:
        super().__init__(job, layout, point, differentiable)
        self.split = split

    def make(self, origin: Origin, first: jax.Array) -> Block:
        return super().make(dataclasses.replace(origin, first=first) if self.split.is_even else origin, first)

    def stack(self, summaries: list[tuple]) -> tuple:
        return lax.all_gather(summaries[0], self.split.mesh.axis_names, axis=1)

    def join(self, slabs: list[Block], count: jax.Array) -> Particle:
        own = jax.tree.map(lambda leaf: leaf[: self.share], super().join(slabs, count))
        if self.split.is_even:
            return own
        everyone = lax.all_gather(own, self.split.mesh.axis_names, tiled=True)
        return jax.tree.map(lambda leaf: leaf[: self.layout.particles], everyone)
