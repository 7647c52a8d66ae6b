"""How compiled code calls a family: by address, once for each vector.

An engine's kernels take :class:`Kernels` as data. So they are compiled once for all families, and
stay cached, which they could not if they took functions. Only the family in use is compiled.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_epgig._jit import _CONFIG_LOCK, inner, kernel
from pymc_epgig.families.response import Response

_VECTOR = types.float64[::1]
_ROWS = (types.NamedUniTuple(_VECTOR, len(Response._fields), Response), _VECTOR, _VECTOR)
#: The signatures of a family's kernels, which :class:`~pymc_epgig.families.Family` describes.
EVALUATE = types.float64(*_ROWS, _VECTOR, _VECTOR, _VECTOR)
REFIT = types.void(*_ROWS, types.float64)
DRAW_ROWS = types.void(types.npy_rng, *_ROWS, _VECTOR, _VECTOR)


class Kernels(NamedTuple):
    """The addresses of a family's kernels in this process; 0 for one that was not asked for."""

    evaluate: int = 0
    refit: int = 0
    draw_rows: int = 0

    def __reduce__(self) -> NoReturn:
        raise TypeError("Addresses hold in one process only. Send the family instead.")


@cache
def _callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C callback, which is cached where a kernel of its module would be."""
    folder = kernel(function).stats.cache_path  # type: ignore[attr-defined]
    options = {"error_model": "numpy", "fastmath": False, "_nrt": False}
    with _CONFIG_LOCK:
        usual = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(Path(folder).parent) if folder else usual
        try:
            return numba.cfunc(signature, cache=bool(folder), **options)(function)
        finally:
            numba.config.CACHE_DIR = usual


#: Callbacks by their addresses. A callback that two threads raced to compile must stay alive too.
_ALIVE: dict[int, Any] = {}


def address(function: Callable[..., Any] | None, signature: Any) -> Any:
    """Return the address of a function, compiled on first use, or 0 for ``None``."""
    if function is None or numba.config.DISABLE_JIT:
        return function or 0
    callback = _callback(function, signature)
    _ALIVE[callback.address] = callback
    return callback.address


def _caller(signature: Any) -> Any:
    """Return ``call(address, arguments)``, for use in kernels."""
    if numba.config.DISABLE_JIT:
        return lambda function, arguments: function(*arguments)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = [builder.extract_value(values[1], k) for k in range(len(signature.args))]
        result = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    @intrinsic
    def call(context: Any, address: Any, arguments: Any) -> Any:
        # Stating the types makes numba refuse any array that the callback would misread.
        return signature.return_type(types.intp, types.Tuple(signature.args)), generate

    return call


_evaluate, _refit, _draw_rows = map(_caller, (EVALUATE, REFIT, DRAW_ROWS))


@inner
def log_likelihood(
    kernels: Kernels, response: Response, parameters: np.ndarray, predictor: np.ndarray
) -> float:
    """Return the weighted total, less the terms that depend on the data alone."""
    none = predictor[:0]
    return _evaluate(kernels.evaluate, (response, parameters, predictor, none, none, none))


@inner
def derivatives(
    kernels: Kernels,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    """Return :func:`log_likelihood`, and write its slope and a positive curvature in each row."""
    none = predictor[:0]
    return _evaluate(kernels.evaluate, (response, parameters, predictor, none, gradient, curvature))


@kernel(_nrt=False)
def refit(
    kernels: Kernels, response: Response, parameters: np.ndarray, predictor: np.ndarray, unit: float
) -> None:
    """Move the parameters to their maximum likelihood, for a response of about this unit."""
    if kernels.refit:
        _refit(kernels.refit, (response, parameters, predictor, unit))


@kernel(_nrt=False)
def draw_rows(
    kernels: Kernels,
    rng: np.random.Generator,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    precisions: np.ndarray,
    pseudo: np.ndarray,
) -> None:
    """Update the parameters other than a noise scale, and draw each row's Gaussian stand-in."""
    if not kernels.draw_rows:
        raise ValueError("The kernels were not made for sampling.")
    _draw_rows(kernels.draw_rows, (rng, response, parameters, predictor, precisions, pseudo))


@kernel(_nrt=False)
def evaluate_draws(
    kernels: Kernels,
    response: Response,
    ys: np.ndarray,
    parameters: np.ndarray,
    predictors: np.ndarray,
    totals: np.ndarray,
    out: tuple[np.ndarray, ...],
) -> None:
    """Evaluate each row of ``predictors``. ``ys`` has a row for each, or one for all.

    ``out`` has room for the terms, the gradients and the curvatures, each with a row for each draw.
    """
    for k in range(len(predictors)):
        rows = Response(ys[k % len(ys)], response.weights, response.offset, response.trials)
        arguments = rows, parameters[k], predictors[k], out[0][k], out[1][k], out[2][k]
        totals[k] = _evaluate(kernels.evaluate, arguments)
