"""Compiled special functions and random variates, free of PyMC.

The names here take NumPy arrays. The scalar kernels behind them, for use inside other numba
functions, live in the submodules. Those compiled with ``inner`` must not be called from Python.
"""

from pymc_epgig.special.arrays import (
    bessel_k_ratio,
    gig_rvs,
    log_bessel_k,
    log_bessel_k_and_dx,
    log_bessel_k_dnu,
    log_gig_normalizer,
)

__all__ = [
    "bessel_k_ratio",
    "gig_rvs",
    "log_bessel_k",
    "log_bessel_k_and_dx",
    "log_bessel_k_dnu",
    "log_gig_normalizer",
]
