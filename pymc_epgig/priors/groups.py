"""Group labels, as the priors and the grouped distribution take them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def group_codes(groups: Any, shape: tuple[int, ...] | None = None) -> NDArray[np.intp]:
    """Return each element's group as 0, 1, ..., in the order of the sorted labels.

    ``shape``, if given, is that of the array whose last axis the labels describe.
    """
    # As objects, or NumPy would merge the labels 1 and "1", and turn a NaN into "nan".
    labels = np.asarray(groups, dtype=None if hasattr(groups, "dtype") else object)
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(f"groups must have one label per element, but has shape {labels.shape}.")
    if shape is not None and shape[-1:] != labels.shape:
        raise ValueError(
            f"groups has {labels.size} labels, which does not fit the last axis of shape {shape}."
        )
    try:
        if labels.dtype == object:  # Hashing them is far quicker than sorting them all.
            names = sorted(set(labels))
            code_of = {name: code for code, name in enumerate(names)}
            codes = np.fromiter(map(code_of.get, labels), np.intp, len(labels))
            complete = all(name is not None and name == name for name in names)
        else:
            distinct, codes = np.unique(labels, return_inverse=True)
            complete = np.array_equal(distinct, distinct)
    except TypeError:
        complete = False
    if not complete:
        raise ValueError("groups must hold labels of one type, none of them missing.")
    return codes


def group_sums(values: NDArray[np.float64], codes: NDArray[np.intp]) -> NDArray[np.float64]:
    """Sum the last axis within each group."""
    sizes = np.bincount(codes)
    return np.add.reduceat(values[..., np.argsort(codes)], np.cumsum(sizes) - sizes, axis=-1)
