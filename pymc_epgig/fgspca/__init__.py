"""Feature-grouping sparse PCA: loadings with exact zeros and exact ties."""

from pymc_epgig.fgspca.estimator import FeatureGroupingSparsePCA
from pymc_epgig.fgspca.objective import fgspca_objective

__all__ = ["FeatureGroupingSparsePCA", "fgspca_objective"]
