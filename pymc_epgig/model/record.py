"""What a result remembers of the model that made it, whichever sampler drew it.

PyMC copies a model's data variables into ``constant_data``, but none of its attributes. So the
record travels as JSON in the one label of the variable ``epgig_format``, whose value is the version
of this layout. Beside it are the encoded design (``X``, or ``X_values``, ``X_rows`` and
``X_columns`` if it is sparse) and the parts of the response that ``Record.given`` names.

The record lists terms, and names its family and the parts of its response. So another kind of any
of these, or a further dimension of ``coef``, needs no new version.
"""

import json
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_epgig.data import Schema, prepare
from pymc_epgig.data.dask.reduction import refuse_rows
from pymc_epgig.data.input.labels import as_vector
from pymc_epgig.families import Family, Response, get_family
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.model.description import Description
from pymc_epgig.model.terms import BLOCK, SHRUNK, UNPENALIZED, Term

FORMAT = 2
VARIABLE, DIMENSION = "epgig_format", "epgig_record"
#: The parts of a response after y, by the names of their arguments and data variables.
PARTS = ("sample_weight", "offset", "trials", "events")
#: The data variables of the weighted rows that stand in for a Dask table, and their dimension.
REDUCED, REDUCED_ROW = ("reduced_X", "reduced_y", "reduced_weight"), "reduced_row"


def _from_format_1(entries: dict[str, Any]) -> dict[str, Any]:
    shrunk = {key: entries.pop(key) for key in ("prior", "expected_nonzero", "global_scale")}
    free = {"kind": UNPENALIZED, "features": entries.pop("unpenalized")}
    return entries | {"terms": [{"kind": SHRUNK} | shrunk, free], "given": []}


#: What takes the JSON of each format to the next.
_MIGRATIONS = {1: _from_format_1}


@dataclass(frozen=True)
class Record:
    """The arguments of :func:`~pymc_epgig.build_model`, less the rows.

    Attributes
    ----------
    schema : Schema
        Names, levels, groups and classes.
    family : Family
    terms : tuple of Term
    given : tuple of str
        Those of ``PARTS`` that the response has.
    feature_sd : tuple of float
        The standard deviation of each feature, which puts effects on one scale without the rows.
    response_sd : float
        The unit of the response, or 1 if its family has none.
    """

    schema: Schema
    family: Family
    terms: tuple[Term, ...]
    given: tuple[str, ...]
    feature_sd: tuple[float, ...]
    response_sd: float

    @classmethod
    def of(cls, description: Description, given: tuple[str, ...]) -> Self:
        """Return the record of a model."""
        problem, terms = description.problem, description.terms
        sd = tuple(problem.feature_sd.tolist())
        return cls(problem.schema, problem.family, terms, given, sd, float(problem.y_scale))

    @property
    def shrunk(self) -> Term:
        """The term of the shrunk features."""
        return next(term for term in self.terms if term.kind == SHRUNK)

    @property
    def blocks(self) -> tuple[Term, ...]:
        """The term of each of the schema's blocks."""
        return tuple(term for term in self.terms if term.kind == BLOCK)

    @property
    def unpenalized(self) -> tuple[int, ...]:
        """The positions of the features with no shrinkage."""
        return tuple(j for t in self.terms if t.kind == UNPENALIZED for j in t.features or ())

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
        """Return the record as JSON text."""
        schema, terms = json.loads(self.schema.to_json()), [term.to_dict() for term in self.terms]
        plain = {"schema": schema, "family": self.family.name, "terms": terms}
        plain["family_facts"] = asdict(self.family)
        return json.dumps(vars(self) | plain)

    @classmethod
    def read(cls, idata: Any) -> Self:
        """Return the record of a result, or raise an error that says why it has none."""
        if not isinstance(idata, xr.DataTree):
            raise TypeError(
                f"idata must be the DataTree that sample returns, not {type(idata).__name__}."
            )
        if "constant_data" not in idata.children or VARIABLE not in idata["constant_data"]:
            raise ValueError(
                f"idata has no constant_data.{VARIABLE}: it is not from a model made by "
                "build_model, or that group was removed."
            )
        stamp = idata["constant_data"][VARIABLE]
        if stamp.item() > FORMAT:
            raise ValueError(
                f"idata is in format {stamp.item()}, but this release reads up to format {FORMAT}. "
                "Upgrade pymc_epgig."
            )
        entries = json.loads(stamp[DIMENSION].item())
        for version in range(int(stamp.item()), FORMAT):
            entries = _MIGRATIONS[version](entries)
        facts = entries.get("family_facts", {})
        facts = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
        return cls(
            Schema.from_json(json.dumps(entries["schema"])),
            replace(get_family(entries["family"]), **facts),
            tuple(map(Term.from_dict, entries["terms"])),
            tuple(entries["given"]),
            tuple(entries["feature_sd"]),
            entries["response_sd"],
        )

    def training_data(
        self, idata: xr.DataTree, *, reduced: bool = False
    ) -> tuple[Matrix, Response]:
        """Return the encoded design of a result, and its response with any classes as codes.

        A caller that needs only means and covariances may accept ``reduced`` rows that have them.
        """
        data = idata["constant_data"]
        if set(REDUCED) <= set(data.data_vars):
            refuse_rows({"This": not reduced})
            X, y, weights = (data[name].to_numpy() for name in REDUCED)
            return X.astype(np.float64, copy=False), Response.of(y, weights)
        if "observed_data" not in idata.children or not {"X", "X_values"} & set(data.data_vars):
            raise ValueError("This needs the training data, which idata no longer holds.")
        parts = (
            data[name].transpose(..., "observation") if name in self.given else None
            for name in PARTS
        )
        response = Response.of(idata["observed_data"]["y"], *parts)
        if "offset" not in self.given:
            response = response._replace(
                offset=np.zeros((*self.family.axes, len(response.y))).ravel()
            )
        if self.schema.random:
            levels = data["row_level"].transpose(..., "observation").to_numpy()
            response = response._replace(levels=levels.astype(np.int64, order="C"))
        if "X" in data:
            return data["X"].to_numpy().astype(np.float64, copy=False), response
        values, rows, columns = (data[f"X_{k}"].to_numpy() for k in ("values", "rows", "columns"))
        shape = len(response.y), len(self.feature_sd)
        return sparse.csr_array((values, (rows, columns)), shape, dtype=np.float64), response

    def arguments(self, response: Response) -> dict[str, np.ndarray]:
        """Return the given parts of a response, by the names of their data variables."""
        parts = response.weights, response.offsets.T, response.trials, response.events
        return {name: part for name, part in zip(PARTS, parts, strict=True) if name in self.given}

    def refit(self, X: Matrix, response: Response) -> Description:
        """Return the same model on other rows of the encoded design."""
        groups, free = self.schema.feature_groups if self.feature_sd else None, self.unpenalized
        problem = prepare(X, response, family=self.family, groups=groups, unpenalized=free)
        names = [*self.schema.block_names, None]
        blocks = self.schema.column_blocks and tuple(names[k] for k in self.schema.feature_blocks)
        schema = replace(problem.schema, column_blocks=blocks, random=self.schema.random)
        problem = replace(problem, schema=schema).damped(self.schema.damping)
        # A column may be constant on fewer rows, which must not make the guess invalid.
        guess = self.shrunk.expected_nonzero
        guess = guess and min(guess, problem.penalized.sum() - 0.01)
        return Description(problem, replace(self.shrunk, expected_nonzero=guess), self.blocks)
