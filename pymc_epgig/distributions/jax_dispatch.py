"""Our ops under JAX: formulas run in it, and kernels are called back with the same derivatives."""

import math
from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from pytensor.graph import Constant
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.link.jax.dispatch.random import jax_sample_fn

from pymc_epgig.distributions.formula_op import FormulaOp
from pymc_epgig.distributions.kernel_op import KernelOp
from pymc_epgig.distributions.ops import GIGExponent, TiltedNormalizer
from pymc_epgig.distributions.random_variables import CanonicalRV
from pymc_epgig.special.bessel import bessel_polynomials


def _callback(op: KernelOp, *inputs: Any) -> Any:
    # One array goes each way, because a callback's cost is mostly a fixed price per array.
    stacked = jnp.stack(jnp.broadcast_arrays(*inputs))
    shape, dtype = (op.nout, *stacked.shape[1:]), stacked.dtype

    def evaluate(values: Any) -> Any:
        return np.array(op.on_arrays(*np.asarray(values)), dtype=dtype).reshape(shape)

    result = jax.ShapeDtypeStruct(shape, dtype)
    outputs = jax.pure_callback(evaluate, result, stacked, vmap_method="sequential")
    return tuple(outputs) if op.nout > 1 else outputs[0]


def _half_integer_normalizer(gamma: float, orders: Any, beta: Any, alpha: Any, t: Any) -> Any:
    """Evaluate :class:`TiltedNormalizer` in JAX itself, since a callback costs 0.3 ms."""
    nu, total = abs(gamma), beta + t
    other, rate = (total, alpha) if gamma > 0 else (alpha, total)
    x, base = jnp.sqrt(alpha) * jnp.sqrt(total), jnp.sqrt(alpha) * jnp.sqrt(beta)
    below, at, above = (unwrap(bessel_polynomials)(nu + step, x)[1] for step in (-1, 0, 1))
    growth = jnp.where(x > 0, alpha * t / (x + base), 0.0)
    value = jnp.log(math.sqrt(2 * math.pi) * at) - nu * jnp.log(rate) - growth
    lower = rate * below / at if nu > 1 else jnp.sqrt(rate / other)
    moments = lower, above / (at * rate)
    value = jnp.where(total == jnp.inf, -jnp.inf, value)
    return tuple(
        jnp.broadcast_arrays(value, *(moments if gamma > 0 else moments[::-1]), orders)[:3]
    )


def _differentiable(op: KernelOp, evaluate: Callable[..., Any]) -> Callable[..., Any]:
    function = jax.custom_jvp(lambda *inputs: evaluate(*inputs))

    def push_forward(inputs: Any, tangents: Any) -> tuple[Any, Any]:
        result = function(*inputs)
        # Constant inputs are skipped: their slopes may be costly or, at a limit, infinite.
        active = [i for i, tangent in enumerate(tangents) if type(tangent) is not SymbolicZero]
        changes = []
        for row in op.jacobian(_call, inputs, result if op.nout > 1 else [result]):
            if any(row[i] is None for i in active):
                raise NotImplementedError(f"{op} has no derivative.")
            changes.append(sum(row[i] * tangents[i] for i in active))
        return result, tuple(changes) if op.nout > 1 else changes[0]

    function.defjvp(push_forward, symbolic_zeros=True)
    return lambda *inputs: function(*(jnp.asarray(value, dtype=float) for value in inputs))


def _call(op: KernelOp, *inputs: Any) -> Any:
    evaluate = op.on_arrays if isinstance(op, GIGExponent) else partial(_callback, op)
    return _differentiable(op, evaluate)(*inputs)


@jax_funcify.register(KernelOp)
def _jax_kernel(op: KernelOp, node: Any, **kwargs: Any) -> Callable[..., Any]:
    if isinstance(op, TiltedNormalizer) and isinstance(node.inputs[0], Constant):
        orders = np.unique(node.inputs[0].data)
        if orders.size == 1 and abs(orders[0]) < 8 and orders[0] % 1 == 0.5:
            return _differentiable(op, partial(_half_integer_normalizer, orders.item()))
    return partial(_call, op)


@jax_funcify.register(FormulaOp)
def _jax_formula(op: FormulaOp, **kwargs: Any) -> Callable[..., Any]:
    return op.formula(jnp)


@jax_sample_fn.register(CanonicalRV)
def _jax_draw(op: CanonicalRV, node: Any) -> Callable[..., Any]:
    def sample(key: Any, size: Any, dtype: str, *parameters: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, parameters)) if size is None else tuple(size)

        def draw(seed: Any, *values: Any) -> Any:
            rng = np.random.default_rng(np.asarray(seed))
            return np.asarray(op.rng_fn(rng, *map(np.asarray, values), shape), dtype=dtype)

        seed, result = jax.random.bits(key, (4,)), jax.ShapeDtypeStruct(shape, dtype)
        return jax.pure_callback(draw, result, seed, *parameters, vmap_method="sequential")

    return sample
