"""Bayesian sparse learning with EP-GIG priors.

Names load on first use, so that an EM fit imports neither PyMC nor matplotlib.
"""

import lazy_loader

from pymc_epgig._migrations import find_moved_modules

find_moved_modules()

# The public names are listed in __init__.pyi, where type checkers and editors see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
