"""How far a submodel is from each of some draws, for each kind of likelihood.

Each divergence is Kullback and Leibler's, less a constant, and is linear in a ``target`` that sums
up the draw. So the mean of the targets gives the submodel nearest to the whole posterior.

A submodel is a *point*: any cutpoints, and then the coefficients of each column of a design whose
first column is 1. With a predictor for each class, a column has one for each contrast.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from pymc_epgig.families import Family, Response
from pymc_epgig.families.risk_sets import event_times, risk_set_means
from pymc_epgig.linalg.newton import newton
from pymc_epgig.posterior.draws import Draws, Rows
from pymc_epgig.posterior.selection.expansion import Expansion, ridged

#: Added to the curvature of standardised columns, so that collinear ones have a projection too.
#: Where classes can be separated, it must also keep the coefficients finite.
RIDGE, SEPARABLE_RIDGE = 1e-6, 1e-4
#: Newton's method stops after a step that gains fewer nats than this. A rough fit is left
#: with about the square of its gain.
GAIN, ROUGH_GAIN = 1e-7, 1e-2
#: Each ordered class gets this much more probability, which keeps its cutpoints apart.
_LEAST_SHARE = 1e-9
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Divergence:
    """The likelihood of each draw's mean response, for a family whose density is linear in y.

    Attributes
    ----------
    family : Family
    response : Response
        Of single trials.
    target : ndarray
        With a first axis over the draws.
    parameters : ndarray of shape (parameters, draws)
    rough : bool
        Whether the fits are only to be scored, which takes half as many steps.
    """

    family: Family
    response: Response
    target: np.ndarray
    parameters: np.ndarray
    rough: bool = False

    @staticmethod
    def of(draws: Draws, rows: Rows, rough: bool = False) -> "Divergence":
        """Return the divergence from some draws, with their chains end to end."""
        family, predictor = draws.family, draws.at(rows)
        predictor = predictor.reshape(draws.size, *predictor.shape[2:])
        parameters = np.reshape(draws.parameters, (-1, draws.size))
        kinds = {
            _Squares: family.scaled,
            _Ordered: family.ordered,
            _Classes: family.axes,
            _Times: family.censored,
        }
        kind = next((kind for kind, suits in kinds.items() if suits), Divergence)
        target = kind._summarize(family, rows.response, parameters, predictor)
        return kind(family, rows.response, target, parameters, rough)

    @staticmethod
    def _summarize(family: Family, response: Response, parameters: Any, predictor: Any) -> Any:
        return family.mean(parameters, predictor + response.offset)

    @property
    def ridge(self) -> float:
        """What is added to the curvature."""
        return SEPARABLE_RIDGE if self.family.separable else RIDGE

    @property
    def n_cutpoints(self) -> int:
        """How many entries of a point come before the coefficients."""
        return len(self.parameters) if self.family.ordered else 0

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        """Return those of some points, shaped (draws, *classes, columns)."""
        coef = points[:, self.n_cutpoints :]
        if not self.family.axes:
            return coef
        basis = self.family.basis
        return basis @ coef.reshape(len(coef), -1, basis.shape[1]).mT

    def predictor(self, points: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """Return that of some points, less the offset."""
        coef = self.coefficients(points)
        return (coef.reshape(-1, Z.shape[1]) @ Z.T).reshape(*coef.shape[:-1], len(Z))

    def loss(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> np.ndarray:
        """Return the divergence of each point from its draw, which ``which`` picks out."""
        means = self.response._replace(y=self.target[which])
        predictor = self.predictor(points, Z)
        return -self.family.log_likelihood(means, self.parameters[:, which], predictor)

    def expand(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> Expansion:
        """Return the derivatives of :meth:`loss`."""
        means = self.response._replace(y=self.target[which])
        predictor = self.predictor(points, Z)
        slopes, bends = self.family.derivatives(means, self.parameters[:, which], predictor)
        return Expansion(slopes[:, None], bends[None, None])

    def fit(self, Z: np.ndarray, start: Any = None, pairs: np.ndarray | None = None) -> np.ndarray:
        """Return the nearest point to each draw. ``start`` may hold a guess at its first part."""
        family, own, weights = self.family, self.n_cutpoints, self.response.weights
        # The ridge pulls the intercept to where it takes up the level of y and of the offset.
        level = family.usual_predictor - np.average(self.response.offsets, -1, weights)
        origin = np.zeros(Z.shape[1] * family.basis.shape[1])
        origin[: family.basis.shape[1]] = np.atleast_1d(level) @ family.basis

        def loss(points: np.ndarray, which: np.ndarray) -> np.ndarray:
            penalty = self.ridge / 2 * np.square(points[:, own:] - origin).sum(axis=1)
            return self.loss(points, Z, which) + penalty

        def step(points: np.ndarray, which: np.ndarray) -> np.ndarray:
            local = self.expand(points, Z, which)
            descent = local.gradient(Z) - self.ridge * (points[:, own:] - origin)
            hessians = ridged(local.hessian(Z, pairs), self.ridge)
            change = np.linalg.solve(hessians, descent[..., None])[..., 0]
            return np.hstack([local.follow(change @ Z.T), change]) if local.follow else change

        points = np.hstack([self._first_cutpoints(), np.tile(origin, (len(self.target), 1))])
        if start is not None:
            points[:, : start.shape[1]] = start
        return newton(loss, step, points, gain=ROUGH_GAIN if self.rough else GAIN)

    def _first_cutpoints(self) -> np.ndarray:
        return np.empty((len(self.target), 0))

    def project(
        self, Z: np.ndarray, start: Any = None, pairs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest points, and the family's parameters that go with them."""
        if not len(self.parameters):
            return self.fit(Z, start, pairs), self.parameters
        # The dispersion says how much each row counts, so the two are fitted in turn.
        if start is None or not self.rough:
            start = self.fit(Z, start, pairs)
        points = self._widened(start, Z[:, : start.shape[1]]).fit(Z, start, pairs)
        return points, self._widened(points, Z).parameters

    def _widened(self, points: np.ndarray, Z: np.ndarray) -> Self:
        family, own = self.family, self.parameters
        fitted = family.mean(own, self.predictor(points, Z) + self.response.offset)
        wider = family.widen(own, self.response.weights, self.target, fitted)
        return replace(self, parameters=np.array(wider))

    def gain(self, smaller: np.ndarray, larger: np.ndarray) -> float:
        """Return by how much one design is nearer than another to a single draw."""
        widened = replace(self, parameters=self.project(larger)[1])
        return (
            widened.loss(widened.fit(smaller), smaller) - widened.loss(widened.fit(larger), larger)
        ).item()


class _Squares(Divergence):
    """Least squares, whose mean squared error joins the squared noise scale.

    That is exact for normal noise. For other noise it is the divergence to second order that is
    least, since every observation holds the same information. The noise's own likelihood would not
    do: it would take the rows that a submodel fits worst for outliers.
    """

    def loss(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> np.ndarray:
        weights = self.response.weights
        return np.square(self.target[which] - points @ Z.T) @ (weights / weights.sum())

    def expand(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> Expansion:
        weights = self.response.weights
        slopes = weights * (self.target[which] - points @ Z.T)
        return Expansion(slopes[:, None], weights[None, None, None])

    def fit(self, Z: np.ndarray, start: Any = None, pairs: np.ndarray | None = None) -> np.ndarray:
        # The intercept takes the level without shrinkage or rounding.
        weights = self.response.weights[:, None]
        level, weighted = self.target @ weights / weights.sum(), Z * weights
        products = (self.target - level) @ weighted
        points = np.linalg.solve(ridged(Z.T @ weighted, self.ridge), products.T).T
        points[:, :1] += level
        return points

    def project(
        self, Z: np.ndarray, start: Any = None, pairs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        points, own = self.fit(Z), self.parameters
        return points, np.array([np.sqrt(own[0] ** 2 + self.loss(points, Z)), *own[1:]])

    def gain(self, smaller: np.ndarray, larger: np.ndarray) -> float:
        # Normal noise of this variance would hide a small misfit as well as the family's does.
        variance = 1 / self.family.information(self.parameters, np.zeros(1))
        before, after = (np.log(variance + self.loss(self.fit(Z), Z)) for Z in (smaller, larger))
        return (0.5 * self.response.weights.sum() * (before - after)).item()


class _Ordered(Divergence):
    """The target is the weight that a draw gives to each class in each row.

    A class's log probability is a logistic term for each of its two cutpoints, plus a term for the
    gap between them. So a cutpoint is a logistic fit to the weights of the classes on either side.
    """

    @staticmethod
    def _summarize(family: Family, response: Response, parameters: Any, predictor: Any) -> Any:
        shares = family.mean(parameters, predictor + response.offset)
        return response.weights * (shares + _LEAST_SHARE)

    def _first_cutpoints(self) -> np.ndarray:
        below = self.target.sum(axis=-1).cumsum(axis=-1)
        return logit(below[:, :-1] / below[:, -1:])

    def _parts(self, points: np.ndarray, Z: np.ndarray, which: Any) -> tuple[np.ndarray, ...]:
        """Return the margins, the weights under and over them, the gaps and their weights."""
        cutpoints, target = points[:, : self.n_cutpoints], self.target[which]
        margins = (self.predictor(points, Z) + self.response.offset)[:, None] - cutpoints[..., None]
        return margins, target[:, :-1], target[:, 1:], np.diff(cutpoints), target[:, 1:-1].sum(-1)

    def loss(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> np.ndarray:
        margins, under, over, gaps, inside = self._parts(points, Z, which)
        softplus = np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))
        total = ((under + over) * softplus - over * margins).sum(axis=(1, 2))
        with np.errstate(divide="ignore"):
            return total - np.vecdot(inside, np.log(-np.expm1(-gaps.clip(0))))

    def expand(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> Expansion:
        margins, under, over, gaps, inside = self._parts(points, Z, which)
        higher = expit(margins)
        expected = (under + over) * higher
        slopes, bends = over - expected, expected * (1 - higher)
        eye = np.eye(self.n_cutpoints)
        steps, odds = np.diff(eye, axis=0), np.exp(-gaps) / -np.expm1(-gaps)
        descent = ((inside * odds) @ steps - slopes.sum(axis=-1))[..., None]
        hessian = (steps.T * (inside * odds * (1 + odds))[:, None]) @ steps
        hessian += eye * bends.sum(axis=-1)[:, None]
        root = np.linalg.inv(np.linalg.cholesky(ridged(hessian, RIDGE)))
        alone = root.mT @ (root @ descent)
        return Expansion(
            slopes.sum(axis=1, keepdims=True) + alone.mT @ bends,
            bends.sum(axis=1)[None, None],
            lambda columns: (root @ (bends @ columns.T)).mT,
            lambda change: (alone + root.mT @ (root @ (bends @ change[..., None])))[..., 0],
        )

    def project(
        self, Z: np.ndarray, start: Any = None, pairs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        points = self.fit(Z, start, pairs)
        return points, points[:, : self.n_cutpoints].T


class _Tilted(Divergence):
    """The negative log likelihood less its tangent at the draw, whose slopes are the target.

    Under a canonical link, that puts the draw's expected outcome in the place of each row's own.
    """

    @staticmethod
    def _summarize(family: Family, response: Response, parameters: Any, predictor: Any) -> Any:
        return family.derivatives(response, parameters, predictor)[0]

    def loss(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> np.ndarray:
        predictor = self.predictor(points, Z)
        tangent = np.vecdot(self.target[which], predictor).reshape(len(points), -1).sum(axis=1)
        return tangent - self.family.log_likelihood(self.response, (), predictor)


class _Classes(_Tilted):
    def expand(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> Expansion:
        response, basis, predictor = self.response, self.family.basis, self.predictor(points, Z)
        slopes = self.family.derivatives(response, (), predictor)[0] - self.target[which]
        shares = self.family.mean((), predictor + response.offsets)
        # The curvature is the covariance of the contrasts, over a row's classes.
        means, width = basis.T @ shares, basis.shape[1]
        bends = (basis.T[:, None] * basis.T).reshape(width**2, -1) @ shares
        bends = bends.reshape(len(points), width, width, -1) - means[:, None] * means[:, :, None]
        bends *= response.weights
        return Expansion(basis.T @ slopes, np.moveaxis(bends, 0, 2))


class _Times(_Tilted):
    """The draw says who is likely to fail at each event time, among the rows then at risk."""

    def expand(self, points: np.ndarray, Z: np.ndarray, which: Any = _ALL) -> Expansion:
        response, predictor = self.response, self.predictor(points, Z)
        slopes, bends = self.family.derivatives(response, (), predictor)
        roots, efron = np.sqrt(event_times(response).counts), self.family.efron
        return Expansion(
            (slopes - self.target[which])[:, None],
            bends[None, None],
            lambda columns: roots * risk_set_means(response, efron, predictor, columns.T).mT,
        )
