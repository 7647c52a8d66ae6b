"""The builder: a regression hierarchy as an ordinary PyMC model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_epgig.data import prepare
from pymc_epgig.data.contrasts import unpenalize
from pymc_epgig.data.memory import require_memory
from pymc_epgig.gibbs.target import INTERCEPT_SD, Target, check_prior, describe_fit
from pymc_epgig.hierarchy.built import BuiltModel
from pymc_epgig.hierarchy.coefficients import Affine, Coefficients, uniform_r2_scale
from pymc_epgig.hierarchy.record import DIMENSION, FORMAT, VARIABLE, Record
from pymc_epgig.hierarchy.transforms import Standardize
from pymc_epgig.priors.default import Prior
from pymc_epgig.special.logistic import LOGISTIC_SD


def build_model(
    X: Any,
    y: Any,
    *,
    prior: Prior | None = None,
    family: str = "gaussian",
    groups: Any = None,
    unpenalized: Any = None,
    expected_nonzero: float | None = None,
    global_scale: float | None = None,
) -> pm.Model:
    """Build a sparse linear or logistic regression.

    With the columns of X, and a Gaussian y, scaled to variance 1, the coefficients are
    ``sigma * global_scale`` times a draw from ``prior``. Results are in the units of the data.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
        A categorical or text column becomes one group of indicators.
    y : array-like of shape (n,)
        Numbers, or any two labels. The model is for the label that sorts last, which for a
        categorical is the later category.
    prior : ShrinkagePrior or AdaptivePrior, optional
        Any proper prior. The default, :func:`~pymc_epgig.priors.adaptive`, learns how many effects
        there are and how large.
    family : {"gaussian", "logistic"}
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels. A group shares one
        local scale, and so tends to be small or large as a whole.
    unpenalized : sequence, optional
        Names, positions or a mask of columns that get no shrinkage, however collinear they are.
    expected_nonzero : float, optional
        A guess at how many coefficients are non-zero. It centres the prior of the sparsity, which
        is otherwise uniform. Under a prior of fixed shape it centres the half-Cauchy prior of the
        global scale, and is by default five groups, or half of them if that is fewer.
    global_scale : float, optional
        Fix the global scale, instead of learning it.

    Returns
    -------
    pymc.Model
        With ``coef`` (over the dimension ``feature``), ``intercept``, ``global_scale``,
        ``sigma`` if Gaussian, ``sparsity`` under the adaptive prior, and the observed ``y``. The
        deterministics ``r2`` and ``n_effects`` say how much the fit explains, and with how many.

    See Also
    --------
    sample : The fastest way to sample it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> model = build_model(*load_diabetes(return_X_y=True, as_frame=True))
    >>> [variable.name for variable in model.free_RVs]
    ['sigma', 'global_scale', 'sparsity', 'coef', 'intercept']
    """
    problem = prepare(
        X, y, family=family, groups=groups, unpenalized=unpenalized, declared_classes=True
    )
    require_memory(
        48 * problem.raw.size, "Modelling X, which takes six copies of it,", "Screen its columns."
    )
    # The model must not change when the caller later reuses the array.
    problem = replace(problem, raw=problem.raw.copy())
    target = Target.with_defaults(problem, prior, expected_nonzero, global_scale)
    target.separation.warn()
    record = Record(
        schema=problem.schema,
        family=family,
        prior=check_prior(prior),
        unpenalized=tuple(problem.kept[~problem.penalized].tolist()),
        expected_nonzero=expected_nonzero and float(expected_nonzero),
        global_scale=global_scale and float(global_scale),
        feature_sd=tuple(problem.feature_scale.tolist()),
        response_sd=target.y_scale,
    )
    coords = {"feature": problem.schema.feature_names, DIMENSION: [record.to_json()]}
    if problem.schema.column_groups is not None or problem.schema.factors:
        coords["group"] = problem.schema.group_names
    with BuiltModel(coords=coords, model=None) as model:
        pm.Data(VARIABLE, [FORMAT], dims=DIMENSION)
        if "group" in coords:
            pm.Data("feature_group", problem.schema.feature_groups, dims="feature")
            pm.Data("group_size", np.bincount(problem.schema.feature_groups), dims="group")
        _add_hierarchy(target)
    model.seal(target)
    return model


def _add_hierarchy(target: Target) -> None:
    problem = target.problem
    sigma = None if target.logistic else pm.HalfNormal("sigma", target.y_scale)
    if target.learned:
        law = uniform_r2_scale if target.adaptive else pm.HalfCauchy
        scale = law("global_scale", target.global_scale)
    else:
        scale = pm.Data("global_scale", target.global_scale)
    sparsity = pm.Beta("sparsity", *target.sparsity_prior) if target.adaptive else 0.0
    coef = _coefficients(target).register(
        "coef", scale if sigma is None else scale * sigma / target.y_scale, sparsity, ("feature",)
    )
    # The prior is on the fit at the mean of X, which does not depend on where each column's 0 is.
    intercept = pm.Normal(
        "intercept",
        problem.y_center - pt.dot(target.center, coef),
        INTERCEPT_SD[problem.family] * target.y_scale,
        default_transform=Standardize(),
    )
    mean = intercept + _multiply(target, coef)
    shrunk = problem.kept[problem.penalized]
    noise = LOGISTIC_SD if sigma is None else sigma
    for name, value in describe_fit(mean.var(), noise, (coef / target.unit)[shrunk]).items():
        pm.Deterministic(name, value)
    observed = {
        "observed": problem.y + problem.y_center,
        "dims": "observation",
        "shape": mean.shape,
    }
    if sigma is None:
        pm.Bernoulli("y", logit_p=mean, **observed)
    else:
        pm.Normal("y", mean, sigma, **observed)


def _coefficients(target: Target) -> Coefficients:
    problem, (mix, sd) = target.problem, target.free
    resolution = (3.0 if target.logistic else 0.5) / math.sqrt(len(problem.y))
    constant = np.delete(np.arange(len(target.unit)), problem.kept)
    normal = Affine(problem.kept[~problem.penalized], mix * sd, plain=constant)
    direct = normal._replace(matrix=mix)
    if len(target.contrast):
        # NUTS could neither find the mode far from zero nor follow its ridge, so its coordinates
        # are centred and scaled by least squares. A class changes by a quarter of its log odds.
        freed = Target.with_defaults(unpenalize(problem, target.contrast))
        columns, mix = ~freed.problem.penalized, freed.free[0]
        y = (problem.y - problem.y.mean()) * (4 if target.logistic else 1 / target.y_scale)
        centre = mix @ (mix.T @ problem.products(y[None] / len(y))[0, columns])
        direct = Affine(problem.kept[columns], mix * resolution, centre, constant)
    groups = np.zeros(len(target.unit), dtype=np.intp)
    groups[problem.kept] = problem.groups
    return Coefficients(
        target.prior,
        target.unit.shape,
        groups,
        resolution,
        unit=target.unit,
        normal=normal,
        direct=direct,
    )


def _multiply(target: Target, coef: TensorVariable) -> TensorVariable:
    """Register the design as data, and return its product with the coefficients."""
    X = target.problem.raw
    if not target.problem.is_sparse:
        return pm.Data("X", X, dims=("observation", "feature")) @ coef
    # Triplets work on every backend, and fit in a result's constant_data.
    entries, model = X.tocoo(), pm.modelcontext(None)
    model.add_coord("observation", length=X.shape[0])
    values, rows, columns = (
        pm.Data(f"X_{name}", array, dims="entry")
        for name, array in {
            "values": entries.data,
            "rows": entries.row,
            "columns": entries.col,
        }.items()
    )
    return pt.zeros(model.dim_lengths["observation"])[rows].inc(values * coef[columns])
