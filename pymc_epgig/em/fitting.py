"""What the estimators share: a sparse MAP fit, with its strength and concavity tuned."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pymc_epgig._checks import check_count, check_number
from pymc_epgig.data import Problem, prepare
from pymc_epgig.data.contrasts import needed_contrasts, unpenalize
from pymc_epgig.data.curves import name_shape
from pymc_epgig.data.folds import Units, check_folds, make_folds, tabulate
from pymc_epgig.data.levels import level_codes, subjects
from pymc_epgig.data.progress import progress
from pymc_epgig.data.reading import read_vector
from pymc_epgig.data.reduction import Folding
from pymc_epgig.data.response import read_offset
from pymc_epgig.data.routing import RoutesToSplitter
from pymc_epgig.em.blocks import common_prior
from pymc_epgig.em.design import Gram, make_design
from pymc_epgig.em.losses import warn_unsuited
from pymc_epgig.em.path import PER_DECADE, describe, follow, penalty_of, require_room, top_strength
from pymc_epgig.em.pilot import learn_terms
from pymc_epgig.em.scaling import has_concavity, scale_penalty
from pymc_epgig.em.selection import search
from pymc_epgig.em.settings import check_values, warn_unconverged
from pymc_epgig.em.solver import TIGHT, Position, Solver
from pymc_epgig.em.variances import Intercepts, require_repeats, settle
from pymc_epgig.families import Family, get_family
from pymc_epgig.priors.prior import ShrinkagePrior

#: ``SelectFromModel`` takes a smaller coefficient of a sparse model for zero.
_SKLEARN_ZERO = 1e-5

#: The estimators' common documentation, with gaps for the family, the concavities and two shapes.
SECTIONS = """
    Parameters
    ----------
    prior : ShrinkagePrior, optional
        Any prior with q ≤ 2. Only its shape counts: strength and concavity set its scales. The
        default is the log penalty, under which a group enters or leaves as a whole.
%s    strength : {"cv", "1se", "ebic"}, float or sequence of float
        The penalty's slope at zero, on standardised columns. A name or a sequence is searched.
        ``"1se"`` takes the greatest whose cross-validated score is within one standard error of
        the best, for a sparser fit.
    concavity : {"cv", "ebic"}, float or sequence of float
        How fast that slope falls; 0 is the lasso. A name searches
        %s.
        If either argument is ``"ebic"``, the extended BIC judges the whole search.
    groups : sequence or mapping, optional
        A label for each column, or a mapping from some columns to labels.
    unpenalized : sequence, optional
        Names, positions or a mask of the columns that get no shrinkage.
    smooth : sequence, optional
        Names, positions or a mask of the numeric columns whose effect may bend. Each gets a curve
        beside its line, as the group ``column[curve]``, which is shrunk even if the line is not.
    blocks : mapping, optional
        The columns of each block, by its name. Each block learns how its strength compares with
        the common one, afresh in every fold. Shrunk columns that are in none form the block
        ``"other"``. All blocks have the same prior and concavity.
    random : sequence, optional
        Names or positions of columns that label groups of rows; a tuple of them makes one label.
        Each level gets a normal intercept, and a new level is predicted with 0. The fitted
        estimator holds the levels' labels, in ``random_effects_``: clear that before you share it.
    missing : {"error", "fill"}
        ``"fill"`` puts the training mean in a column's gaps, and adds the indicator
        ``column[missing]`` to its group. A missing category is a level. Folds are filled afresh.
    cv : int, splitter or iterable of (train, test) pairs
        A number gives shuffled folds, stratified for classes and events. They keep whole the
        levels of the coarsest grouping in ``random`` that has at least 10. Those of a Dask
        table are shuffled within each partition.
    n_jobs : int, optional
        Folds to fit at once, through joblib: in threads, unless another backend is configured.
    fit_intercept, standardize : bool
    tol : float
        Fits on the path end with gradients within ``tol`` times the strength. The chosen one is
        then refined.
    max_iter : int
        The most passes over the non-zero coefficients in one fit.
    random_state : int, SeedSequence, Generator, RandomState or None
        Shuffles the folds. The default makes a fit repeatable.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Attributes
    ----------
    coef_ : ndarray of shape %s
        In the user's units, with one entry for each of ``feature_names_``.
    intercept_ : %s
    strength_, concavity_ : float
        The values chosen.
    block_strengths_ : dict
        The strength in each block, by its name. It is ``strength_`` where they do not differ.
    random_sd_ : dict
        The sd of each grouping's intercepts, by REML with Laplace's approximation.
    random_effects_ : dict
        The intercept of each level, by a label such as ``subject[308]``: if multinomial, one for
        each class.
    residual_sd_ : float or None
        The REML scale of Gaussian or Student's noise, in a fit with ``random``.
    fold_grouping_ : str or None
        The grouping whose levels the shuffled folds kept whole, if there was one.
    contrasts_ : ndarray of str
        The nearly collinear features that a search for the strength left unpenalized, because
        the data decisively need their difference. Usually there are none.
    feature_importances_ : ndarray of shape (n_columns,)
        The size of each input column's standardised coefficients.
    shapes_ : dict
        ``"none"``, ``"linear"`` or ``"curved"`` for each ``smooth`` column, from the zeros.
    path_ : PathResult
        Fits to all the rows at ``concavity_``, over the strengths searched, or down to the one
        given.
    surface_ : Surface or None
        The scores of the search, if there was one.
    cv_results_ : dict of ndarray or None
        For each candidate that was cross-validated: ``concavity``, ``strength``,
        ``mean_test_score`` (the negated loss) and the ``standard_error`` of its difference from
        the best.
    parameters_ : dict
        The family's own parameters, if the fit depends on them: Student's ``sigma`` and ``nu``,
        the negative binomial's ``alpha``, or the ``cutpoints`` of ordered classes.
    row_inputs_ : tuple of str
        Which of ``"offset"`` and ``"trials"`` the fit was given. New rows then need their own.
    schema_ : Schema
        The names, levels and groups of the input.
    feature_names_ : ndarray of str
        The columns, with a categorical one expanded to ``column[level]``.
    n_features_in_, feature_names_in_ :
        As in scikit-learn: the input's columns.
    n_iter_ : int
        The passes that the chosen fit took.
"""


@dataclass(eq=False, repr=False)
class EPGIGModel(RoutesToSplitter, BaseEstimator):
    """The search and the fit. A subclass picks the family, and predicts.

    An estimator that was pickled without some of these arguments finds their defaults here.
    """

    prior: ShrinkagePrior | None = None
    _: KW_ONLY
    strength: Any = "cv"
    concavity: Any = "cv"
    groups: Any = None
    unpenalized: Any = None
    smooth: Any = None
    blocks: Any = None
    random: Any = None
    missing: str = "error"
    cv: Any = 5
    n_jobs: int | None = None
    standardize: bool = True
    tol: float = 1e-3
    max_iter: int = 100_000
    random_state: Any = 0
    progressbar: bool = True
    # These are arguments only where there is a choice.
    family, fit_intercept = "", True
    # Older pickles do not say what their fit was given.
    row_inputs_ = cast(tuple[str, ...], ())

    def _fit(self, family: Family, X: Any, y: Any, params: dict[str, Any], **rows: Any) -> Self:
        keywords = self._split_keywords(params)
        max_iter = check_count("max_iter", self.max_iter)
        tol = check_number("tol", self.tol, positive=True)
        strengths = _read_grid("strength", self.strength, ("cv", "ebic", "1se"))
        concavities = _read_grid("concavity", self.concavity, ("cv", "ebic"))
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        problem, origins = prepare(
            X,
            y,
            family=family,
            groups=self.groups,
            unpenalized=self.unpenalized,
            smooth=self.smooth,
            blocks=self.blocks,
            random=self.random,
            missing=self.missing,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            folding=Folding(self.cv, self.random_state, keywords),
            **rows,
        ).single_trials()
        prior = common_prior(self.prior, problem.schema)
        require_repeats(problem)
        require_room(problem, max(6 * PER_DECADE, np.size(self.strength)))
        design, contrasts = make_design(problem), np.empty(0, dtype=np.intp)
        design.separation.warn(stacklevel=3)
        family = problem.family
        strata = family.strata(problem.response)
        subject, folds = subjects(problem.schema.random), None
        together = None if subject is None else problem.response.levels[subject]
        units = problem.reduction or Units.find(
            problem.raw, problem.y, problem.weights, stratified=strata, together=together
        )
        if strengths is None:
            # The folds of a tall problem share this matrix, so it is no extra work.
            gram = design.matrix if isinstance(design, Gram) else None
            if len(contrasts := needed_contrasts(design.fixed, units.effective_size, gram)):
                design = make_design(unpenalize(problem, contrasts))
        if concavities is None:
            concavities = (
                _concavities(family) if has_concavity(prior, design.widths) else np.zeros(1)
            )
        penalties = {float(c): penalty_of(design, prior, c) for c in concavities}
        concavity, surface, failed, total = float(concavities[0]), None, 0, 0

        with progress("Fitting", 1.1, enabled=self.progressbar) as advance:
            ratios, variances = learn_terms(design, penalties[concavity], max_iter)
            if strengths is None or len(strengths) > 1 or len(penalties) > 1:
                if not self._uses_ebic(penalties[concavity].selects):
                    folds = (
                        make_folds(self.cv, X, y, units, self.random_state, keywords, origins)
                        if isinstance(units, Units)
                        else check_folds(units.folds)
                    )
                surface, failed = search(
                    design,
                    penalties,
                    None if strengths is None else strengths[::-1].copy(),
                    folds,
                    tol=tol,
                    max_iter=max_iter,
                    n_jobs=self.n_jobs,
                    advance=advance,
                )
                if isinstance(self.strength, str) and self.strength == "1se":
                    if len(surface.fold_weights) < 2:
                        raise ValueError("strength='1se' needs a cv of two folds or more.")
                    surface = replace(surface, one_se=True)
                row, best = surface.chosen
                concavity, total = float(surface.concavities[row]), surface.scores.size
            solver = Solver(design, penalties[concavity], max_iter)
            if strengths is None or len(strengths) > 1:
                strengths = surface.strengths  # type: ignore[union-attr]
            else:
                top = max(top_strength(solver), strengths[0])
                count = 1 + int(np.ceil(PER_DECADE * np.log10(top / strengths[0])))
                strengths, best = np.geomspace(strengths[0], top, min(count, 200))[::-1].copy(), -1
            fits = follow(solver, strengths, tol)
            solver.restart(penalties[concavity], fits.position(best))
            refined = solver.solve(strengths[[best]], min(tol, TIGHT))
            intercepts = Intercepts({}, {}, None)
            if variances:
                refined, intercepts = settle(
                    solver, penalties[concavity], refined, variances, strengths[best]
                )
        fits.converged[best] &= refined.converged[0]
        failed += int((~fits.converged).sum())
        warn_unconverged(failed, total + len(strengths), max_iter, stacklevel=5)
        # What a deliberately sparse fit leaves unexplained is no fault of the family's.
        closest = surface.best[1] if surface and surface.one_se else best
        warn_unsuited(design.problem, fits.position(closest), stacklevel=4)

        problem = design.problem
        self.path_ = describe(problem, strengths, concavity, fits)
        chosen = describe(problem, strengths[[best]], concavity, refined)
        self.path_.coef[best], self.path_.intercept[best] = chosen.coef[0], chosen.intercept[0]
        for name, values in (self.path_.parameters or {}).items():
            values[best] = chosen.parameters[name][0]  # type: ignore[index]
        self.surface_, self.schema_ = surface, problem.schema
        self.strength_, self.concavity_ = float(strengths[best]), concavity
        own = (self.strength_ * ratios).tolist()
        self.block_strengths_ = dict(zip(problem.schema.block_names, own, strict=True))
        self.random_sd_, self.random_effects_, self.residual_sd_ = intercepts
        self.fold_grouping_ = None
        if folds and subject is not None and (self.cv is None or isinstance(self.cv, Integral)):
            self.fold_grouping_ = problem.schema.random[subject].name
        self.n_iter_ = int(fits.iterations[best] + refined.iterations[0])
        self.n_features_in_ = problem.schema.n_columns
        self.row_inputs_ = tuple(k for k in ("offset", "trials") if rows.get(k) is not None)
        names = [problem.schema.feature_names[j] for j in problem.kept[contrasts]]
        self.contrasts_ = np.array(names, dtype=object)
        self._keep(chosen.coef[0], chosen.intercept[0], problem, refined.position(0))
        return self

    @property
    def cv_results_(self) -> dict[str, np.ndarray] | None:
        """The scores of ``surface_`` as a table, if they come from cross-validation."""
        if (surface := self.surface_) is None or surface.criterion != "cv":
            return None
        settings = [(c, s) for c in surface.concavities for s in surface.strengths]
        return tabulate(settings, -surface.scores.reshape(len(settings), -1), surface.fold_weights)

    @property
    def parameters_(self) -> dict[str, Any]:
        """The family's own parameters at the chosen fit."""
        k = np.abs(self.path_.strengths - self.strength_).argmin()
        return {
            name: values[k].copy() if values.ndim > 1 else float(values[k])
            for name, values in (self.path_.parameters or {}).items()
        }

    @property
    def feature_names_(self) -> np.ndarray:
        """The name of each coefficient."""
        return np.array(self.schema_.feature_names, dtype=object)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input's columns, if they were all text."""
        columns = self.schema_.columns
        if columns is None or not all(isinstance(column, str) for column in columns):
            raise AttributeError("The input had no column names.")
        return np.array(columns, dtype=object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The norm of each input column's standardised coefficients: 0 if it is left out."""
        sd = self.path_.scale * (self.schema_.damping if self.standardize else 1.0)
        squares = np.square(np.atleast_2d(self.coef_) * sd).sum(axis=0)
        return np.sqrt(np.bincount(self.schema_.feature_columns, squares, self.n_features_in_))

    @property
    def shapes_(self) -> dict[Any, str]:
        """The shape of each smooth column's effect, by its name or, if it had none, position."""
        parts = self.schema_.parts(np.atleast_2d(self.coef_).any(axis=0))
        return dict(zip(self.schema_.smooth, map(name_shape, *parts), strict=True))

    @property
    def penalty(self) -> str:
        """``"l1"`` if the fit has zeros, which tells ``SelectFromModel`` to keep the non-zeros.

        Raises
        ------
        ValueError
            If it would misread ``coef_``, and so keep the wrong columns.
        """
        sizes = np.abs(np.atleast_2d(self.coef_)).sum(axis=0)
        # A coefficient that has barely left zero is no loss.
        lost = (sizes < _SKLEARN_ZERO) & (sizes * self.path_.scale > self.strength_ / 100)
        expanded = len(sizes) != self.n_features_in_
        if expanded or lost.any():
            fault = "several entries for a column" if expanded else f"effects below {_SKLEARN_ZERO}"
            raise ValueError(
                f"coef_ has {fault}, so it cannot select columns. Use SelectFromModel(..., "
                "importance_getter='feature_importances_', threshold=1e-300)."
            )
        return "l1" if scale_penalty(common_prior(self.prior, self.schema_), 0.0).selects else "l2"

    def _check_rows(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Refuse a response or weights whose rows are not those of X, as ``fit`` does."""
        check_is_fitted(self)
        table = self.schema_.read(X)
        for name, values in (("y", y), ("sample_weight", sample_weight)):
            if values is not None:
                read_vector(values, name, table)

    @property
    def _family(self) -> Family:
        """The family that was fitted, which the paths of older pickles do not name."""
        check_is_fitted(self)
        return get_family(self.path_.family or ("logistic" if self.schema_.classes else "gaussian"))

    def _uses_ebic(self, selects: bool) -> bool:
        names = [v for v in (self.strength, self.concavity) if isinstance(v, str)]
        if (used := "ebic" in names) and "1se" in names:
            raise ValueError("strength='1se' cross-validates, so concavity cannot be 'ebic'.")
        if used and not selects:
            raise ValueError("'ebic' counts non-zeros, but this prior gives no zeros. Use 'cv'.")
        return used

    def _keep(self, coef: np.ndarray, intercept: Any, problem: Problem, fit: Position) -> None:
        """Store the chosen fit, which is given in the user's units and in those of the problem."""
        self.coef_: np.ndarray = coef
        self.intercept_: Any = float(intercept)

    def _linear(self, X: Any, offset: Any) -> np.ndarray:
        """Return the linear predictor, shaped (*family.axes, rows)."""
        classes = self.schema_.classes if self._family.axes else None
        if offset is None and "offset" in self.row_inputs_:
            raise ValueError(
                "The model was fitted with an offset, so new rows need theirs: pass offset=, or "
                "offset=0 to leave it out. In cross_val_score or a search, scikit-learn passes it "
                "on after sklearn.set_config(enable_metadata_routing=True)."
            )
        coef = self.coef_.T if classes else self.coef_.ravel()
        linear = (self.schema_.encode(X, type(self).__name__) @ coef + self.intercept_).T
        if self.schema_.random:
            known = self.random_effects_
            codes = level_codes(self.schema_.random, list(known), self.schema_.read(X))
            effects = np.array([*known.values(), np.zeros(linear.shape[:-1])])
            linear += effects[codes.clip(max=len(known))].sum(axis=0).T
        if offset is not None:
            linear += read_offset(offset, self.schema_.read(X), classes)
        return linear

    def __dir__(self) -> list[str]:
        # A notebook's display reads all that is listed, and ``penalty`` may refuse.
        return [name for name in super().__dir__() if name != "penalty"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags


def _read_grid(name: str, values: Any, searches: tuple[str, ...]) -> np.ndarray | None:
    """Return the distinct values in rising order, or ``None`` for a search by name."""
    if not isinstance(values, str):
        return np.unique(check_values(name, values, positive=name == "strength"))
    if values not in searches:
        names = ", ".join(map(repr, searches))
        raise ValueError(f"{name} must be {names}, a number or several, not {values!r}.")
    return None


def _concavities(family: Family) -> np.ndarray:
    """Return the concavities to search, which are in proportion to the curvature of the loss."""
    if family.labelled:
        # This is at most 1/4, or about 1/classes, and it falls as the classes come apart.
        grid = np.array([0.0, 0.03, 0.1, 0.3]) * min(3 / math.prod(family.axes), 1)
    elif family.censored:
        grid = np.array([0.0, 0.1, 0.3, 1.0]) * family.usual_information
    else:
        grid = np.array([0.0, 0.3, 1.0, 3.0]) * math.exp(family.usual_predictor)
    return np.array([float(f"{value:.2g}") for value in grid])
