"""Cross-validation folds: shuffled ones that part no row from its copies, and a user's own."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from pymc_epgig._checks import make_rng
from pymc_epgig.data.repeats import find_repeats
from pymc_epgig.data.terms.random_effects import subjects
from pymc_epgig.data.terms.schema import Schema
from pymc_epgig.families.response import Response, is_constant_within
from pymc_epgig.linalg.matrices import Matrix

#: The weights of the rows in a fit, and in its test.
type Fold = tuple[np.ndarray, np.ndarray]

#: Counts are scaled down to about this total, beyond which more rows change no choice.
_MOST_COPIES = 1_000_000
#: A common factor of the counts is taken for a weight if it leaves this many rows, in all and in
#: each class. With fewer, the counts may just be round numbers.
_ENOUGH, _ENOUGH_IN_CLASS = 100, 5


@dataclass(frozen=True, eq=False)
class Units:
    """The independent observations of a table, which shuffled folds deal out.

    An integer weight stands for that many copies of its row. Identical rows are one observation,
    unless the table is so coarse that independent rows would coincide.

    Attributes
    ----------
    weights : ndarray
        The weight of each row.
    rows, labels : ndarray of int
        The row of each equal part of a row's weight, and the observation that it belongs to.
    classes : ndarray of int, or None
        The class of each part, if folds are stratified.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((20, 3))
    >>> len(Units.find(X, None, np.full(20, 3.0))), len(Units.find(X[:, :1] > 0, None, np.ones(20)))
    (20, 20)
    """

    weights: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    classes: np.ndarray | None

    @classmethod
    def find(
        cls,
        X: Matrix,
        y: np.ndarray | None,
        weights: np.ndarray,
        *,
        stratified: Any = False,
        together: np.ndarray | None = None,
        order: np.ndarray | None = None,
    ) -> Self:
        """Find the observations in a numeric table and its response, if it has one.

        ``stratified`` holds a label for each row, or is true if y does. ``together`` holds a
        label for each row too: the rows that share one are then one observation, like a subject's.
        The rows are dealt out in the ``order`` given, or else as they come.
        """
        strata = stratified if np.ndim(stratified) else y if stratified else None
        rows = np.flatnonzero(weights) if order is None else order[weights[order] > 0]
        counts = weights[rows] if (weights % 1 == 0).all() else np.ones(len(rows))
        classes = np.zeros_like(rows) if strata is None else _by_appearance(strata[rows])
        if together is None:
            keys, coarse = find_repeats(X, y, rows, counts)
        else:
            keys, coarse = np.asarray(together)[rows], False
        labels = np.arange(len(rows)) if keys is None else _by_appearance(keys)
        if coarse:
            copies = np.ceil(counts * min(_MOST_COPIES / counts.sum(), 1)).astype(np.intp)
            rows, labels, classes = (np.repeat(a, copies) for a in (rows, labels, classes))
            labels = _part(labels, classes)
        return cls(weights, rows, labels, None if strata is None else classes)

    def __len__(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def effective_size(self) -> float:
        """The number of equally weighted observations that would be as informative (Kish's)."""
        parts = self.weights[self.rows] / np.bincount(self.rows)[self.rows]
        shares = np.bincount(self.labels, parts / parts.sum())
        return float(1 / (shares @ shares))

    @property
    def class_sizes(self) -> np.ndarray:
        """The number of observations that have a row of each class, or else of them all."""
        if self.classes is None:
            return np.array([len(self)])
        return np.bincount(np.unique(self.classes * len(self) + self.labels) // len(self))

    def split(self, count: int, seed: Any) -> list[Fold]:
        """Deal the observations into ``count`` folds.

        Where each row is an observation, a seed gives the folds of scikit-learn's shuffled
        ``KFold`` or ``StratifiedKFold``, whose import would take longer than a small fit. An
        observation with rows of several classes is dealt with the rarest of them.
        """
        rng: Any = seed
        # Only the legacy generator shuffles as scikit-learn does.
        if isinstance(seed, Integral) and 0 <= int(seed) < 2**32:
            rng = np.random.RandomState(int(seed))
        elif not isinstance(seed, np.random.RandomState):
            rng = make_rng(seed)
        turns = np.arange(len(self)) % count
        fold = np.empty_like(turns)
        if self.classes is None:
            fold[rng.permutation(len(self))] = np.sort(turns)
        else:
            rarest = np.argsort(self.class_sizes, kind="stable")
            ranks = np.full(len(self), len(rarest))
            np.minimum.at(ranks, self.labels, np.argsort(rarest)[self.classes])
            classes = rarest[ranks]
            for k, part in enumerate(np.split(turns, np.bincount(classes).cumsum()[:-1])):
                fold[classes == k] = rng.permutation(np.sort(part))
        n, fold = len(self.weights), fold[self.labels]
        parts = np.maximum(np.bincount(self.rows, minlength=n), 1)
        held = (np.bincount(self.rows[fold == k], minlength=n) for k in range(count))
        share = self.weights / parts
        return [(share * (parts - some), share * some) for some in held]


def kept_together(schema: Schema, response: Response) -> tuple[str | None, np.ndarray | None]:
    """Return the name of what default folds keep whole, if anything, and each row's code in it.

    That is a grouping of the random effects, unless it would split the rows of a ``subject``.
    """
    subject = schema.row_labels("subject")
    if (k := subjects(schema.random)) is not None:
        codes = response.levels[k]
        if subject is None or is_constant_within(codes, response.subjects).all():
            return schema.random[k].name, codes
    return (None, None) if subject is None else (subject.name, response.subjects)


def _by_appearance(keys: np.ndarray) -> np.ndarray:
    """Label the distinct keys from 0, in the order in which they first appear."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _part(patterns: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return an observation for each row of a coarse table.

    Each row is its own, unless all the counts in a class have a common factor: the mark of a
    class weight, or of a table stacked on itself.
    """
    counts, factors = np.bincount(patterns), np.zeros(classes.max() + 1, dtype=np.intp)
    np.gcd.at(factors, classes, counts[patterns])
    left = np.bincount(classes) // factors
    factors[left < _ENOUGH_IN_CLASS] = 1
    if left.sum() < _ENOUGH or (factors == 1).all():
        return np.arange(len(patterns))
    place = np.argsort(np.argsort(patterns, kind="stable"))
    return _by_appearance(place - (place - (counts.cumsum() - counts)[patterns]) % factors[classes])


def make_folds(
    cv: Any,
    X: Any,
    y: Any,
    units: Units,
    seed: Any,
    keywords: dict[str, Any] | None = None,
    origins: np.ndarray | None = None,
) -> list[Fold]:
    """Return the folds that ``cv`` describes, without any that hold out no weight.

    A number, or ``None`` for 5, deals out the units: into fewer folds, if they are too few. A
    class with fewer units than there are folds is missing from some of the tests. A splitter
    gets X, y and the ``keywords``. ``origins`` holds the row of X behind each of the units'
    weights, if they differ.
    """
    weights = units.weights
    if count := count_folds(cv):
        sizes = units.class_sizes
        # With a third class, every fold has two to tell apart.
        if len(sizes) <= 2 and sizes.min() < 2:
            raise ValueError(
                f"Cross-validation needs 2 rows{' of each class' * (units.classes is not None)}, "
                "but there is only 1 sample, or copies of it. Add rows or, for an estimator, give "
                "strength and concavity as numbers, so that no folds are needed."
            )
        folds = units.split(min(count, len(units)), seed)
    else:
        origins = np.arange(len(weights)) if origins is None else origins
        n = int(origins.max()) + 1

        def weigh(rows: np.ndarray) -> np.ndarray:
            return weights * np.bincount(rows, minlength=n)[origins]

        folds = [(weigh(a), weigh(b)) for a, b in read_folds(cv, X, y, n, **keywords or {})]
    return check_folds(folds, units)


def count_folds(cv: Any) -> int:
    """Return how many shuffled folds ``cv`` asks for, or 0 if it has its own."""
    if isinstance(cv, Integral) and cv < 2:
        raise ValueError(f"cv must be at least 2, not {cv}.")
    return 5 if cv is None else int(cv) if isinstance(cv, Integral) else 0


def check_folds(folds: list[Fold], units: Units | None = None) -> list[Fold]:
    """Refuse a fold with nothing to learn from, and drop those that hold out no weight."""
    for number, (train, _) in enumerate(folds):
        if not train.any():
            raise ValueError(
                f"Fold {number} of cv has no row of positive weight to train on. Use folds that "
                "each leave some rows whose sample_weight is above 0."
            )
        if units and units.classes is not None and not np.ptp(units.classes[train[units.rows] > 0]):
            raise ValueError(
                f"Fold {number} of cv has only one class to train on. Pass a number as cv, which "
                "stratifies the folds, or use StratifiedKFold."
            )
    if not (folds := [fold for fold in folds if fold[1].any()]):
        raise ValueError(
            "cv holds out no row of positive weight. Use folds that hold out some rows whose "
            "sample_weight is above 0."
        )
    return folds


def keep_every_class(folds: list[Fold], classes: np.ndarray) -> list[Fold]:
    """Train on, and do not score, the held-out rows of any class that a fold would never see.

    A point estimate gives such a class no probability, so every fit's loss would be infinite.
    """
    kept = []
    for train, test in folds:
        moved = test * ~np.isin(classes, classes[train > 0])
        if (rest := test - moved).any():
            kept.append((train + moved, rest))
    if not kept:
        raise ValueError(
            "cv holds out no row of a class that its fold trains on, so nothing can be scored. "
            "Merge the rare classes, or use folds that spread each class over several of them."
        )
    return kept


def tabulate(settings: Any, scores: np.ndarray, shares: np.ndarray) -> dict[str, np.ndarray]:
    """Return an estimator's ``cv_results_``.

    Each candidate has a concavity and a strength in ``settings``, and a row of ``scores``, in
    which higher is better. ``shares`` weights the folds.
    """
    mean = scores @ shares
    shortfall = scores[mean.argmax()] - scores
    variance = (shortfall - (shortfall @ shares)[:, None]) ** 2 @ shares
    return dict(zip(("concavity", "strength"), np.transpose(settings), strict=True)) | {
        "mean_test_score": mean,
        "standard_error": np.sqrt(variance / max(len(shares) - 1, 1)),
    }


def read_folds(
    cv: Any, X: Any, y: Any, n_rows: int, **keywords: Any
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the positions of the training and test rows of a splitter, or of a list of pairs."""
    # Importing the splitters would take many times as long as a small fit.
    from sklearn.model_selection import check_cv
    from sklearn.utils.metadata_routing import get_routing_for_object

    rows, splitter = np.arange(n_rows), check_cv(cv)
    if not keywords and get_routing_for_object(splitter).consumes("split", ["groups"]):
        raise ValueError(
            "cv needs a group for each row. Pass cv=list(cv.split(X, y, subjects)), or pass "
            "groups=subjects to an estimator's fit. Everywhere else, the argument groups labels "
            "columns and not rows."
        )
    folds = []
    for number, pair in enumerate(splitter.split(X, y, **keywords)):
        try:
            train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
        except IndexError as error:
            raise ValueError(
                f"Fold {number} of cv must hold positions of rows: {error}. Count the rows from 0, "
                "and do not use the labels of an index."
            ) from None
        if np.isin(train, test).any():
            raise ValueError(
                f"Fold {number} of cv trains on rows that it holds out. Give each fold as a pair "
                "(train, test) with no row in both."
            )
        folds.append((train, test))
    if not folds:
        raise ValueError("cv holds out no row. If it is a generator, pass a list of its folds.")
    return folds
