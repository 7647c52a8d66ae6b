"""The draws of a result as plain arrays, checked against the specification of its model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.terms.random_effects import pair_names
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.draws import linear_predictor, row_predictor
from pymc_epgig.model.random_effects import root_of
from pymc_epgig.model.spec import THINNING, ModelSpec
from pymc_epgig.posterior.layout import PROJECTED, in_order, require_labels, require_whole_data

SAMPLE_DIMS = ("chain", "draw")
#: The attribute that holds the number of a submodel's features. Older submodels lack it.
WIDTH = "epgig_n_features"
#: The curvature of the likelihood is averaged over about so many pairs of a draw and a row.
CURVATURES = 2**14


class Rows(NamedTuple):
    """Some rows of the encoded design, and their response."""

    X: Matrix
    response: Response

    @classmethod
    def read(cls, idata: xr.DataTree) -> "Rows":
        """Return the training rows of a result, or raise an error if it lacks some or all."""
        idata = in_order(idata)
        spec = ModelSpec.read(idata)
        require_whole_data(idata, spec)
        return cls(*spec.training_data(idata))

    def narrowed(self, features: np.ndarray) -> "Rows":
        """Return the rows with only some columns."""
        return Rows(self.X[:, features], self.response)

    def weighted(self, weights: np.ndarray) -> "Rows":
        """Return the rows with other weights, less those that get none."""
        return Rows(self.X, self.response._replace(weights=weights)).take(np.flatnonzero(weights))

    def take(self, rows: np.ndarray) -> "Rows":
        """Return some of the rows."""
        return Rows(self.X[rows], self.response.take(rows))


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws in the user's units. The arrays may be the result's own: never write to them.

    Attributes
    ----------
    spec : ModelSpec
    features : ndarray of int
        The features that ``coef`` covers, in its order: all of them, except in a submodel.
    coef : ndarray of shape (chain, draw, *classes, feature)
        There is an axis of classes if the family has ``axes``.
    intercept : ndarray of shape (chain, draw, *classes)
        It is 0 where cutpoints take its place.
    parameters : tuple of ndarray of shape (chain, draw)
        The family's own, in its order, with one for each entry of a vector.
    stop : threading.Event, optional
        Once it is set, long work on these draws ends. Ctrl-C reaches only the main thread.
    spreads : ndarray of shape (chain, draw, grouping), optional
        The sd of each grouping's random intercepts, and of each of its slopes.
    effects : ndarray of shape (chain, draw, *classes, level), optional
        The effects themselves, which a result without its data may lack.
    levels : tuple of str
        Their labels. A refit has none.
    correlations : ndarray of shape (chain, draw, pair), optional
        Those of each grouping's effects, if there are slopes.
    """

    spec: ModelSpec
    features: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    parameters: tuple[np.ndarray, ...]
    stop: Event | None = None
    spreads: np.ndarray | None = None
    effects: np.ndarray | None = None
    levels: tuple[str, ...] = ()
    correlations: np.ndarray | None = None

    @classmethod
    def read(cls, idata: Any) -> Self:
        """Return the draws of a result, or raise an error that says what it lacks."""
        idata = in_order(idata)
        spec = ModelSpec.read(idata)
        if "posterior" not in idata.children:
            raise ValueError("idata has no posterior group. Sample the model first.")
        posterior, family = idata["posterior"], spec.family
        classes = ("class",) * len(family.axes)
        coef = _read_whole(spec, posterior, "coef", *classes, "feature")
        names = pd.Index(spec.schema.feature_names)
        labels = posterior["feature"].to_numpy()
        features = names.get_indexer(labels)
        if unknown := labels[features < 0].tolist():
            raise ValueError(
                f"idata.posterior has the features {listing(unknown)}, which the model in "
                "idata.constant_data lacks, so the two groups come from different models. Pass the "
                "result as the sampler returned it."
            )
        if PROJECTED not in posterior.attrs:
            if lost := names.difference(labels, sort=False).tolist():
                raise ValueError(
                    f"idata.posterior lacks the features {listing(lost)}. Pass the whole result, "
                    "and select from the output instead."
                )
        elif not len(set(features)) == len(features) == posterior.attrs.get(WIDTH, len(features)):
            raise ValueError(
                "idata is a submodel whose features were cut or repeated, so its coefficients no "
                "longer fit together. For a smaller one, use selection.resize."
            )
        # The draws of a constant column's effect are rounding noise, kept for the samplers' sake.
        if not (varies := np.take(spec.feature_sd, features) > 0).all():
            coef = np.where(varies, coef, 0.0)
        own = {
            p.name: _read_whole(spec, posterior, p.name, *filter(None, [p.dim]))
            for p in family.parameters
        }
        if family.ordered:
            intercept = np.zeros(coef.shape[:2])
        else:
            intercept = _read_whole(spec, posterior, "intercept", *classes)
        random = _read_random(spec, posterior, classes)
        return cls(spec, features, coef, intercept, family.listed(own), **random)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return self.coef.shape[:2]

    @property
    def size(self) -> int:
        """The number of draws in all."""
        return math.prod(self.shape)

    @property
    def family(self) -> Family:
        """The likelihood."""
        return self.spec.family

    @property
    def names(self) -> np.ndarray:
        """The name of each feature."""
        return np.array(self.spec.schema.feature_names, dtype=object)[self.features]

    @cached_property
    def unit(self) -> np.ndarray:
        """What turns each coefficient into a standardised effect."""
        return np.take(self.spec.feature_sd, self.features) / self.spec.response_sd

    @property
    def noise(self) -> np.ndarray:
        """The size of the noise in each draw, on the scale of standardised effects."""
        noise = self.family.latent_sd(self.parameters) / self.spec.response_sd
        return np.broadcast_to(noise, self.shape)

    @property
    def random_root(self) -> np.ndarray:
        """A root of the random effects' covariance, shaped (chain, draw, grouping, grouping)."""
        assert self.spreads is not None
        correlations = np.empty(0) if self.correlations is None else self.correlations
        return root_of(self.spreads, correlations, self.spec.schema.random)

    def to_dataset(self) -> xr.Dataset:
        """Return copies of the variables, laid out as a sampler does, but with no draws' labels."""
        classes, own = ("class",) * len(self.family.axes), self.family.named(self.parameters)
        variables = {"coef": (("feature", *classes), np.moveaxis(self.coef, -1, 2))}
        if not self.family.ordered:
            variables["intercept"] = classes, self.intercept
        for p in self.family.parameters:
            variables[p.name] = (p.dim,) if p.dim else (), own[p.name]
        if self.spreads is not None:
            variables["random_sd"] = ("grouping",), self.spreads
        if self.correlations is not None:
            variables["random_corr"] = ("pair",), self.correlations
        if self.effects is not None:
            variables["random_effect"] = ("level", *classes), np.moveaxis(self.effects, -1, 2)
        data = xr.Dataset({k: ((*SAMPLE_DIMS, *d), v.copy()) for k, (d, v) in variables.items()})
        labels = self.spec.labels | {"feature": self.names.astype(str), "level": [*self.levels]}
        labels["grouping"] = [grouping.name for grouping in self.spec.schema.random]
        labels["pair"] = pair_names(self.spec.schema.random)
        return data.assign_coords({dim: labels[dim] for dim in labels if dim in data.dims})

    def checkpoint(self) -> None:
        """Raise ``KeyboardInterrupt`` if the work has been stopped."""
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt

    def predictor(self, X: Matrix) -> np.ndarray:
        """Return the intercept plus the features' part of the predictor. :meth:`at` has it all."""
        return linear_predictor(X, self.coef, self.intercept)

    def at(self, rows: Rows) -> np.ndarray:
        """Return the predictor of some rows, less any offset: (chain, draw, *classes, row)."""
        return row_predictor(rows.X, rows.response, self.coef, self.intercept, self.effects)

    def curvature(self, rows: Rows) -> float:
        """Return that of the rows' log likelihood in a shift of one predictor, on average."""
        step = max(self.size * rows.X.shape[0] // CURVATURES, 1)
        some = self._map(lambda values: values[:, ::step])
        curvature = self.family.derivatives(rows.response, some.parameters, some.at(rows))[1]
        return float(curvature.sum(axis=-1).mean())

    def averaged(self) -> Self:
        """Return the posterior mean, as one draw."""
        return self._map(lambda values: values.mean(axis=(0, 1), keepdims=True))

    def spaced(self, count: int) -> Self:
        """Return so many evenly spaced draws, as one chain."""
        kept = np.unravel_index(np.linspace(0, self.size - 1, count).astype(np.intp), self.shape)
        return self._map(lambda values: values[kept][None])

    def _map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        names = "coef", "intercept", "spreads", "effects", "correlations"
        arrays = {name: getattr(self, name) for name in names}
        changed: Any = {k: change(values) for k, values in arrays.items() if values is not None}
        return replace(self, parameters=tuple(map(change, self.parameters)), **changed)

    def batches(self, width: int) -> Iterator[Self]:
        """Yield the draws in order, so few at a time that ``width`` numbers a class stay small."""
        chains, length = self.shape
        step = max(2**19 // (1 + width * math.prod(self.family.axes)), 8)
        for chain in range(chains):
            for start in range(0, length, step):
                self.checkpoint()
                yield self._map(itemgetter(np.s_[chain : chain + 1, start : start + step]))


def _read_random(spec: ModelSpec, posterior: Any, classes: tuple[str, ...]) -> dict[str, Any]:
    """Return the fields of :class:`Draws` for any random effects."""
    if not (groupings := spec.schema.random):
        return {}
    fields: dict[str, Any] = {"spreads": read_variable(posterior, "random_sd", "grouping")}
    require_labels(posterior, "grouping", [grouping.name for grouping in groupings])
    if pairs := pair_names(groupings):
        fields["correlations"] = read_variable(posterior, "random_corr", "pair")
        require_labels(posterior, "pair", pairs)
    if "random_effect" in posterior.data_vars:
        fields["effects"] = _read_whole(spec, posterior, "random_effect", *classes, "level")
        fields["levels"] = tuple(posterior["level"].to_numpy().tolist())
        if len(fields["levels"]) != (count := sum(grouping.count for grouping in groupings)):
            raise ValueError(
                f"The dimension 'level' of idata must be whole, with {count} levels, but has "
                f"{len(fields['levels'])}. Select from the output instead."
            )
    return fields


def _read_whole(spec: ModelSpec, posterior: Any, name: str, *dims: str) -> np.ndarray:
    """Return the draws of a variable whose classes or cutpoints are matched by position."""
    values = read_variable(posterior, name, *dims)
    if dims and dims[0] not in ("feature", "level"):
        require_labels(posterior, dims[0], spec.labels[dims[0]])
    return values


def read_variable(posterior: Any, name: str, *dims: str) -> np.ndarray:
    """Return the draws of a variable, with the chain and the draw as the first axes."""
    if name not in posterior.data_vars:
        raise ValueError(
            f"idata.posterior has no {name!r}. Keep that variable if you pass var_names to the "
            "sampler, or if you drop variables from its result."
        )
    variable, dims = posterior[name], (*SAMPLE_DIMS, *dims)
    if set(variable.dims) != set(dims):
        advice = "To keep a dimension, select with a list, as in idata.sel(chain=[0])."
        raise ValueError(
            f"{name!r} must have the dimensions {dims}, not {variable.dims}. "
            + (THINNING if "sample" in variable.dims else advice)
        )
    if not variable.sizes["chain"] * variable.sizes["draw"]:
        raise ValueError("idata.posterior has no draws. Check your selection of chains and draws.")
    return variable.transpose(*dims).to_numpy()
