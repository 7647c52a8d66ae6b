"""Compiled special functions and random variates, free of PyMC.

The names here take NumPy arrays. The scalar kernels behind them, for use inside other numba
functions, live in the submodules.
"""

from pymc_epgig.special.arrays import log_bessel_k

__all__ = ["log_bessel_k"]
