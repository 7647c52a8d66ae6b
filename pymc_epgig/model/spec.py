"""The specification of a model, which a result keeps, whichever sampler drew it.

PyMC copies a model's data variables into ``constant_data``, but none of its attributes. So the
specification travels as JSON in the one label of the variable ``epgig_format``, whose value is the
version of this layout. Beside it are the encoded design (``X``, or ``X_values``, ``X_rows`` and
``X_columns`` if it is sparse) and the parts of the response that ``response_parts`` names.

The JSON names its family, its kinds of term and those parts, and a reader refuses any name or field
that it does not know. So a new one needs no new version, if its absence means what earlier files
meant. Any other change needs a step in :mod:`pymc_epgig._migrations`.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_epgig._migrations import FORMAT, upgrade_spec
from pymc_epgig.data import Problem, Schema
from pymc_epgig.data.dask.reduction import refuse_rows
from pymc_epgig.data.input.labels import as_vector
from pymc_epgig.data.terms.base import as_tuples
from pymc_epgig.families import Family, Response, get_family
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_moments
from pymc_epgig.model.block_priors import BlockPrior
from pymc_epgig.model.description import Description

VARIABLE, DIMENSION = "epgig_format", "epgig_record"
#: How to keep fewer draws, and all else that a result holds.
THIN = "To keep fewer draws, use idata.isel(draw=slice(None, None, 10), missing_dims='ignore')."
THINNING = f"{THIN} az.thin and az.extract return the draws alone, without the model and its data."
#: The parts that only times have.
TIMING = ("events", "starts", "strata", "subjects")
#: The parts of a response after y, by the names of their arguments and data variables.
PARTS = ("sample_weight", "offset", "trials", *TIMING)
#: The data variables of the weighted rows that replace a Dask table, and their dimension.
REDUCED, REDUCED_ROW = ("reduced_X", "reduced_y", "reduced_weight"), "reduced_row"
#: With the name of a variable from ``shrinkage``: the data that hold the group of each cell, and
#: the dimension that labels those groups.
GROUP_CODES, GROUP_LABELS = "{}_group_code", "{}_group"


def require_tree(idata: Any) -> None:
    """Refuse what is not a whole result, such as the draws alone."""
    if not isinstance(idata, xr.DataTree):
        advice = f" {THINNING}" if isinstance(idata, xr.Dataset | xr.DataArray) else ""
        raise TypeError(
            f"idata must be the DataTree that sample returns, not {type(idata).__name__}.{advice}"
        )
    if "draw" in idata.dims and "posterior" not in idata.children:
        raise ValueError(f"idata is one group of a result. Pass the whole result. {THINNING}")


def is_built(idata: xr.DataTree) -> bool:
    """Tell whether a result is from a model that ``build_model`` made."""
    return "constant_data" in idata.children and VARIABLE in idata["constant_data"]


@dataclass(frozen=True)
class ModelSpec:
    """A model, less its rows. :meth:`bind` gives what EM, the Gibbs sampler and PyMC read.

    Attributes
    ----------
    family : Family
        The likelihood, with its options.
    schema : Schema
        The columns, the terms, and the groups, blocks and classes.
    feature_sd : tuple of float
        The standard deviation of each feature, which puts effects on one scale without the rows.
    response_sd : float
        The unit of the response, or 1 if its family has none.
    shrunk : BlockPrior
        The prior of the shrunk features.
    blocks : tuple of BlockPrior
        If the schema has blocks, the prior of each, which takes the place of ``shrunk``.
    unpenalized : tuple of int
        The positions of the features that vary and get no shrinkage.
    response_parts : tuple of str
        Those of ``PARTS`` that the response has.
    adjust_confounding : bool
        As in ``build_model``. Releases 0.1 and 0.2 did not, and their results do not say.
    """

    family: Family
    schema: Schema
    feature_sd: tuple[float, ...]
    response_sd: float = 1.0
    shrunk: BlockPrior = field(default_factory=BlockPrior.of)
    blocks: tuple[BlockPrior, ...] = ()
    unpenalized: tuple[int, ...] = ()
    response_parts: tuple[str, ...] = ()
    adjust_confounding: bool = False

    @classmethod
    def of(cls, model: Description, response_parts: tuple[str, ...]) -> Self:
        """Return the specification of a model that has its rows."""
        problem = model.problem
        return cls(
            problem.family,
            problem.schema,
            tuple(problem.feature_sd.tolist()),
            float(problem.y_scale),
            model.shrunk,
            model.blocks,
            tuple(problem.kept[~problem.penalized].tolist()),
            response_parts,
            model.adjust_confounding,
        )

    def bind(self, rows: tuple[Matrix, Response]) -> Description:
        """Return the model of some rows of the encoded design, standardised afresh on them."""
        X, response = rows
        if sparse.issparse(X):
            X = sparse.csc_array(X)
        elif not X.flags.forc:
            X = X.copy(order="K")
        self.family.require_outcomes(response)
        problem = Problem.standardized(
            self.schema,
            self.family.adapted(response, len(self.schema.classes or ())),
            X,
            response,
            column_moments(X, response.counts),
            unpenalized=np.isin(np.arange(X.shape[1]), self.unpenalized),
            fit_intercept=True,
            standardize=True,
            # The labels of the levels may identify people, so numbers take their place.
            level_labels=tuple(
                f"{g.name}[{k}]" for g in self.schema.random for k in range(g.count)
            ),
        )
        # A column may be constant on fewer rows, which must not make the guess invalid.
        if guess := self.shrunk.expected_nonzero:
            guess = min(guess, problem.penalized.sum() - 0.01)
        shrunk = replace(self.shrunk, expected_nonzero=guess)
        return Description(problem, shrunk, self.blocks, self.adjust_confounding)

    @property
    def labels(self) -> dict[str, list[Any]]:
        """The coordinates ``class`` and ``cutpoint``, if the family has them."""
        if not (self.family.axes or self.family.ordered):
            return {}
        # A file cannot hold mixed labels, or integers beyond 64 bits, except as text.
        vector = as_vector(self.schema.classes or ())
        classes = (vector.astype(str) if vector.dtype == object else vector).tolist()
        between = [f"{low}|{high}" for low, high in pairwise(classes)]
        return {"class": classes} | ({"cutpoint": between} if self.family.ordered else {})

    def to_json(self) -> str:
        """Return the specification as JSON text, in today's format."""
        parts = {
            "family": {"name": self.family.name, "options": asdict(self.family)},
            "schema": self.schema.to_dict(),
            "shrunk": self.shrunk.to_dict(),
            "blocks": [block.to_dict() for block in self.blocks],
        }
        return json.dumps(vars(self) | parts)

    @classmethod
    def from_json(cls, text: str, version: int = FORMAT) -> Self:
        """Invert :meth:`to_json`, or read an earlier format."""
        entries = upgrade_spec(json.loads(text), version)
        if unknown := [part for part in entries["response_parts"] if part not in PARTS]:
            raise ValueError(
                f"The saved model has a response with {unknown[0]}, which this release does not "
                "know. Upgrade pymc_epgig."
            )
        family = get_family(entries["family"]["name"])
        options = {name: as_tuples(value) for name, value in entries["family"]["options"].items()}
        entries = {name: as_tuples(value) for name, value in entries.items()}
        try:
            entries["family"] = replace(family, **options)
            entries["schema"] = Schema.from_dict(entries["schema"])
            entries["shrunk"] = BlockPrior.from_dict(entries["shrunk"])
            entries["blocks"] = tuple(map(BlockPrior.from_dict, entries["blocks"]))
            return cls(**entries)
        except TypeError as error:
            message = f"This release cannot read all of the model: {error}. Upgrade pymc_epgig."
            raise ValueError(message) from error

    @classmethod
    def read(cls, idata: Any) -> Self:
        """Return the specification of a result, or raise an error that says why it has none."""
        require_tree(idata)
        if not is_built(idata):
            raise ValueError(
                f"idata has no constant_data.{VARIABLE}: it is not from a model made by "
                "build_model, or that group was removed. Pass the whole result of sampling such a "
                "model. For a model of your own, pass var_name to summary, credible_sets or their "
                "plots."
            )
        stamp = idata["constant_data"][VARIABLE]
        if stamp.item() > FORMAT:
            raise ValueError(
                f"idata is in format {stamp.item()}, but this release reads up to format {FORMAT}. "
                "Upgrade pymc_epgig."
            )
        return cls.from_json(stamp[DIMENSION].item(), int(stamp.item()))

    def training_data(
        self, idata: xr.DataTree, *, reduced: bool = False
    ) -> tuple[Matrix, Response]:
        """Return the encoded design of a result, and its response with any classes as codes.

        A caller that needs only means and covariances may accept ``reduced`` rows that have them.
        """
        data = idata["constant_data"]
        if set(REDUCED) <= set(data.data_vars):
            refuse_rows({"This call": not reduced})
            X, y, weights = (data[name].to_numpy() for name in REDUCED)
            return X.astype(np.float64, copy=False), Response.of(y, weights)
        if "observed_data" not in idata.children or not {"X", "X_values"} & set(data.data_vars):
            raise ValueError(
                "This call needs the training data, which idata no longer holds. Use the full "
                "result, from before without_data or any removal of its groups."
            )
        parts = {name: data[name].transpose(..., "observation") for name in self.response_parts}
        response = response_of(idata["observed_data"]["y"], parts)
        if "offset" not in self.response_parts:
            response = response._replace(
                offset=np.zeros((*self.family.axes, len(response.y))).ravel()
            )
        if self.schema.random:
            levels = data["row_level"].transpose(..., "observation").to_numpy()
            response = response._replace(levels=levels.astype(np.int64, order="C"))
        if any(grouping.slope is not None for grouping in self.schema.random):
            slopes = data["row_value"].transpose(..., "observation").to_numpy()
            response = response._replace(level_values=slopes.astype(np.float64, order="C"))
        if "X" in data:
            return data["X"].to_numpy().astype(np.float64, copy=False), response
        values, rows, columns = (data[f"X_{k}"].to_numpy() for k in ("values", "rows", "columns"))
        shape = len(response.y), len(self.feature_sd)
        return sparse.csr_array((values, (rows, columns)), shape, dtype=np.float64), response

    def arguments(self, response: Response) -> dict[str, np.ndarray]:
        """Return the given parts of a response, by the names of their data variables."""
        named = response._asdict() | {"sample_weight": response.weights}
        named["offset"] = response.offsets.T
        return {name: named[name] for name in self.response_parts}


def response_of(y: Any, parts: Mapping[str, Any]) -> Response:
    """Return a response from the values of its data variables, which have the rows last."""
    response = Response.of(y, *map(parts.get, ("sample_weight", "offset", "trials")))
    timing = {name: parts[name] for name in TIMING if name in parts}
    return response.timed(**timing) if timing else response
