"""The Potts model under an EP-GIG prior on its blocks, as a scikit-learn estimator."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from pymc_epgig._checks import check_count, check_nonnegative, check_number
from pymc_epgig._runtime.progress import progress
from pymc_epgig._runtime.routing import RoutesToSplitter
from pymc_epgig.data.folds import tabulate
from pymc_epgig.data.input.tables import Label
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.scaling import has_concavity, scale_penalty
from pymc_epgig.em.settings import check_prior
from pymc_epgig.potts.folds import Fold, cross_validate, split
from pymc_epgig.potts.likelihood import build_layout, build_likelihood
from pymc_epgig.potts.model import PottsModel
from pymc_epgig.potts.reweighting import Reweighting
from pymc_epgig.potts.variables import read_sample
from pymc_epgig.priors.prior import ShrinkagePrior

_CONCAVITIES = (0.0, 0.3, 1.0, 3.0)
#: A fold stops once this many strengths have scored below an earlier one, or if it overfits.
_PATIENCE = 4
#: A candidate within this many standard errors of the best score counts as equally good.
_MARGIN = 1.0
#: Puts the bend of a smooth penalty of concavity 1 at about the size of a block of noise.
_SMOOTH_UNIT = 10.0


class PottsGraph(RoutesToSplitter, BaseEstimator):
    """A sparse Potts model: the posterior mode under an EP-GIG prior on each block of couplings.

    EM minimises L + Σ_{i<j} P(r_ij). L is the mean over rows of −Σ_j log P(x_j | the rest), P is
    the prior's penalty on a group of q_i q_j coefficients, and r_ij = ‖Θ_ij‖_F √(2 v_i v_j), where
    v = Σ f(1 − f) / (q − 1) over a variable's q level frequencies. The fields are not penalised.
    :doc:`/docs/methods/potts` gives the method and an example.

    Parameters
    ----------
    prior : ShrinkagePrior, optional
        A prior of order q ≤ 2. A block shares one scale η, and enters through ‖Θ_ij‖_F^q, so that
        it is kept or dropped whole. The default is the generalized double Pareto's log penalty.
    strength : float or "cv"
        The slope of the penalty at zero.
    concavity : float or "cv"
        How fast that slope falls. For the default prior, 0 is the group lasso. Tuning both makes a
        few hundred fits, so on large data with a dense graph, give a number for one of them.
    cv : int, splitter or iterable of (train, test) indices
        The folds on which ``"cv"`` settings are chosen, by held-out composite likelihood: the
        sparsest fit within one standard error of the best wins.
    n_jobs : int, optional
        The number of folds to run at once, through joblib.
    max_iter : int
        The most gradient evaluations at one strength.
    tol : float
        The violation of the optimality conditions to accept, as a share of the largest gradient
        of the empty graph.
    random_state : int, SeedSequence, Generator, RandomState or None
        Shuffles the rows if ``cv`` is a number.
    progressbar : bool
        Show a progress bar if the fit takes long.

    Attributes
    ----------
    model_ : PottsModel
        The fitted model, with its levels, couplings and fields.
    edges_ : list of Edge
        The edges, strongest first.
    strength_, concavity_ : float
        The settings in force.
    cv_results_ : dict of ndarray or None
        For each candidate that every fold reached: ``concavity``, ``strength``, mean ``n_edges``,
        ``mean_test_score``, and the ``standard_error`` of its difference from the best score.
    objective_history_ : ndarray
        The objective after each EM iteration at the final strength. It never rises, except when
        a block falls into the pole of a prior that has one.
    n_iter_ : int
        The number of those iterations.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).integers(3, size=(300, 5))
    >>> X[:150, 3] = X[:150, 1]
    >>> [edge[:2] for edge in PottsGraph().fit(X).edges_]
    [(1, 3)]
    """

    def __init__(
        self,
        prior: ShrinkagePrior | None = None,
        *,
        strength: float | str = "cv",
        concavity: float | str = "cv",
        cv: Any = 5,
        n_jobs: int | None = None,
        max_iter: int = 5000,
        tol: float = 1e-4,
        random_state: Any = 0,
        progressbar: bool = True,
    ) -> None:
        self.prior = prior
        self.strength = strength
        self.concavity = concavity
        self.cv = cv
        self.n_jobs = n_jobs
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progressbar = progressbar

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the graph to categorical columns of numbers or strings; ``y`` is ignored.

        ``X`` and ``sample_weight`` are read as by :func:`potts_path`. Other keywords, such as
        ``groups``, go to the ``split`` method of ``cv``.
        """
        keywords = self._split_keywords(params)
        strength, concavity = self._read_settings()
        variables, codes, weights = read_sample(X, sample_weight)
        layout = build_layout(variables.sizes)
        fit, sizes = Reweighting(build_likelihood(layout, codes, weights)), np.diff(layout.bounds)
        searched = _CONCAVITIES if has_concavity(self.prior, sizes) else (0.0,)
        candidates = {}
        for c in searched if concavity is None else (concavity,):
            penalty = scale_penalty(self.prior, c, sizes, _SMOOTH_UNIT)
            grid = fit.strengths(penalty)
            if strength:
                grid = np.append(grid[grid > strength], strength)
            candidates[c] = penalty, grid

        results, failures, concavity = None, 0, next(iter(candidates))
        if strength is None or len(candidates) > 1:
            folds = split(self.cv, variables, codes, weights, self.random_state, keywords)
            results, failures = self._search(candidates, folds, whole=strength is None)
            # The sparsest of the candidates that score within the noise of the best.
            best = np.lexsort((-results["mean_test_score"], results["n_edges"], _worse(results)))[0]
            strength, concavity = (float(results[name][best]) for name in ("strength", "concavity"))

        penalty, grid = candidates[concavity]
        earlier = grid[grid > strength]
        with progress("Fitting the graph", len(earlier) + 1, enabled=self.progressbar) as advance:
            for value in earlier:
                fit.solve(penalty, value, self.tol, self.max_iter, rough=True)
                advance()
            history, converged = fit.solve(penalty, strength, self.tol, self.max_iter)
        if failures or not converged:
            warnings.warn(
                f"max_iter={self.max_iter} was too few for {failures} cross-validation fits"
                f"{'' if converged else ' and for the final fit'}. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        validate_data(self, X, skip_check_array=True)
        self.model_ = PottsModel.from_packed(variables, layout, *fit.point[:2])
        self.edges_, self.n_features_in_ = self.model_.edges(), len(codes)
        self.strength_, self.concavity_, self.cv_results_ = strength, concavity, results
        self.objective_history_, self.n_iter_ = np.array(history), len(history)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the composite log-likelihood per row, the mean of Σ_j log P(x_j | the rest)."""
        check_is_fitted(self)
        return self.model_.score(X, sample_weight)

    def conditional_proba(
        self, X: Any, variable: Label | None = None, *, as_frame: bool | None = None
    ) -> Any:
        """Return the probabilities of :meth:`PottsModel.conditional_proba`."""
        check_is_fitted(self)
        return self.model_.conditional_proba(X, variable, as_frame=as_frame)

    def sample(self, n_samples: int = 1, **options: Any) -> Any:
        """Draw rows from the fitted model, by :meth:`PottsModel.sample`."""
        check_is_fitted(self)
        return self.model_.sample(n_samples, **options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _read_settings(self) -> tuple[Any, Any]:
        """Check the parameters, and return the strength and concavity, with None for "cv"."""
        if self.prior is not None:
            check_prior(self.prior)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, positive=True)
        strength = concavity = None
        if not (isinstance(self.strength, str) and self.strength == "cv"):
            strength = check_number("strength", self.strength, positive=True)
        if not (isinstance(self.concavity, str) and self.concavity == "cv"):
            concavity = check_nonnegative("concavity", self.concavity)
        return strength, concavity

    def _search(
        self, candidates: dict[float, tuple[Penalty, np.ndarray]], folds: list[Fold], whole: bool
    ) -> tuple[dict[str, np.ndarray], int]:
        """Score the ``whole`` of each grid, or else its end; also count the unconverged fits."""
        settings, tables, failures, total = [], [], 0, len(candidates) * len(folds)
        with progress("Cross-validating", total, enabled=self.progressbar) as advance:
            for concavity, (penalty, grid) in candidates.items():
                score = partial(_score_fold, penalty, grid, self.tol, self.max_iter, whole)
                by_fold = cross_validate(score, folds, self.n_jobs, advance)
                failures += sum(int(table[-1, 2]) for table in by_fold)
                reached = list(zip(*by_fold, strict=False))
                tables += reached
                settings += [(concavity, s) for s in (grid[: len(reached)] if whole else grid[-1:])]
                results = _tabulate(settings, tables)
                # Greater concavities are the slowest to fit, and would be worse again.
                if whole and _worse(results)[-len(reached) :].all():
                    break
        return results, failures


def _tabulate(settings: list[tuple[float, float]], tables: list[tuple]) -> dict[str, np.ndarray]:
    """Summarise each candidate's score and number of edges in each fold."""
    scores, edges, _ = np.moveaxis(np.array(tables), 2, 0)
    shares = np.full(scores.shape[1], 1 / scores.shape[1])
    return tabulate(settings, scores, shares) | {"n_edges": edges.mean(axis=1)}


def _worse(results: dict[str, np.ndarray]) -> np.ndarray:
    """Return which candidates score below the best by more than the noise."""
    scores = results["mean_test_score"]
    return scores.max() - scores > _MARGIN * results["standard_error"]


def _score_fold(
    penalty: Penalty,
    strengths: np.ndarray,
    tol: float,
    max_iter: int,
    whole: bool,
    fold: Fold,
    least: int,
) -> np.ndarray:
    """Return, at each strength, the score, the number of edges and the unconverged fits so far."""
    fit, scores, counts, failures = Reweighting(fold.likelihood()), [], [], 0
    for strength in strengths:
        failures += not fit.solve(penalty, strength, tol, max_iter, rough=True)[1]
        if whole or strength == strengths[-1]:
            scores.append(fold.score(fit.data, *fit.point[:2]))
            counts.append((edges := np.count_nonzero(fit.point.norms), failures))
            fallen = max(scores[-_PATIENCE:]) < max(scores) or fold.overfits(scores)
            # Under a pole the graph may stay empty for long, while its score moves by chance.
            if fallen and edges and len(scores) >= least:
                break
    return np.c_[scores, counts]
