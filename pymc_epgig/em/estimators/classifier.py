"""The estimator for classes, ordered or not."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from pymc_epgig.data import Problem
from pymc_epgig.data.input.frames import as_frame, column_names
from pymc_epgig.data.input.labels import as_vector, name_of, sort_names
from pymc_epgig.data.input.reading import (
    read_table,
    read_vector,
)
from pymc_epgig.data.input.response import match_classes, read_response, require_one_column
from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.input.weights import read_weights
from pymc_epgig.em.docstrings import SECTIONS
from pymc_epgig.em.estimators.common import RequestsOffset, rows_to_score, suited_family
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.em.solver.fits import Position
from pymc_epgig.families import FAMILIES, Response, get_family

_CLASSES = """\
    family : {"auto", "logistic", "multinomial", "ordinal"}
        ``"auto"`` is logistic for two classes and multinomial for more. ``"ordinal"`` follows the
        order of numbers or of an ordered categorical: P(y ≤ k) = expit(cutpoints[k] − Xb).
"""


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGClassifier(ClassifierMixin, RequestsOffset, EPGIGModel):
    """Sparse logistic regression of any classes: the MAP estimate under an EP-GIG prior.

    On standardised columns it minimises the mean log loss plus the penalty of :func:`em_path`.
    A multinomial fit has no reference class: a feature's coefficients sum to zero, and enter or
    leave together.
    %s    classes_ : ndarray of shape (n_classes,)
        The labels as y held them, sorted, as scikit-learn's metrics expect. Logistic coefficients
        are log odds of the second, with a warning if a categorical y declares it first.
        ``schema_.classes`` names ordered classes from the lowest up.
    cutpoints_ : ndarray of shape (n_classes - 1,)
        Between ordered classes, as in R's ``polr``. The intercept is then 0.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((100, 20))
    >>> fit = EPGIGClassifier().fit(X, np.where(X[:, 3] > 0, "high", "low"))
    >>> fit.predict(3 * np.eye(20)[[3]]).tolist()
    ['high']
    """

    __doc__ = __doc__ and __doc__ % (
        SECTIONS
        % (
            _CLASSES,
            "0, 0.03, 0.1 and 0.3, times 3/K for K > 3 unordered classes",
            "(1, n_features), or (n_classes, n_features) if multinomial",
            "ndarray of shape (1,) or (n_classes,)",
        )
    )
    family: str = "auto"
    fit_intercept: bool = True
    __metadata_request__fit: ClassVar = {"offset": True, "trials": True}
    __metadata_request__score: ClassVar = {"offset": True, "trials": True}
    __metadata_request__decision_function: ClassVar = {"offset": True}
    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar = {"offset": True}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        **params: Any,
    ) -> Self:
        """Choose the strength and concavity, and fit all the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, p)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
        offset : array-like of shape (n,), or (n, n_classes) if multinomial, optional
            A known part of the log odds. Give new rows theirs when you predict. The columns of a
            data frame are matched to the classes by name, and those of an array to ``classes_``.
        trials : array-like of shape (n,), optional
            y then counts the successes in this many trials, and the classes are 0 and 1. The fit
            is that of one row for each trial, so a number of folds may divide a row's trials. If
            they are not independent, pass a splitter such as ``KFold`` as ``cv``.
        **params
            For the ``split`` method of ``cv``, such as the ``groups`` of the rows.
        """
        name = self.family
        if name == "auto":
            many = trials is None and _count_classes(X, y, sample_weight) > 2
            name = "multinomial" if many else "logistic"
        rows = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
        self._fit(
            suited_family("EPGIGClassifier", name), X, y, params, declared_classes=False, **rows
        )
        self._warn_of_order(y, offset)
        return self

    def _warn_of_order(self, y: Any, offset: Any) -> None:
        """Warn if sorting y's categories has turned a sign, or moved the columns of an offset."""
        if self._family.ordered or (frame := as_frame(y)) is None:
            return
        classes = list(self.schema_.classes or ())
        levels = read_table(frame, "y").declared.get(0, classes)
        declared = [level for level in levels if level in classes]
        if declared == classes:
            return
        if not self._family.axes:
            effect = (
                f"coef_ and any offset are log odds of {classes[1]!r}, where those of build_model "
                f"are of {declared[1]!r}. Pass y == {declared[1]!r} to model that class, or "
                "declare the categories in sorted order"
            )
        elif np.ndim(offset) == 2 and column_names(offset) is None:
            effect = (
                "the columns of offset are read in sorted order, where build_model reads them as "
                "declared. Pass a data frame whose columns are named after the classes"
            )
        else:
            return
        warnings.warn(
            f"y declares the order {listing(declared)}, but scikit-learn needs classes_ sorted: "
            f"{listing(classes)}. So {effect}.",
            stacklevel=3,
        )

    @property
    def cutpoints_(self) -> np.ndarray:
        """The cutpoints of ordered classes."""
        if not self._family.ordered:
            raise AttributeError("Only a fit with family='ordinal' has cutpoints_.")
        return self.parameters_["cutpoints"]

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return the log odds of ``classes_[1]``, or with more classes a score for each.

        The scores are the linear predictors or, for ordered classes, the log probabilities.
        """
        family, linear = self._family, self._linear(X, offset)
        if not (family.axes or family.ordered):
            return linear
        scores = linear.T if family.axes else self._ordered_logs(linear)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return the most probable class of each row."""
        codes = self._likeliest(X, offset)
        return self.classes_[codes]

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return the probabilities of ``classes_``, of shape (n, n_classes)."""
        scores = self.decision_function(X, offset=offset)
        return softmax(scores, axis=1) if scores.ndim > 1 else expit(np.outer(scores, [-1, 1]))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return the logarithms of :meth:`predict_proba`, which do not underflow."""
        scores = self.decision_function(X, offset=offset)
        if scores.ndim > 1:
            return log_softmax(scores, axis=1)
        return log_expit(np.outer(scores, [-1, 1]))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> float:
        """Return the accuracy, over all the trials. The indexes of pandas input must match."""
        vectors = {"y": y, "sample_weight": sample_weight, "offset": offset, "trials": trials}
        table = rows_to_score(self, X, **vectors)
        if trials is None and "trials" in self.row_inputs_:
            raise ValueError(
                "The model was fitted with trials, so y counts successes and its rows need theirs: "
                "pass trials=, or trials=1 if each row is one trial. In cross_val_score or a "
                "search, scikit-learn passes them on after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if trials is None:
            names: tuple = tuple(map(name_of, self.classes_))
            codes = match_classes(y, table, names)
            hits = codes == self._likeliest(X, offset)
            return float(np.average(hits, weights=read_weights(sample_weight, table)))
        rows = read_response(self._family, table, y, sample_weight, trials=trials)[0]
        hits = np.where(self._linear(X, offset) > 0, rows.y, rows.trials - rows.y)
        return float(rows.weights @ hits / rows.counts.sum())

    def _keep(self, coef: np.ndarray, intercept: Any, problem: Problem, fit: Position) -> None:
        self.coef_, self.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)
        given: dict = {name_of(label): label for label in self.schema_.given_classes or ()}
        self.classes_ = as_vector(given[name] for name in sort_names(given))

    def _likeliest(self, X: Any, offset: Any) -> np.ndarray:
        """Return the position in ``classes_`` of each row's most probable class."""
        scores = self.decision_function(X, offset=offset)
        return scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)

    def _ordered_logs(self, linear: np.ndarray) -> np.ndarray:
        """Return the log probability of each of ``classes_``, in each row."""
        ranked = self.schema_.classes or ()
        family = replace(self._family, usual_cutpoints=tuple(self.cutpoints_))  # type: ignore[call-arg]
        ranks = [ranked.index(name_of(label)) for label in self.classes_]
        rows = (Response.of(np.full(len(linear), rank)) for rank in ranks)
        return np.column_stack([family.log_density(r, self.cutpoints_, linear) for r in rows])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if family := FAMILIES.get(self.family):
            tags.classifier_tags.multi_class = bool(family.axes or family.ordered)
            # One direction cannot tell apart classes that have no order.
            tags.classifier_tags.poor_score = family.ordered
        return tags


def _count_classes(X: Any, y: Any, sample_weight: Any) -> int:
    """Count the labels in the rows of positive weight."""
    if y is None or isinstance(y, Response):
        return 0 if y is None else int(y.y.max()) + 1 if y.trials.max() <= 1 else 2
    # Only its rows matter here. The fit decides about its gaps.
    table = read_table(X, missing="fill")
    require_one_column(get_family("logistic"), y, table)
    labels = read_vector(y, "y", table).read_labels(0)
    return len(labels.seen(read_weights(sample_weight, table) > 0))
