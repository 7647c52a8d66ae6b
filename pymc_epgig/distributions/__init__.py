"""The EP-GIG distributions for PyMC, and the PyTensor ops behind them."""

from pymc_epgig.distributions.grouped import GroupEPGIG
from pymc_epgig.distributions.ops import log_bessel_k, log_gig_normalizer
from pymc_epgig.distributions.registration import register_with_pymc
from pymc_epgig.distributions.univariate import (
    EPGIG,
    GIG,
    EPGamma,
    ExponentialPower,
    GeneralizedT,
)

__all__ = [
    "EPGIG",
    "GIG",
    "EPGamma",
    "ExponentialPower",
    "GeneralizedT",
    "GroupEPGIG",
    "log_bessel_k",
    "log_gig_normalizer",
    "register_with_pymc",
]
