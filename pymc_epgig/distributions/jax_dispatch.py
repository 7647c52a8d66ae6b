"""Our ops under JAX: callbacks into the compiled kernels, with the same derivatives."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.link.jax.dispatch.random import jax_sample_fn

from pymc_epgig.distributions.kernel_op import KernelOp
from pymc_epgig.distributions.ops import GIGExponent
from pymc_epgig.distributions.random_variables import LawRV


def _callback(op: KernelOp, *inputs: Any) -> Any:
    # One array goes each way, because a callback's cost is mostly a fixed price per array.
    stacked = jnp.stack(jnp.broadcast_arrays(*inputs))
    shape, dtype = (op.nout, *stacked.shape[1:]), stacked.dtype

    def evaluate(values: Any) -> Any:
        return np.array(op.on_arrays(*np.asarray(values)), dtype=dtype).reshape(shape)

    result = jax.ShapeDtypeStruct(shape, dtype)
    outputs = jax.pure_callback(evaluate, result, stacked, vmap_method="sequential")
    return tuple(outputs) if op.nout > 1 else outputs[0]


@cache
def _differentiable(op: KernelOp) -> Callable[..., Any]:
    @jax.custom_jvp
    def function(*inputs: Any) -> Any:
        return op.on_arrays(*inputs) if isinstance(op, GIGExponent) else _callback(op, *inputs)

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
    return function


def _call(op: KernelOp, *inputs: Any) -> Any:
    return _differentiable(op)(*(jnp.asarray(value, dtype=float) for value in inputs))


@jax_funcify.register(KernelOp)
def _jax_kernel(op: KernelOp, **kwargs: Any) -> Callable[..., Any]:
    return partial(_call, op)


@jax_sample_fn.register(LawRV)
def _jax_draw(op: LawRV, node: Any) -> Callable[..., Any]:
    def sample(key: Any, size: Any, dtype: str, *parameters: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, parameters)) if size is None else tuple(size)

        def draw(seed: Any, *values: Any) -> Any:
            rng = np.random.default_rng(np.asarray(seed))
            return np.asarray(op.rng_fn(rng, *map(np.asarray, values), shape), dtype=dtype)

        seed, result = jax.random.bits(key, (4,)), jax.ShapeDtypeStruct(shape, dtype)
        return jax.pure_callback(draw, result, seed, *parameters, vmap_method="sequential")

    return sample
