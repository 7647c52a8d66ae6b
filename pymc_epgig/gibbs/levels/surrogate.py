"""The Gaussian posterior of a cluster under a fixed surrogate of the likelihood.

Given the covariance, the cluster's coefficients have the precision LLᵀ there. They are written as
``x = L⁻ᵀ(mode + white)``. The posterior of the covariance and ``white`` is then the product of
:func:`marginal_density`, a standard normal density, and the :func:`log_weight` of the likelihood
over its surrogate. A quadratic likelihood is its own surrogate, so its weight is constant.
"""

import math

import numpy as np

from pymc_epgig._runtime.jit import inner, vectorized
from pymc_epgig.gibbs.design import Design
from pymc_epgig.gibbs.levels.factor import factorize, solve_lower, solve_upper
from pymc_epgig.gibbs.levels.state import CENTRE, CURVATURE, SLOPE, Levels
from pymc_epgig.gibbs.likelihood import expand
from pymc_epgig.gibbs.state import Prior, State, log_hyperprior, scales_of
from pymc_epgig.gibbs.workspace import Workspace
from pymc_epgig.linalg.columns import column_add, column_clear, column_dot, column_weigh

#: Once it has seen this many states, the surrogate is renewed only after as many again.
RENEWAL = 8
#: The columns of a cluster: the first, and the one after the last.
type Span = tuple[int, int]


@inner
def assign(target: np.ndarray, source: np.ndarray) -> None:
    """Copy a vector to the start of another."""
    for i in range(len(source)):
        target[i] = source[i]


@inner
def learn(design: Design, state: State, work: Workspace, levels: Levels) -> None:
    """Move the surrogate towards the likelihood's expansion at the present predictor.

    With the mean slope and curvature, it is the best Gaussian in the variational sense.
    """
    own, predictor, variance = levels.state, levels.work.predictor, state.sigma[0] ** 2
    expand(design, state, work, predictor)
    # The weights grow with the cube of the count, so the start is soon forgotten.
    weight, means = 4 / (own.visits[1] + 4), own.moments
    own.visits[1] += 1
    for c in range(design.X.copies):
        for i in range(c * design.X.height, c * design.X.height + len(design.shares)):
            means[CENTRE, i] += weight * (predictor[i] - means[CENTRE, i])
            means[SLOPE, i] += weight * (variance * work.slopes[i] - means[SLOPE, i])
            means[CURVATURE, i] += weight * (variance * work.curvatures[i] - means[CURVATURE, i])
    if own.visits[1] < RENEWAL or own.visits[1] % RENEWAL == 0:
        for k in range(len(means)):
            assign(own.surrogate[k], means[k])
        _cross_products(levels)


@inner
def take_exactly(levels: Levels) -> None:
    """Make the surrogate the quadratic likelihood itself."""
    own, y = levels.state, levels.layout.base
    assign(own.surrogate[SLOPE], y)
    if not own.visits[1]:
        own.visits[1] = 1.0
        for i in range(len(y)):
            own.surrogate[CURVATURE, i] = 1.0
        _cross_products(levels)


@inner
def _cross_products(levels: Levels) -> None:
    A, pattern, weighted = levels.layout.A, levels.layout.pattern, levels.work.per_row
    curvatures = levels.state.surrogate[CURVATURE]
    for i in range(len(weighted)):
        weighted[i] = 0.0
    for j in range(len(levels.layout.places)):
        column_weigh(A, j * A.copies, curvatures, curvatures, weighted)
        for e in range(pattern.starts[j], pattern.starts[j + 1]):
            levels.state.gram[e] = column_dot(A, pattern.rows[e] * A.copies, weighted)
        column_clear(A, j * A.copies, weighted)


@vectorized(forceinline=False)
def surrogate_slopes(levels: Levels, predictor: np.ndarray, gain: float) -> float:
    """Return the surrogate's log likelihood times ``gain``. Write its slopes to ``per_row``."""
    rows, out, total = levels.state.surrogate, levels.work.per_row, 0.0
    centres, slopes, curvatures = rows[CENTRE], rows[SLOPE], rows[CURVATURE]
    for i in range(len(out)):
        distance = predictor[i] - centres[i]
        total += distance * (slopes[i] - 0.5 * curvatures[i] * distance)
        out[i] = gain * (slopes[i] - curvatures[i] * distance)
    return gain * total


@vectorized(forceinline=False)
def best_shift(levels: Levels) -> tuple[float, float]:
    """Return the shift of the predictor that would make ``per_row`` sum to 0, and its precision."""
    slopes, curvatures = levels.work.per_row, levels.state.surrogate[CURVATURE]
    total = precision = 0.0
    for i in range(len(slopes)):
        total += slopes[i]
        precision += curvatures[i]
    return total / precision, precision


@inner
def score(levels: Levels, span: Span, slopes: np.ndarray, out: np.ndarray) -> None:
    """Write the products of the rows' slopes with a cluster's columns."""
    A = levels.layout.A
    for c in range(A.copies):
        for j in range(*span):
            out[c, j] = column_dot(A, j * A.copies + c, slopes)


@inner
def add_fit(levels: Levels, span: Span, sign: float, out: np.ndarray) -> None:
    """Add or subtract the fit of a cluster's ``coef``."""
    A, coef = levels.layout.A, levels.work.coef
    for c in range(A.copies):
        for j in range(*span):
            column_add(A, j * A.copies + c, sign * coef[c, j], out)


@vectorized(forceinline=False)
def squares(vectors: np.ndarray, span: Span) -> float:
    """Return the sum of squares over a cluster's columns."""
    total = 0.0
    for c in range(len(vectors)):
        own = vectors[c, span[0] : span[1]]
        for j in range(len(own)):
            total += own[j] * own[j]
    return total


@inner
def share_scales(prior: Prior, levels: Levels) -> None:
    """Write the sds to the last rows of ``prior.others``, through which they have their prior."""
    covariance = levels.state.covariance
    for a in range(len(covariance)):
        ratio = math.exp(covariance[a, a]) / levels.layout.usual_noise
        prior.others[len(prior.others) - len(covariance) + a, 0] = ratio


@inner
def _invert_covariance(levels: Levels) -> float:
    """Write the covariance's inverse.

    Return the log of the effects' normalising constant, and of the correlations' prior.
    """
    layout, covariance, inverse = levels.layout, levels.state.covariance, levels.work.inverse
    size, density = len(covariance), 0.0
    for a in range(size):
        # Row a of the factor, as ``cholesky_of`` has it, gives row a of its inverse.
        left = math.exp(covariance[a, a])
        for b in range(a + 1):
            inverse[a, b] = 1.0 if a == b else 0.0
        for b in range(a):
            if layout.shapes[a, b]:
                for k in range(b + 1):
                    inverse[a, k] -= left * math.tanh(covariance[a, b]) * inverse[b, k]
                left /= math.cosh(covariance[a, b])
                density -= 2 * layout.shapes[a, b] * math.log(math.cosh(covariance[a, b]))
        for b in range(a + 1):
            inverse[a, b] /= left
        density -= layout.A.copies * layout.counts[a] * math.log(left)
    for a in range(size):
        for b in range(a + 1):
            total = 0.0
            for k in range(a, size):
                total += inverse[k, a] * inverse[k, b]
            levels.work.precisions[1 + a * size + b] = total
    return density


@inner
def marginal_density(prior: Prior, state: State, levels: Levels, span: Span) -> float:
    """Return the covariance's log posterior with the cluster integrated out. Write L and ``mode``.

    The effects of the other clusters are held. ``scores`` must be those of ``rest``.
    """
    own, L, slots = levels.work, levels.work.factor, levels.layout.slots
    share_scales(prior, levels)
    density = log_hyperprior(prior, scales_of(state)) + _invert_covariance(levels)
    gain, gram, precisions = state.sigma[0] ** -2, levels.state.gram, own.precisions
    for e in range(np.uint64(L.starts[span[0]]), np.uint64(L.starts[span[1]])):
        L.values[e] = gain * gram[e] + precisions[np.uint64(slots[e])]
    density -= len(own.mode) * factorize(L, *span, own.row)
    for c in range(len(own.mode)):
        assign(own.mode[c, span[0] :], own.scores[c, span[0] : span[1]])
        solve_lower(L, *span, own.mode[c])
    return density + 0.5 * squares(own.mode, span)


@inner
def predict(levels: Levels, span: Span) -> None:
    """Write the ``coef`` and the ``predictor`` that ``white`` stands for."""
    own = levels.work
    for c in range(len(own.coef)):
        for j in range(*span):
            own.coef[c, j] = own.mode[c, j] + own.white[c, j]
        solve_upper(own.factor, *span, own.coef[c])
    assign(own.predictor, own.rest)
    add_fit(levels, span, 1.0, own.predictor)


@inner
def log_weight(design: Design, state: State, work: Workspace, levels: Levels, span: Span) -> float:
    """Return the log of the likelihood over its surrogate at ``white``, and write its slopes.

    Those are for each row, in ``work.slopes``.
    """
    predict(levels, span)
    predictor, rows = levels.work.predictor, levels.work.per_row
    weight = expand(design, state, work, predictor)
    weight -= surrogate_slopes(levels, predictor, state.sigma[0] ** -2)
    if levels.layout.intercept_sd == math.inf:
        # This is the density of the level that ``draw_level`` gave the predictor.
        shift, precision = best_shift(levels)
        weight -= 0.5 * precision * shift * shift
        for i in range(len(rows)):
            rows[i] -= shift * levels.state.surrogate[CURVATURE, i]
    for i in range(len(rows)):
        work.slopes[i] -= rows[i]
    return weight


@inner
def draw_level(rng: np.random.Generator, levels: Levels, n: int) -> None:
    """Shift a predictor whose level the likelihood ignores, as the surrogate would have it.

    That level is an auxiliary variable, which takes the place of the intercept.
    """
    predictor = levels.work.predictor
    surrogate_slopes(levels, predictor, 1.0)
    shift, precision = best_shift(levels)
    shift += rng.standard_normal() / math.sqrt(precision)
    for i in range(n):
        predictor[i] += shift
