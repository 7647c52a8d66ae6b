"""After the fit: prediction, summaries, selection and cross-validation, for any sampler's draws."""

import lazy_loader

# A prediction from a saved result loads neither scikit-learn nor the sampler's driver.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
