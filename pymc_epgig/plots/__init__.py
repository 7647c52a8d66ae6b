"""Figures. Each function takes a result and an optional ``ax``, and returns the Axes."""

import lazy_loader

# A figure loads only the engine whose result it draws.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
