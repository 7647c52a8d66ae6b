"""What random effects take of the columns' information, and of what a submodel leaves out.

With the effects integrated out, rows scaled to noise of variance 1 have the covariance
V = I + AA', where A is Z times a root of the effects' covariance. That is exact for a Gaussian
model in which it is known. Other families are taken to second order, at their mean curvature.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.terms.random_effects import correlated
from pymc_epgig.linalg.matrices import Matrix, dense
from pymc_epgig.linalg.mixed import Elimination, diagonal_solver
from pymc_epgig.model.random_effects import RandomDesign, mix_effects, root_of, sds_and_correlations
from pymc_epgig.posterior.draws import Draws, Rows


@dataclass(frozen=True, eq=False)
class Pooling:
    """Factors of V. The grouping with the most levels gets orthogonal columns, and so needs none.

    Attributes
    ----------
    main, rest : csc_array
        The columns of A for that grouping, and for the others.
    elimination : Elimination
        Of ``main`` from AᵀA, with the identity added to its block.
    main_gain : ndarray of shape (level, 1)
        The square root of the diagonal of ``I + main.T @ main``.
    axes, rest_gain : ndarray
        The eigenvectors of the same for ``rest`` given ``main``, and the roots of its eigenvalues.
    """

    main: sparse.csc_array
    rest: sparse.csc_array
    elimination: Elimination
    main_gain: np.ndarray
    axes: np.ndarray
    rest_gain: np.ndarray

    @classmethod
    def of(cls, draws: Draws, rows: Rows) -> Self:
        """Take the standardised sds and correlations at their posterior medians and means."""
        random, counts = (
            RandomDesign.of(draws.spec.schema.random, rows.response),
            rows.response.counts,
        )
        groupings, owner = random.groupings, random.owner
        sds, correlations = sds_and_correlations(random.from_user @ draws.random_root, groupings)
        root = root_of(np.median(sds, axis=(0, 1)), correlations.mean(axis=(0, 1)), groupings)
        values = root.T @ random.values * np.sqrt(draws.curvature(rows) * counts / counts.sum())
        A = random.matrix(random.orthogonal(values))
        span = max(correlated(groupings), key=lambda span: np.bincount(owner)[span].sum())
        largest = (span.start <= owner) & (owner < span.stop)
        main, rest = A[:, largest], A[:, ~largest]
        require_memory(
            32 * rest.shape[1] ** 2 + 32 * len(owner) * rows.X.shape[1],
            f"Adjusting {rows.X.shape[1]:,} features for {len(owner):,} random effects",
            "Fit the model with fewer columns, or with fewer groupings in random.",
        )
        pivots = 1 + main.power(2).sum(axis=0)
        elimination = Elimination(diagonal_solver(pivots), main.T @ rest, rest.T @ rest)
        values, axes = np.linalg.eigh(dense(elimination.complement))
        main_gain, rest_gain = np.sqrt(pivots), np.sqrt(1 + values.clip(0))
        return cls(main, rest, elimination, main_gain[:, None], axes, rest_gain[:, None])

    def explained(self, Y: Matrix) -> np.ndarray:
        """Return E, with a row for each level, such that Y'V⁻¹Y = Y'Y − E'E."""
        sums = dense(self.main.T @ Y)
        left = self.elimination.reduce(sums, dense(self.rest.T @ Y))
        return np.vstack([sums / self.main_gain, self.axes.T @ left / self.rest_gain])

    def whiten(self, Y: np.ndarray) -> np.ndarray:
        """Return columns whose inner products are Y'V⁻¹Y: Y less a share of its levels' means."""
        second = self.explained(Y)[len(self.main_gain) :]
        Y = Y - self.rest @ (self.axes @ (second / (1 + self.rest_gain)))
        return Y - self.main @ (self.main.T @ Y / (self.main_gain * (1 + self.main_gain)))

    def beyond(self, Z: Matrix, basis: np.ndarray) -> np.ndarray:
        """Return the same as :meth:`explained`, for what some orthonormal columns leave of Z.

        Those have flat priors, so they adjust to the random effects.
        """
        fixed = self.explained(basis)
        left = self.explained(Z) - fixed @ (basis.T @ Z)
        values, axes = np.linalg.eigh(fixed.T @ fixed)
        return np.vstack([left, (fixed @ axes / np.sqrt((1 - values).clip(1e-12))).T @ left])


def integrate_levels(draws: Draws, rows: Rows) -> Rows:
    """Return rows with no levels, on which a fit weighs the columns as the mixed model does.

    Free intercepts would take the place of any column that is constant within subjects, and fixed
    ones would credit it with the information of all the rows. The offset gains the mean of what
    the predictor has lost, so that each row keeps its curvature.
    """
    if not len(rows.response.levels):
        return rows
    rows = rows.weighted(rows.response.weights * (rows.response.counts > 0))
    X, response = rows
    require_memory(
        40 * X.shape[0] * X.shape[1],
        "Projecting with random effects",
        "Fit the model to fewer columns.",
    )
    pooling, shares = Pooling.of(draws, rows), response.counts / response.counts.sum()
    root, center = np.sqrt(shares)[:, None], shares @ X
    ones, white = pooling.whiten(root), pooling.whiten(root * (dense(X) - center))
    white -= ones @ (ones.T @ white / (ones.T @ ones))
    white /= root
    white += center - shares @ white
    mean = draws.averaged()
    lost = (mean.at(rows) - mean.predictor(white))[0, 0]
    offset = response.offsets + lost - (lost @ shares)[..., None]
    response = response._replace(levels=response.levels[:0], level_values=response.level_values[:0])
    return Rows(white, response._replace(offset=offset.ravel()))


def restore_levels(full: Draws, submodel: Draws, rows: Rows) -> Draws:
    """Share out what a submodel misses of each draw's fit, between its random effects and noise.

    An analysis of variance says how much of it lies between the levels of each grouping, from the
    coarsest down, and then along their standardised slopes. That joins the effect's variance, and
    each level gains its own part.
    """
    if full.effects is None or full.spreads is None:
        return submodel
    random, counts = RandomDesign.of(full.spec.schema.random, rows.response), rows.response.counts
    groupings, owner = random.groupings, random.owner
    weights = counts * (np.count_nonzero(counts) / counts.sum())
    Z, columns = random.matrix(), rows.X[:, submodel.features]
    sizes, n, width = weights @ Z.power(2), weights.sum(), full.family.basis.shape[1]
    parts = []
    for whole, part in zip(*(d.batches(len(counts)) for d in (full, submodel)), strict=True):
        assert whole.effects is not None
        missed = whole.predictor(rows.X) - part.predictor(columns)
        missed = missed.reshape(whole.size, -1, len(counts))
        missed -= (missed @ weights / n)[..., None]
        effects = mix_effects(
            random.from_user, whole.effects.reshape(whole.size, -1, len(owner)), groupings
        )
        root = random.from_user @ whole.random_root[0]
        noise = (missed**2 @ weights).sum(axis=1) / (n * width)
        for k in np.argsort([grouping.count for grouping in groupings], kind="stable"):
            seen = (owner == k) & (sizes > 0)
            shift, added = _between(missed, Z[:, seen], weights, width, groupings[k].slope is None)
            missed -= (shift.reshape(-1, seen.sum()) @ Z[:, seen].T).reshape(missed.shape)
            effects[..., seen] += shift
            added = np.minimum(added, noise)
            # A level with no rows is a draw from the population, which is now wider.
            widening = np.sqrt(1 + added / np.square(root[:, k]).sum(axis=1))
            effects[..., (owner == k) & ~seen] *= widening[:, None, None]
            root[:, k], noise = root[:, k] * widening[:, None], noise - added
        parts.append(
            (mix_effects(random.to_user, effects, groupings), random.to_user @ root, noise)
        )
    effects, root, noise = (np.concatenate(part) for part in zip(*parts, strict=True))
    own = submodel.parameters
    if full.family.scaled:
        own = np.sqrt(full.parameters[0] ** 2 + noise.reshape(full.shape)), *own[1:]
    sds, correlations = sds_and_correlations(root.reshape(*full.shape, *root.shape[1:]), groupings)
    return replace(
        submodel,
        parameters=own,
        effects=effects.reshape(full.effects.shape),
        spreads=sds,
        correlations=None if full.correlations is None else correlations,
    )


def _between(
    values: np.ndarray, Z: sparse.csc_array, weights: np.ndarray, width: int, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels' shrunk effects on values (draw, class, row), and their true variance.

    If the effects are ``centred``, as intercepts are, their mean has been taken from the values.
    """
    sizes, n, count = weights @ Z.power(2), weights.sum(), Z.shape[1]
    sums = ((values * weights).reshape(-1, len(weights)) @ Z).reshape(*values.shape[:2], count)
    between = (sums**2 / sizes).sum(axis=(1, 2)) / width
    within = ((values**2 @ weights).sum(axis=1) / width - between).clip(0) / max(n - count, 1)
    left = 1 - centred * (sizes @ sizes) / n**2
    variance = (between - (count - centred) * within).clip(0) / max(n * left, 1)
    shrinkage = variance[:, None] / (variance[:, None] * sizes + within[:, None] + 1e-300)
    # The mean squares are of the levels at hand, so a column that is constant in them has its own.
    return sums * shrinkage[:, None], variance * left
