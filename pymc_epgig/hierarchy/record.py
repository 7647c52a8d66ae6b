"""What a result remembers of the model that made it, whichever sampler drew it.

PyMC copies a model's data variables into ``constant_data``, but none of its attributes. So the
record travels as JSON in the one label of the variable ``epgig_format``, whose value is the version
of this layout. Beside it is the encoded design: ``X``, or ``X_values``, ``X_rows`` and
``X_columns`` if it is sparse.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_epgig.data import Schema, prepare
from pymc_epgig.data.tables import Matrix
from pymc_epgig.gibbs.target import Target
from pymc_epgig.priors import AdaptivePrior, ShrinkagePrior
from pymc_epgig.priors.default import Prior

FORMAT = 2
VARIABLE, DIMENSION = "epgig_format", "epgig_record"


@dataclass(frozen=True)
class Record:
    """The arguments of :func:`~pymc_epgig.build_model`, less the rows.

    Attributes
    ----------
    schema : Schema
        Names, levels, groups and classes.
    family : {"gaussian", "logistic"}
    prior : ShrinkagePrior, AdaptivePrior or None
        None stands for the default of format 1, which is no longer offered.
    unpenalized : tuple of int
        The positions of the features with no shrinkage.
    expected_nonzero, global_scale : float or None
    feature_sd : tuple of float
        The standard deviation of each feature, which puts effects on one scale without the rows.
    response_sd : float
        That of a Gaussian response, or 1.
    """

    schema: Schema
    family: str
    prior: Prior | None
    unpenalized: tuple[int, ...]
    expected_nonzero: float | None
    global_scale: float | None
    feature_sd: tuple[float, ...]
    response_sd: float

    def to_json(self) -> str:
        """Return the record as JSON text."""
        prior = self.prior and asdict(self.prior) | {"name": self.prior.name}
        return json.dumps(
            vars(self) | {"schema": json.loads(self.schema.to_json()), "prior": prior}
        )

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
        entries["schema"] = Schema.from_json(json.dumps(entries["schema"]))
        if prior := entries["prior"]:
            entries["prior"] = ShrinkagePrior(**prior) if "q" in prior else AdaptivePrior()
        return cls(**entries | {key: tuple(entries[key]) for key in ("unpenalized", "feature_sd")})

    def training_data(self, idata: xr.DataTree) -> tuple[Matrix, np.ndarray]:
        """Return the encoded design of a result, and its response with any classes as 0 and 1."""
        data = idata["constant_data"]
        if "observed_data" not in idata.children or not {"X", "X_values"} & set(data.data_vars):
            raise ValueError("This needs the training data, which idata no longer holds.")
        y = idata["observed_data"]["y"].to_numpy().astype(np.float64)
        if "X" in data:
            return data["X"].to_numpy(), y
        values, rows, columns = (data[f"X_{k}"].to_numpy() for k in ("values", "rows", "columns"))
        return sparse.csr_array((values, (rows, columns)), (len(y), len(self.feature_sd))), y

    def refit(self, X: Matrix, y: np.ndarray) -> Target:
        """Return the same hierarchy on other rows of the encoded design."""
        groups, free = self.schema.feature_groups, self.unpenalized
        problem = prepare(X, y, family=self.family, groups=groups, unpenalized=free)
        # A column may be constant on fewer rows, which must not make the guess invalid.
        guess = self.expected_nonzero and min(self.expected_nonzero, problem.penalized.sum() - 0.01)
        return Target.with_defaults(problem, self.prior, guess, self.global_scale)
