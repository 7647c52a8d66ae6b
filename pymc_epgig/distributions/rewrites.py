"""Graph rewrites that make the CDFs cheap inside ``pm.Censored`` and ``pm.Truncated``.

Both ask for a CDF in every row. The first then discards it in the rows that are not censored, and
in both the rows usually share all the parameters but the location.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pymc_epgig._runtime.jit import source_digest
from pymc_epgig.distributions.ops import LogCDF, LogCDFSlope
from pymc_epgig.special.cdf_panels import VALUE, log_cdf_rows


class LogCDFRows(Op):
    """:func:`log_cdf_rows`. It enters a graph only after any gradient has been taken."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        """Take the arguments of the kernel."""
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Evaluate the kernel."""
        outputs[0][0] = _on_arrays(*inputs)


def _on_arrays(x: np.ndarray, wanted: np.ndarray, form: np.ndarray) -> np.ndarray:
    # Copies have one layout, so that the kernel is compiled once.
    side, kind, q, gamma, beta, alpha = form
    return log_cdf_rows(x.copy(), wanted.copy(), side, kind, q, gamma, beta, alpha)


@register_funcify_and_cache_key(LogCDFRows)
def _numba_rows(op: LogCDFRows, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return numba_njit(_on_arrays), f"LogCDFRows_{source_digest(__name__)}"


def _applies(variable: TensorVariable, kind: Any) -> bool:
    """Tell whether a variable is the result of an elementwise op of some kind."""
    op = getattr(variable.owner, "op", None)
    return isinstance(op, Elemwise) and isinstance(op.scalar_op, kind)


def _only_where(needed: TensorVariable, value: TensorVariable) -> TensorVariable:
    """If a value is a log CDF, move its other rows to infinity, where it costs nothing."""
    if _applies(value, LogCDF):
        x, *others = value.owner.inputs
        return value.owner.op(pt.switch(needed, x, np.inf), *others)
    if value.owner and isinstance(value.owner.op, CheckAndRaise):
        checked, *conditions = value.owner.inputs
        if (cheaper := _only_where(needed, checked)) is not checked:
            return value.owner.op(cheaper, *conditions)
    return value


@node_rewriter([pt.switch])
def _skip_discarded_rows(fgraph: Any, node: Apply) -> list[TensorVariable] | None:
    """Spare the rows of a log CDF that a switch does not take."""
    condition, taken, other = node.inputs
    cheaper = _only_where(condition, taken)
    return None if cheaper is taken else [pt.switch(condition, cheaper, other)]


@node_rewriter([Elemwise])
def _share_one_law(fgraph: Any, node: Apply) -> dict[TensorVariable, TensorVariable] | None:
    """Evaluate a log CDF and its slopes in one pass, if only x differs between the rows."""
    if not _applies(node.outputs[0], LogCDF | LogCDFSlope):
        return None
    x, *form = arguments = node.inputs[-LogCDF.nin :]
    if all(x.type.broadcastable) or not all(all(v.type.broadcastable) for v in form):
        return None
    rows = {}
    for client, _ in fgraph.clients[x]:
        if client.inputs[-LogCDF.nin :] == arguments:
            if _applies(result := client.outputs[0], LogCDF):
                rows[result] = VALUE
            elif _applies(result, LogCDFSlope):
                rows[result] = int(pt.get_underlying_scalar_constant_value(client.inputs[0]))
    wanted = np.isin(np.arange(VALUE + 1), list(rows.values()))
    table = LogCDFRows()(x.ravel(), wanted, pt.stack([v.squeeze() for v in form]))
    return {result: table[row].reshape(x.shape) for result, row in rows.items()}


def register_rewrite(name: str, rewriter: Any, *tags: str, position: float) -> None:
    """Add a rewrite to PyTensor's. If its module is being reloaded, it replaces the old one."""
    optdb.register(name, rewriter, *tags, position=position, overwrite_existing=True)


# This must see PyMC's graph as it was written. It would match its own results for ever.
_once = dfs_rewriter(_skip_discarded_rows, ignore_newtrees=True)
register_rewrite("pymc_epgig_skip_rows", _once, "fast_run", position=0.5)
# This follows the merging of equal inputs, and precedes the fusion of elementwise ops.
register_rewrite("pymc_epgig_share_law", dfs_rewriter(_share_one_law), "numba", position=48.55)
