"""Polynomial coefficients behind the Bessel kernels, computed at import in a few milliseconds.

A table ``c[i, j, k]`` holds two polynomials, ``k = 0, 1``, in two variables: Σ c u^i v^j.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray

TERMS = 8
PIECES = 16

# Taylor coefficients of 1/Γ(1 + μ), enough for |μ| ≤ 1/2.
RECIPROCAL_GAMMA = np.array(
    [
        1.0,
        0.5772156649015329,
        -0.6558780715202539,
        -0.04200263503409524,
        0.16653861138229148,
        -0.04219773455554433,
        -0.009621971527876973,
        0.0072189432466631,
        -0.0011651675918590652,
        -0.00021524167411495098,
        0.0001280502823881162,
        -2.013485478078824e-05,
        -1.2504934821426706e-06,
        1.133027231981696e-06,
        -2.056338416977607e-07,
        6.116095104481416e-09,
        5.002007644469223e-09,
        -1.18127457048702e-09,
        1.0434267116911005e-10,
        7.782263439905071e-12,
        -3.696805618642206e-12,
        5.100370287454476e-13,
    ]
)
RECIPROCAL_FACTORIALS = np.array([1 / math.factorial(k) for k in range(16)])


def interpolation(terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Chebyshev's nodes, and two matrices that turn values there into a polynomial.

    Apply them in turn. The first gives Chebyshev coefficients and the second gives powers;
    their product is ill-conditioned.
    """
    nodes = chebyshev.chebpts1(terms)
    to_powers = np.zeros((terms, terms))
    for degree, basis in enumerate(np.eye(terms)):
        to_powers[: degree + 1, degree] = chebyshev.cheb2poly(basis)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, terms - 1)), to_powers


def _interpolate_tail() -> NDArray[np.float64]:
    """Return tables of e^x √x K_μ(x) and of -e^x √x K'_μ(x), for x ≥ 2 and |μ| ≤ 1/2.

    There is one table for each equal piece of 0 ≤ 2/x ≤ 1, in u, the position in the piece,
    and v = 8μ² - 1. Both run from -1 to 1.
    """
    nodes, *matrices = interpolation(TERMS)
    x = 2 * PIECES / (np.arange(PIECES)[:, None] + (1 + nodes) / 2)[..., None, None]
    mu = np.sqrt((1 + nodes) / 8)[:, None]
    # K is the integral of exp(-x cosh t) cosh(μt). In s = √(2x) sinh(t/2) that is a smooth
    # function times exp(-s²), for which the midpoint rule is exact to rounding.
    step = 0.25
    s = step * (np.arange(26) + 0.5)
    t = 2 * np.arcsinh(s / np.sqrt(2 * x))
    terms = 2 * step * np.exp(-(s**2)) * np.cosh(mu * t) / np.sqrt(2 + s**2 / x)
    values = np.stack([terms.sum(-1), (terms * np.cosh(t)).sum(-1)], axis=-1)
    for matrix in matrices:
        values = matrix @ np.einsum("ia,pabk->pibk", matrix, values)
    return np.ascontiguousarray(values)


def _expand_large_order() -> NDArray[np.float64]:
    """Return the table of Debye's series S and of -h dS/dh, in u = 1/h and v = (ν/h)².

    Here h = √(ν² + x²), and S = Σ U_k(ν/h) / (-ν)^k with Debye's polynomials U_k.
    """
    table = np.zeros((TERMS, TERMS, 2))
    debye = np.ones(1)
    for k in range(TERMS):
        table[k, : k + 1, 0] = (-1) ** k * debye[k::2]
        table[k, :, 1] = table[k, :, 0] * (k + 2 * np.arange(TERMS))
        debye = polynomial.polyadd(
            np.convolve([0, 0, 1 / 2, 0, -1 / 2], polynomial.polyder(debye)),
            polynomial.polyint(np.convolve([1 / 8, 0, -5 / 8], debye)),
        )
    return table


TAIL = _interpolate_tail()
DEBYE = _expand_large_order()
