"""Continued fractions for the incomplete gamma and beta functions, by Lentz's method.

Each leaves out the factor that underflows in a far tail. SciPy's functions include it, and a
kernel that called them could not be cached.
"""

from pymc_epgig._runtime.jit import inner

_TOLERANCE = 1e-15


@inner
def lower_fraction(a: float, y: float, x: float) -> float:
    """Return B_x(a, b) / (x^a (1 - x)^b) for y = bx. It is quick for x < (a + 1) / (a + b + 2).

    At x = 0 it is the limit of large b, γ(a, y) / (y^a e^-y).
    """
    c, d, value, m, change = 1.0, 0.0, a, 0.0, 0.0
    while abs(change - 1) > _TOLERANCE:
        odd = -(a + m) * (y + (a + m) * x) / ((a + 2 * m) * (a + 2 * m + 1))
        m += 1.0
        even = m * (y - m * x) / ((a + 2 * m - 1) * (a + 2 * m))
        c, d = 1 + odd / c, 1 / (1 + odd * d)
        change = c * d
        c, d = 1 + even / c, 1 / (1 + even * d)
        value *= change * c * d
    return 1 / value


@inner
def upper_gamma_fraction(a: float, y: float) -> float:
    """Return Γ(a, y) / (y^a e^-y). It is quick for y > a + 1."""
    b = y + 1 - a
    c, d, value, m, change = b, 0.0, b, 0.0, 0.0
    while abs(change - 1) > _TOLERANCE:
        m += 1.0
        b += 2.0
        term = m * (a - m)
        c, d = b + term / c, 1 / (b + term * d)
        change = c * d
        value *= change
    return 1 / value
