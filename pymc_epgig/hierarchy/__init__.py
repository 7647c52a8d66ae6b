"""The regression hierarchy as a PyMC model, and the ways to sample it."""

import lazy_loader

# Reading a saved result needs only `model.spec`, which does not load PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
