"""What a run will take, worked out from shapes before anything is allocated."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._indices import check_indices
from jaxdiff._trees import Sealed, flatten_exactly, nbytes
from jaxdiff.ensemble.foreign import kernel_of
from jaxdiff.ensemble.host import memory_of
from jaxdiff.ensemble.job import Job, start_particle
from jaxdiff.ensemble.layout import Layout, choose_layout
from jaxdiff.ensemble.mesh import DeviceSlab, Split
from jaxdiff.ensemble.records import Spacing
from jaxdiff.ensemble.slab import Slabs
from jaxdiff.observe import Watcher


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
    code: str = ""
    """A digest of the user's functions, where it matters that a change in them recompiles."""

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


@functools.partial(jax.jit, static_argnames=("spacing", "threads", "on_cpu", "split"))
def make_plan(
    sealed_job: Sealed, sealed_origin: Sealed, spacing: Spacing, threads: int, on_cpu: bool, split: Split | None
) -> Plan:
    """Jitted only so that JAX caches it by shapes; call it through `eval_shape`."""
    job, origin, zero = sealed_job.content, sealed_origin.content, jnp.int32(0)
    particle = start_particle(job, origin, zero)
    point = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), particle.state.position)
    kernel = kernel_of(job.stepper, point)
    noise = {name: draw.shape for name, draw in kernel.draws.items()}
    coefficients = kernel.coefficients(zero)

    def step(state: Any, noise: dict[str, jax.Array]) -> Any:
        return kernel.advance(kernel.read(kernel.pack(state)), noise, coefficients, zero)

    def observe(x: Any) -> list:
        pairs, time = zip(job.observables, particle.notes, strict=True), job.began.time
        return [o.watch(n, x, time) if isinstance(o, Watcher) else o.measure(x, job.stepper) for o, n in pairs]

    traced = jax.make_jaxpr(step)(particle.state, noise)
    check_indices("a function given to the stepper", traced)
    check_indices("an observable", jax.make_jaxpr(observe)(point))
    if split:
        layout = choose_layout(kernel, traced, split.share, spacing, 1, on_cpu)
        layout = dataclasses.replace(layout, particles=origin.particles, slabs=split.mesh.size)
    else:
        layout = choose_layout(kernel, traced, origin.particles, spacing, threads, on_cpu)
    slabs = Slabs(job, layout, point, share=split.share if split else None)

    summaries, records = jax.eval_shape(lambda: slabs.first_record(origin)) if job.observables else ((), ())
    leaves, structure = flatten_exactly(point)
    return Plan(slabs.layout, (structure, tuple(leaves)), nbytes(particle), nbytes(summaries), nbytes(records), split)
