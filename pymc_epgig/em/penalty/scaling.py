"""A prior's penalty, -v log p(b/s), with the scales v and s set by strength and concavity."""

import numpy as np
from numpy.typing import ArrayLike

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.em.penalty.base import HIGHEST, LOWEST, STEP, Penalty, power_penalty
from pymc_epgig.priors.kernels import Parameters, em_weight
from pymc_epgig.priors.prior import ShrinkagePrior

#: A smooth penalty of concavity 1 leaves its leading term at this share of the response's scale.
SMOOTH_BEND = 0.01


def scale_penalty(
    prior: ShrinkagePrior | None, concavity: float, sizes: ArrayLike = (1,), unit: float = 1.0
) -> Penalty:
    r"""Return a prior's penalty at one concavity c, for every strength λ.

    If the penalty has a kink at zero, λ is the gradient that a standardised coefficient needs to
    leave zero, and the penalty bends away from its leading term near :math:`|b| = λ/c`. For a
    corner, that is :math:`P'(0+) = λ` and :math:`P''(0+) = -c`. If it is smooth at zero, its
    leading term is :math:`λ σ |b/σ|^k / k` and it bends near :math:`σ/(100 c)`. At c = 0 only
    the leading term is left.

    Parameters
    ----------
    prior : ShrinkagePrior or None
        ``None`` is the log penalty :math:`(λ^2/c) \log(1 + c \|b\|_2 / λ)`, with
        :math:`λ \sqrt{m}` in place of λ for a group of m.
    concavity : float
    sizes : array-like of int
        The size of each group. A prior's scales are set on the commonest size, and shared.
    unit : float
        The scale σ of the response.

    Examples
    --------
    >>> scale_penalty(None, concavity=0.5).slope([0.0, 4.0], strength=2.0)
    array([2., 1.])
    """
    sizes = np.asarray(sizes, dtype=np.int64)
    if prior is None or (_is_logarithmic(prior) and (sizes == 1).all()):
        return power_penalty(2, 1, np.sqrt(sizes), 0)._replace(bend=float(concavity), tables=None)
    distinct, curves, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    usual = len(counts) - 1 - int(counts[::-1].argmax())
    powers = leading_power(prior, distinct)
    power = powers[usual]
    unit = unit if power > 1 else 0.0
    if concavity and has_concavity(prior, distinct):
        bend = _bend(prior, distinct[usual]) * concavity / (SMOOTH_BEND if unit else 1)
    elif power == 0:
        prior, bend, powers = ShrinkagePrior(q=prior.q), 1.0, np.zeros(len(distinct))
    else:
        return _leading_term(prior, power, distinct, curves, usual, unit)
    tables, thresholds = _tabulate(prior, bend, distinct, powers, usual)
    return Penalty(
        q=prior.q,
        bend=0.0,
        unit=float(unit),
        factors=np.ones(len(sizes)),
        thresholds=np.where(powers < 1, 0.0, thresholds)[curves] if unit else thresholds[curves],
        powers=powers[curves],
        curves=curves,
        tables=tables,
        ridges=np.zeros(len(sizes)),
    )


def has_concavity(prior: ShrinkagePrior | None, sizes: ArrayLike = (1,)) -> bool:
    """Tell whether concavity matters: it does not to a pure power or logarithm of the norm."""
    if prior is None or prior.beta:
        return True
    return bool(prior.alpha) and not np.allclose(prior.gamma - np.divide(sizes, prior.q), 0.5)


def leading_power(prior: ShrinkagePrior, sizes: np.ndarray) -> np.ndarray:
    """Return the power of the norm at which each group's penalty leaves zero; 0 for a pole."""
    if prior.beta or prior.eta:
        return np.full(len(sizes), prior.q)
    order = np.round(prior.gamma - sizes / prior.q, 14)
    # At order 1 the leading term is t log(1/t), which is steeper than t by less than any power.
    return np.round(prior.q * np.where(order == 1, 1 - 1e-6, order.clip(0, 1)), 12)


def em_weights(prior: ShrinkagePrior, t: ArrayLike, sizes: ArrayLike) -> np.ndarray:
    """Return E[1/η | b] for groups of these sizes, given t = Σ|b|^q."""
    t, sizes = (np.array(x, dtype=np.float64, order="C") for x in np.broadcast_arrays(t, sizes))
    _fill_weights(t.reshape(-1), sizes.reshape(-1), prior.parameters)
    return t


@kernel
def _fill_weights(t: np.ndarray, sizes: np.ndarray, parameters: Parameters) -> None:
    for i in range(len(t)):
        t[i] = em_weight(t[i], sizes[i], parameters)


def _is_logarithmic(prior: ShrinkagePrior) -> bool:
    return prior.q == 1 and prior.beta > 0 and prior.alpha == 0


def _bend(prior: ShrinkagePrior, size: int) -> float:
    """Return the norm at which the weight's tangent at zero falls to 0, or else the slab's."""
    # The weight has the slope -Var(1/η)/2, and E[1/η²] is a product of two weights.
    first, second = em_weights(prior, 0.0, [size, size + prior.q])
    t = 2 / (second - first) if np.isfinite(second) and second > first else 1 / prior.alpha
    return t ** (1 / prior.q)


def _leading_term(
    prior: ShrinkagePrior,
    power: float,
    distinct: np.ndarray,
    curves: np.ndarray,
    usual: int,
    unit: float,
) -> Penalty:
    ratios = np.ones(len(distinct))
    if prior.beta:
        ratios = em_weights(prior, 0.0, distinct) / em_weights(prior, 0.0, distinct[usual])
    if unit:
        penalty = power_penalty(prior.q, power, ratios[curves], unit)
        return penalty._replace(tables=None) if power == 2 else penalty
    thresholds = ratios[curves] ** (1 / (2 - power))
    jump = (2 * (1 - power) / power) ** (1 / (2 - power))
    threshold = jump / 2 + jump ** (power - 1) / power
    return power_penalty(prior.q, power, thresholds / threshold, 0)._replace(thresholds=thresholds)


def _tabulate(
    prior: ShrinkagePrior, bend: float, sizes: np.ndarray, powers: np.ndarray, usual: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables of -v log p(bend u) for groups of each size, and their KKT thresholds."""
    from scipy.interpolate import CubicSpline

    x = np.arange(LOWEST, HIGHEST + STEP / 2, STEP)
    u = np.exp(x)
    t = (bend * u) ** prior.q
    # The slope in log u is integrated, since differences of log densities lose digits near zero.
    rises = t * em_weights(prior, t, sizes[:, None])
    tables = CubicSpline(x, rises, axis=1).antiderivative().c.T.copy()
    tables[..., 4] += (rises[:, 0] / np.where(powers > 0, powers, np.inf))[:, None]
    u, slopes, values = u[:-1], (rises / u)[:, :-1], tables[..., 4]

    power = powers[usual]
    if power >= 1:
        height = u[0] ** (power - 1) / slopes[usual, 0]
    else:
        height = np.max((u - u * u / 2) / values[usual] if power else (1 - u) / slopes[usual])
    tables *= height
    slopes *= height

    thresholds = np.where(powers == 1, slopes[:, 0], 0.0)
    for k in np.flatnonzero(powers < 1):
        # A cusp is left once that lowers the objective, and a pole once another minimum exists.
        needed = u / 2 + values[k] / u if powers[k] else u + slopes[k]
        i = needed.argmin()
        thresholds[k] = needed[i]
        if not powers[k]:
            values[k] += u[i] * thresholds[k] - u[i] ** 2 / 2 - values[k, i]
    return tables, thresholds
