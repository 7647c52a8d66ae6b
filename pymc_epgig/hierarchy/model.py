"""The builder: a regression hierarchy as an ordinary PyMC model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_epgig._migrations import FORMAT
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data import Problem, prepare
from pymc_epgig.gibbs.target import Target
from pymc_epgig.hierarchy.built import BuiltModel
from pymc_epgig.hierarchy.confounding import with_confounding
from pymc_epgig.hierarchy.levels import add_level
from pymc_epgig.hierarchy.random_effects import add_random
from pymc_epgig.hierarchy.scales import uniform_r2_scale
from pymc_epgig.hierarchy.survival import observe_times
from pymc_epgig.hierarchy.terms import add_blocks, coefficients_of
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import describe_fit
from pymc_epgig.model.noise import require_noise, require_repeats
from pymc_epgig.model.spec import (
    DIMENSION,
    PARTS,
    REDUCED,
    REDUCED_ROW,
    TIMING,
    VARIABLE,
    ModelSpec,
)
from pymc_epgig.priors.default import Prior


def build_model(
    X: Any,
    y: Any,
    *,
    prior: Prior | Mapping[Any, Prior] | None = None,
    family: str = "gaussian",
    groups: Any = None,
    unpenalized: Any = None,
    adjust_confounding: bool = True,
    blocks: Mapping[Any, Any] | None = None,
    random: Any = None,
    smooth: Any = None,
    interactions: Any = None,
    missing: str = "error",
    expected_nonzero: float | None = None,
    global_scale: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
    subject: Any = None,
    ties: str | None = None,
    **terms: Any,
) -> pm.Model:
    """Build a Bayesian regression whose coefficients have a shrinkage prior.

    The columns of X, and a continuous y, are scaled to variance 1. On that scale each coefficient
    is ``sigma * global_scale`` times a draw from ``prior``. Results are in the units of the data.
    :doc:`/docs/methods/model` states the model in full.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, p)
        The predictors, with no column for the intercept. A categorical or text column becomes one
        group of indicators. A Gaussian model also takes a Dask array or data frame, which is
        reduced to sums over its rows, so that the model has no observed ``y``.
    y : array-like of shape (n,), or (n, 2) or (n, 3) for survival
        The response. A logistic model describes the label that sorts last, or the later category
        of a categorical. With ``trials``, y is the number of successes. Ordered classes must be
        numbers or an ordered categorical. A Cox model takes the columns time and event, the
        columns start, stop and event, or scikit-survival's structured array.
    prior : ShrinkagePrior, AdaptivePrior or mapping, optional
        Any proper prior from :mod:`pymc_epgig.priors`, though :func:`sample` needs q ≤ 2. The
        default, :func:`~pymc_epgig.priors.adaptive`, learns the number and the size of the effects.
        A mapping such as ``{"clinical": priors.normal()}`` gives some blocks their own prior.
    family : str
        The likelihood. Use ``"gaussian"`` for measurements, or ``"student_t"`` if they have
        outliers; ``"logistic"``, ``"multinomial"`` or ``"ordinal"`` for classes;
        ``"negative_binomial"`` or ``"poisson"`` for counts; and ``"cox"`` for survival times.
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels. Columns with the same
        label share one local scale, and so tend to be small or large together. A column with no
        label, or with None, is a group by itself.
    unpenalized : sequence, optional
        The names, positions or a mask of the columns that are not shrunk, such as a treatment.
        With every column unpenalized, the model is an ordinary Bayesian regression.
    adjust_confounding : bool
        Whether to keep the unpenalized columns from taking up the effects that shrinkage removes
        from their confounders. This widens their intervals, and adjusts only for what X holds.
        Turn it off if the treatment was randomised, or if only predictions matter. See
        :doc:`/docs/methods/confounding`.
    blocks : mapping, optional
        A mapping from the name of each block to its columns. Each block learns its own global
        scale and sparsity. Shrunk columns that are in no block form the block ``"other"``. A group
        must lie within one block, and so must nearly collinear columns whose difference matters.
    random : str, sequence or mapping, optional
        The names or positions of columns that label groups of rows, such as subjects. Each level
        gets a normal random intercept. A tuple such as ``("school", "class")`` makes one label of
        several columns, for classes that are numbered within schools. These columns get no
        coefficient, so add a copy of one if you want a fixed effect too.

        A mapping such as ``{"subject": ["day"]}`` adds correlated random slopes. The column keeps
        its own coefficient, the mean slope, which is shrunk unless ``unpenalized`` names it. It
        must vary within some level, and lie within a million times its range of 0.
    smooth : sequence or mapping, optional
        The names, positions or a mask of the numeric columns whose effects may be non-linear. Each
        gets a spline beside its straight line, as the group ``column[curve]``, which is shrunk
        even if the line is not. A mapping such as ``{"time": 40, "age": True}`` gives the numbers
        of knots, where True stands for the default of 10.
    interactions : sequence of pairs, optional
        Pairs of numeric or categorical columns, written as ``("arm", "age")`` or ``"arm:age"``.
        The products of the centred columns form the group ``arm:age``, which is shrunk even if the
        columns are not. For an interaction that was planned in advance, pass
        ``unpenalized=["arm", "age", ("arm", "age")]``. The predictions and the interaction are then
        those of the formula ``arm * age``, with the first level as the reference, but the main
        effects are not. Because of the centring, ``arm`` is the effect at the mean age and ``age``
        is the slope averaged over the arms. The formula gives them at age 0 and in the first arm.
        ``effects(idata, "age", by="arm")`` gives each arm's slope.
    missing : {"error", "fill"}
        What to do with missing values in X. ``"fill"`` imputes each from the rest of its row, and
        adds the indicator ``column[missing]``. A missing value is always an error in y, the
        weights, the offset, the trials and the columns that ``random``, ``strata`` or ``subject``
        names. See :doc:`/docs/methods/missing`.
    expected_nonzero : float, optional
        A guess at how many coefficients are non-zero. It centres the prior of the sparsity, which
        is otherwise uniform. Under a prior of fixed shape it centres the prior of the global scale
        instead, and its default is five groups, or half of the groups if that is fewer.
    global_scale : float, optional
        A fixed value for the global scale, which is otherwise learned.
    sample_weight : array-like of shape (n,), optional
        The power to which each row's likelihood is raised. Whole numbers are counts, so 0 drops a
        row and 2 repeats it. Any other weights are relative, and are rescaled to a mean of 1 over
        the rows of positive weight. Divide survey weights that are whole numbers by their mean.
    offset : float or array-like of shape (n,), optional
        A known part of the linear predictor, such as the logarithm of an exposure. In a
        multinomial model it has a column for each class. Those of a data frame are matched by
        name, and those of an array follow the order of the classes.
    trials : int or array-like of shape (n,), optional
        The number of trials in each row of a logistic model.
    strata : str, int or sequence, optional
        The column or columns whose levels each have their own baseline hazard in a Cox model. They
        get no coefficient. A column that is constant within every stratum cannot be unpenalized,
        and its posterior is its prior. New rows need their stratum only for survival curves.
    subject : str, int or sequence, optional
        The column that identifies the subject of each row in a Cox model. Default folds then keep
        a subject's rows together, and scores are by subject. It does not change the posterior, and
        new rows do not need it.
    ties : {"efron", "breslow"}, optional
        The rule for tied events in a Cox model. The default is Efron's.
    **terms
        The keyword of any term that you have added to the package.

    Returns
    -------
    pymc.Model
        Its variables are ``coef`` (over ``feature``), ``intercept``, ``global_scale``, the default
        prior's ``sparsity``, the family's own parameters and the observed ``y``. The deterministic
        ``r2`` is the share of variance explained, and ``n_effects`` counts the effects.

        In a multinomial model, ``coef`` and ``intercept`` sum to zero over a further dimension,
        ``class``. An ordinal model has ``cutpoints`` and no intercept. A Cox model's intercept is
        a deterministic that makes hazard ratios relative to the mean row.

        With blocks, ``global_scale`` and ``sparsity`` have an entry for each. Random effects add
        ``random_effect``, ``random_sd`` and, with slopes, ``random_corr``, which
        :doc:`/docs/reference/terms` describes. The adjustment for confounding may add
        ``confounding``, whose effects ``coef`` already includes.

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
    if not isinstance(adjust_confounding, bool | np.bool_):
        raise TypeError(
            f"adjust_confounding must be True or False, not {adjust_confounding!r}. It applies to "
            "all the columns in unpenalized."
        )
    parts = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    terms |= {"groups": groups, "unpenalized": unpenalized, "blocks": blocks, "random": random}
    terms |= {"smooth": smooth, "interactions": interactions, "missing": missing}
    terms |= {"strata": strata, "subject": subject, "ties": ties}
    problem = prepare(X, y, family=family, declared_classes=True, **terms, **parts)
    _require_memory(problem)
    # The model must not change when the caller later reuses the array.
    problem = replace(problem, raw=problem.raw.copy())
    priors = BlockPrior.read(problem.schema.block_names, prior, expected_nonzero, global_scale)
    description = Description(problem, *priors, bool(adjust_confounding))
    require_repeats(problem)
    require_noise(problem)
    description.separation.warn()
    description.confounding.warn()
    parts |= {name: len(getattr(problem.response, name)) or None for name in TIMING}
    spec = ModelSpec.of(description, tuple(name for name in PARTS if parts[name] is not None))
    return model_of(description, spec)


def model_of(description: Description, spec: ModelSpec) -> pm.Model:
    """Return the PyMC model of a description."""
    problem = description.problem
    coords = {"feature": problem.schema.feature_names, DIMENSION: [spec.to_json()]}
    coords |= spec.labels
    if problem.schema.grouped:
        coords["group"] = problem.schema.group_names
    with BuiltModel(coords=coords, model=None) as model:
        pm.Data(VARIABLE, [FORMAT], dims=DIMENSION)
        if "group" in coords:
            pm.Data("feature_group", problem.schema.feature_groups, dims="feature")
            pm.Data(
                "group_size",
                np.bincount(problem.schema.feature_groups, minlength=len(coords["group"])),
                dims="group",
            )
        _add_hierarchy(description, spec)
    model.seal(Target(description))
    return model


def _require_memory(problem: Problem) -> None:
    """Refuse a model that four chains could not sample."""
    (n, p), several = problem.raw.shape, problem.schema.block_names or problem.schema.random
    # Beside the caller's X there are the model's and the sampler's, which has more for each term.
    copies = 6 if problem.is_sparse else 5 if several else 3
    # Each chain has some 40 numbers for a row, unless the rows are compressed.
    state = 0 if problem.family.quadratic and not several else 4 * 40 * n
    require_memory(
        8 * (copies * problem.raw.size + state),
        f"Modelling X ({n:,} by {p:,}), with {copies} copies of it in all,",
        "Use fewer columns or rows or, for a Gaussian model, pass a Dask table.",
    )


def _add_hierarchy(description: Description, spec: ModelSpec) -> None:
    """Add the priors, the data, what the fit implies, and the likelihood."""
    problem, family = description.problem, description.family
    parameters = [p.prior(pm, p.name, spec.response_sd) for p in family.parameters if p.prior]
    scale, sparsity = _add_scales(description)
    if family.scaled:
        scale = scale * parameters[0] / spec.response_sd
    classes = ("class",) * len(family.axes)
    prior = with_confounding(description, coefficients_of(description))
    coef = prior.register("coef", scale, sparsity, ("feature", *classes))
    level, fit = add_level(description, coef), _multiply(description, coef)

    given = _add_response_parts(problem, spec)
    counts = pt.ones(fit.shape[0]) * given.get("sample_weight", 1) * given.get("trials", 1)
    shares = counts / counts.sum()
    variance = (shares @ (fit - shares @ fit) ** 2).sum() / family.basis.shape[1]
    noise = family.latent_sd(parameters)
    if problem.schema.random:
        between, random_fit = add_random(description, parameters[0] if family.scaled else 1.0)
        noise, fit = pt.sqrt(noise**2 + between), fit + random_fit
    effects = (coef if classes else coef[:, None]) / description.unit[:, None]
    shrunk = effects[problem.kept[problem.penalized]]
    for name, value in describe_fit(variance, noise, shrunk).items():
        pm.Deterministic(name, value)

    predictor, observed = fit + given.get("offset", 0), problem.y + problem.y_center
    if family.ordered:
        # The cutpoints take the intercept's place.
        parameters = [level]
    else:
        predictor = level + predictor
    if problem.reduction:
        # The rows are no observations, so nothing may simulate them or score them one by one.
        kind, keywords = family.distribution(pm, parameters, predictor, None)
        density = pm.logp(kind.dist(**keywords), pm.Data(REDUCED[1], observed, dims=REDUCED_ROW))
        pm.Potential("likelihood", counts @ density)
    else:
        options = {"observed": observed, "dims": "observation", "shape": (fit.shape[0],)}
        if family.censored:
            observe_times(family, problem.response, predictor, given, **options)
        else:
            family.observe(pm, "y", parameters, predictor.T, given, **options)


def _add_scales(description: Description) -> tuple[TensorVariable, Any]:
    """Add the global scale and any sparsity, and return both."""
    if description.blocks:
        return add_blocks(description)
    if not description.learned:
        scale = pm.Data("global_scale", description.global_scale)
    elif description.adaptive:
        scale = uniform_r2_scale("global_scale", description.global_scale)
    else:
        scale = pm.HalfCauchy("global_scale", description.global_scale)
    return scale, pm.Beta("sparsity", *description.sparsity_prior) if description.adaptive else 0.0


def _add_response_parts(problem: Problem, spec: ModelSpec) -> dict[str, TensorVariable]:
    """Add the parts of the response after y as data, and return them by name."""
    if labels := problem.stratum_labels:
        pm.modelcontext(None).add_coord("stratum", labels)
        pm.Data("stratum_code", np.arange(len(labels)), dims="stratum")
    if problem.reduction:
        return {"sample_weight": pm.Data(REDUCED[2], problem.weights, dims=REDUCED_ROW)}
    return {
        name: pm.Data(name, values, dims=("observation", "class")[: values.ndim])
        for name, values in spec.arguments(problem.response).items()
    }


def _multiply(description: Description, coef: TensorVariable) -> TensorVariable:
    """Register the design as data, and return its product with the coefficients."""
    X = description.problem.raw
    if not description.problem.is_sparse:
        name, rows = (
            (REDUCED[0], REDUCED_ROW) if description.problem.reduction else ("X", "observation")
        )
        # pm.Data would make two copies of what is the model's own already.
        data = pm.Data(name, X[:1], dims=(rows, "feature"))
        data.set_value(X.astype(data.dtype, copy=False), borrow=True)
        return data @ coef
    # Triplets work on every backend, and fit in a result's constant_data.
    entries, model = X.tocoo(), pm.modelcontext(None)
    model.add_coord("observation", length=X.shape[0])
    values, places, columns = (
        pm.Data(f"X_{name}", array, dims="entry")
        for name, array in {
            "values": entries.data,
            "rows": entries.row,
            "columns": entries.col,
        }.items()
    )
    fit = pt.zeros((model.dim_lengths["observation"], *description.family.axes))
    return fit[places].inc((values * coef[columns].T).T)
