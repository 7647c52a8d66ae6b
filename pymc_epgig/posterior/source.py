"""Coefficients and their design: those of a built model, or a variable of the user's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_epgig.data.survival import risk_strata
from pymc_epgig.model.confounding import DIRECTIONS
from pymc_epgig.model.spec import is_built, require_tree
from pymc_epgig.posterior.columns import Columns
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.importance import pooled
from pymc_epgig.posterior.layout import in_order, require_whole_data
from pymc_epgig.posterior.own import read_own
from pymc_epgig.posterior.pooling import Pooling

#: An effect is clear if it is so many posterior sds from 0. So many of those are used at most.
CLEAR, MOST_CLEAR = 3.5, 10


@dataclass(frozen=True, eq=False)
class Source:
    """Draws of coefficients, with what says how well the data determine them.

    Attributes
    ----------
    draws : Draws
    rows : Rows or None
        None if they are not at hand.
    foreign : bool
        Whether the model is the user's own. Its likelihood is then unknown, and the family and
        the response here are only placeholders.
    constants : mapping
        The coordinates of the result's constant data.
    confounding : ndarray of shape (feature, prediction), optional
        The directions in which the prior did not shrink, to protect the unpenalized columns.
    cellwise : bool
        Whether the coefficients are a matrix whose cells are shrunk apart, and so judged apart.
    whole : Source, optional
        The matrix of which these are one class.
    """

    draws: Draws
    rows: Rows | None
    foreign: bool = False
    constants: Mapping[Any, Any] = field(default_factory=dict)
    confounding: np.ndarray | None = None
    cellwise: bool = False
    whole: "Source | None" = None

    @classmethod
    def read(cls, idata: Any, var_name: str | Sequence[str] | None = None, X: Any = None) -> Self:
        """Read the coefficients of a built model, or else the variables named."""
        require_tree(idata)
        if built := is_built(idata):
            idata = in_order(idata)
        names = [var_name] if isinstance(var_name, str) else list(var_name or ())
        if names and not (built and names == ["coef"] and X is None):
            draws, rows, cellwise = read_own(idata, names, X)
            return cls(draws, rows, foreign=True, cellwise=cellwise)
        draws, rows = Draws.read(idata), None
        if X is not None:
            raise ValueError(
                "X goes with var_name, for a model of your own. A result of build_model holds its "
                "own columns, so leave X out."
            )
        require_whole_data(idata, draws.spec)
        with suppress(ValueError):
            X, response = draws.spec.training_data(idata, reduced=True)
            whole = len(draws.features) == X.shape[1]
            rows = Rows(X if whole else X[:, draws.features], response)
        data, directions = idata["constant_data"], None
        if DIRECTIONS in data and rows is not None:
            directions = data[DIRECTIONS].transpose("feature", ...).to_numpy()[draws.features]
        return cls(draws, rows, constants=data.coords, confounding=directions)

    def require_rows(self) -> Rows:
        """Return the rows, or raise an error that says how to supply them."""
        if self.rows is not None:
            return self.rows
        if self.foreign:
            raise ValueError(
                "This call needs X. Pass the columns that var_name multiplies in your model."
            )
        raise ValueError(
            "This call needs the training data, which idata no longer holds. Pass the full result, "
            "and not a submodel or the result of without_data."
        )

    @cached_property
    def columns(self) -> Columns:
        """The design."""
        if self.whole is not None:
            return self.whole.columns
        X, response = rows = self.require_rows()
        pooling = Pooling.of(self.draws, rows) if len(response.levels) else None
        free = np.isin(self.draws.features, self.draws.spec.unpenalized)
        return Columns.of(X, response.counts, free, pooling, risk_strata(response))

    @cached_property
    def parts(self) -> list["Source"]:
        """Each class of a foreign matrix, as a regression of its own."""
        classes = np.moveaxis(self.draws.coef, 2, 0)
        return [Source(replace(self.draws, coef=c), self.rows, True, whole=self) for c in classes]

    @cached_property
    def information(self) -> float:
        """One over the squared standard error of a standardised effect that has no rival.

        All the rows get their mean curvature. With each row's own, a column that separates the
        classes would seem to say nothing.
        """
        draws, rows = self.draws, self.require_rows()
        if not self.foreign:
            return draws.curvature(rows) * draws.spec.response_sd**2
        if draws.coef.ndim > 3:
            return min(part.information for part in self.parts)
        return _shown_information(self.columns, pooled(draws, 1000)[:, 0])


def _shown_information(columns: Columns, effects: np.ndarray) -> float:
    """Return the information that some draws show, where the likelihood is not known.

    A sparse prior is all but flat under a clear effect. So along that effect's column, the fit is
    as uncertain as the likelihood alone makes it.
    """
    mean, sd = effects.mean(axis=0), effects.std(axis=0)
    clarity = np.abs(mean) / np.where(sd > 0, sd, np.inf)
    clearest = np.argsort(-clarity)[:MOST_CLEAR]
    clear = columns.take(clearest[clarity[clearest] > CLEAR])
    # Near-copies share an effect, which is then clear only in the fit as a whole.
    for directions in (clear, columns.combine(mean[:, None])):
        lengths, axes = np.linalg.eigh(directions.products(directions))
        whitening = axes[:, lengths > 1e-9] / np.sqrt(lengths[lengths > 1e-9])
        scores = effects @ columns.products(directions) @ whitening
        if np.any(np.abs(scores.mean(axis=0)) > CLEAR * scores.std(axis=0)) and len(scores) > 100:
            return float(np.mean(1 / np.linalg.eigvalsh(np.atleast_2d(np.cov(scores.T)))))
    # No fit is more uncertain than the noise allows, and one that is not shrunk is as much.
    scores = columns.principal((effects - mean)[:, None])[0]
    return 1 / (np.square(scores).mean(axis=(0, 1)).max(initial=0.0) or np.inf)
