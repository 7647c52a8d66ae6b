"""Cox's partial likelihood as an observed PyMC variable.

The risk sets are indexed in NumPy whenever PyMC asks for the log density, from the data as they
then stand. The density itself is a graph of ordinary ops, which every backend can differentiate.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import graph_rewriter, in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_epgig.distributions.rewrites import register_rewrite
from pymc_epgig.families import Family, Response
from pymc_epgig.families.risk_index import cover
from pymc_epgig.families.risk_sets import tie_steps
from pymc_epgig.model.baseline import replicate_times
from pymc_epgig.model.spec import response_of


def observe_times(
    family: Family,
    response: Response,
    predictor: TensorVariable,
    given: Mapping[str, TensorVariable],
    **options: Any,
) -> TensorVariable:
    """Add ``y`` to the model in context. ``given`` has the response's other parts, by name."""
    parts = {name: part for name, part in given.items() if name != "offset"}
    fitted = {data: data.get_value(borrow=True) for data in pm.modelcontext(None).data_vars}
    # The predictor includes the offset.
    built = response._replace(offset=np.zeros(len(response.y)))

    def replicate(linear: np.ndarray, seed: np.ndarray) -> np.ndarray:
        for data, before in fitted.items():
            now = data.get_value(borrow=True)
            if now is not before and not np.array_equal(now, before):
                raise ValueError(
                    f"The data {data.name!r} changed after build_model, but times can be drawn "
                    "only from the baseline hazard of the rows that were fitted. For new rows, "
                    "use pymc_epgig.predict, which gives their survival curves."
                )
        return replicate_times(family, built, linear[None], np.random.default_rng(int(seed)))[0]

    def dist(linear: TensorVariable, *_: Any) -> TensorVariable:
        return _InNumPy(replicate)(linear, pm.Uniform.dist(0, 2.0**53))

    def logp(times: TensorVariable, linear: TensorVariable, *tensors: Any) -> TensorVariable:
        values = [tensor.eval(mode="FAST_COMPILE") for tensor in (times, *tensors)]
        rows = response_of(values[0], dict(zip(parts, values[1:], strict=True)))
        unchanged = (pt.eq(*pair).all() for pair in zip((times, *tensors), values, strict=True))
        message = "the survival data are those for which the log density was compiled"
        terms = check_parameters(_terms(family, rows, linear), *unchanged, msg=message)
        return _Pointwise()(terms, _InNumPy(lambda at, _: family.log_density(rows, (), at))(linear))

    inputs = predictor, *parts.values()
    return pm.CustomDist("y", *inputs, dist=dist, logp=logp, class_name="Cox", **options)


def _terms(family: Family, response: Response, predictor: TensorVariable) -> TensorVariable:
    """Return a term for each row, whose sum is the log partial likelihood."""
    sets, counts = response.risk_sets, response.weights * response.events
    linear = predictor - predictor.max()
    risks, dead = response.weights * pt.exp(linear), np.flatnonzero(counts)
    dying = pt.zeros(sets.n_times)[sets.end[dead]].inc(risks[dead])
    steps = tie_steps(response, family.efron)
    denominators = _survivors(response, risks)[steps.times] + steps.fractions * dying[steps.times]
    return counts * (linear - (steps.weights / counts.sum()) @ pt.log(denominators + 1e-300))


def _survivors(response: Response, risks: TensorVariable) -> TensorVariable:
    """Return the total risk of the rows that survive each event time, with no subtraction."""
    sets, size = response.risk_sets, response.risk_sets.n_times
    if sets.nested and not len(response.strata):
        return pt.zeros(size + 1)[sets.end].inc(risks)[:0:-1].cumsum()[::-1]
    rows, nodes = cover(sets.first, sets.end, size)
    depth = int((sets.end - sets.first).max(initial=1)).bit_length()
    # Node 0 is empty, and stands for the ancestors that a leaf lacks.
    ancestors = np.arange(size, 2 * size) >> np.arange(depth)[:, None]
    return pt.zeros(2 * size)[nodes].inc(risks[rows])[ancestors].sum(axis=0)


class _InNumPy(Op):
    """Apply a NumPy function of a predictor and a seed, which returns a value for each row."""

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self.function = function

    def make_node(self, linear: Any, seed: Any = 0) -> Apply:
        return Apply(self, [linear, pt.as_tensor(seed)], [linear.type()])

    def evaluate(self, linear: np.ndarray, seed: np.ndarray) -> np.ndarray:
        return self.function(np.array(linear, np.float64), seed).astype(linear.dtype)

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.evaluate(*inputs)

    def infer_shape(self, *arguments: Any) -> list:
        return [arguments[-1][0]]


@register_funcify_and_cache_key(_InNumPy)
def _call_from_numba(op: _InNumPy, node: Apply, **_: Any) -> tuple[Callable[..., Any], None]:
    evaluate, result = op.evaluate, numba.from_dtype(np.dtype(node.outputs[0].dtype))[::1]

    @numba.njit
    def call(linear: np.ndarray, seed: np.ndarray) -> np.ndarray:
        with numba.objmode(values=result):
            values = evaluate(linear, seed)
        return values

    return call, None


@graph_rewriter
def _load_jax_dispatch(fgraph: Any) -> None:
    """Teach JAX the op when a graph is first prepared for it, since JAX is optional and slow."""
    import jax
    from pytensor.link.jax.dispatch import jax_funcify

    @jax_funcify.register(_InNumPy)
    def call_from_jax(op: _InNumPy, **_: Any) -> Callable[..., Any]:
        return lambda linear, seed: jax.pure_callback(
            op.evaluate, linear, linear, seed, vmap_method="sequential"
        )


class _Pointwise(Op):
    """The rows' terms where they are summed, and their scores where they are an output.

    The partial likelihood has no term for a single row. A sampler needs any terms that add up to
    it. ``pm.compute_log_likelihood`` needs what it would lose without each row, which do not.
    """

    __props__ = ()

    def make_node(self, terms: Any, scores: Any) -> Apply:
        return Apply(self, [terms, scores], [terms.type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[0].copy()

    def infer_shape(self, *arguments: Any) -> list:
        return [arguments[-1][0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list:
        return [gradients[0], DisconnectedType()()]


@node_rewriter([_Pointwise])
def _choose_terms_or_scores(fgraph: Any, node: Apply) -> list:
    terms, scores = node.inputs
    is_only_output = node.outputs[0] in fgraph.outputs and len(fgraph.clients[node.outputs[0]]) == 1
    return [scores.astype(terms.dtype) if is_only_output else terms]


register_rewrite("pymc_epgig_survival_jax", _load_jax_dispatch, "jax", position=100)
register_rewrite(
    "pymc_epgig_pointwise",
    in2out(_choose_terms_or_scores),
    *("fast_run", "fast_compile", "minimum_compile"),
    position=-1,
)
