"""What the estimators share: a sparse MAP fit, with its strength and concavity tuned."""

import logging
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pymc_epgig._checks import check_count, check_number
from pymc_epgig._runtime.progress import progress
from pymc_epgig._runtime.routing import RoutesToSplitter
from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data import Problem, prepare
from pymc_epgig.data.collinearity import needed_contrasts, unpenalize
from pymc_epgig.data.dask.reduction import Folding
from pymc_epgig.data.folds import Units, check_folds, kept_together, make_folds, tabulate
from pymc_epgig.data.input.reading import require_aligned
from pymc_epgig.data.input.response import read_offset
from pymc_epgig.data.ordering import content_order
from pymc_epgig.data.terms import term_keywords
from pymc_epgig.data.terms.random_effects import level_codes, level_values
from pymc_epgig.data.terms.splines import name_shape
from pymc_epgig.em.hyperparameters.blocks import common_prior
from pymc_epgig.em.losses import warn_unsuited
from pymc_epgig.em.path import PER_DECADE, penalty_of, require_room
from pymc_epgig.em.penalty.base import Penalty
from pymc_epgig.em.penalty.scaling import has_concavity, scale_penalty
from pymc_epgig.em.search import usable_folds
from pymc_epgig.em.settings import check_values, warn_unconverged
from pymc_epgig.em.solver.design import Columns, Gram, make_design
from pymc_epgig.em.solver.fits import Position
from pymc_epgig.em.solver.rotation import effective_rows
from pymc_epgig.em.tuning import TunedFit, Tuner, default_concavities
from pymc_epgig.families import Family, Response, get_family
from pymc_epgig.model.draws import row_predictor
from pymc_epgig.model.noise import require_repeats
from pymc_epgig.priors.prior import ShrinkagePrior

_log = logging.getLogger(__name__)

#: ``SelectFromModel`` takes a smaller coefficient of a sparse model for zero.
_SKLEARN_ZERO = 1e-5


def takes_term_keywords[T: type](cls: T) -> T:
    """Give a class that is to be a dataclass a field for each term's keyword that it lacks.

    scikit-learn finds an estimator's parameters in its signature, so ``**terms`` would not do.
    """
    for keyword in term_keywords():
        if not hasattr(cls, keyword):
            cls.__annotations__[keyword] = Any
            setattr(cls, keyword, None)
    return cls


@dataclass(eq=False, repr=False)
@takes_term_keywords
class EPGIGModel(RoutesToSplitter, BaseEstimator):
    """The search and the fit. A subclass picks the family, and predicts.

    An estimator that was pickled without some of these arguments finds their defaults here.
    """

    prior: ShrinkagePrior | None = None
    _: KW_ONLY
    strength: Any = "cv"
    concavity: Any = "cv"
    force_sparse: bool = False
    groups: Any = None
    unpenalized: Any = None
    smooth: Any = None
    interactions: Any = None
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
    # Older pickles lack these.
    row_inputs_ = cast(tuple[str, ...], ())
    _sparse_coef = cast(np.ndarray | None, None)

    def _fit(self, family: Family, X: Any, y: Any, params: dict[str, Any], **rows: Any) -> Self:
        keywords = self._split_keywords(params)
        # A mistake in these should not wait for a pass over the data.
        self._read_settings()
        require_aligned(X=X, y=y, **keywords)
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        terms: dict[str, Any] = {name: getattr(self, name, None) for name in term_keywords()}
        problem = prepare(
            X,
            y,
            family=family,
            groups=self.groups,
            unpenalized=self.unpenalized,
            blocks=self.blocks,
            random=self.random,
            missing=self.missing,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            folding=Folding(self.cv, self.random_state, keywords),
            **terms,
            **rows,
        )
        self._fit_problem(problem, X, y, keywords)
        self.row_inputs_ = tuple(k for k in ("offset", "trials") if rows.get(k) is not None)
        return self

    def _read_settings(self) -> tuple[np.ndarray | None, np.ndarray | None, float, int]:
        """Return the checked strengths and concavities, ``tol`` and ``max_iter``."""
        max_iter = check_count("max_iter", self.max_iter)
        tol = check_number("tol", self.tol, positive=True)
        strengths = _read_grid("strength", self.strength, ("cv", "ebic", "1se"))
        return strengths, _read_grid("concavity", self.concavity, ("cv", "ebic")), tol, max_iter

    def _fit_problem(
        self, problem: Problem, X: Any = None, y: Any = None, keywords: dict[str, Any] | None = None
    ) -> None:
        """Search and fit. Only a splitter in ``cv`` needs the other arguments."""
        strengths, concavities, tol, max_iter = self._read_settings()
        problem, origins = problem.single_trials()
        prior = common_prior(self.prior, problem.schema)
        require_repeats(problem)
        require_room(problem, max(6 * PER_DECADE, np.size(self.strength)))
        design, contrasts = make_design(problem), np.empty(0, dtype=np.intp)
        design.separation.warn(stacklevel=4)
        units = problem.reduction or _find_units(problem)
        if strengths is None:
            # The folds of a tall problem share this matrix, so it is no extra work.
            gram = design.matrix if isinstance(design, Gram) else None
            if len(contrasts := needed_contrasts(design.fixed, units.effective_size, gram)):
                design = make_design(unpenalize(problem, contrasts))
        penalties = _penalties(design, prior, concavities)

        folds = None
        searching = strengths is None or len(strengths) > 1 or len(penalties) > 1
        if searching and not self._uses_ebic(next(iter(penalties.values())).selects):
            if isinstance(units, Units):
                folds = make_folds(self.cv, X, y, units, self.random_state, keywords, origins)
            else:
                folds = check_folds(units.folds)
            folds = usable_folds(problem, folds)
        # Folds deal out whole subjects, but each of their rows is evidence.
        together = kept_together(problem.schema, problem.response)[0]
        size = units.effective_size if together is None else effective_rows(problem)

        with progress("Fitting", 1.1, enabled=self.progressbar) as advance:
            tuner = Tuner(design, folds, size, tol, max_iter, self.n_jobs, advance)
            fit = sparse_fit = tuner.fit(
                penalties,
                None if strengths is None else strengths[::-1].copy(),
                one_se=_is_named(self.strength, "1se"),
                favour_lasso=prior is None and concavities is None,
            )
            if sparse_fit.surface and self._tries_ridge(prior):
                fit = tuner.fit_ridge_if_better(sparse_fit.surface) or sparse_fit
        warn_unconverged(tuner.failed, tuner.total, max_iter, stacklevel=6)
        # What a deliberately sparse fit leaves unexplained is no fault of the family's.
        warn_unsuited(design.problem, fit.closest, stacklevel=5)

        self._record(design.problem, fit)
        self._sparse_coef = None
        if fit is not sparse_fit:
            self._sparse_coef = sparse_fit.path.coef[sparse_fit.chosen].copy()
            _log.info(
                "%s chose ridge, which has no zeros. For a sparse fit, pass force_sparse=True.",
                type(self).__name__,
            )
        names = [problem.schema.feature_names[j] for j in problem.kept[contrasts]]
        self.contrasts_ = np.array(names, dtype=object)
        self.fold_grouping_ = None
        if folds and (self.cv is None or isinstance(self.cv, Integral)):
            self.fold_grouping_ = together

    def _tries_ridge(self, prior: ShrinkagePrior | None) -> bool:
        """Tell whether the whole choice of a penalty is left to cross-validation."""
        by_cv = _is_named(self.strength, "cv") and _is_named(self.concavity, "cv")
        return prior is None and by_cv and not self.force_sparse

    def _record(self, problem: Problem, fit: TunedFit) -> None:
        """Set the attributes that describe the chosen fit."""
        self.path_, self.surface_, self.schema_ = fit.path, fit.surface, problem.schema
        self.strength_, self.concavity_ = float(fit.path.strengths[fit.chosen]), fit.path.concavity
        own = (self.strength_ * fit.block_ratios).tolist()
        self.block_strengths_ = dict(zip(problem.schema.block_names, own, strict=True))
        self.random_sd_, self.random_corr_, self.random_effects_, self.residual_sd_ = fit.random
        self.n_iter_, self.n_features_in_ = fit.n_iter, problem.schema.n_columns
        coef, intercept = fit.path.coef[fit.chosen].copy(), fit.path.intercept[fit.chosen].copy()
        self._keep(coef, intercept, problem, fit.position)

    def drop_labels(self) -> Self:
        """Forget the levels of ``random``, whose labels may identify people, before sharing a fit.

        Every level is then predicted as a new one, with effects of 0.
        """
        check_is_fitted(self)
        self.random_effects_ = {}
        return self

    @property
    def penalty_(self) -> str:
        """The kind of fit: ``"ridge"``, ``"lasso"``, ``"concave"``, or ``"prior"`` if given."""
        if self._sparse_coef is not None:
            return "ridge"
        if common_prior(self.prior, self.schema_) is not None:
            return "prior"
        return "concave" if self.concavity_ else "lasso"

    @property
    def sparse_coef_(self) -> np.ndarray:
        """The coefficients of the best sparse fit, which are ``coef_`` unless ridge was chosen."""
        if self._sparse_coef is None:
            return self.coef_
        return self._sparse_coef.reshape(self.coef_.shape)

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
            raise AttributeError(
                "The fit has no feature_names_in_, because X had no column names. Use "
                "feature_names_."
            )
        return np.array(columns, dtype=object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The norm of each input column's standardised ``sparse_coef_``: 0 if it is left out.

        To select columns with scikit-learn, use ``SelectFromModel(estimator,
        importance_getter="feature_importances_", threshold=1e-300)``, and the same getter in
        ``RFE``. A plain ``SelectFromModel`` reads ``coef_``, and keeps its non-zero entries or,
        after ridge, those above the mean in size. It warns if the columns' units then decide that.
        It raises an error if a column has several coefficients, or if its units put an effect
        below 1e-5.
        """
        sd = self.path_.scale * (self.schema_.prior_scale if self.standardize else 1.0)
        squares = np.square(np.atleast_2d(self.sparse_coef_) * sd).sum(axis=0)
        return np.sqrt(self.schema_.sum_by_column(squares))

    @property
    def shapes_(self) -> dict[Any, str]:
        """The shape of each smooth column's effect, by its name or, if it had none, position."""
        parts = self.schema_.parts(np.atleast_2d(self.sparse_coef_).any(axis=0))
        return dict(zip(self.schema_.smooth, map(name_shape, *parts), strict=True))

    @property
    def penalty(self) -> str:
        """``"l1"`` if the fit has zeros, which tells ``SelectFromModel`` to keep the non-zeros.

        Raises
        ------
        ValueError
            If it would misread ``coef_``, and so keep the wrong columns.
        """
        sizes, scale = np.abs(np.atleast_2d(self.coef_)).sum(axis=0), self.path_.scale
        remedy = (
            "Use SelectFromModel(..., importance_getter='feature_importances_', threshold=1e-300)."
        )
        if len(sizes) != self.n_features_in_:
            raise ValueError(
                f"coef_ has several entries for a column, so it cannot select columns. {remedy}"
            )
        if self.penalty_ == "ridge":
            if scale.max() > 2 * scale[scale > 0].min():
                warn_at_call(
                    "The fit is ridge, with no zeros, so the columns' units decide which of coef_ "
                    f"are large. {remedy} That keeps the columns of the best sparse fit."
                )
            return "l2"
        # A coefficient that has barely left zero is no loss.
        if ((sizes < _SKLEARN_ZERO) & (sizes * scale > self.strength_ / 100)).any():
            raise ValueError(
                f"coef_ has effects below {_SKLEARN_ZERO}, so it cannot select columns. {remedy}"
            )
        return "l1" if scale_penalty(common_prior(self.prior, self.schema_), 0.0).selects else "l2"

    @property
    def _family(self) -> Family:
        """The family that was fitted, which the paths of older pickles do not name."""
        check_is_fitted(self)
        return get_family(self.path_.family or ("logistic" if self.schema_.classes else "gaussian"))

    def _uses_ebic(self, selects: bool) -> bool:
        names = [v for v in (self.strength, self.concavity) if isinstance(v, str)]
        if (used := "ebic" in names) and "1se" in names:
            raise ValueError(
                "strength='1se' cross-validates, so concavity cannot be 'ebic'. Use "
                "concavity='cv', or 'ebic' for both."
            )
        if used and not selects:
            raise ValueError(
                "'ebic' counts the non-zero coefficients, but this prior gives no zeros. Use 'cv' "
                "instead."
            )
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
                "offset=0 to leave it out. In cross_val_score or a search, call "
                "sklearn.set_config(enable_metadata_routing=True) and leave scoring at None: "
                "scikit-learn's named scorers and cross_val_predict cannot pass an offset on."
            )
        design = self.schema_.encode(X, type(self).__name__)
        axes = (len(classes),) if classes else ()
        rows, effects = Response.of(np.zeros(design.shape[0])), None
        if groupings := self.schema_.random:
            # Every new level takes the last place, whose effect is 0.
            known, table = self.random_effects_, self.schema_.read(X)
            levels = level_codes(groupings, list(known), table).clip(max=len(known))
            rows = rows._replace(levels=levels, level_values=level_values(groupings, table))
            effects = np.array([*known.values(), np.zeros(axes)]).T[None, None]
        # The estimate is one draw of one chain.
        coef = self.coef_.reshape(1, 1, *axes, design.shape[1])
        intercept = np.reshape(self.intercept_, (1, 1, *axes))
        linear = row_predictor(design, rows, coef, intercept, effects)[0, 0]
        if offset is not None:
            table = self.schema_.read(X)
            offset = read_offset(offset, table, classes)
            linear += offset
            self._family.check_offset(offset, linear, table.describe_row)
        return linear

    def __dir__(self) -> list[str]:
        # A notebook's display reads all that is listed, and ``penalty`` may refuse.
        return [name for name in object.__dir__(self) if name != "penalty" and hasattr(self, name)]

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


def _is_named(value: Any, name: str) -> bool:
    """Tell whether an argument, which may be an array, names a kind of search."""
    return isinstance(value, str) and value == name


def _find_units(problem: Problem) -> Units:
    """Return the observations that shuffled folds deal out, in an order that a shuffle keeps."""
    return Units.find(
        problem.raw,
        problem.y,
        problem.weights,
        stratified=problem.family.fold_labels(problem.response),
        together=kept_together(problem.schema, problem.response)[1],
        order=content_order(problem),
    )


def _penalties(
    design: Columns, prior: ShrinkagePrior | None, concavities: np.ndarray | None
) -> dict[float, Penalty]:
    """Return the penalty at each concavity that was given, or else at each that is searched."""
    if concavities is None:
        concavities = np.zeros(1)
        if has_concavity(prior, design.widths):
            concavities = default_concavities(design.problem.family)
    return {float(c): penalty_of(design, prior, c) for c in concavities}
