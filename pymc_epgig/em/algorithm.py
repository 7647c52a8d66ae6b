"""The EM algorithm of Zhang, Wang, Liu and Jordan (2012), at a prior's own scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_epgig._checks import check_count, check_number
from pymc_epgig.data import Schema, prepare
from pymc_epgig.em.losses import mean_deviance, warn_unsuited
from pymc_epgig.em.penalty.base import power_penalty
from pymc_epgig.em.penalty.scaling import em_weights, leading_power
from pymc_epgig.em.settings import check_prior, warn_convergence
from pymc_epgig.em.solver.design import Columns, make_design
from pymc_epgig.em.solver.fits import Fits
from pymc_epgig.em.solver.ridge import wide_ridge
from pymc_epgig.em.solver.rotation import Rotated
from pymc_epgig.em.solver.working_set import TIGHT, Solver
from pymc_epgig.families import Family
from pymc_epgig.priors.prior import ShrinkagePrior

#: Replaces a norm of zero where the weight, or the density, is infinite there.
TINY = 1e-100


@dataclass(frozen=True, eq=False)
class MAPResult:
    """The result of :func:`em_map`.

    Attributes
    ----------
    coef : ndarray of shape (n_features,)
    intercept : float
    noise_variance : float or None
        ``None`` for a family with no noise scale.
    objective : ndarray
        The negative log posterior, up to a constant, after each iteration. A group that sits on
        a pole of the prior counts as if its coefficients were 1e-100.
    converged : bool
    schema : Schema
        The names, levels and groups of the input.
    """

    coef: np.ndarray
    intercept: float
    noise_variance: float | None
    objective: np.ndarray
    converged: bool
    schema: Schema


def em_map(
    X: Any,
    y: Any,
    prior: ShrinkagePrior,
    *,
    noise_variance: float | str | None = None,
    groups: Any = None,
    family: str = "gaussian",
    unpenalized: Any = None,
    missing: str = "error",
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    fit_intercept: bool = False,
    init: Any = None,
    tol: float = 1e-8,
    max_iter: int = 5000,
) -> MAPResult:
    r"""Find a posterior mode by EM, on the data as given: nothing is scaled or tuned.

    The model is :math:`y \sim N(Xb, vI)`, and :math:`b / v^{1/q}` follows the prior. Repeat:

    1. :math:`w_l = E[1/η_l]` given :math:`\|b_l\|_q^q / v`, for each group :math:`l`.
    2. :math:`b` minimises :math:`\|y - Xb\|^2 + \sum_l w_l \|b_l\|_q^q`.
    3. If ``noise_variance="joint"``, v is q times that minimum over :math:`qn + 2p`.

    Another family has v = 1, and twice its negative log-likelihood in place of the squares.
    Where q > 1 and the penalty still has a kink, as in the group lasso, step 2 weights
    :math:`\|b_l\|_q` itself. That has the same fixed points, and reaches zeros exactly.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
    y : array-like of shape (n,)
    prior : ShrinkagePrior
        Any prior of fixed shape with q ≤ 2. For the mode of a model that MCMC samples, under the
        default prior too, use :func:`find_map`.
    noise_variance : float or "joint"
        Required for the Gaussian family. ``"joint"`` puts a flat prior on v, whose mode is near
        0 when p > n, whatever the noise.
    family : {"gaussian", "logistic", "poisson", "cox"}
    groups, unpenalized, missing, sample_weight, offset, trials :
        As in :func:`em_path`. A group shares one η.
    fit_intercept : bool
        Whether to fit an intercept, with a flat prior. By default there is none.
    init : array-like of shape (n_features,), optional
        The starting coefficients; by default a light ridge fit. Zeros of infinite weight stay.
    tol : float
        It stops when the coefficients and v change by less than this share of their size.
    max_iter : int

    References
    ----------
    Zhang, Wang, Liu and Jordan (2012). EP-GIG priors and applications in Bayesian sparse
    learning. Journal of Machine Learning Research 13.

    Examples
    --------
    >>> from pymc_epgig.priors import laplace
    >>> em_map(np.eye(3), [3.0, -2.0, 0.5], laplace(), noise_variance=1.0).coef.round(8)
    array([ 2., -1.,  0.])
    """
    check_prior(prior)
    tol, max_iter = check_number("tol", tol, positive=True), check_count("max_iter", max_iter)
    problem = prepare(
        X,
        y,
        family=family,
        groups=groups,
        unpenalized=unpenalized,
        missing=missing,
        sample_weight=sample_weight,
        offset=offset,
        trials=trials,
        fit_intercept=fit_intercept,
        standardize=False,
    ).single_trials()[0]
    joint, variance = _read_variance(noise_variance, problem.family)
    design, q, n = make_design(problem), prior.q, problem.weights.sum()
    design.separation.warn()
    problem, shrunk, sizes = design.problem, problem.penalized, design.sizes
    # Step 2 weights this power of each norm.
    powers = np.where(leading_power(prior, sizes) <= 1, min(q, 1), q)

    if init is None:
        squares = np.bincount(problem.groups, problem.norms**2) / sizes
        ridge = WeightedProblem(design, 2, np.zeros(len(shrunk)))
        coef, deviance = ridge(squares / n, np.full(len(sizes), 2.0))
        del ridge  # Its columns are let go before the next ones are loaded.
        deviance += (squares[problem.groups] * coef**2) @ shrunk
    else:
        coef, deviance = _read_init(init, design), n * design.unit**2
    solve = WeightedProblem(design, q, coef)
    least = 1e-16 * design.unit**2
    variance = max(deviance / n, least) if joint else variance

    def weigh(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        norms = design.group_norms(coef, q)
        norms = np.maximum(norms, TINY * variance ** (1 / q)) if q > 1 else norms
        with np.errstate(over="ignore"):
            return norms, em_weights(prior, norms**q / variance, sizes)

    objective: list[float] = []
    converged = False
    while len(objective) < max_iter and not converged and not (joint and variance < least):
        norms, weights = weigh(coef)
        previous, earlier = coef, variance
        coef, deviance = solve(weights * (q / (2 * n) * norms ** (q - powers)), powers)
        if joint:
            if (powers < q).any():
                weights = weigh(coef)[1]
            moved = shrunk & (coef != 0)
            cost = deviance + weights[problem.groups[moved]] @ np.abs(coef[moved]) ** q
            variance = max(q * cost / (q * n + 2 * shrunk.sum()), least / 2)
        objective.append(
            deviance / (2 * variance)
            + (n / 2 + shrunk.sum() / q) * np.log(variance)
            + n / 2 * design.ridges[problem.groups] @ coef**2
            + _total_penalty(prior, coef[shrunk] / variance ** (1 / q), problem.groups[shrunk])
        )
        change, size = (np.abs(b * problem.norms).max(initial=0) for b in (coef - previous, coef))
        steady = change <= tol * size and abs(variance - earlier) <= tol * variance
        converged = bool(steady and solve.converged)

    if joint and variance < least:
        converged = False
        warn_convergence(
            "The joint noise variance fell to 0, because the columns can fit y exactly. Give "
            "noise_variance a number."
        )
    elif not converged:
        warn_convergence(f"EM did not converge within max_iter={max_iter}. Raise it.")
    warn_unsuited(problem, (np.flatnonzero(coef), coef[coef != 0], solve.intercept), stacklevel=3)
    coef, intercept = problem.to_user(coef, solve.intercept)
    noise = float(variance) if problem.family.scaled else None
    return MAPResult(coef, float(intercept), noise, np.array(objective), converged, problem.schema)


class WeightedProblem:
    """Step 2: minimises the mean loss plus Σ factor ‖b‖_q^power / power, from the last answer."""

    def __init__(self, design: Columns, q: float, coef: np.ndarray) -> None:
        self.design, self.q, self.converged = design, q, True
        self.intercept = design.first_intercepts().reshape(design.problem.family.axes)
        self._solver: Solver | None = None
        self.move_to(coef)

    def move_to(self, coef: np.ndarray) -> None:
        """Start the next solution from these coefficients."""
        # A lasso has one minimum, which is nearer to zero than to a dense start.
        self.coef, self._moved = coef, self.q != 1

    def __call__(self, factors: np.ndarray, powers: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the coefficients and the deviance: the sum of squares, if Gaussian."""
        problem = self.design.problem
        n, p = problem.shape
        if p > n and (powers == 2).all() and not (problem.is_sparse or problem.family.coupled):
            ridges = self.design.ridges[problem.groups]
            factors = np.where(problem.penalized, factors[problem.groups], ridges)
            point = wide_ridge(problem, factors, np.append(self.coef, self.intercept))
            report = np.ones(1), np.ones(1, dtype=bool), np.empty((1, 0))
            self._keep(Fits(np.arange(p), point[None, :-1], point[-1:], *report))
        else:
            self.solve(factors, powers)
        return self.coef, mean_deviance(problem, self._fits)[0] * problem.weights.sum()

    def solve(self, factors: np.ndarray, powers: np.ndarray, tol: float = TIGHT) -> np.ndarray:
        """Return the coefficients, from the solver of the paths."""
        # The solver's tolerance is relative to the strength, so that gets a gradient's size.
        strength = self.design.gradient_scale * self.design.problem.norms.max(initial=1e-300)
        with np.errstate(over="ignore"):
            penalty = power_penalty(self.q, powers, factors / strength, 1.0)
        self._solver = self._solver or Solver(self.design, penalty, 100_000)
        if self._moved:
            start = np.arange(self.coef.shape[-1]), self.coef, self.intercept
            self._solver.restart(penalty, start)
        self._solver.use(penalty)
        self._keep(self._solver.solve(np.array([strength]), tol))
        return self.coef

    def _keep(self, fits: Fits) -> None:
        self._fits, self.coef, self._moved = fits, np.zeros(self.coef.shape), False
        self.coef[..., fits.columns] = fits.coef[0]
        self.intercept, self.converged = fits.intercept[0], fits.converged[0]


def _total_penalty(prior: ShrinkagePrior, coef: np.ndarray, groups: np.ndarray) -> float:
    if not len(coef):
        return 0.0
    terms = prior.penalty(coef, groups)
    if (poles := terms == -np.inf).any():
        terms[poles] = prior.penalty(np.full(len(coef), TINY), groups)[poles]
    return float(terms.sum())


def _read_variance(value: Any, family: Family) -> tuple[bool, float]:
    """Return whether the variance is estimated, and its value if not."""
    if family.axes or (family.parameters and not family.quadratic):
        raise ValueError(
            f"em_map has no step for the {'classes' if family.axes else 'parameters'} of the "
            f"{family.name} family. Use em_path or an estimator."
        )
    if not family.scaled:
        if value is not None:
            raise ValueError(f"A {family.name} model has no noise_variance. Leave it out.")
        return False, 1.0
    if isinstance(value, str) and value == "joint":
        return True, 1.0
    if value is None or isinstance(value, str):
        raise ValueError(
            f"A Gaussian fit needs noise_variance: a number or 'joint', not {value!r}. 'joint' "
            "estimates it, but drives it towards 0 if there are more columns than rows."
        )
    return False, check_number("noise_variance", value, positive=True)


def _read_init(init: Any, design: Columns) -> np.ndarray:
    coef, count = np.asarray(init, dtype=np.float64), design.problem.raw.shape[1]
    if coef.shape != (count,) or not np.isfinite(coef).all():
        raise ValueError(f"init must hold {count} finite numbers, one for each feature.")
    problem = design.problem
    coef, free = coef[problem.kept], ~problem.penalized
    if isinstance(problem, Rotated):
        coef[free] = np.linalg.lstsq(problem.basis, coef[free])[0]
    return coef
