"""Group labels, as the priors and the grouped distribution take them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def group_codes(groups: ArrayLike) -> NDArray[np.intp]:
    """Return each element's group as 0, 1, ..., in the order of the sorted labels."""
    labels = np.asarray(groups)
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(f"groups must have one label per element, but has shape {labels.shape}.")
    try:
        names, codes = np.unique(labels, return_inverse=True)
        # NumPy turns a NaN in a list of strings into the label "nan".
        complete = all(label == label for label in groups) and None not in names  # type: ignore[union-attr]
    except TypeError:
        complete = False
    if not complete:
        raise ValueError("groups must hold labels of one type, none of them missing.")
    return codes
