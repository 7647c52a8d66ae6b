"""MAP estimation: the paper's EM, paths over strengths, and scikit-learn estimators."""

import lazy_loader

# Other engines import the thresholding rules from here, without paying for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
