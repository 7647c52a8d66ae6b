"""Projection-predictive selection of a submodel."""

# Older pickles look for this class here.
from pymc_epgig.posterior.selection.submodels import Selection

__all__ = ["Selection"]
