"""What every likelihood provides, and what follows from that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import helmert

from pymc_epgig._runtime.calls import address_of
from pymc_epgig.families import kernels as compiled
from pymc_epgig.families.kernels import Kernels
from pymc_epgig.families.response import Response
from pymc_epgig.linalg.newton import newton

#: A value, or an array of draws, for each entry of a family's parameters in their order.
type Values = Sequence[Any] | np.ndarray
#: Where a response is invalid, the argument at fault, its values, and what is wrong.
type Fault = tuple[np.ndarray, str, np.ndarray, str]


class Parameter(NamedTuple):
    """One of a family's own parameters.

    Attributes
    ----------
    name : str
    prior : callable or None
        ``prior(pm, name, unit)`` adds it to the current model, for a response of that unit.
        Cutpoints have None, since their prior moves with the coefficients.
    in_y_units : bool
    start : float or tuple of float
        A typical value, on the standardised scale.
    dim : str or None
        The name of its dimension, if it is a vector.
    """

    name: str
    prior: Callable[[Any, str, float], Any] | None
    in_y_units: bool
    start: float | tuple[float, ...]
    dim: str | None = None


#: The noise scale, which is the first parameter of a family that has one.
SIGMA = Parameter("sigma", lambda pm, name, unit: pm.HalfNormal(name, unit), True, 1.0)


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood. Its only state is the few facts about a response that :meth:`adapted` notes.

    The methods are vectorised over draws. A ``predictor`` has the shape (..., *axes, rows), and
    each of the ``parameters`` broadcasts to (...). Where there is a ``response``, the predictor
    leaves out its offset. Elsewhere it is the whole linear predictor.

    A subclass gives its kernels as plain functions that numba can compile without reference
    counts, so only a callee can allocate. They read and write the first ``len(response.offset)``
    entries of each vector.

    ``evaluate(response, parameters, predictor, terms, gradient, curvature) -> float``
        Returns the weighted log likelihood, less :meth:`log_constant`. Unless they are empty, it
        writes each row's term, its slope in the predictor, and a positive curvature. If ``terms``
        is empty, a family with no noise scale may leave out what the predictor does not affect.
    ``refit(response, parameters, predictor, unit, work) -> float``
        For EM, if there are parameters: moves them to their maximum likelihood, with three numbers
        of ``work`` for each. Returns the dispersion, by which EM multiplies the loss so that its
        curvature does not grow as the fit improves.
    ``log_prior(parameters) -> float``
        For Gibbs, if there are parameters other than a noise scale. They must be in rising order,
        and this is the log prior density of the logs of the gaps between them and 0.
    ``draw_rows(rng, response, parameters, predictor, precisions, pseudo)``
        For Gibbs, if the likelihood is a mixture of normal ones. It draws the latent variables, so
        that the predictor's likelihood is N(pseudo | predictor, 1 / precision). Given them, that of
        a noise scale σ is σ^(−Σ weights) exp(−Σ precision (pseudo − predictor)² / 2), with
        precisions ∝ 1/σ².

    Attributes
    ----------
    name : str
    link : str
        What the linear predictor is, for the labels of figures.
    parameters : tuple of Parameter
    quadratic : bool
        Whether the log likelihood is a weighted sum of squares, so that rows can be compressed.
    coupled : bool
        Whether it ties rows or classes together, so that its curvature is not diagonal.
    separable : bool
        Whether all the rows can be fitted perfectly by an infinite predictor.
    labelled : bool
        Whether y holds classes, which are coded from 0.
    n_classes : int
        How many, if it does.
    ordered : bool
        Whether they have an order. The parameters are then cutpoints, which absorb the intercept.
    censored : bool
        Whether y is a time, with its ``events``. A shift of the predictor then changes nothing.
    has_trials : bool
        Whether y may count the successes in several trials.
    usual_predictor : float
        About the linear predictor of a usual row, if the family has no noise scale.
    intercept_sd : float
        Its prior standard deviation, on the standardised scale.
    most_curvature : float
        A bound on the curvature of one observation, at a noise scale of 1.
    least_tail_index : float
        The least ν for which the noise may have a density that falls as 1/|noise|^(ν + 1).
    """

    name: ClassVar[str]
    link = "linear predictor"
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    quadratic = coupled = separable = labelled = ordered = censored = has_trials = False
    n_classes, usual_predictor = 0, 0.0
    # On the scale of a link this is wide, yet keeps a separated fit finite.
    intercept_sd = 5.0
    most_curvature = least_tail_index = math.inf

    evaluate: ClassVar[Callable[..., float]]
    refit: ClassVar[Callable[..., float] | None] = None
    log_prior: ClassVar[Callable[..., float] | None] = None
    draw_rows: ClassVar[Callable[..., None] | None] = None

    @abstractmethod
    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the expected response of one trial, or the probability of each of many classes."""

    @abstractmethod
    def random(
        self, rng: np.random.Generator, parameters: Values, predictor: np.ndarray, trials: Any = 1
    ) -> np.ndarray:
        """Draw a response for each entry of the predictor."""

    @abstractmethod
    def information(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the Fisher information about the predictor in one trial."""

    @abstractmethod
    def latent_sd(self, parameters: Values) -> Any:
        """Return the size of the noise on the predictor's scale, for each draw."""

    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return a PyMC distribution's class and its keywords, for the usual :meth:`observe`."""
        raise NotImplementedError

    def adapted(self, response: Response, n_classes: int) -> Self:
        """Return the family for a checked response, with so many classes if it has any."""
        return self

    def log_constant(self, response: Response) -> Any:
        """Return the term of each row's unweighted log density that ``evaluate`` leaves out."""
        return 0.0

    def faults(self, response: Response) -> list[Fault]:
        """Return the conditions on a finite response, for :meth:`check`."""
        return []

    def check_offset(  # noqa: B027
        self, offset: np.ndarray, predictor: np.ndarray, describe_row: Callable[[int], str]
    ) -> None:
        """Raise an error if new rows' offset is on the wrong scale. The predictor includes it."""

    def require_outcomes(self, response: Response) -> None:  # noqa: B027
        """Raise an error if a valid response holds nothing to fit."""

    def caution(self, response: Response, predictor: np.ndarray, n_free: int = 0) -> str | None:
        """Return a warning if one fit, or some draws, show that the model does not suit y.

        ``n_free`` counts the parameters that the fit surely needs, such as unpenalized ones.
        """
        return None

    def widen(self, parameters: Values, weights: np.ndarray, means: Any, fitted: Any) -> Values:
        """Return the parameters under which ``fitted`` means best approximate the true ones."""
        return parameters

    def views(self, response: Response) -> list[tuple["Family", Response]]:
        """Return models of one predictor that between them show what this one's rows say."""
        return [(self, response)]

    def require_posterior(self, response: Response) -> None:  # noqa: B027
        """Raise an error if a valid response would leave the posterior improper."""

    def center(self, response: Response) -> float:
        """Return the location that may be taken out of y: 0 unless the family is ``scaled``."""
        return 0.0

    def unit(self, response: Response) -> float:
        """Return the spread about 0 of y less the offset: 1 unless the family is ``scaled``."""
        return 1.0

    def fold_labels(self, response: Response) -> np.ndarray | None:
        """Return labels that folds should share out evenly, if there are any."""
        return response.y if self.labelled and response.trials.max() <= 1 else None

    def prediction_error(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the weighted total loss by which point estimates are cross-validated."""
        constant = np.sum(response.weights * self.log_constant(response))
        return -self.log_likelihood(response, self.start(), predictor) - constant

    @property
    def efron(self) -> bool:
        """Whether tied events follow Efron's rule, and not Breslow's."""
        return False

    @property
    def scaled(self) -> bool:
        """Whether the first parameter is a noise scale, so that y has a location and a unit."""
        return bool(self.parameters) and self.parameters[0].in_y_units

    def start(self, unit: float = 1.0) -> np.ndarray:
        """Return typical values of the parameters, for a response of this unit."""
        units = [unit if p.in_y_units else 1.0 for p in self.parameters]
        starts = (np.ravel(p.start) * u for p, u in zip(self.parameters, units, strict=True))
        return np.concatenate([np.empty(0), *starts])

    def named(self, values: Values) -> dict[str, Any]:
        """Return the parameters by name. A vector's entries go along a last axis."""
        entries = iter(values)
        return {
            p.name: np.stack([next(entries) for _ in np.ravel(p.start)], -1)
            if p.dim
            else next(entries)
            for p in self.parameters
        }

    def listed(self, named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Invert :meth:`named`."""
        parts = (
            (np.moveaxis(named[p.name], -1, 0) if p.dim else [named[p.name]])
            for p in self.parameters
        )
        return tuple(entry for part in parts for entry in part)

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes of a predictor that come before the rows: none, or one over the classes."""
        return ()

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal contrasts of the classes' predictors, in its columns: a single 1 if none."""
        return helmert(*self.axes).T.copy() if self.axes else np.ones((1, 1))

    @property
    def usual_information(self) -> float:
        """The information in a usual observation, at a noise scale of 1."""
        predictor = np.full((*self.axes, 1), self.usual_predictor)
        return float(self.information(self.start(), predictor).mean())

    def kernels(self, *, fitting: bool = False, sampling: bool = False) -> Kernels:
        """Return the addresses of ``evaluate``, and of the kernels for EM or Gibbs if asked."""
        cls = type(self)
        return Kernels(
            address_of(cls.evaluate, compiled.EVALUATE),
            address_of(cls.refit if fitting else None, compiled.REFIT),
            address_of(cls.log_prior if sampling else None, compiled.LOG_PRIOR),
            address_of(cls.draw_rows if sampling else None, compiled.DRAW_ROWS),
        )

    def check(
        self, response: Response, describe_row: Callable[[int], str] = "row {}".format
    ) -> None:
        """Raise an error that names the argument and the row of the first invalid value."""
        named = {"y": response.y, "sample_weight": response.weights}
        named |= {"offset": response.offset, "trials": response.trials}
        faults: list[Fault] = [
            (~np.isfinite(part), name, part, "must be finite") for name, part in named.items()
        ]
        faults.append(
            (response.weights < 0, "sample_weight", response.weights, "must not be negative")
        )
        if not self.has_trials:
            rule = f"must be left out of a {self.name} model"
            faults.append((response.trials != 1, "trials", response.trials, rule))
        with np.errstate(invalid="ignore"):
            faults += self.faults(response)
        for invalid, name, values, rule in faults:
            if np.any(invalid):
                i = int(np.argmax(invalid))
                row = describe_row(i % len(response.y))
                raise ValueError(f"{name} {rule}: it is {values[i]:.15g} in {row}.")

    def log_density(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return each row's normalised log density, times its weight."""
        terms = self._evaluate(response, parameters, predictor, (True, False, False))[1]
        if np.any(constant := self.log_constant(response)):
            terms += response.weights * constant
        return terms

    def log_predictive(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return the log density of one more row like each, given the rows of positive weight."""
        once = response._replace(weights=np.ones_like(response.weights))
        return self.log_density(once, parameters, predictor)

    def log_likelihood(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return the weighted log likelihood, less terms that the predictor does not affect.

        Here and in :meth:`derivatives`, y may have a row for each draw, and may hold means.
        """
        return self._evaluate(response, parameters, predictor, (False, False, False))[0]

    def derivatives(
        self, response: Response, parameters: Values, predictor: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope of :meth:`log_density` in the predictor, and a positive curvature."""
        _, _, gradient, curvature = self._evaluate(
            response, parameters, predictor, (False, True, True)
        )
        return gradient, curvature

    def bend(
        self, response: Response, parameters: Values, predictor: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """Multiply changes of one predictor, along the first axis, by the whole curvature there."""
        slopes, curvatures = self.derivatives(response, parameters, predictor)
        if not self.coupled:
            return curvatures * directions
        # A difference of slopes keeps six digits, which is plenty for a step or a proposal.
        axes = tuple(range(1, directions.ndim))
        steps = 1e-6 / (np.abs(directions).max(axes, keepdims=True) + 1e-300)
        moved = self.derivatives(response, parameters, predictor + steps * directions)[0]
        return (slopes - moved) / steps

    def fit_parameters(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the most likely parameters given each predictor, along the first axis."""
        response, unit = response.take(slice(None)), self.unit(response) or 1.0
        draws = np.array(predictor, dtype=np.float64, order="C").reshape(-1, len(response.y))
        fitted = np.tile(self.start(unit), (len(draws), 1))
        kernels = self.kernels(fitting=True)
        work = np.empty(compiled.REFIT_WORKSPACE * fitted.shape[1])
        if self.parameters:
            for values, draw in zip(fitted, draws, strict=True):
                compiled.refit(kernels, response, values, draw, unit, work)
        return fitted.T.reshape(fitted.shape[1], *np.shape(predictor)[:-1])

    def fit_intercept(self, response: Response, parameters: Values) -> Any:
        """Return the most likely constant predictor."""
        ones = np.ones(len(response.y))

        def step(point: np.ndarray, _: np.ndarray) -> np.ndarray:
            gradient, curvature = self.derivatives(response, parameters, point[0] * ones)
            return np.array([[gradient.sum() / (curvature.sum() or 1.0)]])

        def loss(point: np.ndarray, _: np.ndarray) -> np.ndarray:
            return -self.log_likelihood(response, parameters, point * ones)

        level = self.usual_predictor - np.average(response.offset, weights=response.counts)
        start = self.center(response) if self.scaled else level
        return float(newton(loss, step, np.array([[start]]))[0, 0])

    def observe(
        self, pm: Any, name: str, parameters: Any, predictor: Any, given: Any, **options: Any
    ) -> Any:
        """Add the likelihood to the current model. ``options`` are ``observed``, ``dims`` and such.

        ``parameters`` has a variable for each, and ``given`` maps the names of any other parts of
        the response to theirs. Weights multiply the log density of each row, and leave its random
        draws as they are.
        """
        kind, keywords = self.distribution(pm, parameters, predictor, given.get("trials"))
        weights = given.get("sample_weight")
        if weights is None:
            return kind(name, **keywords, **options)

        def dist(_: Any, *values: Any) -> Any:
            return kind.dist(**dict(zip(keywords, values[:-1], strict=True)), size=values[-1])

        def logp(y: Any, weights: Any, *values: Any) -> Any:
            density = pm.logp(dist(weights, *values, None), y)
            return pm.math.switch(weights > 0, weights * density, 0.0)

        options = {"dtype": kind.dist(**keywords).dtype} | options
        return pm.CustomDist(name, weights, *keywords.values(), dist=dist, logp=logp, **options)

    def _evaluate(
        self, response: Response, parameters: Values, predictor: Any, wanted: tuple[bool, ...]
    ) -> list[np.ndarray]:
        """Run the kernel on every draw. Return the totals and the three vectors, if wanted."""
        rows = response.for_kernels()
        predictor, n = np.require(predictor, np.float64, ["C", "W"]), len(rows.weights)
        shape, size = predictor.shape[: -1 - len(self.axes)], n * math.prod(self.axes)
        # The kernels check no bounds.
        n_times = n if self.censored else 0
        if (
            predictor.shape != (*shape, *self.axes, n)
            or rows.y.shape not in ((n,), (*shape, n))
            or (len(rows.offset), len(rows.trials)) != (size, n)
            or (len(rows.events), len(rows.risk_sets.order)) != (n_times, n_times)
        ):
            raise ValueError(f"A predictor of shape {predictor.shape} does not fit the response.")
        count, values = math.prod(shape), np.empty((*shape, len(self.start())))
        for k, value in zip(range(values.shape[-1]), parameters, strict=True):
            values[..., k] = value
        shapes = [(*shape, n), predictor.shape, predictor.shape]
        widths = (width if want else 0 for width, want in zip((n, size, size), wanted, strict=True))
        totals, out = np.zeros(count), tuple(np.empty((count, width)) for width in widths)
        if count and n:
            ys, draws = rows.y.reshape(-1, n), predictor.reshape(count, size)
            rows, values = rows._replace(y=ys[0]), values.reshape(count, values.shape[-1])
            compiled.evaluate_draws(self.kernels(), rows, ys, values, draws, totals, out)
        parts = zip(out, shapes, wanted, strict=True)
        return [totals.reshape(shape), *(a.reshape(s) if want else a for a, s, want in parts)]


class LocationScale(Family):
    """A family in which y is the predictor plus noise, whose scale is the first parameter."""

    #: An intercept is within about one unit of y's centre.
    intercept_sd = 1.0

    def mean(self, parameters: Values, predictor: np.ndarray) -> np.ndarray:
        """Return the predictor."""
        return predictor

    def latent_sd(self, parameters: Values) -> Any:
        """Return the noise scale, which is finite even where the variance is not."""
        return parameters[0]

    def faults(self, response: Response) -> list[Fault]:
        """Refuse values whose squares would overflow."""
        named = ("y", response.y), ("offset", response.offset)
        rule = "has values too large to square, so rescale it"
        return [(np.abs(values) > 1e150, name, values, rule) for name, values in named]


def per_row(parameters: Values) -> list[np.ndarray]:
    """Give each parameter a last axis, along which it broadcasts over the rows."""
    return [np.asarray(value)[..., None] for value in parameters]
