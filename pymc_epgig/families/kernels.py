"""How compiled code calls a family: by address, once for each vector.

An engine's kernels take :class:`Kernels` as data. So they are compiled once for all families, and
stay cached, which they could not if they took functions. Only the family in use is compiled.
"""

from typing import NamedTuple, NoReturn

import numba
import numpy as np
from numba import types

from pymc_epgig._runtime.calls import caller
from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.families.response import Response

_VECTOR = types.float64[::1]
_ROWS = (numba.typeof(Response.of([0.0])), _VECTOR, _VECTOR)
#: The signatures of a family's kernels, which :class:`~pymc_epgig.families.Family` describes.
EVALUATE = types.float64(*_ROWS, _VECTOR, _VECTOR, _VECTOR)
REFIT = types.float64(*_ROWS, types.float64, _VECTOR)
LOG_PRIOR = types.float64(_VECTOR)
DRAW_ROWS = types.void(types.npy_rng, *_ROWS, _VECTOR, _VECTOR)
#: The scratch space that ``refit`` gets, for each parameter.
REFIT_WORKSPACE = 3


class Kernels(NamedTuple):
    """The addresses of a family's kernels in this process; 0 for one that was not asked for."""

    evaluate: int = 0
    refit: int = 0
    log_prior: int = 0
    draw_rows: int = 0

    def __reduce__(self) -> NoReturn:
        raise TypeError("Addresses hold in one process only. Send the family instead.")


_evaluate, _refit, _log_prior, _draw_rows = (
    caller(signature.return_type, signature.args)
    for signature in (EVALUATE, REFIT, LOG_PRIOR, DRAW_ROWS)
)


@inner
def log_likelihood(
    kernels: Kernels, response: Response, parameters: np.ndarray, predictor: np.ndarray
) -> float:
    """Return the weighted total, less terms that the predictor does not affect."""
    none = predictor[:0]
    return _evaluate(kernels.evaluate, (response, parameters, predictor, none, none, none))


@inner
def whole_likelihood(
    kernels: Kernels,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
) -> float:
    """Return :func:`log_likelihood` with all that the parameters affect, and write its terms."""
    none = predictor[:0]
    return _evaluate(kernels.evaluate, (response, parameters, predictor, terms, none, none))


@inner
def log_prior(kernels: Kernels, parameters: np.ndarray) -> float:
    """Return the log prior density of the parameters other than a noise scale."""
    return _log_prior(kernels.log_prior, (parameters,))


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
    kernels: Kernels,
    response: Response,
    parameters: np.ndarray,
    predictor: np.ndarray,
    unit: float,
    work: np.ndarray,
) -> float:
    """Move the parameters to their maximum likelihood, and return the dispersion there."""
    if not kernels.refit:
        return 1.0
    return _refit(kernels.refit, (response, parameters, predictor, unit, work))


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
    """Draw the latent variables that make each row Gaussian."""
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

    ``out`` gets the terms, the gradients and the curvatures, each with a row for each draw.
    """
    for k in range(len(predictors)):
        rows = Response(ys[k % len(ys)], *response[1:])
        arguments = rows, parameters[k], predictors[k], out[0][k], out[1][k], out[2][k]
        totals[k] = _evaluate(kernels.evaluate, arguments)
