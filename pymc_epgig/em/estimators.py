"""The scikit-learn estimators, one for each kind of response."""

import warnings
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pymc_epgig.data import Problem
from pymc_epgig.data.dask.partitions import map_rows
from pymc_epgig.data.dask.reduction import reduce_table
from pymc_epgig.data.input.frames import as_frame, column_names
from pymc_epgig.data.input.labels import as_vector, name_of, sort_names
from pymc_epgig.data.input.reading import (
    Partition,
    is_dask,
    read_numbers,
    read_table,
    read_vector,
    require_aligned,
)
from pymc_epgig.data.input.response import match_classes, read_response, require_one_column
from pymc_epgig.data.input.tables import Table, listing
from pymc_epgig.data.input.weights import read_weights
from pymc_epgig.em.docstrings import SECTIONS
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.em.losses import predictor_of
from pymc_epgig.em.settings import check_values
from pymc_epgig.em.solver.working_set import Position
from pymc_epgig.em.survival import Baseline, survival_curves
from pymc_epgig.families import FAMILIES, Family, Response, get_family
from pymc_epgig.model.baseline import poolable_strata
from pymc_epgig.model.concordance import concordance

_NUMBERS = """\
    family : {"gaussian", "student_t", "poisson", "negative_binomial"}
        Student's t resists outliers in y. The last two are for counts, with a log link. A Poisson
        fit warns if they are overdispersed, which the negative binomial allows for.
"""
_CLASSES = """\
    family : {"auto", "logistic", "multinomial", "ordinal"}
        ``"auto"`` is logistic for two classes and multinomial for more. ``"ordinal"`` follows the
        order of numbers or of an ordered categorical: P(y ≤ k) = expit(cutpoints[k] − Xb).
"""
_TIMES = """\
    strata : str, int or sequence, optional
        The column, or columns, whose levels each have their own baseline hazard.
    subject : str, int or sequence, optional
        The column that says whose row it is. Folds then keep a subject's rows together.
    ties : {"efron", "breslow"}
        The rule for tied events.
"""


def estimator_for(family: str | Family) -> type[EPGIGModel]:
    """Return the estimator class that fits a family. Its instances have a ``family`` attribute."""
    family = get_family(family)
    if family.censored:
        return EPGIGSurvival
    return EPGIGClassifier if family.labelled else EPGIGRegressor


def _suited(model: EPGIGModel, name: str) -> Family:
    """Return a family, if it is one of those that the model fits."""
    if not isinstance(model, kind := estimator_for(name)):
        raise ValueError(f"family={name!r} is for another kind of y. Use {kind.__name__}.")
    return get_family(name)


def _rows_to_score(model: EPGIGModel, X: Any, **vectors: Any) -> Table:
    """Return the table of X, unless the vectors beside it label their rows differently."""
    check_is_fitted(model)
    table = model.schema_.read(X)
    require_aligned(X=table, **vectors)
    return table


class _RequestsOffset:
    """Asks scikit-learn's metadata routing for any offset, without which the results are wrong."""

    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGRegressor(RegressorMixin, _RequestsOffset, EPGIGModel):
    r"""Sparse linear regression: the MAP estimate under an EP-GIG prior.

    On standardised columns it minimises :math:`\|y - b_0 - Xb\|^2 / (2n) + P(b)`, with the penalty
    of :func:`em_path`: by default :math:`P(b) = (λ^2/c) \sum_j \log(1 + c|b_j|/λ)`.
    %s

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> fit = EPGIGRegressor().fit(X, 3 * X[:, 7] - 2 * X[:, 9] + rng.standard_normal(100))
    >>> fit.coef_[[7, 9]].round()
    array([ 3., -2.])
    """

    __doc__ = __doc__ and __doc__ % (
        SECTIONS
        % (_NUMBERS, "0, 0.3, 1 and 3, times the mean count for counts", "(n_features,)", "float")
    )
    family: str = "gaussian"
    fit_intercept: bool = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any
    ) -> Self:
        """Choose the strength and concavity, and fit all the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, p)
            A Gaussian fit also takes a Dask array or data frame, which it reduces where it lies.
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
        offset : array-like of shape (n,), optional
            A known part of the linear predictor, such as the log of a count's exposure. Give new
            rows theirs when you predict.
        **params
            For the ``split`` method of ``cv``, such as the ``groups`` of the rows.
        """
        family = _suited(self, self.family)
        return self._fit(family, X, y, params, sample_weight=sample_weight, offset=offset)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return the fitted mean of each row. Columns of a data frame are matched by name.

        A Dask table gives a lazy Dask array, whose columns are checked when it is computed. An
        ``offset`` in memory makes a Dask data frame count its rows at once.
        """
        if is_dask(X):
            return map_rows(self._frozen().predict, X, offset=offset)
        return self._family.mean((), self._linear(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the R² of the predictions. The indexes of pandas input must match."""
        from sklearn.metrics import r2_score

        if is_dask(X):
            # R² depends only on the moments of y and the fit, which a reduction keeps.
            rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
            fit = reduce_table(X, read_table([[0.0]]), None, self._frozen()._fitted_table, **rows)
            return r2_score(fit.response.y, fit.rows, sample_weight=fit.response.weights)
        table = _rows_to_score(self, X, y=y, sample_weight=sample_weight, offset=offset)
        values, weights = read_numbers(y, "y", table), read_weights(sample_weight, table)
        return r2_score(values, self.predict(X, offset=offset), sample_weight=weights)

    def _frozen(self) -> Self:
        """Return a copy for lazy work, which a later fit does not change."""
        check_is_fitted(self)
        frozen = copy(self)
        # Workers have no use for the folds, which may be as long as the table.
        frozen.cv = None
        return frozen

    def _fitted_table(self, part: Partition, offset: Any) -> tuple[Table, None]:
        """Return a partition's predictions as a table, and no offset that is left to apply."""
        fit = self.predict(part, offset=offset)[:, None]
        return replace(self.schema_.read(part), columns=None, numbers=fit, labels={}), None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = (
            self.family in FAMILIES and not FAMILIES[self.family].scaled
        )
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGClassifier(ClassifierMixin, _RequestsOffset, EPGIGModel):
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
            "0, 0.03, 0.1 and 0.3, or less for over three unordered classes",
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
            y then counts the successes in this many trials, and the classes are 0 and 1.
        **params
            For the ``split`` method of ``cv``, such as the ``groups`` of the rows.
        """
        name = self.family
        if name == "auto":
            many = trials is None and _count_classes(X, y, sample_weight) > 2
            name = "multinomial" if many else "logistic"
        rows = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
        self._fit(_suited(self, name), X, y, params, declared_classes=False, **rows)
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
        table = _rows_to_score(self, X, **vectors)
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


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGSurvival(_RequestsOffset, EPGIGModel):
    """Sparse Cox regression of censored times: the MAP estimate under an EP-GIG prior.

    On standardised columns it minimises the negative log partial likelihood over the number of
    rows, plus the penalty of :func:`em_path`.
    %s    baseline_ : Baseline, or a dict of them
        The mean training row's cumulative ``log_hazard`` at some ``times``, and the ``end`` of
        follow-up, rounded up. Each time is shared by five events or is the mean of five or more, so
        that none gives a subject away. With strata there is one for each that has five subjects
        with events, under a label such as ``site[Oslo]``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 50))
    >>> time = rng.exponential(np.exp(-X[:, 3]))
    >>> fit = EPGIGSurvival().fit(X, np.column_stack([time.clip(max=2), time < 2]))
    >>> int(fit.coef_.argmax()), fit.predict_survival(X[:5], [0.5, 1.0]).shape
    (3, (5, 2))
    """

    __doc__ = __doc__ and __doc__ % (
        SECTIONS.replace("fit_intercept, ", "")
        % (
            _TIMES,
            "0, 0.1, 0.3 and 1, times the share of events",
            "(n_features,)",
            "float\n        What gives the mean training row a log hazard ratio of 0.",
        )
    )
    family = "cox"
    strata: Any = None
    subject: Any = None
    ties: str = "efron"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any
    ) -> Self:
        """Choose the strength and concavity, fit all the rows, and estimate the baseline hazard.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, p)
        y : array-like of shape (n, 2) or (n, 3), or structured array
            The time and the event: 1 if it happened then, and 0 if the row was censored.
            scikit-survival's arrays work as they are. A flag named like ``censored`` is refused.
            Three columns are start, stop and event: the row is at risk only after its start.
        sample_weight : array-like of shape (n,), optional
            Whole numbers are counts of rows. Any other weights are rescaled to a mean of 1.
        offset : array-like of shape (n,), optional
            A known part of the log hazard. Give new rows theirs when you predict.
        **params
            For the ``split`` method of ``cv``, such as the ``groups`` of the rows.
        """
        rows = {"sample_weight": sample_weight, "offset": offset}
        options = {"strata": self.strata, "subject": self.subject, "ties": self.ties}
        return self._fit(_suited(self, self.family), X, y, params, **rows, **options)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return each row's log hazard ratio against the mean training row with no offset."""
        return self._linear(X, offset)

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> np.ndarray:
        """Return the probability of living beyond each time, of shape (n, n_times).

        The curves are those of R's ``survfit`` at times that five events share, and within a few
        events of them elsewhere. They are NaN, with a warning, after the ``end`` of ``baseline_``
        and in a stratum that has none.
        """
        linear = self._linear(X, offset)
        if not hasattr(self, "baseline_"):
            raise ValueError("Survival curves need baseline_, which was deleted. Fit again.")
        baselines = self.baseline_ if isinstance(self.baseline_, dict) else {"": self.baseline_}
        strata = self.schema_.read_strata(X, len(linear))
        times = check_values("times", times, positive=False)
        return survival_curves(baselines, *strata, linear, times)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return Harrell's concordance: how often the earlier of two rows has the greater hazard.

        A pair counts if the earlier time is an event at which the other row is at risk, in the
        same stratum, and by the product of its weights. Equal hazards count a half. If no pair
        counts, the result is NaN.
        """
        table = _rows_to_score(self, X, y=y, sample_weight=sample_weight, offset=offset)
        linear = self._linear(X, offset)
        response = read_response(self._family, table, y, sample_weight)[0]
        strata = self.schema_.read_strata(X, len(linear))[1]
        return concordance(response.timed(strata=strata), linear).value

    def _keep(self, coef: np.ndarray, intercept: Any, problem: Problem, fit: Position) -> None:
        super()._keep(coef, intercept, problem, fit)
        response, linear, efron = problem.response, predictor_of(problem, fit), problem.family.efron
        self.baseline_: Baseline | dict[str, Baseline]
        if not len(response.strata):
            self.baseline_ = Baseline.of(response, linear, efron)
            return
        # A model that was read from a result has no labels.
        labels = problem.stratum_labels or range(response.strata.max() + 1)
        self.baseline_ = {
            str(labels[code]): Baseline.of(response.take(rows), linear[rows], efron)
            for code, rows in poolable_strata(response).items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Before there was a choice, tied events followed Breslow's rule.
        super().__setstate__({"ties": "breslow"} | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
