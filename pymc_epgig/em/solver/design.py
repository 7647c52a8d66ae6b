"""A problem as the solver meets it: columns loaded on demand, and gradients of all the rest."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.blas import ssyrk

from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data import Problem
from pymc_epgig.data.products import cross_products
from pymc_epgig.data.unpenalized import separation
from pymc_epgig.em.solver import scores
from pymc_epgig.em.solver.levels import Leveled
from pymc_epgig.em.solver.newton import Likelihood
from pymc_epgig.em.solver.rotation import Rotated, rotate
from pymc_epgig.families.kernels import REFIT_WORKSPACE
from pymc_epgig.linalg.columns import Packed, pack
from pymc_epgig.linalg.passes import aligned

#: A design with fewer entries is not worth screening or rounding.
SMALL = 200_000
#: This share of a Gram matrix's rows, loaded a few at a time, costs nearly as much as all.
MOST_ROWS = 1 / 4


class Columns:
    """Dense or sparse columns of the standardised design. The solver's state is the residual."""

    #: Whether every gradient comes with the state, so that screening would save nothing.
    complete = False
    #: Whether what is loaded is rows of the Gram matrix.
    gram = False

    def __init__(self, problem: Problem) -> None:
        # Least squares follows a far row whatever the penalty.
        if not problem.family.quadratic:
            problem = problem.scaled_by_usual_rows()
        self.separation = separation(problem)
        #: The problem without the columns of any random effects.
        self.fixed = fixed = rotate(problem, self.separation)
        self.problem = problem = Leveled.of(fixed) if fixed.schema.random else fixed
        self.shares = problem.shares
        self.sizes = np.bincount(problem.groups)
        self.order = np.argsort(problem.groups, kind="stable")
        self.starts = np.cumsum(self.sizes) - self.sizes
        #: The curvature that the prior on separating effects or on levels adds to each group.
        self.ridges = np.zeros(len(self.sizes))
        if isinstance(fixed, Rotated):
            self.ridges[fixed.groups[~fixed.penalized]] = fixed.ridges
        #: A level's ridge is this over its variance and the number of rows.
        self.dispersion = 1.0
        #: Each group's strength over the common one.
        self.factors = np.ones(len(self.sizes))
        #: What remains to be subtracted from each stored column.
        self.offset = _stored_offset(problem)
        self.unit = problem.y_scale
        #: The size of a gradient. That of counts grows with their mean.
        self.gradient_scale = self.unit * math.exp(problem.family.usual_predictor)
        #: The coefficients of each column, which is one unless each class has its own.
        self.n_classes = math.prod(problem.family.axes)
        #: The coefficients of each group.
        self.widths = self.sizes * self.n_classes

    def turn_levels(self, axes: np.ndarray) -> None:
        """Give the random effects other ``axes``. A solver must then reload its columns."""
        self.problem = Leveled.of(self.fixed, axes)
        self.offset = _stored_offset(self.problem)

    def likelihood(self) -> Likelihood:
        """Return what Newton's method needs, for this process only."""
        problem, family = self.problem, self.problem.family
        parameters = family.start(self.unit)
        return Likelihood(
            ordered=family.ordered,
            efron=family.efron,
            most_curvature=family.most_curvature,
            inexact=family.coupled or family.ordered,
            fit_intercept=problem.fit_intercept,
            unit=self.unit,
            kernels=family.kernels(fitting=True),
            response=problem.response.rescaled().for_kernels(),
            parameters=parameters,
            work=np.empty(REFIT_WORKSPACE * len(parameters)),
        )

    def first_intercepts(self) -> np.ndarray:
        """Return the intercept of each class from which Newton's method starts."""
        problem, family = self.problem, self.problem.family
        if family.scaled or not problem.fit_intercept:
            return np.zeros(self.n_classes)
        return np.atleast_1d(family.usual_predictor - problem.response.offsets @ self.shares)

    def members(self, groups: np.ndarray) -> np.ndarray:
        """Return the columns of these groups, group after group."""
        sizes = self.sizes[groups]
        shifts = np.repeat(self.starts[groups] - (np.cumsum(sizes) - sizes), sizes)
        return self.order[shifts + np.arange(len(shifts))]

    def group_norms(self, values: np.ndarray, q: float) -> np.ndarray:
        """Return the q-norm of each group's entries, along the last axis."""
        values = np.abs(values if self._in_order else values[..., self.order])
        if len(self.sizes) == len(self.order):
            return values
        if q == np.inf:
            return np.maximum.reduceat(values, self.starts, axis=-1)
        # Powers are taken of shares: of the largest overall for squares, else of the group's.
        largest = (
            values.max(initial=0.0) if q == 2 else np.maximum.reduceat(values, self.starts, -1)
        )
        divisor = largest + (largest == 0)
        values /= divisor if q == 2 else np.repeat(divisor, self.sizes, axis=-1)
        values **= q
        return largest * np.add.reduceat(values, self.starts, axis=-1) ** (1 / q)

    def storage(self, single: bool) -> Packed:
        """Return a start for :meth:`load`, in single or double precision."""
        values = np.empty(0, np.float32 if single else np.float64)
        return Packed(values, np.zeros(1, np.int64), np.empty(0, np.uint32), self.problem.is_sparse)

    def may_round(self, tolerance: float) -> bool:
        """Tell whether columns in single precision are worth having, and good to this tolerance."""
        n, p = self.problem.shape
        return self._fits_single and n * p > SMALL and tolerance > 1e-6 * self.gradient_scale

    def load(self, columns: np.ndarray, loaded: Packed) -> Packed:
        """Return the columns that are loaded, followed by these."""
        problem, (n, p) = self.problem, self.problem.shape
        if not problem.is_sparse:
            loaded, rows = _extend(loaded, len(columns), (p, n))
            self._take(columns, rows.T)
            return loaded
        block = problem.take(columns)
        if (shifts := problem.offset[columns] - self.offset[columns]).any():
            block = block - sparse.csc_array(np.ones((n, 1))) @ sparse.csc_array(shifts[None])
        return loaded._replace(
            values=np.append(loaded.values, block.data),
            starts=np.append(loaded.starts, loaded.starts[-1] + block.indptr[1:]),
            rows=np.append(loaded.rows, block.indices.astype(np.uint32)),
        )

    def negative_gradients(self, states: np.ndarray) -> np.ndarray:
        """Return the negative gradient of the loss in every column, for each state and class."""
        return self.problem.products(self._residuals(states))

    def gradient_norms(self, gradients: np.ndarray, q: float) -> np.ndarray:
        """Return the q-norm of each group's gradients over all the classes, for each state."""
        if self.n_classes > 1:
            gradients = gradients.reshape(
                len(gradients) // self.n_classes, self.n_classes, gradients.shape[1]
            )
            if q == 2:
                gradients = np.sqrt(np.einsum("kcj,kcj->kj", gradients, gradients))
            else:
                largest = np.abs(gradients).max(axis=1)
                shares = gradients / (largest + (largest == 0))[:, None]
                gradients = largest * np.linalg.norm(shares, q, axis=1)
        return self.group_norms(gradients, q)

    def _residuals(self, states: np.ndarray) -> np.ndarray:
        n = len(self.shares)
        return states[:, : n * self.n_classes].reshape(-1, n)

    @cached_property
    def is_wide(self) -> bool:
        """Whether X has many more columns than rows, and suits the kernels of ``scores.py``."""
        n, p = self.problem.shape
        return p >= 4 * n and not self.gram and (self._is_plain_sparse or self._fits_single)

    def is_euclidean(self, q: float) -> bool:
        """Tell whether the q-norm of every group is its Euclidean norm."""
        return q == 2 or len(self.sizes) == len(self.order) * self.n_classes

    def screen(
        self, states: np.ndarray, q: float, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a close upper bound on each group's gradient norm, for each of up to 16 states.

        Also return each state's greatest product of such a bound and its group's weight.
        """
        together = self.is_wide or (self._is_plain_sparse and len(states) > 2)
        if together and self.is_euclidean(q):
            return self._screen_together(states, weights)
        norms = self.gradient_norms(self.negative_gradients(states), q)
        return norms, (norms * weights).max(axis=1)

    def _screen_together(
        self, states: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Screen in one pass over X. If it is dense, single precision halves that pass."""
        problem, n, count = self.problem, len(self.shares), len(states)
        dtype = np.float64 if problem.is_sparse else np.float32
        residuals, squares = scores.table(n, dtype), scores.table(len(self.sizes), dtype)
        for c in range(self.n_classes):
            # In this unit the squares stay in range.
            residuals[:, :count] = states[:, c * n : (c + 1) * n].T / self.gradient_scale
            if problem.is_sparse:
                parts = self._packed, problem.kept, problem.center, problem.scale
                scores.add_sparse_squares(*parts, residuals, problem.groups, squares)
            else:
                columns = self.rounded.values.reshape(-1, n)
                scores.add_dense_squares(columns, residuals, problem.groups, squares)
        margins, greatest = scores.table(2, dtype)[:, None]
        if not problem.is_sparse:
            spread = self.unit * np.linalg.norm(self.whiten(states), axis=1)
            margins[0, :count] = 2e-6 * math.sqrt(n) * self.sizes.max() * spread
        scores.finish_scores(squares, self.gradient_scale, margins, weights, greatest)
        return squares.T[:count], greatest[0, :count]

    def whiten(self, states: np.ndarray) -> np.ndarray:
        """Return each state's residuals, scaled so that their norm is their root mean square.

        They are in the unit of y.
        """
        return (self._residuals(states) * (self._whitening / self.unit)).reshape(len(states), -1)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return 1 / np.sqrt(np.where(self.shares > 0, self.shares, np.inf))

    @cached_property
    def _in_order(self) -> bool:
        return bool((np.diff(self.problem.groups) >= 0).all())

    @property
    def _is_plain_sparse(self) -> bool:
        return type(self.problem) is Problem and self.problem.is_sparse

    @cached_property
    def _fits_single(self) -> bool:
        """Whether the columns are dense, and they and the gradients are in that type's range."""
        problem = self.problem
        in_range = 1e-20 < self.gradient_scale < 1e20 and problem.norms.max(initial=0.0) < 1e10
        return problem.standardize and not problem.is_sparse and in_range

    @cached_property
    def rounded(self) -> Packed:
        """All the columns of a dense design, in single precision."""
        return self.load(np.arange(len(self.order)), self.storage(single=True))

    def _take(self, columns: np.ndarray, out: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            self.problem.take(columns, out=out)
        # A row that does not count may be out of the range of single precision.
        if out.dtype == np.float32:
            out[self.shares == 0] = 0.0

    @cached_property
    def _packed(self) -> Packed:
        return pack(self.problem.raw)

    @cached_property
    def origin(self) -> np.ndarray:
        """The state of a quadratic loss when every coefficient is zero."""
        return self._initial_state()

    def _initial_state(self) -> np.ndarray:
        residual = self.shares * (self.problem.y - self.problem.response.offset)
        return np.append(residual, residual.sum())

    def reweighted(self, weights: np.ndarray) -> "Columns":
        """Return the design of a fold."""
        return Columns(self.problem.reweighted(weights))


class Gram(Columns):
    """Rows of the Gram matrix of a tall quadratic problem. The solver's state is the gradient."""

    gram = True

    @property
    def complete(self) -> bool:  # type: ignore[override]
        """Whether the whole matrix is at hand, or cheap."""
        return "matrix" in vars(self) or len(self.order) <= 64

    @cached_property
    def matrix(self) -> np.ndarray:
        """The whole Gram matrix."""
        return cross_products(self.problem, self.shares, np.arange(len(self.order)))

    def load(self, columns: np.ndarray, loaded: Packed) -> Packed:
        """Return the rows that are loaded, followed by those of these columns."""
        p = len(self.order)
        loaded, rows = _extend(loaded, len(columns), (p, p))
        if rows.dtype == np.float32:
            rows[:] = self._rough_matrix()[columns]
        elif self.complete or len(loaded.starts) > p * MOST_ROWS:
            self.matrix.take(columns, axis=0, out=rows, mode="clip")
        else:
            block = self.problem.take(columns).T
            block *= self.shares
            rows[:] = super().negative_gradients(block)
        return loaded._replace(rows=np.append(loaded.rows, columns.astype(np.uint32)))

    def may_round(self, tolerance: float) -> bool:
        """Tell whether a matrix in single precision saves more than :meth:`true_state` costs."""
        n, p = self.problem.shape
        large = n >= 4 * p >= 1000 and not self.complete and type(self.problem) is Problem
        return large and self._fits_single and tolerance > 3e-8 * self.gradient_scale

    def true_state(self, columns: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return the state of a fit, from X itself."""
        fit = self.problem.predictor(coef, columns)
        return self.origin - self.problem.products((self.shares * fit)[None])[0]

    def _rough_matrix(self) -> np.ndarray:
        """Return the whole matrix from products in single precision, which take half the time."""
        problem, p, rows = self.problem, len(self.order), np.flatnonzero(self.shares)
        roots = np.sqrt(self.shares * len(rows)).astype(np.float32)
        upper, by_rows = np.zeros((p, p), np.float32, "F"), problem.raw.flags.c_contiguous
        for some in np.array_split(rows, math.ceil(len(rows) / 1024)):
            block = np.empty((len(some), p), np.float32, "C" if by_rows else "F")
            problem.take(np.arange(p), some, block)
            if (roots[some] != 1).any():
                block *= roots[some, None]
            ssyrk(1.0, block.T if by_rows else block, 1.0, upper, not by_rows, overwrite_c=True)
        upper /= len(rows)
        return upper.T + np.triu(upper, 1)

    def negative_gradients(self, states: np.ndarray) -> np.ndarray:
        """Return the states, which are the negative gradients."""
        return states

    def _initial_state(self) -> np.ndarray:
        return super().negative_gradients(super()._initial_state()[None])[0]

    def reweighted(self, weights: np.ndarray) -> "Gram":
        """Return the design of a fold, whose matrix is this one less the rows left out."""
        whole, fold = self.problem, Gram(self.problem.reweighted(weights))
        # The two matrices must describe the same columns.
        other = Rotated in (type(whole), type(fold.problem)) or fold.problem.raw is not whole.raw
        if other or np.isinf(whole.scale).any():
            return fold
        removed = whole.weights - weights
        ratios = whole.scale / fold.problem.scale
        # Subtraction would cancel digits if those rows held nearly all of a column's variance.
        stable = (whole.norms * ratios / fold.problem.norms).max() < 100
        if stable and removed.min() >= 0 and removed.sum() < weights.sum():
            shift = (fold.problem.center - whole.center) / whole.scale
            matrix = self.matrix * (whole.weights.sum() / weights.sum())
            matrix -= cross_products(whole, removed / weights.sum(), np.arange(len(shift)))
            matrix -= np.outer(shift, shift)
            matrix *= np.outer(ratios, ratios)
            fold.matrix = matrix
        return fold


def make_design(problem: Problem) -> Columns:
    """Return the faster form for a problem, of those that need at most one more copy of X.

    Its rows must be single trials.
    """
    n, p = problem.shape
    if problem.is_sparse:
        return Columns(problem)
    require_memory(
        8 * n * (problem.raw.shape[1] + p),
        f"A fit to X ({n:,} by {p:,})",
        "Pass a sparse matrix, or fewer rows or columns.",
    )
    rows = max(n, problem.n_counted)
    tall = problem.family.quadratic and 0 < p <= max(rows / 6, min(2 * n, 512))
    return Gram(problem) if tall and not problem.schema.random else Columns(problem)


def _stored_offset(problem: Problem) -> np.ndarray:
    """Sparse columns that are nearly constant are stored centred, or their sums would cancel."""
    return np.where(np.abs(problem.offset) > 10 * problem.norms, 0.0, problem.offset)


def _extend(loaded: Packed, count: int, full: tuple[int, int]) -> tuple[Packed, np.ndarray]:
    """Return dense storage with more columns, and their place in it as the rows of a matrix."""
    starts = full[1] * np.arange(len(loaded.starts) + count, dtype=np.int64)
    values, used, needed = loaded.values, loaded.starts[-1], starts[-1]
    if needed > len(values):
        # Spare capacity takes memory only once it is used. The last copy is of half at most.
        most = math.prod(full)
        values = aligned(needed * 3 // 2 if 3 * needed < most else most, values.dtype)
        values[:used] = loaded.values[:used]
    return loaded._replace(values=values, starts=starts), values[used:needed].reshape(
        count, full[1]
    )
