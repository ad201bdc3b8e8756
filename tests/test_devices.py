import contextlib
import functools
import io
import re
import shutil
import signal
import socket
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdiff as jd
from jaxdiff.ensemble import crews, drivers, mesh, plan
from jaxdiff.ensemble.checkpoint.saver import Saver
from jaxdiff.ensemble.job import Origin
from tests.oracles import assert_same, bowl
from tests.processes import Process, in_process

STEPPER = jd.langevin(bowl, 0.1, 1, guard=False)
OBSERVE = {
    "moments": jd.observe.moments(),
    "paths": jd.observe.paths(60),  # more than one device holds
    "passage": jd.observe.first_passage(lambda x: x < -1),
}
UNEVEN, EVEN = np.linspace(-1, 1, 101), np.linspace(-1, 1, 100)
COLLECTIVE = re.compile(r"all[-_](gather|reduce|to)|collective[-_]|reduce[-_]scatter")


def run(x0, steps=600, **options):
    return jd.simulate(STEPPER, x0, steps, seed=3, observe=OBSERVE, every=250, **options)


def spread(temperature, **options):
    stepper = jd.langevin(lambda x: x**2 / 2, 0.1, temperature, guard=False)
    return jd.simulate(stepper, jax.random.normal, 20, particles=3, observe=jd.observe.moments(), **options)


def on_four_devices(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    square = jax.make_mesh((2, 2), ("rows", "columns"))
    found = {1: run(UNEVEN, mesh=Mesh(jax.devices()[:1], "x"))}  # the hosts have a mesh of two
    run(UNEVEN, 300, mesh=square, checkpoint=folder / "relay")
    found[4] = run(UNEVEN, mesh=square, checkpoint=shutil.copytree(folder / "relay", folder / "four"))

    # The mesh is taken from x0, and each device keeps its own particles.
    talkers = set()
    with jax.set_mesh(square), noting_collectives(talkers):
        found["even"] = run(jax.device_put(EVEN, NamedSharding(square, P(("rows", "columns")))))
    assert [shard.data.shape for shard in found["even"].positions.addressable_shards] == [(25,)] * 4
    assert talkers == {"_combine"}
    with jax.set_mesh(square):
        centre = jnp.ones(())
        with pytest.raises(TypeError, match=r"the potential closes over.*args="):
            jd.simulate(jd.langevin(lambda x: (x - centre) ** 2, 0.1, 1), EVEN, 1)

    slope = jax.jit(jax.grad(lambda temperature: spread(temperature, mesh=square).observed.variance[0]))
    found["slope"] = slope(1.0)

    with jax.set_mesh(square):  # traced, it is one loop that the entered mesh does not split
        found["sweep"] = jax.vmap(spread)(jnp.array([0.25, 2.25])).observed.variance[:, 0]

    def bare_steps(x):
        return jax.vmap(lambda x: STEPPER.step(jax.random.key(0), STEPPER.init(x)).position)(x)

    rows = P(("rows", "columns"))
    for on_mesh in (bare_steps, jax.shard_map(bare_steps, mesh=square, in_specs=rows, out_specs=rows)):
        assert_same(jax.jit(on_mesh)(jax.device_put(EVEN, NamedSharding(square, rows))), bare_steps(EVEN))

    accelerator = mock.Mock(platform="gpu")
    assert mesh.choose_mesh(None, None, Origin(0.0, "point", 100), accelerator, True).size == 4
    assert mesh.choose_mesh(None, None, Origin(0.0, "point", 100), jax.devices()[0], True) is None
    pinned = Origin(jax.device_put(0.0, jax.devices()[1]), "point", 100)
    assert mesh.choose_mesh(None, None, pinned, accelerator, True) is None
    with mock.patch.object(plan, "memory_of", return_value=1e3), pytest.raises(ValueError, match="multiple of 4"):
        run(UNEVEN, mesh=square)
    return {name: jax.device_get(value) for name, value in found.items()}


@contextlib.contextmanager
def noting_collectives(names):
    def noted(name, jitted, *args):
        if COLLECTIVE.search(jitted.lower(*args).compile().as_text()):
            names.add(name)
        return jitted(*args)

    call, jitted = crews._call_on_mesh, crews._jitted
    with mock.patch.multiple(
        crews,
        _call_on_mesh=lambda function, *args: noted(function.__name__, call, function, *args),
        _jitted=lambda *args: functools.partial(noted, "advance", jitted(*args)),
    ):
        yield


def on_a_host(port, host, folder):
    """The recipe in the docs, kept to the loopback address, and then more runs on its mesh."""
    from jax._src.lib import _jax

    address = f"127.0.0.1:{port}"
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize = functools.partial(
        jax.distributed.initialize, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    page = (Path(__file__).parent.parent / "docs/devices.md").read_text(encoding="utf-8")
    recipe, sys.argv = {}, ["anneal.py", address, "2", str(host), "1000"]
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(re.search(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], recipe)
    options = {"mesh": recipe["mesh"], "checkpoint": folder / "annealing"}
    again = jd.simulate(recipe["stepper"], 1.0, 2000, particles=1000, observe=recipe["share"], **options)
    own, restored = (np.array(one.positions.addressable_data(0)) for one in (recipe["run"], again))
    assert own.shape == (500,)
    np.testing.assert_array_equal(restored, own)

    # Only one of the hosts is interrupted, and both stop.
    drivers._FIRST_ROUND_WORK, after_round = 0, Saver.after_round
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupting(saver, *args, **options):
        if host == 1:
            saver.signals.hold()
            signal.raise_signal(signal.SIGINT)
        after_round(saver, *args, **options)

    options["checkpoint"] = folder / "relay"
    with mock.patch.object(Saver, "after_round", interrupting), pytest.raises(KeyboardInterrupt):
        run(UNEVEN, **options)
    with pytest.raises(ValueError, match="x0 differs"):
        run(UNEVEN + 1, **options)
    with pytest.raises(ValueError, match="devices of each"):
        run(UNEVEN, checkpoint=folder / "alone")
    found = printed.getvalue(), jax.device_get(run(UNEVEN, **options))
    jax.distributed.shutdown()
    return found


def test_devices_and_hosts_agree_and_take_over_each_others_checkpoints(tmp_path):
    found = in_process(on_four_devices, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Process(on_a_host, port, 0, tmp_path) as first, Process(on_a_host, port, 1, tmp_path) as second:
        (printed, on_first), (silence, on_second) = first.result(), second.result()

    alone = run(UNEVEN, checkpoint=tmp_path / "alone")
    for other in (found[1], found[4], on_first, on_second, run(UNEVEN, checkpoint=tmp_path / "relay")):
        assert_same(other, alone)
    assert_same(found["even"], run(EVEN))
    assert float(printed.split()[-1]) > 0.95
    assert silence == ""

    # Positions are a x0 + √T noise, so the variance is a quadratic in √T.
    variances = [spread(temperature).observed.variance[0] for temperature in (0.25, 2.25)]
    assert_same(found["sweep"], np.array(variances))
    assert found["slope"] == pytest.approx((variances[1] - variances[0]) / 2, rel=1e-4)


@pytest.mark.parametrize("wrong", [2, "all", jnp.zeros])
def test_a_mesh_must_be_one(wrong):
    with pytest.raises(TypeError, match="mesh must be"):
        run(EVEN, mesh=wrong)
