"""The base of the PyTensor ops that wrap a compiled kernel, and its link to numba."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor import config
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Constant
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.scalar import ScalarOp, add, constant
from pytensor.tensor.elemwise import Elemwise

from pymc_epgig._runtime.jit import source_digest

#: ``call(op, *arguments)`` applies an op to the values of the backend at hand.
type Call = Callable[..., Any]
type Jacobian = Sequence[Sequence[Any]]


class KernelOp(ScalarOp):
    """A float64 function, given as a scalar kernel, its form for arrays, and its derivatives."""

    kernel: Callable[..., Any]
    on_arrays: Callable[..., Any]

    @property
    def nfunc_spec(self) -> tuple[str, int, int]:
        """Where PyTensor's Python backend finds the function for whole arrays."""
        return f"{self.on_arrays.__module__}.{self.on_arrays.__name__}", self.nin, self.nout

    def resolve_dtypes(self, input_dtypes: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Declare that everything is float64."""
        return ("float64",) * self.nin, ("float64",) * self.nout

    def impl(self, *inputs: float) -> Any:
        """Evaluate the kernel."""
        return self.kernel(*map(float, inputs))

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return the derivative of each output (a row) in each input, or None if it is unknown.

        It may use only arithmetic and ``call``, so that it serves both PyTensor and JAX.
        """
        return [[None] * self.nin] * self.nout

    def pullback(self, inputs: Any, outputs: Any, output_gradients: Any) -> list[Any]:
        """Apply the chain rule to :meth:`jacobian`."""
        jacobian = self.jacobian(_call_on_scalars, inputs, outputs)
        rows = [
            (gradient, row)
            for gradient, row in zip(output_gradients, jacobian, strict=True)
            if not isinstance(gradient.type, DisconnectedType)
        ]
        return [
            grad_not_implemented(self, i, value)
            if any(row[i] is None for _, row in rows)
            else add(*(gradient * row[i] for gradient, row in rows))
            for i, value in enumerate(inputs)
        ]

    def on_tensors(self, *inputs: Any) -> Any:
        """Apply the op to each element of tensors of any real dtype."""
        tensors = [as_float(value, "float64") for value in inputs]
        wide = any(getattr(value, "dtype", None) == "float64" for value in inputs)
        outputs = Elemwise(self)(*tensors, return_list=True)
        outputs = [output if wide else output.astype(config.floatX) for output in outputs]
        return outputs if self.nout > 1 else outputs[0]


def as_float(value: Any, dtype: str = "floatX") -> pt.TensorVariable:
    """Return a float tensor. PyTensor would store 3 as int8, and make 1/3 from it as float32."""
    tensor = pt.as_tensor(value)
    cast = pt.cast(tensor, dtype)
    # A constant stays one, so that a printed model shows its value.
    return pt.constant(tensor.data.astype(cast.dtype)) if isinstance(tensor, Constant) else cast


def _call_on_scalars(op: KernelOp, *inputs: Any) -> Any:
    return op(*(constant(x, dtype="float64") if isinstance(x, float) else x for x in inputs))


@register_funcify_and_cache_key(KernelOp)
def _numba_kernel(op: KernelOp, node: Any, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    return op.kernel, f"{type(op).__name__}_{source_digest(op.kernel.__module__)}"
