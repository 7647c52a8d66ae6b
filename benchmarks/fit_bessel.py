"""Fit the rational functions of ``pymc_epgig.distributions.adaptive``, and print them.

With t = √x, (e^x x^ν K_ν(x))² is smooth at t = 0 and goes as t^(4ν - 2) at infinity. Each step is a
linear least-squares fit of the relative error, weighted by the last step's denominator.
"""

import mpmath as mp

DEGREE, POINTS, STEPS = 10, 90, 4


def fit(order: float) -> tuple[list, list, float]:
    """Return the numerator and the denominator, constant first, and the largest relative error."""
    grid = [mp.tan(mp.pi / 2 * mp.sin(mp.pi / 2 * (k + 0.5) / POINTS) ** 2) for k in range(POINTS)]
    values = [(mp.exp(t * t) * t ** (2 * order) * mp.besselk(order, t * t)) ** 2 for t in grid]
    above, below = (DEGREE + 1, DEGREE) if order > 0.5 else (DEGREE, DEGREE + 1)
    weights = [(1 + t) ** -below for t in grid]
    for _ in range(STEPS):
        rows = [
            [w * t**k / f for k in range(above + 1)] + [-w * t**k for k in range(1, below + 1)]
            for t, f, w in zip(grid, values, weights, strict=True)
        ]
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix(weights))[0])
        top, bottom = solution[: above + 1], [1, *solution[above + 1 :]]
        weights = [1 / mp.polyval(bottom[::-1], t) for t in grid]
    fitted = [w * mp.polyval(top[::-1], t) for t, w in zip(grid, weights, strict=True)]
    return top, bottom, max(abs(a / b - 1) for a, b in zip(fitted, values, strict=True))


if __name__ == "__main__":
    mp.mp.dps = 60
    for order in (0.25, 0.75):
        top, bottom, error = fit(order)
        print(f"Order {order}, with a relative error of {float(error):.1e}")
        print(*(tuple(map(float, terms[::-1])) for terms in (top, bottom)), sep="\n")
