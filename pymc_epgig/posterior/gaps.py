"""Predictions of rows with gaps, which carry the doubt about the missing numbers."""

import numpy as np

from pymc_epgig.data.terms import Fill, Inputs
from pymc_epgig.model.draws import linear_predictor
from pymc_epgig.posterior.draws import Draws

#: The gaps are drawn so many times, and the posterior's draws take these in turn.
IMPUTATIONS = 200


def add_doubt(linear: np.ndarray, draws: Draws, inputs: Inputs, rng: np.random.Generator) -> None:
    """Add to the predictor of some filled rows what a draw of their missing numbers changes.

    The changes are centred, so each row's mean stays that of its fills.
    """
    if inputs.doubt is None:
        return
    schema = draws.spec.schema
    moving = schema.features_reading(inputs.doubt.columns)
    # A row keeps its indicators, whatever is drawn for its gaps.
    moving[schema.features_of(schema.terms_of(Fill)[0])] = False
    if not (moving := moving[draws.features]).any():
        return
    narrow, places = schema.subset(draws.features[moving])
    filled, coef = narrow.design(inputs)[:, places], draws.coef[..., moving]
    count = min(IMPUTATIONS, draws.size)
    turns, total = np.arange(draws.size).reshape(draws.shape) % count, 0 * filled
    for turn in range(count):
        change = narrow.design(inputs.imputed(rng))[:, places] - filled
        own = np.nonzero(turns == turn)
        linear[own] += linear_predictor(change, coef[own][None], 0 * draws.intercept[own][None])[0]
        total = total + change
    linear -= linear_predictor(total / count, coef, 0 * draws.intercept)
