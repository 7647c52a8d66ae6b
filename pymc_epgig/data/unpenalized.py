"""What the data say about the unpenalized columns: which are collinear, and which separate."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, orth

from pymc_epgig.data.input.tables import listing
from pymc_epgig.data.monotone import monotone_directions
from pymc_epgig.data.problem import Problem
from pymc_epgig.data.products import bands
from pymc_epgig.data.survival import absorbed_features, risk_strata
from pymc_epgig.data.terms.factors import suffix_of
from pymc_epgig.families import Family, Response
from pymc_epgig.families.logistic import Logistic
from pymc_epgig.linalg.compression import eigen_root, qr_update
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.newton import newton

#: The prior sd of a separated level's log odds about the mean: the usual weak prior for a logit.
SEPARATED_SD = 2.5
#: The error that a QR decomposition may leave in a column, as a share of its spread.
_QR_ERROR = 1e-12
#: The error in a value that took a few operations to compute, which centring does not remove.
_VALUE_ERROR = 10 * np.finfo(float).eps
#: Products of columns keep ten digits or more up to this condition number.
_WELL_CONDITIONED = 1e3
#: A row is fitted perfectly if the other class gets less than this probability.
_PERFECT = 1e-6
#: A share of a sum of squares that is this small is rounding.
_NEGLIGIBLE = 1e-9


def orthonormal_basis(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Split the coefficients of the unpenalized columns into those that matter and the rest.

    Let Z be the k unpenalized columns of ``problem.X - problem.offset``, in their order.

    Returns
    -------
    basis : ndarray of shape (k, rank)
        The columns of ``Z @ basis`` are orthogonal, with a weighted mean square of 1. Those of
        ``basis`` are orthogonal too, to each other and to ``null``.
    null : ndarray of shape (k, k - rank)
        Orthonormal directions in which Z is zero but for rounding.

    Examples
    --------
    >>> from pymc_epgig.data import prepare
    >>> X = [[1, 2], [2, 4], [4, 8]]
    >>> problem = prepare(X, [0.0, 1.0, 3.0], family="gaussian", unpenalized=[0, 1])
    >>> orthonormal_basis(problem)[1].shape
    (2, 1)
    """
    free = np.flatnonzero(~problem.penalized)
    if not len(free):
        return np.empty((0, 0)), np.empty((0, 0))
    root = _root(problem, free)
    errors = _QR_ERROR * problem.norms[free]
    errors += _VALUE_ERROR * np.abs(problem.center[free] / problem.scale[free])
    _, sizes, directions = np.linalg.svd(root / errors)
    rank = np.count_nonzero(sizes > 1)
    rotation = np.linalg.qr((directions[rank:] / errors).T, mode="complete")[0]
    null, rest = np.split(rotation, [len(free) - rank], axis=1)
    _, sizes, directions = np.linalg.svd(root @ rest, full_matrices=False)
    return rest @ directions.T / sizes, null


def _root(problem: Problem, columns: np.ndarray) -> np.ndarray:
    """Return a square R such that RᵀR is the weighted mean cross product of these columns."""
    shares, offset, k = problem.shares, problem.offset[columns], len(columns)
    if problem.is_sparse:
        # Many indicators are common, and QR would not profit from their zeros.
        X = problem.take(columns).tocsr()
        products = (X.T @ (X * shares[:, None])).toarray()
        values, vectors = np.linalg.eigh(products - np.outer(offset, offset))
        small = values * _WELL_CONDITIONED**2 < max(values[-1], products.diagonal().max())
        # The products cannot tell small from zero, but the columns can.
        images = X @ vectors[:, small] - offset @ vectors[:, small]
        if (np.sqrt(shares @ images**2) < _QR_ERROR * problem.norms[columns].min()).all():
            return eigen_root(np.where(small, 0.0, values), vectors)
    # A leading constant takes up the rounding error of the means.
    constant = np.sqrt(shares) if problem.fit_intercept else np.zeros(len(shares))
    root = np.zeros((k + 1, k + 1))
    for rows, block in bands(problem, shares, columns, max(4 * k, 2048)):
        root = qr_update(root, np.column_stack([constant[rows], block]))
    return root[1:, 1:] if problem.fit_intercept else np.linalg.qr(root[:, 1:], mode="r")


@dataclass(frozen=True, eq=False)
class Separation:
    """A weak prior on just those unpenalized effects whose likelihood has no maximum.

    Attributes
    ----------
    penalty : ndarray of shape (r, k)
        The prior is ``exp(-|penalty @ b|² / 2)``, for the coefficients b of the k standardised
        unpenalized columns. Its rows are independent, and there are none if nothing separates
        the classes.
    names : tuple of str
        The levels that hold one class only, and any other features that separate the classes.
    """

    penalty: np.ndarray
    names: tuple[str, ...] = ()

    def warn(self, stacklevel: int = 2) -> None:
        """Name what separates the classes, if anything does. ``stacklevel`` is the caller's."""
        if self.names:
            warnings.warn(
                f"The outcomes are separated by the unpenalized {listing(self.names)}, so the "
                "likelihood has no maximum. To keep the estimates finite, the linear predictor of "
                f"the separated rows gets a normal prior about its mean, with sd {SEPARATED_SD}. "
                "To avoid this, merge rare levels or remove the column from unpenalized.",
                stacklevel=stacklevel + 1,
            )


def separation(problem: Problem) -> Separation:
    """Find the unpenalized effects that the likelihood would send to infinity.

    They are the directions that move only rows which the intercept and the unpenalized columns
    fit perfectly. The centred linear predictor, projected on them, gets a normal prior in each
    such row, weighted by its leverage. So a level of one class has a prior sd of 2.5 on its log
    odds less their overall mean, whatever its count and whichever level is the reference. So does
    a level that has no event, no count above 0, or none of one class among several.

    A column may also split the classes into two sets, such as the lower grades and the higher.
    Likewise it may mark the first deaths.

    Examples
    --------
    >>> from pymc_epgig.data import prepare
    >>> X = [[0], [0], [0], [1]]
    >>> separation(prepare(X, [0, 1, 0, 1], family="logistic", unpenalized=[0])).names
    ('x0',)
    """
    free = np.flatnonzero(~problem.penalized)
    parts: list[Separation] = []
    if not problem.family.scaled and (basis := orthonormal_basis(problem)[0]).size:
        problem = problem.single_trials()[0]
        views = problem.family.views(problem.response)
        parts = _separations([replace(problem, family=f, response=r) for f, r in views], basis)
        if problem.family.axes and not parts:
            parts = _separations(_sets_of_classes(problem, basis), basis)
    if not parts:
        return Separation(np.empty((0, len(free))))
    # The likelihood is flat along a function of time alone, which needs the prior but no warning.
    absorbed = absorbed_features(problem, risk_strata(problem.response))
    flat = [problem.schema.feature_names[j] for j in absorbed if absorbed[j]]
    names = dict.fromkeys(name for part in parts for name in part.names if name not in flat)
    # An effect that separates several classes gets no firmer a prior for it.
    penalty = np.vstack([part.penalty for part in parts]) / np.sqrt(len(parts))
    return Separation(orth(penalty @ basis, rcond=_NEGLIGIBLE).T @ penalty, tuple(names))


def _separations(views: list[Problem], basis: np.ndarray) -> list[Separation]:
    return [part for view in views if (part := _separation(view, basis))]


def _separation(problem: Problem, basis: np.ndarray) -> Separation | None:
    """Return the prior for a problem with one predictor, or None if nothing separates it."""
    rows, free = np.flatnonzero(problem.weights), np.flatnonzero(~problem.penalized)
    shares = problem.shares[rows]
    A, mix = _orthonormal_rows(problem, rows, basis)
    if problem.family.ordered:
        directions = _ordered_directions(A, mix, problem.y[rows], shares, problem.fit_intercept)
        # A row that lies between two cutpoints may move with them.
        perfect = np.ones(len(rows), dtype=bool)
    elif problem.family.censored:
        directions = monotone_directions(
            A @ mix, problem.response.take(rows), problem.fit_intercept
        )
        perfect = np.ones(len(rows), dtype=bool)
    else:
        perfect = _fitted_perfectly(A, mix, problem.family, problem.response.take(rows))
        if not perfect.any():
            return None
        directions = _unseen(A, mix, shares * ~perfect)
    # The intercept is left out, which centres the predictor.
    slopes = directions[int(problem.fit_intercept) :]
    if not slopes.size:
        return None
    moves = A[perfect] @ (mix @ directions)
    leverage = shares[perfect] * (moves**2).sum(axis=1)
    root = np.linalg.qr(np.sqrt(leverage)[:, None] * moves, mode="r")
    _, sizes, axes = np.linalg.svd(root @ slopes.T, full_matrices=False)
    inverse = (basis / (basis**2).sum(axis=0)).T
    penalty = sizes[:, None] * axes @ inverse / SEPARATED_SD

    separated = rows[perfect][leverage > _NEGLIGIBLE * shares[perfect]]
    names, explained = _pure_levels(problem, free, separated)
    if not explained[separated].all():
        involved = ((basis @ slopes) ** 2).sum(axis=1) > _NEGLIGIBLE * (basis**2).sum(axis=1)
        names += [problem.schema.feature_names[j] for j in problem.kept[free[involved]]]
    return Separation(penalty, tuple(names))


def _unseen(A: Matrix, mix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return orthonormal coefficients of ``A @ mix`` that move no row that has a weight."""
    values, vectors = np.linalg.eigh(_products(A, mix, weights))
    return vectors[:, values < _NEGLIGIBLE]


def _ordered_directions(
    A: Matrix, mix: np.ndarray, y: np.ndarray, shares: np.ndarray, has_intercept: bool
) -> np.ndarray:
    """Return orthonormal directions in which the predictor of ordered classes can grow forever.

    The cutpoints may part as it grows. So each row is compared with the cutpoint below its class
    and the one above, in a logistic model that has an intercept for each cutpoint.
    """
    codes = np.unique(y, return_inverse=True)[1]
    n_cutpoints, slopes = int(codes.max()), mix[:, int(has_intercept) :]
    # Such a direction separates the rows at every cutpoint, so one cheap fit rules most tables out.
    middle = min(int(np.median(codes)), n_cutpoints - 1)
    if not n_cutpoints or not _splits(A, mix, codes > middle).any():
        return np.empty((mix.shape[1], 0))
    below, above = np.flatnonzero(codes < n_cutpoints), np.flatnonzero(codes > 0)
    rows, cutpoints = np.append(below, above), np.append(codes[below], codes[above] - 1)
    indicators = sparse.eye_array(n_cutpoints, format="csr")[cutpoints]
    pairs = sparse.hstack([indicators, sparse.csr_array(A[rows])], format="csr")
    pairs_mix = block_diag(np.diag(np.bincount(cutpoints, shares[rows]) ** -0.5), slopes)
    perfect = _splits(pairs, pairs_mix, codes[rows] > cutpoints)
    unseen = _unseen(pairs, pairs_mix, shares[rows] * ~perfect)
    intercepts = (pairs_mix @ unseen)[:n_cutpoints]
    directions = np.tile(unseen[n_cutpoints:], n_cutpoints)
    if has_intercept:
        directions = np.vstack([intercepts.ravel(), directions])
    return orth(directions, rcond=_NEGLIGIBLE**0.5)


def _sets_of_classes(problem: Problem, basis: np.ndarray) -> list[Problem]:
    """Return each set of several classes that overlap one another, against several others."""
    rows = np.flatnonzero(problem.weights)
    y = problem.y[rows]
    if len(classes := np.unique(y).tolist()) < 4:
        return []
    A, mix = _orthonormal_rows(problem, rows, basis)
    sets: list[list[float]] = []
    for label in classes:
        joined, apart = [label], []
        for other in sets:
            both = np.flatnonzero(np.isin(y, joined + other))
            if _splits(A[both], mix, np.isin(y[both], other)).any():
                apart.append(other)
            else:
                joined += other
        sets = [*apart, joined]
    several = [np.isin(problem.y, labels) for labels in sets if 1 < len(labels) < len(classes) - 1]
    return [
        replace(problem, family=Logistic(), response=Response.of(inside, problem.weights))
        for inside in several
    ]


def _splits(A: Matrix, mix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Mark the rows whose side of two the columns of ``A @ mix`` tell for certain."""
    return _fitted_perfectly(A, mix, Logistic(), Response.of(sides))


def _orthonormal_rows(
    problem: Problem, rows: np.ndarray, basis: np.ndarray
) -> tuple[Matrix, np.ndarray]:
    """Return two factors of ``[1, Z @ basis]``, without the 1 if there is no intercept."""
    free, skip = np.flatnonzero(~problem.penalized), 0 if problem.fit_intercept else 1
    Z, offset, ones = problem.take(free, rows), problem.offset[free], np.ones((len(rows), 1))
    mix = np.eye(basis.shape[1] + 1)
    if problem.is_sparse:
        factor = np.block([[1.0, -offset @ basis], [np.zeros((len(free), 1)), basis]])
        if np.linalg.cond(factor) < _WELL_CONDITIONED:
            return sparse.hstack([sparse.csc_array(ones), Z], format="csr"), factor[:, skip:]
        Z = Z.toarray() - offset
    return np.hstack([ones, Z @ basis]), mix[:, skip:]


def _products(A: Matrix, mix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted cross products of the columns of ``A @ mix``."""
    return mix.T @ ((A.T @ (A * weights[:, None])) @ mix)


def _fitted_perfectly(A: Matrix, mix: np.ndarray, family: Family, rows: Response) -> np.ndarray:
    """Mark the rows whose loss Newton's method takes to zero; none if it has a minimum."""
    # Neither weights nor an offset change which rows can be fitted perfectly.
    n, parameters = len(rows.y), family.start()
    response = rows._replace(weights=np.ones(n), offset=np.full(n, family.usual_predictor))

    def loss(predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return -family.log_likelihood(response, parameters, predictor)

    def step(predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        slopes, curvature = family.derivatives(response, parameters, predictor[0])
        hessian = _products(A, mix, curvature)
        # The ridge is the rounding error of the products.
        hessian += 1e-14 * hessian.trace() * np.eye(len(hessian))
        change = A @ (mix @ np.linalg.solve(hessian, mix.T @ (A.T @ slopes)))
        # If no row gains 1, the slopes that the step predicts keep their signs, and under them
        # the rows sum to zero. By Stiemke's lemma nothing then separates the classes.
        bounded = (np.sign(slopes) * change).max() < 0.5 and np.abs(slopes).min() > _PERFECT
        return np.zeros((1, n)) if bounded else change[None]

    predictor = newton(loss, step, np.zeros((1, n)), gain=_PERFECT / 100)[0]
    return family.log_density(response, parameters, predictor) > -_PERFECT


def _pure_levels(
    problem: Problem, free: np.ndarray, separated: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Name the separated levels that hold one outcome only, and mark their rows."""
    schema, names, marked = problem.schema, [], np.zeros(len(problem.y), dtype=bool)
    for factor in schema.factors:
        features = schema.features_of(factor)
        if not np.isin(features, problem.kept[free]).any():
            continue
        codes = problem.raw[:, features] @ (np.arange(len(features)) + factor.has_reference)
        column = schema.column_name(factor.column)
        for code, level in enumerate(factor.levels):
            rows = (codes == code) & (problem.weights > 0)
            if rows[separated].any() and np.ptp(problem.response.outcome[rows]) == 0:
                names.append(f"{column}{suffix_of(level)}")
                marked |= rows
    return names, marked
