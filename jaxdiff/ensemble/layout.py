"""How an ensemble is cut up. It goes by shapes and the jaxpr alone, and changes no path beyond round-off.

Particles form blocks, which fit the cache; blocks form slabs, one or more for each thread. Steps form batches, whose
noise is drawn at once; batches form legs, which a block takes before the next block has its turn.
"""

import dataclasses
import math
import os
from typing import Any

import jax

from jaxdiff._jaxpr.inspection import footprint, is_pure, multiplies_matrices
from jaxdiff.ensemble.records import Spacing
from jaxdiff.steppers.protocol import Kernel

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA would use half of AVX-512; other CPUs ignore it
_BLOCK_BYTES = 16384  # of the widest array in a step
_MIN_LANES, _MATRIX_LANES, _MAX_LANES = 128, 256, 2048  # matrix products have a large fixed cost
_WIDEST_BLOCK_BYTES = 2**23  # beyond this, particles go one at a time
_BATCH_NUMBERS, _BATCH_HASHES = 4096, 2**15  # the aim, and the most that stay in the cache
_MIN_BATCH = 4  # with only one pair of steps, XLA sees through the packing of the noise and hashes twice
_LEG_WORK = 2**22  # for one block: enough to hide the cost of starting a leg
_SLAB_LEG_WORK = 2**34  # for one slab: little enough for Ctrl-C to be prompt
_THREAD_WORK = 2**16  # less than this in each step is not worth a thread
_SLABS_PER_CORE = 4
_SLAB_BYTES = 2**20
_SHORT_LEG, _MOST_RECORDS = 16, 64  # records closer than the first share a leg
_TRAIL_BYTES, _LARGEST_TRAIL_BYTES = 2**22, 2**28  # for one slab: the aim, and the most for a trail of one batch

_REGISTER_WORK = 2500  # about 16 coordinates: beyond them, a kernel would have more operands than XLA allows
_GPU_BLOCK_BYTES, _GPU_LANES = 2**27, 2**22  # enough to fill a GPU, and to bound the loop's memory
_GPU_LEG = 256  # enough to hide the passes over a block at the start and the end of a leg
_REGISTER_LEG_WORK, _STREAMING_LEG_WORK = 2**44, 2**40  # for the ensemble: little enough for Ctrl-C to be prompt


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    particles: int
    slabs: int
    blocks: int
    """In each slab."""
    lanes: int
    """Particles in each block."""
    batch: int
    leg: int
    work: int
    """Rough count of operations for one particle and step."""
    widest: int
    """Bytes of the largest array for one particle and step."""
    on_cpu: bool
    records: int = 1
    """In each leg, at equal gaps. If there are several, a block leaves a trail of snapshots."""
    in_registers: bool = False
    """Whether a GPU takes a particle apart into scalars."""
    on_mesh: bool = False

    @property
    def share(self) -> int:
        """The particles that a slab has room for. On a mesh that leaves out the padding of its blocks."""
        return -(-self.particles // self.slabs) if self.on_mesh else self.slab_size

    @property
    def has_trail(self) -> bool:
        return self.records > 1

    @property
    def every(self) -> int:
        return self.leg // self.records

    @property
    def slab_size(self) -> int:
        return self.blocks * self.lanes

    @property
    def compiler_options(self) -> dict[str, Any]:
        """For the outermost `jit` around the loop."""
        if not self.on_cpu:
            # Whole loops become CUDA graphs, so that a small ensemble does not wait for the host at each kernel.
            captured = "FUSION,CUBLAS,CUBLASLT,CONDITIONAL,WHILE"
            return {"xla_gpu_enable_command_buffer": captured, "xla_gpu_graph_min_graph_size": 1}
        options: dict[str, Any] = dict(WIDE_VECTORS)
        if self.slabs > 1:
            # Each of our threads has a core to itself, so XLA would gain nothing by splitting their kernels.
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        if self.lanes < 64:
            options["xla_backend_optimization_level"] = 2  # level 3 unrolls narrow blocks into slower code
        return options


def cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_layout(kernel: Kernel, step: Any, particles: int, spacing: Spacing, threads: int, on_cpu: bool) -> Layout:
    """The layout for a kernel whose one step has the given jaxpr."""
    numbers = sum(draw.size for draw in kernel.draws.values())
    work, widest = footprint(step)
    work += 30 * numbers
    span = max((draw.source.span for draw in kernel.draws.values()), default=1)
    if not on_cpu:
        return _gpu_layout(particles, numbers, max(span, 8), spacing.gap, work, widest, is_pure(step))

    multiplies = multiplies_matrices(step)
    hashes = sum(draw.size * span // draw.source.span for draw in kernel.draws.values())  # in the shortest batch
    fitting = min(_BLOCK_BYTES // widest, _BATCH_HASHES // max(hashes, 1))
    lanes = min(max(fitting, _MATRIX_LANES if multiplies else _MIN_LANES), _MAX_LANES)
    slabs = max(1, min(threads, particles * work // _THREAD_WORK, particles))
    if slabs > 1:
        slabs *= min(_SLABS_PER_CORE, math.ceil(particles * widest / (slabs * _SLAB_BYTES)))
    share = math.ceil(particles / slabs)
    if share == 1 or (share < 8 and numbers >= 32) or 8 * widest > _WIDEST_BLOCK_BYTES:
        blocks, lanes = share, 1
    else:
        blocks = math.ceil(share / min(lanes, _WIDEST_BLOCK_BYTES // widest))
        lanes = math.ceil(share / blocks)
        lanes = _round_up(lanes, 32 if lanes > 48 else 8)  # XLA is several times slower on a ragged last axis
        blocks = math.ceil(share / lanes)
    slabs = math.ceil(particles / (blocks * lanes))

    leg = min(max(_LEG_WORK // (lanes * work), 64), 1024, max(_SLAB_LEG_WORK // (blocks * lanes * work), 2))
    records = _records_per_leg(leg, spacing, blocks * lanes * widest)
    leg = records * spacing.gap if records > 1 else _even_part(spacing.gap, leg)
    batch = _round_up(max(min(_BATCH_NUMBERS // (lanes * max(numbers, 1)), leg // 4), _MIN_BATCH), span)
    return Layout(particles, slabs, blocks, lanes, batch, leg, work, widest, on_cpu, records)


def _records_per_leg(leg: int, spacing: Spacing, slab_bytes: int) -> int:
    if spacing.gap >= _SHORT_LEG:
        return 1
    fitting = max(_TRAIL_BYTES // slab_bytes, min(_LARGEST_TRAIL_BYTES // slab_bytes, _MIN_BATCH))
    return max(min(leg // spacing.gap, fitting, spacing.most_grouped, _MOST_RECORDS), 1)


def _even_part(gap: int, longest: int) -> int:
    """A leg that splits the gap evenly, since under a derivative a short leg costs as much as a whole one."""
    return math.ceil(gap / math.ceil(gap / longest))


def _gpu_layout(particles: int, numbers: int, batch: int, gap: int, work: int, widest: int, is_pure: bool) -> Layout:
    in_registers = is_pure and work <= _REGISTER_WORK
    blocks = math.ceil(particles / min(max(_GPU_BLOCK_BYTES // widest, 1), _GPU_LANES))
    lanes = math.ceil(particles / blocks)
    if in_registers and numbers > 1:
        lanes |= 1  # given a multiple of four, XLA gives each thread four particles, and runs out of registers
    elif lanes > 32:
        lanes = _round_up(lanes, 32)
    leg_work = _REGISTER_LEG_WORK if in_registers else _STREAMING_LEG_WORK
    leg = min(_GPU_LEG, max(leg_work // (particles * work), 2), gap)
    return Layout(particles, 1, math.ceil(particles / lanes), lanes, batch, leg, work, widest, False, 1, in_registers)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
