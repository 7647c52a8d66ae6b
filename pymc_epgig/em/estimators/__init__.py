"""The scikit-learn estimators, one for each kind of response. Older pickles look for them here."""

from pymc_epgig.em.estimators.classifier import EPGIGClassifier
from pymc_epgig.em.estimators.common import estimator_name
from pymc_epgig.em.estimators.regressor import EPGIGRegressor
from pymc_epgig.em.estimators.survival import EPGIGSurvival
from pymc_epgig.em.fitting import EPGIGModel
from pymc_epgig.families import Family, get_family

__all__ = ["EPGIGClassifier", "EPGIGRegressor", "EPGIGSurvival", "estimator_for"]

_BY_NAME = {kind.__name__: kind for kind in (EPGIGClassifier, EPGIGRegressor, EPGIGSurvival)}


def estimator_for(family: str | Family) -> type[EPGIGModel]:
    """Return the estimator class that fits a family. Its instances have a ``family`` attribute."""
    return _BY_NAME[estimator_name(get_family(family))]
