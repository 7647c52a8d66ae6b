"""The scores of a search, and the rules that choose a fit from them."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_epgig.data import Problem

#: With fewer rows than this, or with fewer in a class, a concave fit often wins by luck.
_FEW_ROWS, _FEW_IN_CLASS = 200, 50
#: A gain in held-out log likelihood that is too large to be luck, however the folds share it.
_DECISIVE_GAIN = 10.0
#: The held-out log likelihood, summed over the rows, by which ridge must beat every sparse fit.
_RIDGE_GAIN = 3.0
#: Ridge all but separates the classes if it leaves less than this share of their held-out loss.
_SEPARATING_SHARE = 0.25
#: A concave fit that leads the lasso by this many standard errors rules ridge out unseen.
_CLEARLY_SPARSE = 2.0


@dataclass(frozen=True, eq=False)
class Surface:
    """The score of every pair of concavity and strength that was tried. Lower is better.

    Attributes
    ----------
    criterion : {"cv", "ebic"}
        Under ``"cv"`` a score is the held-out mean squared error, the mean absolute error for
        Student's t, or else the log loss. That of Cox is what the held-out rows add to the
        negative log partial likelihood. With random intercepts, those of new levels are integrated
        out, and Student's t has the log loss.
    concavities : ndarray of shape (c,)
    strengths : ndarray of shape (k,)
        In falling order.
    scores : ndarray of shape (c, k, folds)
        The extended BIC has one fold, and is infinite where the model is too large to judge.
    fold_weights : ndarray of shape (folds,)
        Each fold's share of the held-out rows.
    one_se : bool
        Whether the choice follows the one-standard-error rule.
    row : int or None
        The concavity to which the choice is confined, if any.
    """

    criterion: str
    concavities: np.ndarray
    strengths: np.ndarray
    scores: np.ndarray
    fold_weights: np.ndarray
    one_se: bool = False
    row: int | None = None

    @property
    def mean(self) -> np.ndarray:
        """The score over all folds, of shape (c, k)."""
        return self.scores @ self.fold_weights

    @property
    def standard_error(self) -> np.ndarray:
        """The standard error of ``mean``; NaN if there is one fold."""
        if len(self.fold_weights) == 1:
            return np.full(self.mean.shape, np.nan)
        variance = (self.scores - self.mean[..., None]) ** 2 @ self.fold_weights
        return np.sqrt(variance / (len(self.fold_weights) - 1))

    @property
    def best(self) -> tuple[int, int]:
        """The row and column of the least mean score. A tie goes to the greater strength."""
        return _least(self.mean)

    @property
    def chosen(self) -> tuple[int, int]:
        """The row and column of the fit that is kept.

        It is the best, in ``row`` if that is set. Under ``one_se`` it has the greatest strength
        whose score is within a standard error of the best.
        """
        if self.row is not None:
            return self.row, _least(self.mean[[self.row]])[1]
        if not self.one_se:
            return self.best
        mean, best = self.mean, self.best
        column = (mean <= mean[best] + self.standard_error[best]).any(axis=0).argmax()
        return int(mean[:, column].argmin()), int(column)


def prefer_lasso(surface: Surface, problem: Problem, rows: float) -> Surface:
    """Confine the choice to the first concavity, if another's lead may be luck on a few rows.

    It must then be decisive, or over one standard error, which a gain in one fold alone never is.
    """
    if rows >= _FEW_ROWS and rows * _rarest_share(problem) >= _FEW_IN_CLASS:
        return surface
    if _gain(surface.mean[0].min(), surface.mean.min(), problem, rows) > _DECISIVE_GAIN:
        return surface
    return surface if _concave_leads(surface, 1.0) else replace(surface, row=0)


def is_clearly_sparse(surface: Surface) -> bool:
    """Tell whether the data ask for a sparser prior than the lasso's, so ridge is no rival."""
    return _concave_leads(surface, _CLEARLY_SPARSE)


def prefers_ridge(sparse: Surface, ridge: Surface, problem: Problem, rows: float) -> bool:
    """Tell whether ridge is clearly better than every sparse fit, on the same folds."""
    gain = _gain(sparse.mean.min(), ridge.mean.min(), problem, rows)
    # Ridge can separate the classes of a wide table only if many columns each do. A few of those
    # will too, with too little loss left to show how much less safely. So the burden is theirs.
    wide_classes = problem.family.labelled and problem.penalized.sum() > rows
    if wide_classes and ridge.mean.min() < _SEPARATING_SHARE * sparse.mean[0, 0]:
        return gain > -_RIDGE_GAIN
    return gain > _RIDGE_GAIN


def _gain(before: float, after: float, problem: Problem, rows: float) -> float:
    """Return the log likelihood, summed over the rows, that a fall in the mean score is worth."""
    family, tiny = problem.family, np.finfo(float).tiny
    if family.quadratic or (family.scaled and not problem.schema.random):
        # A mean squared or absolute error gives the likelihood of normal or Laplace noise.
        power = 2 if family.quadratic else 1
        return float(rows / power * (np.log(max(before, tiny)) - np.log(max(after, tiny))))
    return float(rows * (before - after))


def _concave_leads(surface: Surface, errors: float) -> bool:
    """Tell whether the best fit leads the first concavity's by so many standard errors."""
    lasso, shares = replace(surface, row=0).chosen, surface.fold_weights
    gains = surface.scores[lasso] - surface.scores[surface.best]
    variance = (gains - gains @ shares) ** 2 @ shares / max(len(shares) - 1, 1)
    return bool(gains @ shares > errors * np.sqrt(variance))


def _rarest_share(problem: Problem) -> float:
    """Return the share of the rows that are of the rarest class, or that are events."""
    family, response = problem.family, problem.response
    if family.labelled:
        return np.bincount(response.y.astype(np.intp), problem.shares).min()
    if family.censored:
        return problem.shares @ response.events
    return 1.0


def _least(means: np.ndarray) -> tuple[int, int]:
    """Return the row and the first column of the least entry, allowing for rounding."""
    least = means.min()
    column, row = np.argwhere(least + 1e-9 * abs(least) >= means.T)[0]
    return int(row), int(column)
