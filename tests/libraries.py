"""Potentials of two coordinates that use other libraries, or the less usual parts of JAX.

Each is lowest at about BOTTOM.
"""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optimistix as optx
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from numpyro.infer.util import potential_energy

BOTTOM = np.array([0.7, 0.4])
BOUNDS = [(0.1, 2.0)] * 2


def decay(t, y, rates):
    return -rates * y


def solved(adjoint):
    def potential(x):
        control = diffrax.PIDController(1e-5, 1e-5)
        term, start = diffrax.ODETerm(decay), jnp.ones_like(x)
        end = diffrax.diffeqsolve(
            term, diffrax.Heun(), 0, 1, 0.1, start, x, stepsize_controller=control, adjoint=adjoint
        )
        return jnp.sum((end.ys[0] - np.exp(-BOTTOM)) ** 2)

    return potential


def cubic(y, x):
    return y**3 + y - x


ROOTS = np.array([np.real(next(r for r in np.roots([1, 0, 1, -x]) if r.imag == 0)) for x in BOTTOM])


def root_found(x):
    return jnp.sum((optx.root_find(cubic, optx.Newton(1e-5, 1e-5), jnp.zeros_like(x), x).value - ROOTS) ** 2)


def checked(x):
    return jnp.sum((eqx.error_if(x, x < -1, "x is too low") - BOTTOM) ** 2)


class Bowl(eqx.Module):
    centre: jax.Array
    shape: callable

    def __call__(self, x):
        return jnp.sum(self.shape(x - self.centre))


def model(data):
    with numpyro.plate("groups", 2):
        mean = numpyro.sample("mean", dist.Normal(BOTTOM, 1.0))
        numpyro.sample("data", dist.StudentT(4.0, mean, 1.0), obs=data)


def posterior(x):
    return potential_energy(model, (BOTTOM,), {}, {"mean": x})


@jax.custom_jvp
def numpy_cosh(x):
    return jax.pure_callback(np.cosh, x, x, vmap_method="expand_dims")


numpy_cosh.defjvps(lambda tangent, _, x: tangent * jax.pure_callback(np.sinh, x, x, vmap_method="expand_dims"))


def newton(function, y):
    """It never ends on NaN."""
    return lax.while_loop(lambda y: ~(abs(function(y)) < 1e-5), lambda y: y - function(y) / jax.grad(function)(y), y)


def implicit_root(x):
    return lax.custom_root(lambda y: cubic(y, x), jnp.zeros_like(x), newton, lambda line, y: y / line(1.0))


def accumulated(x):
    total = jax.new_ref(jnp.zeros((), x.dtype))
    for i in range(2):
        total[...] += (x[i] - BOTTOM[i]) ** 2
    return total[...]


def with_keys(x):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), (x[0] > 100).astype(np.uint32)), 3)
    return jnp.sum((x - BOTTOM) ** 2) * (
        1 + jax.vmap(lambda key: jax.random.uniform(key, (), np.float32))(keys[::-1])[1]
    )


def applied(x):
    weights = lax.stop_gradient(1 + 0 * x).at[1].apply(jnp.exp)
    return jnp.sum(weights * (x - BOTTOM) ** 2)


_tripled_p = Primitive("sin")
_tripled_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_tripled_p, mlir.lower_fun(lambda x: 3 * x, multiple_results=False))
ad.deflinear(_tripled_p, lambda cotangent: [3 * cotangent])
batching.defvectorized(_tripled_p)
tripled = _tripled_p.bind

POTENTIALS = {
    "diffrax": solved(diffrax.RecursiveCheckpointAdjoint()),
    "diffrax, forward mode": solved(diffrax.ForwardMode()),
    "optimistix": root_found,
    "error_if": checked,
    "equinox module": Bowl(jnp.asarray(BOTTOM), jnp.cosh),
    "numpyro": posterior,
    "callback": lambda x: jnp.sum(numpy_cosh(x - BOTTOM)),
    "while": lambda x: sum((newton(lambda y, i=i: cubic(y, x[i]), x[i]) - ROOTS[i]) ** 2 for i in range(2)),
    "custom_root": lambda x: jnp.sum((jax.vmap(implicit_root)(x) - ROOTS) ** 2),
    "mutable array": accumulated,
    "keys": with_keys,
    "apply": applied,
}
FORWARD_ONLY = ("diffrax, forward mode", "while")
