"""Newton's method with step halving, for several smooth problems at once."""

from collections.abc import Callable

import numpy as np

#: A function of some points, one in each row, and of the positions of their problems.
type Batched = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: A rise of the objective by this share is rounding, and a fall by this share is convergence.
_ROUNDING = 1e-13
#: After this many halvings a step is lost in the rounding of any point.
_HALVINGS = 60


def newton(
    objective: Batched, step: Batched, start: np.ndarray, *, gain: float = 0.0, steps: int = 100
) -> np.ndarray:
    """Minimise an objective from each row of ``start``.

    Parameters
    ----------
    objective, step : callable
        Given the points that still move and their rows in ``start``, these return the value at
        each, and its full Newton step. The caller thus chooses how to solve for the step.
    start : ndarray of shape (problems, k)
    gain : float
        A problem is solved once a step lowers its objective by no more than this.
    steps : int
        The most steps. One solves a quadratic.

    Examples
    --------
    >>> newton(lambda x, _: np.cosh(x[:, 0] - 2), lambda x, _: -np.tanh(x - 2), np.zeros((1, 1)))
    array([[2.]])
    """
    points, moving = np.array(start, dtype=np.float64), np.arange(len(start))
    values = objective(points, moving)
    for _ in range(steps):
        before, trying, change = values[moving], moving, step(points[moving], moving)
        for _ in range(_HALVINGS):
            trial = objective(points[trying] + change, trying)
            better = trial <= values[trying] + _ROUNDING * np.abs(values[trying])
            points[trying[better]] += change[better]
            values[trying[better]] = trial[better]
            trying, change = trying[~better], change[~better] / 2
            if not len(trying):
                break
        moving = moving[before - values[moving] > gain + _ROUNDING * np.abs(before)]
        if not len(moving):
            break
    return points
