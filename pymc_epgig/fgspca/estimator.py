"""Feature-grouping sparse PCA as a scikit-learn transformer."""

import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from pymc_epgig._checks import check_count, check_nonnegative, check_number
from pymc_epgig._runtime.progress import progress
from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.reading import read_table
from pymc_epgig.data.input.tables import Label, Table, plain
from pymc_epgig.fgspca.objective import dense_numbers
from pymc_epgig.fgspca.penalty import Penalty, read_edges, read_setting
from pymc_epgig.fgspca.pruning import prune
from pymc_epgig.fgspca.solver import Solver
from pymc_epgig.fgspca.spectrum import Spectrum, orient, unit_rows
from pymc_epgig.fgspca.tuning import tune
from pymc_epgig.linalg.moments import column_moments

_SETTINGS = ("tau", "lambda1", "lambda2", "lambda3")


class FeatureGroupingSparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components whose loadings are exactly zero or exactly tied in groups.

    The fit minimises H = ‖X − XBAᵀ‖² / (2n) + Σ_k Ψ_k(b_k) subject to AᵀA = I, where X is
    centred and Ψ is the penalty of :func:`fgspca_objective`. The method is that of the R package
    FGSPCA. Settings left at ``"auto"`` are chosen by BIC. :doc:`/docs/methods/sparse_pca` gives
    the method and an example.

    Parameters
    ----------
    n_components : int
        The number of components, K.
    tau : float or "auto"
        Unscaled loadings closer than this to zero, or to each other, are pulled there.
    lambda1 : float, array-like of shape (K,) or "auto"
        The weight of sparsity.
    lambda2 : float or "auto"
        The weight of grouping.
    lambda3 : float or "auto"
        The weight of the ridge or, if ``nonnegative``, of the negative loadings.
    nonnegative : bool
        Penalise negative loadings in place of the ridge. ``lambda3=np.inf``, which ``"auto"``
        then means, forbids them.
    truncated : bool
        If false, sparsity comes from the plain lasso.
    edges : list of pairs, optional
        The features that may be grouped, by name or position. By default, all pairs.
    standardize : bool
        Divide each feature by its standard deviation (with divisor n − 1).
    init : array-like of shape (K, p), optional
        Unscaled loadings to start from first. Their signs do not matter. A data frame with the
        columns of X is matched by name.
    n_starts : int
        The number of runs, which are the same at every call. Of those that leave the fewest
        components all zero, the lowest H wins, or the lowest BIC if any setting is ``"auto"``.
    prune : bool or "auto"
        After the runs, rebuild each component from a subset of the features while that lowers H.
        This may keep only part of a group of correlated features. ``"auto"`` prunes if
        ``nonnegative`` is true and all four settings are given. True prunes any fit, and a tuned
        one at the penalties that it chose.
    max_iter : int
        The most iterations of one descent.
    tol : float
        The relative change of the loadings at which the last descent stops.
    progressbar : bool
        Show a progress bar if tuning takes long.

    Attributes
    ----------
    components_ : ndarray of shape (K, p)
        The loadings, scaled to unit length.
    unscaled_components_ : ndarray of shape (K, p)
        The minimiser Bᵀ, on whose scale ``tau`` acts.
    groups_ : ndarray of shape (K, p)
        Within a component, features of equal loading share a label: 0 for zero, then 1, 2...
        from the largest loading to the smallest. See also :meth:`group_members`.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (K,)
        The variance (with divisor n) of each score that the earlier ones do not explain, and its
        share of the total (Zou, Hastie and Tibshirani 2006).
    objective_ : float
        The final H.
    objective_history_ : ndarray
        H after each iteration of the best run, and after each pruning move. It never rises.
    tau_, lambda1_, lambda2_, lambda3_ : float or ndarray
        The settings in force.
    mean_, scale_ : ndarray of shape (p,)
        What :meth:`transform` subtracts from the features, and then divides them by.
    n_iter_ : int
        The number of iterations of the best run.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.repeat(rng.normal(size=(80, 2)) * [9, 5], 3, axis=1) + rng.normal(size=(80, 6))
    >>> FeatureGroupingSparsePCA(2).fit(X).groups_
    array([[1, 1, 1, 0, 0, 0],
           [0, 0, 0, 1, 1, 1]])
    """

    #: Release 0.1 did not prune, and its pickles find the argument here.
    prune: bool | str = False

    def __init__(
        self,
        n_components: int = 2,
        *,
        tau: float | str = "auto",
        lambda1: Any = "auto",
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        nonnegative: bool = False,
        truncated: bool = True,
        edges: Any = None,
        standardize: bool = False,
        init: Any = None,
        n_starts: int = 10,
        prune: bool | str = "auto",
        max_iter: int = 10_000,
        tol: float = 1e-7,
        progressbar: bool = True,
    ) -> None:
        self.n_components = n_components
        self.tau = tau
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.lambda3 = lambda3
        self.nonnegative = nonnegative
        self.truncated = truncated
        self.edges = edges
        self.standardize = standardize
        self.init = init
        self.n_starts = n_starts
        self.prune = prune
        self.max_iter = max_iter
        self.tol = tol
        self.progressbar = progressbar

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the components to the rows of ``X``; ``y`` is ignored."""
        table = read_table(X)
        values = dense_numbers(table)
        n = len(values)
        if n < 2:
            raise ValueError("X has 1 sample, but a variance needs at least 2. Pass more rows.")
        mean, variance = column_moments(values, np.ones(n))
        scale = self._scale(variance * n / (n - 1))
        centred = values - mean
        centred *= (variance > 0) / scale
        self._fit(X, table, Spectrum.of_rows(centred), n)
        self.mean_, self.scale_ = mean, scale
        return self

    def fit_covariance(self, covariance: Any, n_samples: int | None = None) -> Self:
        """Fit the components to a covariance or correlation matrix, which stands for XᵀX / n.

        :meth:`transform` then takes the features to have mean zero.

        Parameters
        ----------
        covariance : array-like or data frame of shape (p, p)
            A symmetric, positive semi-definite matrix.
        n_samples : int, optional
            The number of rows behind it. Needed if any setting is ``"auto"``.
        """
        table = read_table(covariance, "covariance")
        S = dense_numbers(table)
        if len(S) != S.shape[1] or abs(S - S.T).max() > 1e-6 * abs(S).max():
            raise ValueError(
                f"covariance must be square and symmetric. Its shape is {S.shape}. To fit "
                "the rows of a table, call fit instead."
            )
        if n_samples is not None and check_number("n_samples", n_samples) < 2:
            raise ValueError(f"n_samples must be at least 2, but is {n_samples}.")
        scale = self._scale(S.diagonal())
        self._fit(covariance, table, Spectrum.of_covariance(S / np.outer(scale, scale)), n_samples)
        self.mean_, self.scale_ = np.zeros(len(S)), scale
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the scores of new rows. The columns of a data frame are matched by name."""
        check_is_fitted(self, "components_")
        values = dense_numbers(read_table(X, columns=self._columns))
        if values.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns as in the fit."
            )
        return (values - self.mean_) @ (self.components_ / self.scale_).T

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the least-squares reconstruction of the features from their scores ``X``."""
        check_is_fitted(self, "components_")
        scores = _in_order(X, "X", tuple(self.get_feature_names_out()))
        if scores.shape[1] != len(self.components_):
            raise ValueError(
                f"X must have a column for each of {len(self.components_)} components."
            )
        return scores @ self._regression * self.scale_ + self.mean_

    def group_members(self, component: int) -> dict[float, list[Label]]:
        """Map each non-zero loading of a component, largest first, to the features that have it."""
        check_is_fitted(self, "components_")
        members: dict[float, list[Label]] = {}
        for name, loading in zip(self.names_, self.components_[component].tolist(), strict=True):
            members.setdefault(loading, []).append(name)
        return {loading: members[loading] for loading in sorted(members, reverse=True) if loading}

    @property
    def names_(self) -> tuple[Label, ...]:
        """The column names of the training data, or else the columns' positions."""
        return self._columns or tuple(range(self.n_features_in_))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scale(self, variance: np.ndarray) -> np.ndarray:
        if not np.isfinite(variance).all():
            raise ValueError("The variances of the features overflow. Rescale the data.")
        if not variance.any():
            raise ValueError(
                "Every feature is constant, so there are no components. Pass columns that vary."
            )
        if not self.standardize:
            return np.ones(len(variance))
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    def _fit(self, X: Any, table: Table, spectrum: Spectrum, n_samples: float | None) -> None:
        for name in ("n_components", "n_starts", "max_iter"):
            check_count(name, getattr(self, name))
        check_nonnegative("tol", self.tol)
        if self.prune not in (True, False, "auto"):
            raise ValueError(f'prune must be True, False or "auto", but is {self.prune!r}.')
        K, (rank, p) = self.n_components, spectrum.factor.shape
        if rank < K:
            raise ValueError(
                f"n_components is {K}, but {table.name} has only {table.shape[0]} rows and "
                f"{p} feature(s). Lower n_components."
            )
        given = {
            name: read_setting(name, value, K, self.nonnegative)
            for name in _SETTINGS
            if not (isinstance(value := getattr(self, name), str) and value == "auto")
        }
        complete = len(given) == len(_SETTINGS)
        given["graph"] = read_edges(self.edges, p, table.columns)
        given |= {"nonnegative": bool(self.nonnegative), "truncated": bool(self.truncated)}
        first = [] if self.init is None else [_in_order(self.init, "init", table.columns).copy()]
        if first and first[0].shape != (K, p):
            raise ValueError(f"init must have shape {(K, p)}, but has shape {first[0].shape}.")
        solver = Solver(spectrum, self.max_iter, self.tol)

        def starts(penalty: Penalty) -> Iterator[np.ndarray]:
            return chain(map(orient, first), solver.starts(penalty, K))

        if complete:
            penalty = Penalty(**given)
            solution = solver.best_of(penalty, starts(penalty), self.n_starts)
        elif n_samples is None:
            raise ValueError(
                "Choosing penalties needs n_samples, the number of rows behind the covariance. "
                "Give it, or give all of tau, lambda1, lambda2 and lambda3."
            )
        else:
            with progress("Tuning the penalties", 1, enabled=self.progressbar) as advance:
                penalty, solution = tune(
                    solver, given, K, n_samples, starts, self.n_starts, advance
                )
        prunes = (complete and self.nonnegative) if self.prune == "auto" else self.prune
        if prunes:
            solution = prune(solver, penalty, solution)
        if not solution.converged:
            warnings.warn(
                f"The loadings were still changing after max_iter={self.max_iter} iterations. "
                "Raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        B = solution.B if self.nonnegative else orient(solution.B)
        if not first and np.ptp(penalty.lambda1) == 0:
            B = B[spectrum.rank_components(unit_rows(B))]
        validate_data(self, X, skip_check_array=True)
        self._columns, self.n_features_in_ = table.columns, p
        self.tau_, self.lambda1_ = float(penalty.tau), penalty.lambda1
        self.lambda2_, self.lambda3_ = float(penalty.lambda2), float(penalty.lambda3)
        self.objective_, self.objective_history_ = solution.objective, np.array(solution.trace)
        self.n_iter_ = max(len(solution.trace) - 1, 1)
        self._describe(B, spectrum)

    def _describe(self, B: np.ndarray, spectrum: Spectrum) -> None:
        self.unscaled_components_, self.components_ = B, unit_rows(B)
        self.groups_ = np.zeros(B.shape, np.int64)
        for labels, b in zip(self.groups_, self.components_, strict=True):
            labels[b != 0] = 1 + np.unique(-b[b != 0], return_inverse=True)[1]
        self.explained_variance_ = spectrum.adjusted_variances(self.components_)
        self.explained_variance_ratio_ = self.explained_variance_ / spectrum.variances.sum()
        F = spectrum.factor
        self._regression = np.linalg.pinv(F @ self.components_.T) @ F


def _in_order(X: Any, name: str, columns: tuple[Label, ...] | None) -> np.ndarray:
    """Return a table's numbers, with its columns in some order if they have just those names."""
    named = set(map(plain, column_names(X) or ())) == set(columns or ())
    return dense_numbers(read_table(X, name, columns if named else None))
