"""An op for a formula of plain arithmetic, which every backend runs with its own operations.

PyTensor could differentiate such a formula itself, but its gradient shares few terms, and its loop
calls libm for one number at a time. That costs several times as much to run and to compile.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, pullback
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_epgig._runtime.jit import inner, kernel, source_digest
from pymc_epgig.special import elementary

type Formula = Callable[[Any, Any, Any], tuple[Any, ...]]


class FormulaOp(Op):
    """Two functions f and g of two variables a and b and a constant c, element by element.

    Parameters
    ----------
    make : callable
        ``make(xp, *options)`` returns the formula, written with the array module ``xp``. That takes
        a, b and c, and returns f, g, ∂f/∂a, ∂g/∂a, ∂f/∂b and ∂g/∂b.
    *options : int
    """

    __props__ = ("make", "options")
    gufunc_signature = "(n),(n),(n)->(n),(n),(n),(n),(n),(n)"

    def __init__(self, make: Callable[..., Formula], *options: int) -> None:
        self.make, self.options = make, options

    def formula(self, xp: Any) -> Formula:
        """Return the formula for an array module."""
        return self.make(xp, *self.options)

    def on_tensors(self, a: Any, b: Any, c: Any) -> tuple[TensorVariable, TensorVariable]:
        """Return f and g for tensors that broadcast."""
        inputs = pt.broadcast_arrays(*(pt.as_tensor(x).astype("float64") for x in (a, b, c)))
        f, g = self(*(x.ravel() for x in inputs), return_list=True)[:2]
        return f.reshape(inputs[0].shape), g.reshape(inputs[0].shape)

    def make_node(self, *vectors: TensorVariable) -> Apply:
        """Take three vectors of one length."""
        return Apply(self, vectors, [vectors[0].type() for _ in range(6)])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        """Give each output the inputs' length."""
        return [shapes[0]] * 6

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Declare that c has no gradient."""
        return [[True] * 6, [True] * 6, [False] * 6]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Evaluate the formula with NumPy."""
        with np.errstate(all="ignore"):
            for output, value in zip(outputs, self.formula(np)(*inputs), strict=True):
                output[0] = value

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the stated derivatives, and leave higher ones to PyTensor."""
        used = [k for k in range(6) if not isinstance(cotangents[k].type, DisconnectedType)]
        if max(used) < 2:
            slopes = [pt.add(*(cotangents[k] * outputs[at + k] for k in used)) for at in (2, 4)]
        else:
            # Copies, since one input may depend on the other.
            a, b, c = (x.copy() for x in inputs)
            plain = self.formula(pt)(a, b, c)
            slopes = pullback([plain[k] for k in used], [a, b], [cotangents[k] for k in used])
        return [*slopes, DisconnectedType()()]


#: A formula's operations for numba, in forms that let its loop fill vector registers.
_SCALARS = ModuleType("scalars")
vars(_SCALARS).update(
    exp=elementary.exp,
    floor=np.floor,
    log=elementary.log,
    log1p=elementary.log1p,
    sqrt=np.sqrt,
    where=inner(forceinline=True)(lambda condition, yes, no: yes if condition else no),
)


@register_funcify_and_cache_key(FormulaOp)
def _numba_loop(op: FormulaOp, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    formula = inner(fastmath={"contract"}, forceinline=True)(op.formula(_SCALARS))

    @kernel(cache=False, no_cpython_wrapper=True)
    def loop(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
        a, b, c = np.ascontiguousarray(a), np.ascontiguousarray(b), np.ascontiguousarray(c)
        out = np.empty((6, len(a)))
        for i in range(len(a)):
            values = formula(a[i], b[i], c[i])
            out[0, i], out[1, i], out[2, i], out[3, i], out[4, i], out[5, i] = values
        return out[0], out[1], out[2], out[3], out[4], out[5]

    return loop, f"{op.make.__name__}{op.options}_{source_digest(op.make.__module__)}"
