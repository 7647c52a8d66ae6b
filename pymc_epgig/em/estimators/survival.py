"""The estimator for censored times."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from pymc_epgig.data import Problem
from pymc_epgig.data.input.response import read_response
from pymc_epgig.em.docstrings import SECTIONS
from pymc_epgig.em.estimators.common import RequestsOffset, rows_to_score, suited_family
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.em.losses import predictor_of
from pymc_epgig.em.settings import check_values
from pymc_epgig.em.solver.fits import Position
from pymc_epgig.em.survival import Baseline, survival_curves
from pymc_epgig.model.baseline import poolable_strata
from pymc_epgig.model.concordance import concordance

_TIMES = """\
    strata : str, int or sequence, optional
        The column, or columns, whose levels each have their own baseline hazard.
    subject : str, int or sequence, optional
        The column that says whose row it is. Folds then keep a subject's rows together.
    ties : {"efron", "breslow"}
        The rule for tied events.
"""


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGSurvival(RequestsOffset, EPGIGModel):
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
        return self._fit(
            suited_family("EPGIGSurvival", self.family), X, y, params, **rows, **options
        )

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
        table = rows_to_score(self, X, y=y, sample_weight=sample_weight, offset=offset)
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
