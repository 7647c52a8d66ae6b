"""The special functions on NumPy arrays."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.special.bessel import k_ratio, log_k_and_dx, log_k_dnu
from pymc_epgig.special.bessel_tables import interpolation
from pymc_epgig.special.broadcasting import Floats, broadcast
from pymc_epgig.special.canonical import POSITIVE, Size, draw_array
from pymc_epgig.special.moments import tilted_normalizer_array

# One order over many arguments is interpolated on eight pieces to an octave. A float's bits are
# then its piece, followed by its exact position in the piece, and no logarithm is needed.
_POSITION_BITS = 49
_TERMS = 11
_NODES, _TO_CHEBYSHEV, _TO_POWERS = interpolation(_TERMS)


@kernel(fastmath={"contract"})
def _read_table(table: Floats, first: int, bits: NDArray[np.int64], out: Floats) -> None:
    for i in range(out.size):
        piece = (bits[i] >> _POSITION_BITS) - first
        u = (bits[i] & ((1 << _POSITION_BITS) - 1)) * 0.5 ** (_POSITION_BITS - 1) - 1
        value = 0.0
        for j in range(_TERMS - 1, -1, -1):
            value = value * u + table[piece, j]
        out[i] = value


def _interpolate_log_k(nu: float, x: Floats) -> Floats | None:
    """Return log K from a table for the range of x, or None if a table would not pay."""
    ends = np.array([x.min(), x.max()])
    first, last = ends.view(np.int64) >> _POSITION_BITS
    if not (sys.float_info.min < ends[0] <= ends[1] < 1e300) or (
        x.size < 2 * _TERMS * (last + 1 - first)
    ):
        return None
    edges = (np.arange(first, last + 2) << _POSITION_BITS).view(np.float64)[:, None]
    values = _log_k_of_one_order(nu, edges[:-1] + np.diff(edges, axis=0) * (1 + _NODES) / 2)
    middle = values[:, _TERMS // 2]
    table = (values - middle[:, None]) @ _TO_CHEBYSHEV.T @ _TO_POWERS.T
    table[:, 0] += middle
    out = np.empty(x.shape)
    _read_table(table, first, x.ravel().view(np.int64), out.ravel())
    return out


@kernel
def _one_order_loop(nu: float, x: Floats, out: Floats) -> None:
    for i in range(x.size):
        out[i] = log_k_and_dx(nu, x[i])[0]


def _log_k_of_one_order(nu: float, x: Floats) -> Floats:
    out = np.empty(x.shape)
    _one_order_loop(nu, x.ravel(), out.ravel())
    return out[()]


@kernel
def _log_k_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[2, i] = log_k_and_dx(v[0, i], v[1, i])[0]


def log_bessel_k(nu: ArrayLike, x: ArrayLike) -> Floats:
    r"""Return :math:`\log K_\nu(x)`, for the modified Bessel function of the second kind.

    The result is finite for every real order and positive argument, also where K itself is out
    of range. One order over thousands of arguments takes a faster route, by interpolation.

    Parameters
    ----------
    nu : array_like
        The order.
    x : array_like
        The argument. The result is +inf at 0, and NaN below.

    Examples
    --------
    >>> log_bessel_k([100, 200], [1000, 1e-3]).round(6)
    array([-998.23485 , 2377.421015])
    """
    nu, x = np.asarray(nu), np.asarray(x)
    if nu.ndim:
        return broadcast(_log_k_loop, nu, x)
    nu, x = (array.astype(float, casting="same_kind", copy=False) for array in (nu, x))
    order = float(nu)
    result = _interpolate_log_k(order, x) if x.size >= 1000 and abs(order) <= 50 else None
    return _log_k_of_one_order(order, x) if result is None else result


@kernel
def _log_k_and_dx_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[2, i], v[3, i] = log_k_and_dx(v[0, i], v[1, i])


def log_bessel_k_and_dx(nu: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
    """Return :func:`log_bessel_k` and its derivative in ``x``, at the cost of the value alone.

    Examples
    --------
    >>> log_bessel_k_and_dx(0.5, 2.0)[1].item()
    -1.25
    """
    return broadcast(_log_k_and_dx_loop, nu, x, outputs=2)


@kernel
def _log_k_dnu_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[2, i] = log_k_dnu(v[0, i], v[1, i])


def log_bessel_k_dnu(nu: ArrayLike, x: ArrayLike) -> Floats:
    """Return the derivative of :func:`log_bessel_k` in the order.

    Examples
    --------
    >>> log_bessel_k_dnu(1, 2).round(12).item()
    0.407153879382
    """
    return broadcast(_log_k_dnu_loop, nu, x)


@kernel
def _ratio_loop(v: Floats) -> None:
    for i in range(v.shape[1]):
        v[2, i] = k_ratio(v[0, i], v[1, i])


def bessel_k_ratio(nu: ArrayLike, x: ArrayLike) -> Floats:
    r"""Return :math:`K_{\nu+1}(x) / K_\nu(x)` for x > 0, with no difference of logarithms.

    Examples
    --------
    >>> bessel_k_ratio(0.5, 4.0).item()
    1.25
    """
    return broadcast(_ratio_loop, nu, x)


def log_gig_normalizer(gamma: ArrayLike, beta: ArrayLike, alpha: ArrayLike) -> Floats:
    r"""Return :math:`\log \int_0^\infty \eta^{\gamma-1} e^{-(\alpha\eta + \beta/\eta)/2} d\eta`.

    Parameters
    ----------
    gamma, beta, alpha : array_like
        ``beta`` and ``alpha`` may be 0. The result is +inf where the integral diverges.

    Examples
    --------
    >>> log_gig_normalizer(3, 0, 2).round(6).item()  # log Γ(3)
    0.693147
    """
    return tilted_normalizer_array(gamma, 0.0, alpha, beta)[0]


def gig_rvs(
    gamma: ArrayLike,
    beta: ArrayLike,
    alpha: ArrayLike,
    *,
    size: Size = None,
    random_state: Any = None,
) -> Floats:
    r"""Draw from the density :math:`\propto \eta^{\gamma-1} e^{-(\alpha\eta + \beta/\eta)/2}`.

    Parameters
    ----------
    gamma, beta, alpha : array_like
        They broadcast, and each element may have its own at no extra cost. ``beta`` may be 0
        where ``gamma > 0``, and ``alpha`` where ``gamma < 0``.
    size : int or tuple of int, optional
        The shape of the result. By default, that of the parameters.
    random_state : int or numpy.random.Generator, optional
        The source of randomness.

    References
    ----------
    Devroye (2014), Random variate generation for the generalized inverse Gaussian distribution.

    Examples
    --------
    >>> gig_rvs([0.5, -2], 1, [1, 0], size=(3, 2), random_state=0).shape
    (3, 2)
    """
    rng = np.random.default_rng(random_state)
    draws = draw_array(rng, POSITIVE, 1.0, gamma, beta, alpha, size=size)
    if np.isnan(draws).any():
        raise ValueError(
            "gamma, beta and alpha must be finite, with beta > 0 (or 0, if gamma > 0) and "
            "alpha > 0 (or 0, if gamma < 0)."
        )
    return draws
