"""The Potts model: a sparse graph of couplings between categorical variables."""

import lazy_loader

# A path should not wait for scikit-learn to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
