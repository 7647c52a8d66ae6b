"""The checks and the routing that the three estimators share."""

from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from pymc_epgig.data.input.reading import (
    require_aligned,
)
from pymc_epgig.data.input.tables import Table
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.families import Family, get_family


def estimator_name(family: Family) -> str:
    """Return the name of the estimator that fits a family."""
    if family.censored:
        return "EPGIGSurvival"
    return "EPGIGClassifier" if family.labelled else "EPGIGRegressor"


def suited_family(estimator: str, name: str) -> Family:
    """Return a family, if it is one of those that the named estimator fits."""
    family = get_family(name)
    if (right := estimator_name(family)) != estimator:
        raise ValueError(f"family={name!r} is for another kind of y. Use {right}.")
    return family


def rows_to_score(model: EPGIGModel, X: Any, **vectors: Any) -> Table:
    """Return the table of X, unless the vectors beside it label their rows differently."""
    check_is_fitted(model)
    table = model.schema_.read(X)
    require_aligned(X=table, **vectors)
    return table


class RequestsOffset:
    """Asks scikit-learn's metadata routing for any offset, without which the results are wrong."""

    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}
