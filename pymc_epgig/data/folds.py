"""Cross-validation folds: shuffled ones, and a user's own."""

from typing import Any

import numpy as np


def shuffled_tests(n_rows: int, count: int, seed: Any) -> list[np.ndarray]:
    """Return the rows that scikit-learn's shuffled ``KFold`` holds out, without its slow import."""
    from sklearn.utils import check_random_state

    rng = seed if isinstance(seed, np.random.Generator) else check_random_state(seed)
    return np.array_split(rng.permutation(n_rows), count)


def read_folds(cv: Any, X: Any, y: Any, n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the positions of the training and test rows of a splitter, or of a list of pairs."""
    # Importing the splitters would take many times as long as a small fit.
    from sklearn.model_selection import check_cv

    rows, splitter = np.arange(n_rows), check_cv(cv)
    if "groups" in splitter.get_metadata_routing().consumes("split", ["groups"]):
        raise ValueError(
            "cv needs a group for each row: pass list(cv.split(X, y, subjects)). "
            "The argument groups labels columns."
        )
    folds = []
    for number, pair in enumerate(splitter.split(X, y)):
        try:
            train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
        except IndexError as error:
            raise ValueError(f"Fold {number} of cv must hold positions of rows: {error}.") from None
        if np.isin(train, test).any():
            raise ValueError(f"Fold {number} of cv trains on rows that it holds out.")
        folds.append((train, test))
    if not folds:
        raise ValueError("cv holds out no row. If it is a generator, pass a list of its folds.")
    return folds
