"""User input to a checked, standardised problem, and results back to the user's units and names."""

from pymc_epgig.data.preparation import prepare
from pymc_epgig.data.problem import Problem
from pymc_epgig.data.terms.schema import Schema

__all__ = ["Problem", "Schema", "prepare"]
