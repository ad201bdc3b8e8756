"""Time `simulate` and its peers on the CPU and the GPU, from 100 particles up: python -m benchmarks.devices

Writes a table, a plot and a JSON file. Each measurement has a process of its own, so its peak memory is its own too.
"""

import argparse
import json
import multiprocessing
import os
import platform
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxdiff as jd
from benchmarks import peers, stepping
from benchmarks.cases import Case
from benchmarks.timing import check_same_law
from jaxdiff.cli import loading, outputs, values
from jaxdiff.ensemble.host import memory_of
from jaxdiff.ensemble.layout import cpu_cores

_FEWEST_STEPS, _PILOT_STEPS, _MOST_STEPS = 32, 1000, 50_000
_AIMED_SECONDS, _LONGEST_SECONDS = 0.3, 60  # for one call of jaxdiff, and of any contender


class Device(NamedTuple):
    platform: str
    name: str
    memory: float


class Row(NamedTuple):
    device: str
    contender: str
    particles: int
    steps: int
    seconds: float
    compile_seconds: float
    peak_bytes: int
    """Of the whole process on a CPU, and of JAX's arrays on a GPU."""

    @property
    def rate(self) -> float:
        return self.particles * self.steps / self.seconds


def in_new_process(backend: str | None, function: Callable, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_backend, (backend,)) as pool:
        return pool.submit(function, *arguments).result()


def use_backend(backend: str | None) -> None:
    if backend == "cpu":
        jax.config.update("jax_platforms", "cpu")
    # The peers use one device, so jaxdiff gets one too.
    jax.config.update("jax_default_device", jax.devices()[0])


def default_device() -> Device:
    device = jax.devices()[0]
    name = f"CPU, {cpu_cores()} cores" if device.platform == "cpu" else device.device_kind
    return Device(device.platform, name, memory_of(device))


def time_form(contender: str, index: int, case: Case) -> tuple[stepping.Timing, int, int]:
    """The timing and the peak memory of one of a contender's forms, and how many forms it has."""
    case = case._replace(potential=loading.load_potential(case.name))
    forms = list({**peers.PEERS, "jaxdiff": peers.jaxdiff}[contender](case))
    timing, device = stepping.measure(forms[index], case), jax.devices()[0]
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return timing, resident if device.platform == "cpu" else device.memory_stats()["peak_bytes_in_use"], len(forms)


def time_contender(device: Device, contender: str, case: Case) -> tuple[Row, np.ndarray]:
    """The fastest form, and its final energies."""
    trials = [in_new_process(device.platform, time_form, contender, 0, case)]
    trials += [in_new_process(device.platform, time_form, contender, index, case) for index in range(1, trials[0][2])]
    (seconds, compile_seconds, energies), peak, _ = min(trials, key=lambda trial: trial[0].seconds)
    return Row(device.name, contender, case.particles, case.steps, seconds, compile_seconds, peak), energies


def sweep(device: Device, contenders: list[str], case: Case, largest: float) -> Iterator[Row]:
    """Ever larger ensembles. A contender drops out before it would take minutes, or more memory than there is."""
    pilot = time_contender(device, "jaxdiff", case)[0]
    last = dict.fromkeys(contenders, pilot)

    def is_affordable(row: Row, case: Case) -> bool:
        growth = case.particles / row.particles
        fits = pilot.peak_bytes + growth * (row.peak_bytes - pilot.peak_bytes) < device.memory
        return fits and case.steps * step_seconds(device, row, case.particles) < _LONGEST_SECONDS

    while case.particles <= largest:
        steps = _AIMED_SECONDS / step_seconds(device, last["jaxdiff"], case.particles)
        case = case._replace(steps=int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS)))
        energies = {}
        for contender in [name for name in last if is_affordable(last[name], case)]:
            try:
                last[contender], energies[contender] = time_contender(device, contender, case)
            except (jax.errors.JaxRuntimeError, BrokenExecutor) as error:  # out of memory, as a rule
                print(f"{contender} failed at {case.particles:,} particles: {error}", file=sys.stderr)
                continue
            check_same_law(contender, next(iter(energies.values())), energies[contender])
            yield last[contender]
        if "jaxdiff" not in energies:
            return
        last = {name: last[name] for name in energies}
        case = case._replace(particles=10 * case.particles)


def step_seconds(device: Device, row: Row, particles: int) -> float:
    """A guess for a larger ensemble. Until a GPU is full, more particles take no more time."""
    is_idle = device.platform != "cpu" and particles <= 10**5
    return (row.particles if is_idle else particles) / row.rate


def table(rows: list[Row], contenders: list[str]) -> str:
    lines = [
        "Million particle-steps per second (peak memory in MB)\n",
        "| " + " | ".join(["device", "particles", "steps", *contenders, "× fastest peer"]) + " |",
        "|---|" + "--:|" * (len(contenders) + 3),
    ]
    for device, particles, steps in dict.fromkeys((row.device, row.particles, row.steps) for row in rows):
        found = {row.contender: row for row in rows if (row.device, row.particles) == (device, particles)}
        cells = {
            name: f"{float(f'{row.rate / 1e6:.3g}'):,g} ({row.peak_bytes / 1e6:,.0f})" for name, row in found.items()
        }
        rivals = [row.rate for name, row in found.items() if name != "jaxdiff"]
        ratio = f"{found['jaxdiff'].rate / max(rivals):.1f}" if rivals and "jaxdiff" in found else ""
        line = [device, f"{particles:,}", f"{steps:,}", *(cells.get(name, "") for name in contenders), ratio]
        lines.append("| " + " | ".join(line) + " |")
    return "\n".join(lines) + "\n"


def plot(rows: list[Row], contenders: list[str], title: str) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    speed, memory = figure.subplots(1, 2)
    for device, contender in dict.fromkeys((row.device, row.contender) for row in rows):
        own = [row for row in rows if (row.device, row.contender) == (device, contender)]
        style = {"color": f"C{contenders.index(contender)}", "marker": "o", "label": f"{contender} on {device}"}
        style["linestyle"] = "--" if device.startswith("CPU") else "-"
        speed.loglog([row.particles for row in own], [row.rate for row in own], **style)
        memory.loglog([row.particles for row in own], [row.peak_bytes / 1e6 for row in own], **style)
    speed.set(xlabel="particles", ylabel="particle-steps per second")
    memory.set(xlabel="particles", ylabel="peak memory, MB")
    memory.legend()
    figure.suptitle(title)
    return figure


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    add = parser.add_argument
    loading.add_arguments(parser)
    add(
        "--step-size", type=values.number, metavar="H", help="default 0.001, or a tenth of the built-in potential's own"
    )
    add("--temperature", type=values.number, default=1.0, metavar="T", help="default 1")
    add("--largest", type=values.count, default=1e8, metavar="N", help="the most particles; default 1e8")
    add("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS), help="default all")
    add("--cases", action="store_true", help="also time the potentials of benchmarks.stepping, on the GPU if present")
    add("--out", type=os.path.expanduser, default="devices", metavar="NAME", help="writes NAME.md, .png and .json")
    add("--overwrite", action="store_true", help="let them replace existing files")
    return parser


def first_case(options: argparse.Namespace) -> Case:
    """Without its potential, which each process loads by name."""
    potential, known, x0 = loading.load_with_start(options)
    step_size = (known.step_size / 10 if known else 1e-3) if options.step_size is None else options.step_size
    jd.langevin(potential, step_size, options.temperature)  # refuses bad numbers
    if options.cases and not options.peers:
        raise ValueError("--cases needs at least one of the --peers")
    if not options.largest >= 100:
        raise ValueError("--largest must be at least 100")
    return Case(options.potential, None, x0, 100, _PILOT_STEPS, step_size, options.temperature)


def main() -> None:
    options = parser().parse_args()
    # In this process alone, which would otherwise hold most of a GPU's memory.
    jax.config.update("jax_platforms", "cpu")
    files = {kind: Path(f"{options.out}.{kind}") for kind in ("json", "md", "png")}
    try:
        outputs.check_writable(*files.values(), overwrite=options.overwrite)
        case = first_case(options)
    except (OSError, TypeError, ValueError) as error:
        parser().error(str(error))
    contenders, rows = ["jaxdiff", *options.peers], []
    devices = list({d.platform: d for d in (in_new_process(b, default_device) for b in (None, "cpu"))}.values())
    report: dict[str, Any] = {
        "potential": case.name,
        "x0": case.start.tolist(),
        "step_size": case.step_size,
        "temperature": case.temperature,
        "jax": jax.__version__,
        "python": platform.python_version(),
    }

    def save() -> None:
        report["rows"] = [row._asdict() | {"particle_steps_per_second": row.rate} for row in rows]
        files["json"].write_text(json.dumps(report, indent=1))
        files["md"].write_text(table(rows, contenders), encoding="utf-8")
        plot(rows, contenders, f"Langevin steps on {Path(case.name).name}").savefig(files["png"])

    for device in devices:
        for row in sweep(device, contenders, case, options.largest):
            print(f"{row.device}: {row.contender}, {row.particles:,} particles: {row.rate:.3g}/s", file=sys.stderr)
            rows.append(row)
            save()  # so that Ctrl-C loses nothing
    print(table(rows, contenders), flush=True)
    if options.cases:
        report["cases"] = in_new_process(None, stepping.compare, {name: peers.PEERS[name] for name in options.peers})
        save()


if __name__ == "__main__":
    main()
