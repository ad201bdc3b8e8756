"""What a run will take, worked out from shapes before anything is allocated."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr.frozen import shapes_of
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._trees import PyTree, Sealed, flatten_exactly, nbytes
from jaxdiff.ensemble.foreign import kernel_of
from jaxdiff.ensemble.host import memory_of
from jaxdiff.ensemble.job import Job, Origin, Particle, start_particle
from jaxdiff.ensemble.layout import Layout, choose_layout
from jaxdiff.ensemble.mesh import DeviceSlab, Split
from jaxdiff.ensemble.records import Spacing
from jaxdiff.ensemble.slab import Slabs


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    layout: Layout
    point: tuple
    """The structure and the leaf shapes of one position."""
    particle_bytes: int
    summary_bytes: int
    """For one slab and one record."""
    record_bytes: int
    split: Split | None

    def slabs(self, job: Job, differentiable: bool = False) -> Slabs:
        (structure, _), leaves = self.point
        arguments = (job, self.layout, structure.unflatten(leaves), differentiable)
        return DeviceSlab(*arguments, self.split) if self.split else Slabs(*arguments)

    def check_fits(self, records: int, device: Any) -> None:
        layout, split = self.layout, self.split
        moving = split.share if split else layout.particles
        resting = moving if split and split.is_even else layout.particles
        # Particles are held at the start, in slabs and at the end, and the loop needs some arrays for a block.
        ensemble = (moving + 2 * resting) * self.particle_bytes + 4 * layout.lanes * layout.widest
        if split and layout.on_cpu:
            ensemble *= min(split.mesh.size, jax.local_device_count("cpu"))  # they share one memory
        recorded = 2 * records * (self.record_bytes + 24)
        if ensemble + recorded > (available := memory_of(device)):
            even = f"a multiple of {split.mesh.size} particles, " if split and not split.is_even else ""
            raise ValueError(
                f"this run needs about {(ensemble + recorded) / 1e9:,.1f} GB, but the {device.platform} has "
                f"{available / 1e9:,.1f} GB: {ensemble / 1e9:,.1f} GB for {layout.particles:,} particles and "
                f"{recorded / 1e9:,.1f} GB for {records:,} records. "
                f"Use {even}fewer particles or paths, or raise `every`."
            )


def lay_out(job: Job, origin: Origin, spacing: Spacing, threads: int, on_cpu: bool, split: Split | None) -> Layout:
    """Only the shapes matter. It is jitted so that JAX remembers the answer by them, as it does the plan."""
    return _lay_out.eval_shape(*_sealed(job, origin, split), spacing, threads, on_cpu, split)


def make_plan(job: Job, origin: Origin, layout: Layout, split: Split | None) -> Plan:
    return _make_plan.eval_shape(*_sealed(job, origin, split), layout, split)


def _sealed(job: Job, origin: Origin, split: Split | None) -> tuple:
    both = Sealed(job), Sealed(origin)
    return shapes_of(both) if split else both


@functools.partial(bounded_jit, static_argnums=(2, 3, 4, 5))
def _lay_out(job: Sealed, origin: Sealed, spacing: Spacing, threads: int, on_cpu: bool, split: Split | None) -> Layout:
    zero, particles = jnp.int32(0), origin.content.particles
    particle = start_particle(job.content, origin.content, zero)
    kernel = kernel_of(job.content.stepper, _point_of(particle))
    coefficients = kernel.coefficients(zero)

    def step(state: Any, noise: dict[str, jax.Array]) -> Any:
        return kernel.advance(kernel.read(kernel.pack(state)), noise, coefficients, zero)

    traced = jax.make_jaxpr(step)(particle.state, {name: draw.shape for name, draw in kernel.draws.items()})
    if not split:
        return choose_layout(kernel, traced, particles, spacing, threads, on_cpu)
    layout = choose_layout(kernel, traced, split.share, spacing, 1, on_cpu)
    return dataclasses.replace(layout, particles=particles, slabs=split.mesh.size, on_mesh=True)


@functools.partial(bounded_jit, static_argnums=(2, 3))
def _make_plan(sealed_job: Sealed, sealed_origin: Sealed, layout: Layout, split: Split | None) -> Plan:
    job, origin = sealed_job.content, sealed_origin.content
    particle = start_particle(job, origin, jnp.int32(0))
    slabs = Slabs(job, layout, point := _point_of(particle))
    summaries, records = jax.eval_shape(lambda: slabs.first_record(origin)) if job.observables else ((), ())
    leaves, structure = flatten_exactly(point)
    return Plan(layout, (structure, tuple(leaves)), nbytes(particle), nbytes(summaries), nbytes(records), split)


def _point_of(particle: Particle) -> PyTree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), particle.state.position)
