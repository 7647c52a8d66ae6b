"""The prior object and the named members of the EP-GIG family."""

from pymc_epgig.priors.default import AdaptivePrior, adaptive
from pymc_epgig.priors.members import (
    bridge,
    cauchy,
    ep_gamma,
    epgig,
    exponential_power,
    generalized_double_pareto,
    generalized_hyperbolic,
    generalized_t,
    group_lasso,
    jeffreys,
    laplace,
    normal,
    normal_gamma,
    normal_inverse_gaussian,
    student_t,
)
from pymc_epgig.priors.prior import ShrinkagePrior

__all__ = [
    "AdaptivePrior",
    "ShrinkagePrior",
    "adaptive",
    "bridge",
    "cauchy",
    "ep_gamma",
    "epgig",
    "exponential_power",
    "generalized_double_pareto",
    "generalized_hyperbolic",
    "generalized_t",
    "group_lasso",
    "jeffreys",
    "laplace",
    "normal",
    "normal_gamma",
    "normal_inverse_gaussian",
    "student_t",
]
