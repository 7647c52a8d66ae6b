"""What every likelihood with one linear predictor provides, and what follows from that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pymc_epgig.families import kernels as compiled
from pymc_epgig.families.kernels import Kernels
from pymc_epgig.families.response import Response
from pymc_epgig.linalg.newton import newton

#: A value, or an array of draws, for each of a family's parameters in their order.
type Values = Sequence[Any] | np.ndarray
#: Where a response is invalid, the argument at fault, its values, and what is wrong.
type Fault = tuple[np.ndarray, str, np.ndarray, str]


class Parameter(NamedTuple):
    """One of a family's own parameters.

    Attributes
    ----------
    name : str
    prior : callable
        ``prior(pm, name, unit)`` adds it to the current model, for a response of that unit.
    in_y_units : bool
    start : float
        A typical value, on the standardised scale.
    """

    name: str
    prior: Callable[[Any, str, float], Any]
    in_y_units: bool
    start: float


#: The noise scale, which is the first parameter of a family that has one.
SIGMA = Parameter("sigma", lambda pm, name, unit: pm.HalfNormal(name, unit), True, 1.0)


class Family(ABC):
    """A likelihood. It has no state, so it may be shared and pickled.

    The methods are vectorised over draws. A ``predictor`` has the shape (..., rows), and each of
    the ``parameters`` broadcasts to (...). Where there is a ``response``, the predictor leaves
    out its offset. Elsewhere it is the whole linear predictor.

    A subclass gives its kernels as plain functions that numba can compile and that allocate
    nothing. They read and write the first ``len(response.y)`` entries of each vector.

    ``evaluate(response, parameters, predictor, terms, gradient, curvature) -> float``
        Returns the weighted log likelihood, less :meth:`log_constant`. Unless they are empty, it
        writes each row's term, its slope in the predictor, and a positive curvature.
    ``refit(response, parameters, predictor, unit)``
        For EM, if there are parameters: moves them to their maximum likelihood.
    ``draw_rows(rng, response, parameters, predictor, precisions, pseudo)``
        For Gibbs. It updates the parameters other than the noise scale, with the latent variables
        integrated out. It then draws those, so that the predictor's likelihood is
        N(pseudo | predictor, 1 / precision). Given them, the likelihood of a noise scale σ is
        σ^(−Σ weights) exp(−Σ precision (pseudo − predictor)² / 2), with precisions ∝ 1/σ².

    Attributes
    ----------
    name : str
    parameters : tuple of Parameter
    quadratic : bool
        Whether the log likelihood is a weighted sum of squares, so that rows can be compressed.
    separable : bool
        Whether rows can be fitted perfectly by an infinite predictor.
    labelled : bool
        Whether y holds classes, which are coded from 0.
    has_trials : bool
        Whether y may count the successes in several trials.
    intercept_sd : float
        Its prior standard deviation, on the standardised scale.
    most_curvature : float
        A bound on the curvature of one observation, at a noise scale of 1.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    quadratic: ClassVar[bool] = False
    separable: ClassVar[bool] = False
    labelled: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False
    # On the scale of a link this is wide, yet keeps a separated fit finite.
    intercept_sd: ClassVar[float] = 5.0
    most_curvature: ClassVar[float] = math.inf

    evaluate: ClassVar[Callable[..., float]]
    refit: ClassVar[Callable[..., None] | None] = None
    draw_rows: ClassVar[Callable[..., None] | None] = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    @abstractmethod
    def mean(self, predictor: np.ndarray) -> np.ndarray:
        """Return the expected response of one trial."""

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

    @abstractmethod
    def distribution(self, pm: Any, parameters: Values, predictor: Any, trials: Any) -> Any:
        """Return a PyMC distribution's class and its keywords. ``trials`` may be ``None``."""

    def log_constant(self, response: Response) -> Any:
        """Return the term of each row's unweighted log density that ``evaluate`` leaves out."""
        return 0.0

    def faults(self, response: Response) -> list[Fault]:
        """Return the conditions on a finite response, for :meth:`check`."""
        return []

    def require_posterior(self, response: Response) -> None:  # noqa: B027
        """Raise an error if a valid response would leave the posterior improper."""

    def center(self, response: Response) -> float:
        """Return the location that may be taken out of y: 0 unless the family is ``scaled``."""
        return 0.0

    def unit(self, response: Response) -> float:
        """Return the spread about 0 of y less the offset: 1 unless the family is ``scaled``."""
        return 1.0

    def strata(self, response: Response) -> np.ndarray | None:
        """Return labels that folds should share out evenly, if there are any."""
        return None

    def prediction_error(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the weighted total loss by which point estimates are cross-validated."""
        constant = np.sum(response.weights * self.log_constant(response))
        return -self.log_likelihood(response, self.start(), predictor) - constant

    @property
    def scaled(self) -> bool:
        """Whether the first parameter is a noise scale, so that y has a location and a unit."""
        return bool(self.parameters) and self.parameters[0].in_y_units

    def start(self, unit: float = 1.0) -> np.ndarray:
        """Return typical values of the parameters, for a response of this unit."""
        return np.array([p.start * (unit if p.in_y_units else 1.0) for p in self.parameters])

    def kernels(self, *, fitting: bool = False, sampling: bool = False) -> Kernels:
        """Return the addresses of ``evaluate``, and of ``refit`` and ``draw_rows`` if asked."""
        cls = type(self)
        if sampling and cls.draw_rows is None:
            raise ValueError(f"The {self.name} family has no Gibbs sampler. Use pm.sample.")
        return Kernels(
            compiled.address(cls.evaluate, compiled.EVALUATE),
            compiled.address(cls.refit if fitting else None, compiled.REFIT),
            compiled.address(cls.draw_rows if sampling else None, compiled.DRAW_ROWS),
        )

    def check(
        self, response: Response, describe_row: Callable[[int], str] = "row {}".format
    ) -> None:
        """Raise an error that names the argument and the row of the first invalid value."""
        named = zip(("y", "sample_weight", "offset", "trials"), response, strict=True)
        faults: list[Fault] = [
            (~np.isfinite(part), name, part, "must be finite") for name, part in named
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
            for i in np.flatnonzero(invalid)[:1]:
                raise ValueError(f"{name} {rule}: it is {values[i]:.15g} in {describe_row(i)}.")

    def log_density(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return each row's normalised log density, times its weight."""
        terms = self._evaluate(response, parameters, predictor, (True, False, False))[1]
        if np.any(constant := self.log_constant(response)):
            terms += response.weights * constant
        return terms

    def log_likelihood(self, response: Response, parameters: Values, predictor: Any) -> np.ndarray:
        """Return the sum of :meth:`log_density` over the rows, less :meth:`log_constant`.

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

    def fit_parameters(self, response: Response, predictor: np.ndarray) -> np.ndarray:
        """Return the most likely parameters given each predictor, along the first axis."""
        response, unit = Response.of(*response), self.unit(response) or 1.0
        draws = np.array(predictor, dtype=np.float64, order="C").reshape(-1, len(response.y))
        fitted = np.tile(self.start(unit), (len(draws), 1))
        for values, draw in zip(fitted, draws, strict=True) if self.parameters else ():
            compiled.refit(self.kernels(fitting=True), response, values, draw, unit)
        return fitted.T.reshape(len(self.parameters), *np.shape(predictor)[:-1])

    def fit_intercept(self, response: Response, parameters: Values) -> float:
        """Return the most likely constant predictor."""
        ones = np.ones(len(response.y))

        def step(point: np.ndarray, _: np.ndarray) -> np.ndarray:
            gradient, curvature = self.derivatives(response, parameters, point[0] * ones)
            return np.array([[gradient.sum() / (curvature.sum() or 1.0)]])

        def loss(point: np.ndarray, _: np.ndarray) -> np.ndarray:
            return -self.log_likelihood(response, parameters, point * ones)

        level = -np.average(response.offset, weights=response.counts)
        start = self.center(response) if self.scaled else level
        return float(newton(loss, step, np.array([[start]]))[0, 0])

    def observe(
        self,
        pm: Any,
        name: str,
        parameters: Values,
        predictor: Any,
        *,
        weights: Any = None,
        trials: Any = None,
        **options: Any,
    ) -> Any:
        """Add the likelihood to the current model. ``options`` are ``observed``, ``dims`` and such.

        Weights multiply the log density of each row, and leave its random draws as they are.
        """
        kind, keywords = self.distribution(pm, parameters, predictor, trials)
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
        ys, *rest = (np.require(part, np.float64, ["C", "W"]) for part in response)
        predictor = np.require(predictor, np.float64, ["C", "W"])
        shape, n = predictor.shape[:-1], predictor.shape[-1]
        count = math.prod(shape)
        # The kernels check no bounds.
        if ys.shape not in ((n,), predictor.shape) or any(part.shape != (n,) for part in rest):
            raise ValueError(f"A predictor of shape {predictor.shape} does not fit the response.")
        values = np.empty((*shape, len(self.parameters)))
        for k, (_, value) in enumerate(zip(self.parameters, parameters, strict=True)):
            values[..., k] = value
        totals, out = np.zeros(count), tuple(np.empty((count, n * want)) for want in wanted)
        if count and n:
            ys, draws = ys.reshape(-1, n), predictor.reshape(count, n)
            rows, values = Response(ys[0], *rest), values.reshape(count, len(self.parameters))
            compiled.evaluate_draws(self.kernels(), rows, ys, values, draws, totals, out)
        return [totals.reshape(shape), *(part.reshape(*shape, part.shape[1]) for part in out)]


class LocationScale(Family):
    """A family in which y is the predictor plus noise, whose scale is the first parameter."""

    #: An intercept is within about one unit of y's centre.
    intercept_sd = 1.0

    def mean(self, predictor: np.ndarray) -> np.ndarray:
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
