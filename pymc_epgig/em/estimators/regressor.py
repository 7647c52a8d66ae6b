"""The estimator for numbers and counts."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pymc_epgig.data.dask.partitions import map_rows
from pymc_epgig.data.dask.reduction import reduce_table
from pymc_epgig.data.input.reading import (
    Partition,
    is_dask,
    read_numbers,
    read_table,
)
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.input.weights import read_weights
from pymc_epgig.em.docstrings import SECTIONS
from pymc_epgig.em.estimators.common import RequestsOffset, rows_to_score, suited_family
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.families import FAMILIES

_NUMBERS = """\
    family : {"gaussian", "student_t", "poisson", "negative_binomial"}
        Student's t resists outliers in y. The last two are for counts, with a log link. A Poisson
        fit warns if they are overdispersed, which the negative binomial allows for.
"""


@dataclass(eq=False, repr=False, kw_only=True)
class EPGIGRegressor(RegressorMixin, RequestsOffset, EPGIGModel):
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
        family = suited_family("EPGIGRegressor", self.family)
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
        table = rows_to_score(self, X, y=y, sample_weight=sample_weight, offset=offset)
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
