"""Whether each smooth column has no effect, a straight one or a curved one."""

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig.data.terms.splines import name_shape
from pymc_epgig.posterior.importance import Terms
from pymc_epgig.posterior.sets.inclusion import p_nonzero
from pymc_epgig.posterior.source import Source


def shapes(idata: xr.DataTree) -> pd.DataFrame:
    """Say whether the effect of each ``smooth`` column is none, linear or curved.

    Parameters
    ----------
    idata : xarray.DataTree
        A posterior of a model made by :func:`build_model`, or a submodel from :func:`select`.
        It may have been through :func:`without_data`.

    Returns
    -------
    pandas.DataFrame
        A row for each smooth column, by its name or, if it had none, its position. ``p_line`` and
        ``p_curve`` are the ``p_nonzero`` of :func:`summary` for its line and its curve. ``shape``
        is ``"curved"`` if ``p_curve`` is over a half, or else ``"linear"`` if ``p_line`` is, or
        else ``"none"``. The line of an unpenalized column is always in the model, so its ``p_line``
        is NaN and its shape is never ``"none"``.

    Examples
    --------
    >>> from pymc_epgig import build_model, sample
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 3))
    >>> y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(200)
    >>> idata = sample(build_model(X, y, smooth=[0, 1, 2]), draws=200, random_seed=1)
    >>> shapes(idata)["shape"].tolist()
    ['linear', 'curved', 'none']
    """
    source = Source.read(idata)
    draws, schema = source.draws, source.draws.spec.schema
    if not schema.curves:
        raise ValueError(
            "idata has no smooth column. Build the model with smooth=[...], naming the columns "
            "whose effect may be curved."
        )
    # The features that a submodel lacks keep a probability of 0.
    singly, jointly = np.zeros((2, len(schema.feature_columns)))
    for shares, by in (singly, "feature"), (jointly, "group"):
        terms = Terms.of(draws, by)
        shares[draws.features] = p_nonzero(source, terms)[terms.codes]
    line, curve = schema.parts(singly)[0], schema.parts(jointly)[1]
    if np.isnan(curve).any():
        source.require_rows()
    names = list(map(name_shape, np.isnan(line) | (line > 0.5), curve > 0.5))
    return pd.DataFrame(
        {"shape": names, "p_line": line, "p_curve": curve},
        pd.Index(schema.smooth, name="column", dtype=object),
    )
