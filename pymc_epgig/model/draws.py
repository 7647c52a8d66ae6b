"""What a draw of the posterior holds, whichever sampler made it."""

from typing import Any

import numpy as np

from pymc_epgig.data.tables import Matrix
from pymc_epgig.families import Family

#: The parameters that every family has beside the coefficients, and what the fit implies.
SHARED = ("intercept", "global_scale", "sparsity")
DERIVED = ("r2", "n_effects")


def scalar_names(family: Family) -> tuple[str, ...]:
    """Return what follows the coefficients in a row of draws."""
    return (*(parameter.name for parameter in family.parameters), *SHARED, *DERIVED)


def split_row(rows: Any, family: Family) -> dict[str, Any]:
    """Return the parts of rows of draws, by the model's names."""
    names = scalar_names(family)
    scalars = {name: rows[..., k] for k, name in enumerate(names, -len(names))}
    return {"coef": rows[..., : -len(names)]} | scalars


def describe_fit(variance: Any, noise: Any, effects: Any) -> dict[str, Any]:
    """Return R² and the effective number of effects, from NumPy arrays or PyTensor variables.

    ``variance`` is that of the linear predictor, and ``effects`` are standardised.
    """
    # The floors keep the count finite for effects that underflow, and 0 if there are none.
    sizes = abs(effects) + 1e-140
    count = sizes.sum(axis=-1) ** 2 / ((sizes**2).sum(axis=-1) + 1e-300)
    return dict(zip(DERIVED, (variance / (variance + noise**2), count), strict=True))


def linear_predictor(X: Matrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ``intercept + X @ coef``, shaped (chain, draw, row)."""
    predictor = np.empty((*intercept.shape, X.shape[0]))
    for chain, draws in enumerate(coef):
        np.add(draws @ X.T, intercept[chain, :, None], out=predictor[chain])
    return predictor
