"""The path of MAP estimates over strengths, at one concavity."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pymc_epgig._checks import check_count, check_number
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig._runtime.progress import progress
from pymc_epgig.data import Problem, Schema, prepare
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.scaling import scale_penalty
from pymc_epgig.em.settings import check_prior, check_values, warn_unconverged
from pymc_epgig.em.solver.design import Columns, make_design
from pymc_epgig.em.solver.fits import Fits
from pymc_epgig.em.solver.working_set import Solver
from pymc_epgig.priors.prior import ShrinkagePrior

#: Strengths to a factor of 10, where the user does not set them.
PER_DECADE = 20
#: A smooth penalty never reaches zero. Its path starts this much higher, and falls faster.
SMOOTH_START, SMOOTH_PACE = 1e3, 2


@dataclass(frozen=True, eq=False)
class PathResult:
    """MAP estimates along a path, in the user's units.

    Attributes
    ----------
    strengths : ndarray of shape (k,)
    concavity : float
    coef : ndarray of shape (k, n_features) or (k, n_classes, n_features)
        A multinomial fit has a row for each of ``schema.classes``, and these sum to zero.
    intercept : ndarray of shape (k,) or (k, n_classes)
        It is 0 beside cutpoints. In a Cox fit it gives the mean row a log hazard ratio of 0.
    converged : ndarray of bool, shape (k,)
    n_iter : ndarray of int, shape (k,)
        Passes over the non-zero coefficients.
    schema : Schema
        The names, levels and groups of the input.
    scale : ndarray of shape (n_features,)
        The penalty acts on ``coef * scale``. It is 0 for a constant feature.
    parameters : dict of ndarray, or None
        The family's own parameters at each strength, if the fit depends on them: Student's
        ``sigma`` and ``nu``, the negative binomial's ``alpha``, or the ``cutpoints``.
    family : str
    """

    strengths: np.ndarray
    concavity: float
    coef: np.ndarray
    intercept: np.ndarray
    converged: np.ndarray
    n_iter: np.ndarray
    schema: Schema
    scale: np.ndarray
    parameters: dict[str, np.ndarray] | None = None
    family: str | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each column of ``coef``."""
        return self.schema.feature_names


def em_path(
    X: Any,
    y: Any,
    prior: ShrinkagePrior | None = None,
    *,
    strengths: Any = 50,
    concavity: float = 0.3,
    min_ratio: float = 0.01,
    groups: Any = None,
    unpenalized: Any = None,
    smooth: Any = None,
    interactions: Any = None,
    missing: str = "error",
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    family: str = "gaussian",
    standardize: bool = True,
    fit_intercept: bool = True,
    tol: float = 1e-3,
    max_iter: int = 100_000,
    progressbar: bool = True,
    **terms: Any,
) -> PathResult:
    r"""Return MAP estimates over a range of strengths, each started from the one before.

    At strength λ and concavity c it finds a stationary point of

    .. math:: \frac{1}{2n} \|y - b_0 - Xb\|^2 + P(b), \qquad P(b) = -v \log p(b/s),

    or of another family's mean negative log likelihood plus P. A family's own parameters are the
    most likely at each fit. Student's loss is multiplied by σ², and the negative binomial's by
    1 + ȳ/α. A feature's classes form a group. The scales v and s of the prior p are set so that
    :math:`P'(0+) = λ` and :math:`P''(0+) = -c`; for priors with no such corner see
    :func:`~pymc_epgig.em.penalty.scaling.scale_penalty`.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
    y : array-like of shape (n,)
        For the Cox family, two columns, time and event, or three: start, stop and event.
    prior : ShrinkagePrior, optional
        Any prior with q ≤ 2. The default gives :math:`(λ^2/c) \log(1 + c|b|/λ)`, which is the
        lasso at c = 0, and applies it to the Euclidean norm of a group.
    strengths : int or array-like
        Positive strengths, in any order, or how many to space evenly on a log scale from the
        least at which every penalized coefficient is zero.
    concavity : float
        It acts against the loss's curvature, which is about 1 for Gaussian noise, the mean count
        for counts, under 1/4 for classes, and under the share of events for survival times.
    min_ratio : float
        The last of the spaced strengths over the first. A smooth penalty starts 1,000 times
        higher and ends at the same place.
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage.
    smooth : sequence or mapping, optional
        Names, positions or a mask of the numeric columns whose effect may bend. Each gets a curve
        beside its line, as the group ``column[curve]``, which is shrunk even if the line is not.
        A mapping such as ``{"time": 40}`` gives numbers of knots, which are otherwise 10.
    interactions : sequence of pairs, optional
        Such as ``[("arm", "age")]``. The products of each pair's centred columns form the group
        ``arm:age``, which is shrunk unless ``unpenalized`` names the pair and both its columns.
    missing : {"error", "fill"}
        ``"fill"`` predicts each missing number from the rest of its row, and adds the indicator
        ``column[missing]`` to its group. A missing category is a level.
    sample_weight : array-like of shape (n,), optional
        Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
    offset : array-like of shape (n,), optional
        A known part of the linear predictor. A multinomial one has a column for each class.
    trials : array-like of shape (n,), optional
        For the logistic family: y then counts the successes in this many trials.
    family : str
        ``"gaussian"``, ``"student_t"``, ``"logistic"``, ``"poisson"``, ``"negative_binomial"``,
        ``"multinomial"``, ``"ordinal"`` or ``"cox"``.
    standardize : bool
        Whether the penalty acts on the coefficients of columns scaled to unit variance.
    fit_intercept : bool
    tol : float
        A fit has converged when the objective's gradient is within about ``tol`` times λ of zero.
    max_iter : int
        The most passes over the non-zero coefficients at one strength.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.
    **terms
        The keyword of any other registered kind of term, or a Cox model's ``strata`` and ``ties``.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((50, 200))
    >>> path = em_path(X, 3 * X[:, 7], strengths=[10.0, 0.1])
    >>> [np.flatnonzero(coef).tolist() for coef in path.coef]
    [[], [7]]
    """
    prior = None if prior is None else check_prior(prior)
    max_iter = check_count("max_iter", max_iter)
    (concavity,) = check_values("concavity", [concavity], positive=False)
    tol = check_number("tol", tol, positive=True)
    if check_number("min_ratio", min_ratio, positive=True) >= 1:
        raise ValueError(f"min_ratio must be less than 1, not {min_ratio}.")
    problem = prepare(
        X,
        y,
        family=family,
        groups=groups,
        unpenalized=unpenalized,
        smooth=smooth,
        interactions=interactions,
        missing=missing,
        sample_weight=sample_weight,
        offset=offset,
        trials=trials,
        fit_intercept=fit_intercept,
        standardize=standardize,
        **terms,
    ).single_trials()[0]
    design = make_design(problem)
    design.separation.warn()
    solver = Solver(design, penalty_of(design, prior, concavity), max_iter)
    strengths = _read_strengths(strengths, min_ratio, solver)
    falling, position = np.unique(-strengths, return_inverse=True)
    with progress("Fitting the path", len(falling), enabled=progressbar) as advance:
        fits = follow(solver, -falling, tol, advance)
    warn_unconverged(int((~fits.converged).sum()), len(falling), max_iter)
    if not np.array_equal(-falling, strengths):
        fits = fits.take(position)
    return describe(design.problem, strengths, concavity, fits)


def _read_strengths(strengths: Any, min_ratio: float, solver: Solver) -> np.ndarray:
    """Return the user's strengths, or so many that fall from the top of the path."""
    design = solver.design
    if not isinstance(strengths, Integral):
        strengths = check_values("strengths", strengths, positive=True)
        require_room(design.problem, len(strengths))
        return strengths
    require_room(design.problem, check_count("strengths", strengths))
    lowest = min_ratio * (solver.largest or design.gradient_scale)
    return np.geomspace(top_strength(solver), lowest, int(strengths))


def require_room(problem: Problem, count: int) -> None:
    """Refuse a path whose coefficients would not fit in memory."""
    p = problem.raw.shape[1] * math.prod(problem.family.axes)
    require_memory(
        8 * count * p, f"A path of {count:,} by {p:,} coefficients", "Use fewer strengths."
    )


def penalty_of(design: Columns, prior: ShrinkagePrior | None, concavity: float) -> Penalty:
    """Return the penalty of a design's groups. Unpenalized columns have no say in its scales."""
    problem, sizes = design.problem, design.widths
    count = len(sizes) - np.count_nonzero(~problem.penalized)
    if count == 0:
        return scale_penalty(None, concavity, sizes)
    penalty = scale_penalty(prior, concavity, sizes[:count], design.unit)
    if count == len(sizes):
        return penalty
    # The solver lifts the penalty from the remaining groups, so any entries will do for them.
    arrays = (penalty.factors, penalty.thresholds, penalty.powers, penalty.curves)
    factors, thresholds, powers, curves = (np.resize(values, len(sizes)) for values in arrays)
    return penalty._replace(factors=factors, thresholds=thresholds, powers=powers, curves=curves)


def top_strength(solver: Solver) -> float:
    """Return the strength at which a path starts."""
    largest = solver.largest or solver.design.gradient_scale
    return largest if solver.penalty.selects else SMOOTH_START * largest


def follow(
    solver: Solver, strengths: np.ndarray, tol: float, advance: Callable[[int], None] | None = None
) -> Fits:
    """Solve falling strengths, coming down to the first in small steps as a path would."""
    top = top_strength(solver)
    count = min(int(PER_DECADE * np.log10(top / strengths[0])), 200)
    # Ridge has one minimum, which is as easy to reach from afar.
    if count > 1 and not solver.penalty.is_ridge:
        solver.solve(np.geomspace(top, strengths[0], count, endpoint=False), max(tol, 1e-3))
    return solver.solve(strengths, tol, advance)


def describe(problem: Problem, strengths: np.ndarray, concavity: float, fits: Fits) -> PathResult:
    """Return fits in the user's units and names."""
    family, parameters = problem.family, fits.parameters
    coef, intercept = problem.to_user(fits.coef, fits.intercept, fits.columns)
    if family.axes:
        coef -= coef.mean(axis=1, keepdims=True)
        intercept -= intercept.mean(axis=1, keepdims=True)
    if family.ordered:
        parameters, intercept = parameters - intercept[:, None], np.zeros_like(intercept)
    return PathResult(
        strengths,
        float(concavity),
        coef,
        intercept,
        fits.converged,
        fits.iterations,
        problem.schema,
        np.nan_to_num(problem.feature_scale, posinf=0.0),
        family.named(parameters.T) if parameters.size else None,
        family.name,
    )
