"""The distribution function of one law at many points, with its slopes, in one pass.

Only the outermost point needs the quadrature of :mod:`pymc_epgig.special.cdf`. From there inwards
the density of s = log |x|^q is interpolated on panels, and so is its product with each parameter's
score. The integrals of those polynomials serve all the points in a panel.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.special.bessel import LOG_2
from pymc_epgig.special.broadcasting import Floats
from pymc_epgig.special.canonical import POSITIVE, is_valid
from pymc_epgig.special.cdf import as_variable, log_cdf, log_cdf_slope
from pymc_epgig.special.moments import log_mean, tilted_normalizer
from pymc_epgig.special.tails import EDGE, Variable, centre, log_density, log_mass

type Form = tuple[float, float, float, float, float]

#: The rows of a result: the arguments of ``log_cdf_slope`` in their order, and then the value.
_X, _Q, _GAMMA, _BETA, _ALPHA, VALUE = range(6)
_NODES = chebyshev.chebpts2(17)
#: These map values at the nodes to the coefficients of their interpolant, and of its integral.
_INTERPOLANT = np.vstack([np.linalg.inv(chebyshev.chebvander(_NODES, 16)), np.zeros(17)])
_INTEGRAL = np.ascontiguousarray(chebyshev.chebint(_INTERPOLANT[:-1], lbnd=-1))
#: The error that a panel may add, as a share of the tail before it.
_TOLERANCE = 1e-11
#: A point so many panels away is reached sooner by a quadrature of its own.
_FAR = 20.0
#: Below this log probability, its difference from the log density has too few digits.
_DEEP = -1e3


@kernel
def log_cdf_rows(
    x: Floats,
    wanted: np.ndarray,
    side: float,
    kind: float,
    q: float,
    gamma: float,
    beta: float,
    alpha: float,
) -> Floats:
    """Return the slopes and the value of ``log_cdf``, in the rows that ``wanted`` marks."""
    form, out, s = (kind, q, gamma, beta, alpha), np.zeros((6, len(x))), np.empty(len(x))
    valid, regular = is_valid(q, gamma, beta, alpha), np.empty(len(x), np.int64)
    count, last = 0, -1
    for i in range(len(x)):
        # The rows that a graph does not need are all at infinity.
        if last >= 0 and x[i] == x[last]:
            _repeat(out, last, i)
            continue
        s[i] = q * math.log(abs(x[i]))
        if valid and abs(s[i]) < EDGE and (x[i] > 0.0 or kind != POSITIVE):
            regular[count], count = i, count + 1
        else:
            _alone(x[i], wanted, side, form, out[:, i])
            last = i
    order = regular[:count][np.argsort(s[regular[:count]], kind="mergesort")]
    # Each point is reached from its smaller tail. A symmetric law has only the upper one of |x|.
    lower = 0
    if count and kind == POSITIVE:
        lower = int(np.sum(s[order] < centre(as_variable(*form))))
    for inwards, points in ((1.0, order[:lower].copy()), (-1.0, order[lower:][::-1].copy())):
        _sweep(x, s, points, inwards, wanted, side, form, out)
    return out


@inner(forceinline=True)
def _repeat(out: Floats, source: int, target: int) -> None:
    for row in range(6):
        out[row, target] = out[row, source]


@inner
def _alone(x: float, wanted: np.ndarray, side: float, form: Form, out: Floats) -> None:
    """Evaluate one point by itself."""
    for row in range(VALUE):
        out[row] = log_cdf_slope(float(row), x, side, *form) if wanted[row] else 0.0
    out[VALUE] = log_cdf(x, side, *form) if wanted[VALUE] else 0.0


@kernel
def _sweep(
    x: Floats,
    s: Floats,
    points: np.ndarray,
    inwards: float,
    wanted: np.ndarray,
    side: float,
    form: Form,
    out: Floats,
) -> None:
    """Evaluate some points, which are in order from a tail inwards.

    A *state* holds the log of the tail beyond a point, as its ``VALUE``, and the slopes of that in
    s and in the parameters at a fixed s.
    """
    variable, done = as_variable(*form), 0
    state, here, series = np.empty(6), np.empty(6), np.empty((6, len(_INTEGRAL)))
    basis = np.empty(len(_INTEGRAL))
    while done < len(points):
        i, done = points[done], done + 1
        if done > 1 and x[i] == x[points[done - 2]]:
            _repeat(out, points[done - 2], i)
            continue
        if not _anchor(abs(x[i]), s[i], inwards, wanted, form, state):
            _alone(x[i], wanted, side, form, out[:, i])
            continue
        _record(x[i], s[i], inwards, side, form, state, out[:, i])
        start, width = s[i], min(2.0, 4 / (abs(log_density(s[i], variable)[1]) + 1e-300))
        while done < len(points) and 0.0 < abs(s[points[done]] - start) < _FAR * width:
            step = inwards * width
            if not _fit_panel(start, step, state[VALUE], wanted, form, series):
                width /= 2
                continue
            while done < len(points) and abs(s[points[done]] - start) <= width:
                i, done = points[done], done + 1
                _advance(state, series, 2 * (s[i] - start) / step - 1, basis, here)
                _record(x[i], s[i], inwards, side, form, here, out[:, i])
            _advance(state, series, 1.0, basis, state)
            start, width = start + step, 1.3 * width


@inner
def _anchor(
    size: float, s: float, inwards: float, wanted: np.ndarray, form: Form, state: Floats
) -> bool:
    """Find the state at a point by quadrature, and tell whether panels can start from it."""
    state[VALUE] = log_cdf(size, inwards, *form)
    density = log_density(s, as_variable(*form))[0] - _log_total(form)
    state[_X] = inwards * math.exp(density - state[VALUE])
    for row in range(_Q, VALUE):
        state[row] = log_cdf_slope(float(row), size, inwards, *form) if wanted[row] else 0.0
    state[_Q] -= state[_X] * s / form[1]
    return state[VALUE] > _DEEP and math.isfinite(state.sum())


@inner
def _log_total(form: Form) -> float:
    """Return what turns the log density of s into that of one sign of x."""
    return log_mass(as_variable(*form)) + (0.0 if form[0] == POSITIVE else LOG_2)


@kernel
def _fit_panel(
    start: float, step: float, log_tail: float, wanted: np.ndarray, form: Form, series: Floats
) -> bool:
    """Write a panel's Chebyshev series, in units of the tail before it. Tell if they are exact.

    They are the slope of the tail in s, and what the panel adds to the tail and to its slopes.
    """
    k, gamma, beta, alpha = variable = as_variable(*form)
    _, inverse, mean = tilted_normalizer(gamma, beta, alpha, 0.0)
    # log(2 Gamma(k)) has the mean of log η under GIG(k, 0, 1).
    log_eta, log_gamma = log_mean(gamma, beta, alpha), log_mean(k, 0.0, 1.0)
    shift, values = _log_total(form) + log_tail, np.zeros((6, len(_NODES)))
    for j in range(len(_NODES)):
        s = start + step * (1 + _NODES[j]) / 2
        density = math.exp(log_density(s, variable)[0] - shift)
        values[_X, j] = math.copysign(density, step)
        values[VALUE, j] = mass = density * abs(step) / 2
        # A score is a moment of η given s, less the same moment before s is known.
        own_log, own_inverse, own_mean = _moments_given(s, variable, wanted)
        if wanted[_Q] and k:
            values[_Q, j] = mass * k * k * (own_log + log_gamma - s)
        if wanted[_GAMMA]:
            values[_GAMMA, j] = mass * (own_log - log_eta)
        if wanted[_BETA]:
            values[_BETA, j] = mass * (inverse - own_inverse) / 2
        if wanted[_ALPHA]:
            values[_ALPHA, j] = mass * (mean - own_mean) / 2
    for row in range(6):
        matrix = _INTERPOLANT if row == _X else _INTEGRAL
        for m in range(len(matrix)):
            series[row, m] = _dot(matrix[m], values[row])
    return (abs(series[_X, -2]) + abs(series[_X, -3])) * abs(step) <= _TOLERANCE


@inner
def _moments_given(s: float, variable: Variable, wanted: np.ndarray) -> tuple[float, float, float]:
    """Return the means of log η, 1/η and η given s, as far as some wanted slope needs them."""
    (k, gamma, beta, alpha), v = variable, math.exp(s)
    if not k:
        return s, 1 / v, v
    log_eta = inverse = mean = 0.0
    if wanted[_Q] or wanted[_GAMMA]:
        log_eta = log_mean(gamma - k, beta + v, alpha)
    if wanted[_BETA] or wanted[_ALPHA]:
        _, inverse, mean = tilted_normalizer(gamma - k, beta, alpha, v)
    return log_eta, inverse, mean


@inner(forceinline=True, fastmath={"reassoc", "contract"})
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for m in range(len(a)):
        total += a[m] * b[m]
    return total


@inner
def _advance(state: Floats, series: Floats, u: float, basis: Floats, out: Floats) -> None:
    """Write the state at u, which runs from -1 to 1 over a panel, given that at its start."""
    basis[0], basis[1] = 1.0, u
    for m in range(2, len(basis)):
        basis[m] = 2 * u * basis[m - 1] - basis[m - 2]
    growth = 1 + _dot(series[VALUE], basis)
    out[_X] = _dot(series[_X], basis) / growth
    for row in range(_Q, VALUE):
        out[row] = (state[row] + _dot(series[row], basis)) / growth
    out[VALUE] = state[VALUE] + math.log(growth)


@inner
def _record(
    x: float, s: float, inwards: float, side: float, form: Form, state: Floats, out: Floats
) -> None:
    """Turn the state at a point into the log probability on one side of it, and its slopes."""
    factor, out[VALUE] = 1.0, state[VALUE]
    if side * inwards * x < 0.0:
        tail = math.exp(state[VALUE])
        factor, out[VALUE] = -tail / (1 - tail), math.log1p(-tail)
    for row in range(_Q, VALUE):
        out[row] = factor * state[row]
    out[_X] = factor * state[_X] * form[1] / x
    out[_Q] += factor * state[_X] * s / form[1]
