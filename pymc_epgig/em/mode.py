"""The mode of a regression's coefficients given every scale, by the paper's EM.

A sparse prior has a local mode for almost any set of effects, and EM ends at the one nearest to its
start. So it runs from several starts, and then from jumps of groups between spike and slab.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pymc_epgig.data import Problem, Schema
from pymc_epgig.em.algorithm import TINY, WeightedProblem
from pymc_epgig.em.penalty.scaling import em_weights, leading_power
from pymc_epgig.em.solver.design import Columns, make_design
from pymc_epgig.em.solver.newton import Likelihood
from pymc_epgig.em.solver.working_set import TIGHT
from pymc_epgig.families import Family, Response
from pymc_epgig.linalg.matrices import Matrix
from pymc_epgig.linalg.moments import column_moments
from pymc_epgig.priors.prior import ShrinkagePrior

#: EM ends once the log density has these slopes per standard error: in the search, and at last.
_ROUGH, _FINE = 1e-2, 1e-7
#: The most steps of EM in each case.
_ROUGH_STEPS, MOST_STEPS = 50, 5000
#: So many of the most promising jumps are tried in each direction.
_JUMPS = 8
#: A smaller gain in the log density is no reason to leave a mode.
_GAIN = 1e-3
#: A group that fades towards a kink has arrived at this share of its prior's scale.
_FADED = 1e-10


class Block(NamedTuple):
    """Some columns whose coefficients are ``scale`` times a draw from a prior.

    ``groups`` numbers each column's group from 0. ``scale`` is one number, or one for each group.
    """

    prior: ShrinkagePrior
    scale: Any
    columns: np.ndarray
    groups: np.ndarray


class Mode(NamedTuple):
    """The coefficients, shaped (*classes, column), and the linear predictor at the centre."""

    coef: np.ndarray
    intercept: Any
    log_density: float
    converged: bool


class _Held(Columns):
    """A design whose family keeps given parameters, and whose last row is the intercept's prior."""

    def __init__(self, problem: Problem, parameters: np.ndarray, precision: float) -> None:
        super().__init__(problem)
        self.parameters, self.precision = parameters, precision

    def likelihood(self) -> Likelihood:
        model = super().likelihood()._replace(kernels=self.problem.family.kernels())
        return model._replace(parameters=self.parameters, pseudo_precision=self.precision)


class Conditional:
    """The posterior of the coefficients and the intercept, given all else.

    Parameters
    ----------
    X : ndarray or csc_array
    centre : ndarray
        The row at which the linear predictor is normal about 0, with the sd ``intercept_sd``.
    response : Response
        On the standardised scale.
    family : Family
    parameters : ndarray
        The family's own.
    intercept_sd : float
    blocks : sequence of Block
        They cover every column.
    """

    def __init__(
        self,
        X: Matrix,
        centre: np.ndarray,
        response: Response,
        family: Family,
        parameters: np.ndarray,
        intercept_sd: float,
        blocks: Sequence[Block],
    ) -> None:
        self.centre, self.parameters = centre, parameters
        self.blocks = [block for block in blocks if len(block.columns)]
        # A partial likelihood has no intercept. Least squares takes its prior as one more row, and
        # any other loss as a row of weight 0 whose term the solver adds.
        self.precision = 0.0 if family.censored or family.quadratic else intercept_sd**-2
        if not family.censored:
            weight = (parameters[0] / intercept_sd) ** 2 if family.quadratic else 0.0
            X, response = _with_row(X, response, centre, weight)
        self._lay_out(X.shape[1], family.basis.shape[1])
        self.problem = problem = _as_problem(X, response, family, self._solver_groups)

        count, noise = problem.weights.sum(), parameters[0] if family.scaled else 1.0
        self.standard_error = noise / np.sqrt(count * family.usual_information)
        #: The solver's loss is this times the negative log likelihood.
        self.dispersion = (noise**2 if family.quadratic else 1.0) / count
        if family.quadratic:
            design = make_design(problem)
        else:
            design = _Held(problem, parameters, self.precision / count)
        self.m_step = WeightedProblem(design, 2.0, np.zeros((*family.axes, X.shape[1])))

    def _lay_out(self, n_columns: int, n_contrasts: int) -> None:
        """Give every group its place, its order q, its scale, and the power that EM weights.

        The solver has one order, which is 2. Under any other order it sees single columns.
        """
        ends = np.cumsum([0, *(block.groups.max() + 1 for block in self.blocks)])
        self.spans = [slice(start, end) for start, end in pairwise(ends)]
        self.owner = np.empty(n_columns, dtype=np.intp)
        for block, span in zip(self.blocks, self.spans, strict=True):
            self.owner[block.columns] = span.start + block.groups
        self.sizes = n_contrasts * np.bincount(self.owner)
        self.q, self.scale, self.leading = np.empty((3, ends[-1]))
        for block, span in zip(self.blocks, self.spans, strict=True):
            self.q[span], self.scale[span] = block.prior.q, block.scale
            self.leading[span] = leading_power(block.prior, self.sizes[span])
        whole = (self.q == 2) | (self.sizes == 1)
        # As in em_map, a kink is weighted as a kink, which reaches zeros exactly.
        self.powers = np.where(whole & (self.leading <= 1), np.minimum(self.q, 1), self.q)
        # A group of any other order only fades towards its kink, and has to be put there.
        self.fading = (self.powers > 1) & (self.leading <= 1)
        labels = np.where(whole[self.owner], self.owner, ends[-1] + np.arange(n_columns))
        _, first, self._solver_groups = np.unique(labels, return_index=True, return_inverse=True)
        #: The group behind each of the solver's.
        self.behind = self.owner[first]

    def mode(self, guesses: Sequence[np.ndarray] = ()) -> Mode:
        """Return the highest mode that is found from some guesses, from zero and from ridge."""
        return self._climb(self._search(guesses), _FINE, MOST_STEPS)

    def _search(self, guesses: Sequence[np.ndarray]) -> np.ndarray:
        """Return coefficients near the mode to report."""
        zero = np.zeros_like(self.m_step.coef)
        if all(block.prior.eta and block.prior.q >= 1 for block in self.blocks):
            # The log density is concave.
            return zero
        # One row's worth of ridge leaves every effect where the data put it.
        light = np.full(len(self.behind), 1 / self.problem.weights.sum())
        dense = self.m_step.solve(light, np.full(len(light), 2.0), tol=1e-6)
        if not self.leading.all():
            # At a pole each zero makes the density infinite, so modes cannot be ranked.
            return dense
        starts = (self._climb(start) for start in (dense, zero, *guesses))
        best = max(starts, key=lambda mode: mode.log_density)
        while True:
            least = best.log_density + _GAIN
            better = next(
                (mode for mode in self._neighbours(best) if mode.log_density > least), None
            )
            if better is None:
                return best.coef
            best = better

    def _climb(self, coef: np.ndarray, tol: float = _ROUGH, steps: int = _ROUGH_STEPS) -> Mode:
        """Run EM from some coefficients."""
        inner = max(TIGHT, 0.01 * tol * self.dispersion / self.standard_error)
        factors, converged = self._e_step(coef), False
        self.m_step.move_to(coef)
        for _ in range(steps):
            used = self.dispersion * factors[self.behind]
            coef = self.m_step.solve(used, self.powers[self.behind], tol=inner)
            if (faded := self.fading & (self._norms(coef) < _FADED * self.scale)).any():
                self.m_step.move_to(coef := np.where(faded[self.owner], 0.0, coef))
            earlier, factors = factors, self._e_step(coef)
            # The slope that is left is what the new weights add to the penalty's.
            norms = self._norms(coef)
            moved = norms > 0
            slopes = (factors[moved] - earlier[moved]) * norms[moved] ** (self.powers[moved] - 1)
            if np.abs(slopes).max(initial=0.0) * self.standard_error <= tol:
                converged = bool(self.m_step.converged)
                break
        return self._rated(coef, converged)

    def _rated(self, coef: np.ndarray, converged: bool) -> Mode:
        """Return the M step's last answer with its log density, up to a constant."""
        problem = self.problem
        intercept = problem.to_user(coef, self.m_step.intercept)[1] + coef @ self.centre
        predictor = self._predictor(coef, intercept)
        density = problem.family.log_likelihood(problem.response, self.parameters, predictor)
        density -= self.precision * np.sum(intercept**2) / 2 + self._penalties(coef).sum()
        return Mode(coef, intercept, float(density), converged)

    def _e_step(self, coef: np.ndarray) -> np.ndarray:
        """Return each group's factor, such that factor ‖b‖^power / power touches its penalty."""
        norms = self._norms(coef) / self.scale
        norms = np.where((self.q > 1) & ~self.fading, np.maximum(norms, TINY), norms)
        weights = np.empty(len(norms))
        with np.errstate(over="ignore"):
            for block, span in zip(self.blocks, self.spans, strict=True):
                t = norms[span] ** block.prior.q
                weights[span] = em_weights(block.prior, t, self.sizes[span])
            return weights * self.q / 2 * norms ** (self.q - self.powers) / self.scale**self.powers

    def _neighbours(self, mode: Mode) -> Iterator[Mode]:
        """Yield the modes to which jumps lead, with the likeliest to gain first."""
        jumps = [self._jumps(mode, entering) for entering in (True, False)]
        for ends, gains in jumps:
            if np.count_nonzero(gains > 0) > 1:
                yield self._climb(np.where(gains[self.owner] > 0, ends, mode.coef))
        for entering, (ends, gains) in zip((True, False), jumps, strict=True):
            for group in _best(gains, _JUMPS):
                yield (other := self._climb(np.where(self.owner == group, ends, mode.coef)))
                if not entering:
                    # A correlated group may do better in the place of the one that left.
                    entries, merits = self._jumps(other, entering=True)
                    merits[group] = -np.inf
                    for rival in _best(merits, 1):
                        yield self._climb(np.where(self.owner == rival, entries, other.coef))

    def _jumps(self, mode: Mode, entering: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return where each group would jump, into the slab or to 0, and its gain if none follow.

        A jump that would hardly change the group's weight leads nowhere new, and gains -inf.
        """
        problem, predictor = self.problem, self._predictor(mode.coef, mode.intercept)
        slopes, curvatures = problem.family.derivatives(
            problem.response, self.parameters, predictor
        )
        gradient = problem.products(np.atleast_2d(slopes)).reshape(mode.coef.shape)
        curvature = (curvatures.sum(axis=-1).mean() + TINY) * problem.norms**2
        step = gradient / curvature if entering else -mode.coef
        ends = mode.coef + step
        gains = self._by_group(step * (gradient - curvature * step / 2))
        gains += self._penalties(mode.coef) - self._penalties(ends)
        spike, slab = (mode.coef, ends) if entering else (ends, mode.coef)
        # Under q < 1 even a fixed weight has a mode at zero.
        cusp = (self.q < 1) & (self._norms(spike) == 0) & (self._norms(slab) > 0)
        return ends, np.where(cusp | (self._e_step(spike) > 2 * self._e_step(slab)), gains, -np.inf)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, np.atleast_2d(values).sum(axis=0))

    def _norms(self, coef: np.ndarray) -> np.ndarray:
        return self._by_group(np.abs(coef) ** self.q[self.owner]) ** (1 / self.q)

    def _penalties(self, coef: np.ndarray) -> np.ndarray:
        """Return each group's negative log prior density, up to a constant."""
        basis = self.problem.family.basis
        contrasts = np.atleast_2d(coef / self.scale[self.owner]).T @ basis
        parts = (
            block.prior.penalty(
                contrasts[block.columns].ravel(), block.groups.repeat(basis.shape[1])
            )
            for block in self.blocks
        )
        return np.concatenate([np.empty(0), *parts])

    def _predictor(self, coef: np.ndarray, intercept: Any) -> np.ndarray:
        shift = intercept - self.problem.y_center - coef @ self.centre
        return (self.problem.raw @ coef.T + shift).T


def _best(gains: np.ndarray, count: int) -> np.ndarray:
    """Return the groups with the greatest finite gains."""
    order = np.argsort(-gains, kind="stable")[:count]
    return order[np.isfinite(gains[order])]


def _with_row(
    X: Matrix, response: Response, row: np.ndarray, weight: float
) -> tuple[Matrix, Response]:
    """Append a row whose y and offset are 0."""
    like = response.take([0])
    last = like._replace(
        y=np.zeros(1), weights=np.full(1, weight), offset=0 * like.offset, trials=np.ones(1)
    )
    X = sparse.vstack([X, row[None]], format="csc") if sparse.issparse(X) else np.vstack([X, row])
    return X, response.followed_by(last)


def _as_problem(X: Matrix, response: Response, family: Family, groups: np.ndarray) -> Problem:
    """Return the problem of all these columns, unscaled, with one trial in each row."""
    means, variances = column_moments(X, response.counts)
    problem = Problem.standardized(
        Schema(X.shape[1], None),
        family,
        X,
        response,
        # A column of zeros is kept, so that the blocks' positions hold.
        (means, np.where(variances > 0, variances, 1.0)),
        unpenalized=np.zeros(X.shape[1], dtype=bool),
        fit_intercept=True,
        standardize=False,
        level_labels=(),
    )
    return replace(problem, groups=groups).single_trials()[0]
