"""What a prior believes, what it charges, and what it does to an estimate."""

from collections.abc import Callable, Iterable, Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from pymc_epgig._checks import check_number
from pymc_epgig.plots.text import add_legend
from pymc_epgig.priors.prior import ShrinkagePrior

#: One prior, several, or a mapping from labels to priors.
type Priors = ShrinkagePrior | Iterable[ShrinkagePrior] | Mapping[str, ShrinkagePrior]

# Points over [0, 1], which crowd towards zero where a spike may be narrow.
_GRID = np.unique(np.concatenate([np.geomspace(1e-4, 1, 200), np.linspace(0, 1, 601)]))


def plot_density(
    priors: Priors, ax: Axes | None = None, *, limit: float = 5.0, log: bool = True
) -> Axes:
    """Draw the densities of priors. That of Jeffreys' prior is not normalised.

    Parameters
    ----------
    priors : ShrinkagePrior, or a sequence or mapping of them
        The keys of a mapping label the curves.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    limit : float
        The largest magnitude shown.
    log : bool
        Whether to use a logarithmic axis, on which both the spike and the tails can be seen.

    Examples
    --------
    >>> from pymc_epgig import priors
    >>> ax = plot_density([priors.epgig(q=1, gamma=g, beta=0.1, alpha=1) for g in (-0.5, 1.5)])
    """
    ax, heights = _draw(priors, ax, limit, lambda prior, b: np.exp(prior.logpdf(b)), mirror=1)
    ax.set(xlabel="coefficient", ylabel="density", yscale="log" if log else "linear")
    # Neither a pole nor a light tail may squash the other curves.
    peaks, shoulders = heights[:, 0], heights[:, np.searchsorted(_GRID, 0.002)]
    top = np.where(peaks < np.inf, peaks, shoulders).max()
    bottom = max(heights.min(), 1e-6 * min(top, 1 / limit))
    ax.set_ylim((bottom / 2, 2 * top) if log else (0, 1.1 * top))
    for line in ax.lines[-len(heights) :]:  # A pole runs out of the frame, rather than stop short.
        line.set_ydata(np.nan_to_num(line.get_ydata(), posinf=10 * heights[:, 1:].max(initial=top)))
    return ax


def plot_penalty(priors: Priors, ax: Axes | None = None, *, limit: float = 5.0) -> Axes:
    """Draw the penalties log p(0) - log p(b), or -log p(b) for a prior with a pole.

    The parameters are those of :func:`plot_density`.

    Examples
    --------
    >>> from pymc_epgig import priors
    >>> ax = plot_penalty({"bridge": priors.bridge(q=1, alpha=1)})
    """
    ax, _ = _draw(priors, ax, limit, ShrinkagePrior.penalty, mirror=1)
    ax.set(xlabel="coefficient", ylabel="penalty")
    return ax


def plot_thresholding(
    priors: Priors, ax: Axes | None = None, *, limit: float = 5.0, sigma: float = 1.0
) -> Axes:
    """Draw the MAP estimate of b from one observation z ~ N(b, sigma²), against z.

    It is the global mode. A prior with a pole always has that at zero, so its curve is the other
    local mode where there is one, which EM reaches from z.

    Parameters
    ----------
    priors, ax, limit
        As in :func:`plot_density`.
    sigma : float
        The standard deviation of the observation.

    Examples
    --------
    >>> from pymc_epgig import priors
    >>> ax = plot_thresholding(priors.generalized_t(q=1, nu=1, lam=10))
    """
    variance = check_number("sigma", sigma, positive=True) ** 2
    ax, _ = _draw(priors, ax, limit, lambda prior, z: _mode(prior, z, variance), mirror=-1)
    ax.axline((0, 0), slope=1, color="0.7", linestyle=":", linewidth=1, zorder=1)
    ax.set(xlabel="least-squares estimate", ylabel="MAP estimate")
    return ax


def _mode(prior: ShrinkagePrior, z: np.ndarray, variance: float) -> np.ndarray:
    """Minimise (b - z)² / 2v plus the penalty, on a grid finer than the figure's pixels."""
    b = np.linspace(0, z.max(), 2001)
    penalty = prior.penalty(b)
    objective = np.square(b - z[:, None]) / (2 * variance) + penalty
    if penalty[0] > -np.inf:
        return b[objective.argmin(axis=1)]
    return np.where(np.diff(objective, axis=1) < 0, b[1:], 0.0).max(axis=1)


def _draw(
    priors: Priors,
    ax: Axes | None,
    limit: float,
    curve: Callable[[ShrinkagePrior, np.ndarray], np.ndarray],
    mirror: int,
) -> tuple[Axes, np.ndarray]:
    """Draw an even (``mirror`` is 1) or odd function of each prior; return its right half too."""
    several = priors.values() if isinstance(priors, Mapping) else priors
    members = list(several) if isinstance(several, Iterable) else [several]
    if not members or not all(isinstance(prior, ShrinkagePrior) for prior in members):
        raise TypeError(f"priors must be one or more from pymc_epgig.priors, not {priors!r}.")
    x = check_number("limit", limit, positive=True) * _GRID
    ax, handles = ax or plt.subplots(layout="constrained")[1], []
    values = np.array([curve(prior, x) for prior in members])
    for y in values:
        handles += ax.plot(np.append(-x[::-1], x), np.append(mirror * y[::-1], y))
    labels = list(priors) if isinstance(priors, Mapping) else [_label(p) for p in members]
    add_legend(ax, handles, labels, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    ax.set_xlim(-limit, limit)
    return ax, values


def _label(prior: ShrinkagePrior) -> str:
    values = zip("qγβαη", prior.parameters, strict=True)
    return f"{prior.name}: " + ", ".join(f"{k} = {value:.3g}" for k, value in values if value)
