"""Public data sets, read from a folder that the caller supplies.

Each is a CSV file with the response first, ``y`` or ``time`` and ``event``;
``NAME.groups.csv`` lists ``column,group``.
"""

from pathlib import Path

import pandas as pd

REGRESSION = (
    "prostate",
    "diabetes64",
    "birthwt",
    "pyrim",
    "triazines",
    "eyedata",
    "nir_glucose",
    "riboflavin",
    "yeast_tf",
    "aquatic_tox",
    "hiv_3tc",
    "geno_n3",
    "wheat",
)
LOGISTIC = ("heart", "birthwt_low", "colon", "prostate_singh", "leukemia", "gravier")
#: The family of each of the others.
OTHERS = {
    "nki70_surv": "cox",
    "sorlie_surv": "cox",
    "docvisits": "negative_binomial",
    "srbct": "multinomial",
    "hepatic_injury": "ordinal",
}


def family_of(name: str) -> str:
    return OTHERS.get(name, "logistic" if name in LOGISTIC else "gaussian")


def load(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series, list | None]:
    """Return the predictors, the response and the group of each column, if there are groups."""
    X = pd.read_csv(next(folder.glob(f"{name}.csv*")))
    y = X.pop("y") if "y" in X else pd.concat([X.pop("time"), X.pop("event")], axis=1)
    listing = folder / f"{name}.groups.csv"
    if not listing.exists():
        return X, y, None
    return X, y, pd.read_csv(listing, index_col="column")["group"][X.columns].tolist()
