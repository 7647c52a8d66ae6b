"""The posterior mode of a built model, in the form of a PyMC point."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.replace import graph_replace
from scipy import sparse

from pymc_epgig._checks import make_rng
from pymc_epgig.data.input.tables import listing
from pymc_epgig.em.mode import MOST_STEPS, Block, Conditional
from pymc_epgig.em.settings import check_prior, warn_convergence
from pymc_epgig.gibbs.driver import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.hierarchy.built import built_target
from pymc_epgig.hierarchy.model import model_of
from pymc_epgig.model.confounding import EFFECT
from pymc_epgig.model.description import Description
from pymc_epgig.model.draws import split_row
from pymc_epgig.model.provenance import require_as_built
from pymc_epgig.model.random_effects import cholesky_of, mix_effects
from pymc_epgig.posterior.draws import Draws, read_variable
from pymc_epgig.posterior.layout import PROJECTED, in_order, require_whole_data
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior
from pymc_epgig.priors.default import fullness

type Point = dict[str, np.ndarray]

#: The variables in which the density is maximised. All others are held.
MAXIMISED = ("coef", "intercept", "random_effect", EFFECT)
#: The Gibbs run that estimates what is held, if there is no posterior.
SHORT_RUN: dict[str, Any] = {"chains": 2, "tune": 200, "draws": 300, "thin": 1}
_STANDARD_NORMAL = ShrinkagePrior(q=2, eta=1)


def find_map(
    source: xr.DataTree | pm.Model | None = None, /, *, random_seed: Any = 0, **held: Any
) -> Point:
    """Find the posterior mode of the coefficients of a built model, by EM.

    This is the algorithm of :func:`em_map` on the very model that :func:`build_model` made, with
    its prior and in its units. It maximises the density in ``coef``, the intercept and any random
    effects, and holds the rest: the scales, the sparsity and the family's own parameters. A joint
    mode would be of no use, since the density grows without bound as the coefficients and their
    scale go to zero together.

    A sparse prior has many modes. This is the highest that a search among them finds. The default
    prior is smooth at zero, so the effects that it drops are tiny, and not exactly 0. A prior with
    a corner, such as ``laplace``, gives exact zeros. :doc:`/docs/methods/em` gives the method.

    Parameters
    ----------
    source : xarray.DataTree or pymc.Model, optional
        A posterior with its training data, whose medians are held. Or the model itself, by default
        the one in context: the medians then come from two Gibbs chains of 300 draws, unless
        keywords give them all. Its priors must have q ≤ 2.
    random_seed : int or numpy.random.Generator, optional
        The seed of that run.
    **held : float, array-like or mapping
        Values to hold instead, by the names of the model's variables, such as ``sigma=1.5``. A
        mapping gives one for each block or grouping. They do not change the medians of the others.
        Of ``cutpoints`` only the gaps are held, since their level takes the intercept's place.

    Returns
    -------
    dict of ndarray
        As ``pm.find_MAP`` returns it: every free variable, its transformed value, and the
        deterministics. :func:`summary` and :func:`~pymc_epgig.plots.plot_forest` take it as ``em``.
        As ``initvals``, pass only the free variables, since PyMC cannot start from a transformed
        value that depends on another variable.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model, priors
    >>> model = build_model(*load_diabetes(return_X_y=True), prior=priors.laplace())
    >>> point = find_map(model, sigma=55, global_scale=0.01)
    >>> np.flatnonzero(point["coef"])
    array([2, 3, 6, 8])
    """
    if isinstance(source, xr.DataTree | xr.Dataset):
        source = in_order(source)
        model = _rebuild(source)
    else:
        model = pm.modelcontext(source)
    target = built_target(model, "find_map", "Use pm.find_MAP.", alone=True)
    description = target.model
    for part in description.parts:
        if not part.adaptive:
            check_prior(part.prior)
    names = [v.name for v in model.free_RVs if v.name not in MAXIMISED]
    given = {name: _read_held(model, names, name, value) for name, value in held.items()}
    rng = make_rng(random_seed, "random_seed")

    if isinstance(source, xr.DataTree):
        draws = _result_draws(source, model)
    else:
        draws = _short_run(target, rng) if set(names) - set(given) else {}
    row = _usual_row(target)
    for name, values in draws.items():
        average = np.median if name in names else np.mean
        _write(description, row, name, average(values, axis=(0, 1)))
    for name, value in given.items():
        _write(description, row, name, value)
    complete = _completion(model)
    _require_support(model, complete(_read(description, row)), given)

    point = _read(description, _maximise(target, row))
    # The way through the sampler's coordinates rounds what was held.
    before = _read(description, row)
    point |= {name: before[name] for name in names if name != "cutpoints"}
    return complete(point)


def _rebuild(idata: xr.DataTree) -> pm.Model:
    """Return the model behind a result."""
    spec = Draws.read(idata).spec
    if PROJECTED in idata["posterior"].attrs or spec.shrunk.prior is None:
        raise ValueError(
            "idata is a submodel, or is from the default prior of release 0.1, so build_model has "
            "no such model. Pass the result of sampling a model as it is built today."
        )
    require_whole_data(idata, spec)
    rows = spec.training_data(idata, reduced=True)
    if "observed_data" in idata.children:
        require_as_built(idata)
    return model_of(spec.bind(rows), spec)


def _result_draws(idata: xr.DataTree, model: pm.Model) -> Point:
    """Return the draws of each free variable."""
    dims = model.named_vars_to_dims
    return {
        v.name: read_variable(idata["posterior"], v.name, *dims.get(v.name, ()))
        for v in model.free_RVs
    }


def _short_run(target: Target, rng: np.random.Generator) -> Point:
    """Return a few draws of each variable."""
    target.model.require_few_classes()
    return _read(target.model, run_chains(target, rng, **SHORT_RUN).draws)


def _read_held(model: pm.Model, names: list[str], name: str, value: Any) -> np.ndarray:
    """Return the value of a keyword, in its variable's shape."""
    if name not in names:
        raise TypeError(
            f"find_map cannot hold {name!r}. In this model it holds {listing(names) or 'nothing'}. "
            "Correct that keyword, or leave it out."
        )
    labels = [model.coords[dim] for dim in model.named_vars_to_dims.get(name, ())]
    if isinstance(value, Mapping | pd.Series) and len(labels) == 1:
        if set(value.keys()) != set(labels[0]):
            raise ValueError(f"{name} must have a value for each of {listing(labels[0])}.")
        value = [value[label] for label in labels[0]]
    shape = tuple(map(len, labels))
    try:
        return np.broadcast_to(np.asarray(value, dtype=np.float64), shape)
    except (TypeError, ValueError):
        wanted = f"numbers of shape {shape}" if shape else "a number"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.") from None


def _require_support(model: pm.Model, point: Point, given: Point) -> None:
    """Refuse a value outside its prior's support, where its transform is not finite."""
    for name, value in given.items():
        if not np.isfinite(point[model.rvs_to_values[model[name]].name]).all():
            raise ValueError(f"{name} must lie inside the support of its prior, but is {value}.")


def _usual_row(target: Target) -> np.ndarray:
    """Return a draw with no effects, and with whatever the model fixes."""
    description, row = target.model, np.zeros(target.row_length)
    values = split_row(row, description.shapes)
    scales = [part.global_scale for part in description.parts]
    values["global_scale"][...] = np.reshape(scales, values["global_scale"].shape)
    values["sparsity"][...] = 0.5
    return row


def _place(description: Description, name: str) -> Any:
    """Return the part of a draw's entry that the model has: only adaptive blocks have sparsity."""
    if name == "sparsity" and description.blocks:
        return ..., [part.adaptive for part in description.parts]
    return ...


def _write(description: Description, row: np.ndarray, name: str, value: Any) -> None:
    split_row(row, description.shapes)[name][_place(description, name)] = value


def _read(description: Description, rows: np.ndarray) -> Point:
    parts = split_row(rows, description.shapes)
    return {name: part[_place(description, name)] for name, part in parts.items()}


def _maximise(target: Target, row: np.ndarray) -> np.ndarray:
    """Return the draw at the mode, given the scales of a draw whose effects are a first guess."""
    description, family, basis = target.model, target.model.family, target.model.family.basis
    rows = target.from_user(row).as_row()[None]
    position = split_row(rows[0], target.position_shapes)
    X, centre, blocks = target.columns.matrix(), target.columns.shift, _blocks(target, position)
    p, guess = X.shape[1], position["coef"].copy()
    # The data say nothing of the unpenalized columns' null directions, so any guess is noise.
    guess[blocks[-1].columns] = 0.0
    if description.problem.schema.random:
        random = description.random
        root = cholesky_of(position["level_sd"], position["level_partial"], random.groupings)
        Z, levels = random.matrix(root.T @ random.values), np.arange(len(random.owner))
        X = sparse.hstack([sparse.csc_array(X), Z], format="csc")
        centre, guess = np.pad(centre, (0, len(levels))), np.pad(guess, [(0, len(levels)), (0, 0)])
        blocks.append(Block(_STANDARD_NORMAL, 1.0, p + levels, levels))

    parameters = np.append(position["sigma"] if family.scaled else [], position["parameters"])
    posterior = Conditional(
        X, centre, description.response, family, parameters, description.intercept_sd, blocks
    )
    mode = posterior.mode([(basis @ guess.T).reshape(*family.axes, -1)] if guess.any() else [])
    if not mode.converged:
        warn_convergence(f"EM had not converged after {MOST_STEPS} steps.", stacklevel=4)

    coef = np.atleast_2d(mode.coef).T @ basis
    position["coef"][:], position["intercept"][:] = coef[:p], np.ravel(mode.intercept) @ basis
    if description.problem.schema.random:
        position["levels"][:] = mix_effects(root, coef[p:].T, random.groupings).T
    elif not description.several:
        position["intercept"] -= target.whole.means(target.design) @ coef
    return target.to_user(None, rows)[0]


def _blocks(target: Target, position: Point) -> list[Block]:
    """Return the priors of the sampler's columns at a position. The normal ones come last."""
    description, features = target.model, target.columns.features
    places = np.empty(len(description.unit), dtype=np.intp)
    places[features], blocks = np.arange(len(features)), []
    for part, scale, shape in zip(description.parts, position["s"], position["shape"], strict=True):
        prior, problem = part.prior, part.problem
        if isinstance(prior, AdaptivePrior):
            prior = prior.at(1 - fullness(shape, part.knee), part.n_groups)
        own = problem.penalized
        blocks.append(Block(prior, scale, places[problem.kept[own]], problem.groups[own]))
    sd = description.normal_sd
    free = np.arange(len(sd))
    return [*blocks, Block(_STANDARD_NORMAL, sd, description.problem.penalized.sum() + free, free)]


def _completion(model: pm.Model) -> Callable[[Point], Point]:
    """Return the function that turns values of the free variables into a whole point."""
    free = {rv: rv.type(rv.name) for rv in model.free_RVs}
    derived = {v.name: v for v in model.deterministics}
    for rv in free:
        if (transform := model.rvs_to_transforms[rv]) is not None:
            derived[model.rvs_to_values[rv].name] = transform.forward(rv, *rv.owner.inputs)
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    outputs = graph_replace(list(derived.values()), free | observed, strict=False)
    evaluate = pytensor.function(
        list(free.values()), outputs, mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def complete(values: Point) -> Point:
        point = {rv.name: np.array(values[rv.name], dtype=rv.dtype) for rv in free}
        with np.errstate(all="ignore"):
            point |= dict(zip(derived, evaluate(*point.values()), strict=True))
        return point | {name: np.array(values[name]) for name in derived.keys() & values.keys()}

    return complete
