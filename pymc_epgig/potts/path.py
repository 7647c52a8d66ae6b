"""The linearized Bregman path of a Potts model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pymc_epgig._checks import check_count, check_number
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig._runtime.progress import progress
from pymc_epgig.data.input.tables import Label
from pymc_epgig.potts.bregman import Bregman, Settings
from pymc_epgig.potts.folds import Fold, cross_validate, split
from pymc_epgig.potts.likelihood import build_layout, build_likelihood
from pymc_epgig.potts.model import Edge, PottsModel
from pymc_epgig.potts.variables import Variables, read_sample


@dataclass(frozen=True, eq=False)
class PottsPath:
    """The result of :func:`potts_path`. ``path[k]`` is the :class:`PottsModel` at ``times[k]``.

    Attributes
    ----------
    times : ndarray
        The times of the models, in the order in which they were given.
    t0 : float
        The time at which the first edge enters.
    kappa : float
        The damping factor.
    step_size : float
        The size of the last step.
    n_steps : int
        The number of steps taken.
    cv_scores : masked array of shape (n_folds, n_times) or None
        The held-out composite log-likelihood per row, if ``cv`` was given. Unless ``times`` was
        given too, the late times at which a fold had clearly overfitted are masked, and hold
        minus infinity. To score them all, run the path again with ``times=path.times``.
    """

    times: np.ndarray = field(repr=False)
    models: list[PottsModel] = field(repr=False)
    t0: float
    kappa: float
    step_size: float
    n_steps: int
    cv_scores: np.ndarray | None = field(repr=False)

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, k: int) -> PottsModel:
        return self.models[k]

    def __iter__(self) -> Iterator[PottsModel]:
        return iter(self.models)

    @property
    def names(self) -> tuple[Label, ...]:
        """The column names of the data, or else the columns' positions."""
        return self[0].names

    @property
    def levels(self) -> list[list[Label]]:
        """The levels of each column, in declared or else sorted order."""
        return self[0].levels

    @property
    def best_index(self) -> int:
        """The index of the time with the best mean held-out score."""
        if self.cv_scores is None:
            raise ValueError(
                "This path was not cross-validated, so it has no best model. Call potts_path with "
                "cv=5."
            )
        return int(self.cv_scores.mean(axis=0).argmax())

    @property
    def best_time(self) -> float:
        """The cross-validated stopping time."""
        return float(self.times[self.best_index])

    @property
    def best(self) -> PottsModel:
        """The model at the cross-validated stopping time."""
        return self[self.best_index]

    def couplings(self, k: int) -> np.ndarray:
        """Return the symmetric d × d couplings at ``times[k]``, in the order of ``levels``."""
        return self[k].couplings()

    def fields(self, k: int) -> np.ndarray:
        """Return the d fields at ``times[k]``, in the order of ``levels``."""
        return self[k].fields.copy()

    def edges(self, k: int) -> list[Edge]:
        """Return the edges at ``times[k]``, strongest first."""
        return self[k].edges()

    def strengths(self) -> dict[tuple[Label, Label], np.ndarray]:
        """Map each edge, in order of entry, to the Frobenius norm of its block at every time."""
        curves: dict[tuple[Label, Label], np.ndarray] = {}
        for k in np.argsort(self.times):
            for first, second, strength in self.edges(k):
                if (first, second) not in curves:
                    curves[first, second] = np.zeros(len(self))
                curves[first, second][k] = strength
        return curves

    def score(self, X: Any, sample_weight: Any = None) -> np.ndarray:
        """Return the composite log-likelihood per row of ``X`` at every time."""
        codes, weights = self[0].variables.encode(X, sample_weight)
        return np.array([model.score_codes(codes, weights) for model in self])


def potts_path(
    X: Any,
    *,
    kappa: float = 10.0,
    step_size: float | None = None,
    c: float | None = None,
    times: Any = None,
    n_times: int = 100,
    time_ratio: float = 100.0,
    group: bool = True,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    max_edges: int | None = None,
    cv: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progressbar: bool = True,
) -> PottsPath:
    """Trace Potts models from the empty graph to a dense one, by linearized Bregman iteration.

    With L the mean over rows of −Σ_j log P(x_j | the rest) and S shrinkage by 1, each step is
    Z ← Z − α ∂L/∂Θ, a ← a − κα ∂L/∂a and Θ ← κ S(Z), and takes time α. Between steps, Z and a are
    interpolated. The method is that of ``potts`` in the R package Libra.
    :doc:`/docs/methods/potts` describes it, with an example.

    Parameters
    ----------
    X : array-like or data frame of shape (n, p)
        Categorical columns, with labels of any type. Missing values are refused, so give them a
        label such as ``"-"``. So is a column that looks like an identifier or a measurement, unless
        its dtype is categorical. A constant column gets no edge.

        The model treats levels as unordered. Results list them in the declared order of a
        categorical dtype, without any that no row has, and otherwise in ascending order. Text is
        sorted ignoring case and with numbers by value, so ``"2 rarely"`` precedes ``"10 always"``.
    kappa : float
        The damping factor κ. A larger one gives less biased couplings, in more steps.
    step_size : float, optional
        A fixed step α. By default it starts as for ``c=1``, and is halved if the loss would rise.
        With a fixed step, a rise of the loss is a warning, and a loss above its starting value is
        an error. Even ``c=1`` can diverge with ``group=False``.
    c : float, optional
        Fix the step at c / (κ v), where v is the largest eigenvalue of the covariance of the
        levels' indicators. ``step_size`` overrides it.
    times : array-like, optional
        The times to report, in any order. They do not affect the steps.
    n_times, time_ratio : int, float
        Without ``times``, report this many, spaced geometrically from t₀ to ``time_ratio`` t₀.
    group : bool
        Shrink the block of each pair of variables as a whole. If false, shrink single couplings.
    fit_intercept : bool
        Fit the fields a. If false they are zero.
    sample_weight : array-like of shape (n,), optional
        How many times each row counts, so that a table of counts gives the fit of its rows. The
        scale of fractional weights does not matter.
    max_edges : int, optional
        Stop at the first step that has this many edges, and report it in place of later times.
    cv : int, splitter or iterable of (train, test) indices, optional
        Cross-validate the stopping time, for :attr:`PottsPath.best`. A number is reduced if there
        are too few rows. For independent rows and an integer ``random_state``, it gives the folds
        of scikit-learn's ``KFold(shuffle=True)``. A fold may not train on its own test rows.
    n_jobs : int, optional
        The number of folds to run at once, through joblib.
    random_state : int, SeedSequence, Generator, RandomState or None
        Shuffles the rows if ``cv`` is a number.
    progressbar : bool
        Show a progress bar if the path takes long.

    Returns
    -------
    PottsPath

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).integers(3, size=(300, 5))
    >>> X[:150, 3] = X[:150, 1]
    >>> potts_path(X, time_ratio=10, cv=5).best.edges()[0][:2]
    (1, 3)
    """
    settings = Settings(
        kappa=check_number("kappa", kappa, positive=True),
        group=bool(group),
        fit_intercept=bool(fit_intercept),
        adaptive=step_size is None and c is None,
    )
    c = 1.0 if c is None else check_number("c", c, positive=True)
    if step_size is not None:
        step_size = check_number("step_size", step_size, positive=True)
    limit = np.inf if max_edges is None else check_count("max_edges", max_edges)
    grid = _default_grid(n_times, time_ratio) if times is None else _read_times(times)
    variables, codes, weights = read_sample(X, sample_weight)
    folds = None if cv is None else split(cv, variables, codes, weights, random_state)

    data = build_likelihood(build_layout(variables.sizes), codes, weights)
    run = Bregman(data, settings, step_size, c)
    if run.t0 == np.inf:
        raise ValueError(
            "The columns of X are exactly independent, so no edge ever enters and there is no "
            "path. If X lists every combination of levels once, pass the counts as sample_weight."
        )
    if times is None:
        grid *= run.t0
    with progress("Potts path", grid.max() - run.t0, enabled=progressbar) as advance:
        grid, models = _trace(run, variables, grid, limit, advance)
    if run.n_rises:
        warnings.warn(
            f"The loss rose in {run.n_rises} of {run.n_steps} steps, so the path is unstable. "
            "Lower step_size or c, or give neither and the step will adapt.",
            RuntimeWarning,
            stacklevel=2,
        )
    summary, scores = (run.t0, settings.kappa, run.step_size, run.n_steps), None
    # The folds need the memory.
    del run, data
    if folds is not None:
        score = partial(_score_fold, settings, step_size, c, np.sort(grid), times is None)
        with progress("Cross-validating", len(folds), enabled=progressbar) as advance:
            tables = cross_validate(score, folds, n_jobs, advance)
        common, scores = min(map(len, tables)), np.full((len(folds), len(grid)), -np.inf)
        scores[:, np.argsort(grid)[:common]] = [table[:common, 0] for table in tables]
        scores = np.ma.masked_invalid(scores)
    return PottsPath(grid, models, *summary, scores)


def _trace(
    run: Bregman, variables: Variables, grid: np.ndarray, max_edges: float, advance: Any
) -> tuple[np.ndarray, list[PottsModel]]:
    """Return the times that the path reaches, in the order of the grid, and the model at each."""
    order, times, models, stored = np.argsort(grid, kind="stable"), grid.copy(), {}, 0
    for k, (time, *packed) in zip(order, run.visit(grid[order], max_edges, advance), strict=False):
        times[k], models[k] = time, PottsModel.from_packed(variables, run.data.layout, *packed)
        size = models[k].values.nbytes
        stored += size
        # Asking costs more than a small model does.
        if size > 1e5:
            to_come = len(grid) - len(models) if max_edges == np.inf else 0
            require_memory(
                stored + size * to_come,
                f"Storing this path at {len(grid):,} times",
                "Lower n_times or time_ratio, or set max_edges.",
            )
    reached = sorted(models)
    return times[reached], [models[k] for k in reached]


def _default_grid(n_times: int, time_ratio: float) -> np.ndarray:
    if check_number("time_ratio", time_ratio) <= 1:
        raise ValueError(f"time_ratio must be above 1, but is {time_ratio}.")
    # Counting down makes a single time the end of the path rather than its empty start.
    return float(time_ratio) ** np.linspace(1, 0, check_count("n_times", n_times))[::-1]


def _read_times(times: Any) -> np.ndarray:
    grid = np.array([check_number("Each of times", time) for time in np.atleast_1d(times)])
    if grid.size == 0 or grid.min() < 0:
        raise ValueError(f"times must hold one or more times, none negative, but is {times}.")
    return grid


def _score_fold(
    settings: Settings,
    step: float | None,
    c: float,
    times: np.ndarray,
    may_stop: bool,
    fold: Fold,
    least: int,
) -> np.ndarray:
    """Return a column of the scores at rising times, until the fold has overfitted."""
    data, scores = fold.likelihood(), []
    run = Bregman(data, settings, step, c)
    for _, *packed in run.visit(times):
        scores.append(fold.score(data, *packed))
        # While the graph is sparse, weak edges may yet make up for strong ones that overfit.
        dense = 2 * run.n_edges > len(data.layout.pairs)
        if may_stop and dense and len(scores) >= least and fold.overfits(scores):
            break
    return np.array(scores)[:, None]
