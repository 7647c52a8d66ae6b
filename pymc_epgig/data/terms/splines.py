"""The curve of a smooth column: a natural cubic spline, less its straight line.

Its basis is Demmler and Reinsch's: orthogonal over the training rows, and in order of roughness.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pymc_epgig._checks import check_count
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.arguments import positions_of, read_mask
from pymc_epgig.data.input.tables import Table, plain
from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.data.terms.bounds import power_above

#: The most knots by default. A curve has two features fewer: a constant and a line are left out.
KNOTS = 10
#: The prior sd of the k-th smoothest direction falls as k to this power, as it does under
#: a smoothing spline's penalty on even knots.
DECAY = 2.0
#: Knots that are closer than this share of their span, and directions this small, are rounding.
_TINY = 1e-7


@dataclass(frozen=True)
class Curve(Term):
    """The features that bend a column's effect.

    Attributes
    ----------
    column : int
        Its position.
    width : int
        The number of features. It is 0 for a column of two values, which can only be straight.
    knots : tuple of float
    heights : tuple of float
        The features at each knot in turn, which determine them everywhere.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)
    >>> basis = Curve(0, 8).fitted(x, np.ones(50)).basis(x)
    >>> basis.shape, np.allclose(x @ basis, 0)
    ((50, 8), True)
    """

    kind, keyword = "curve", "smooth"

    column: int
    width: int
    knots: tuple[float, ...] = field(default=(), repr=False)
    heights: tuple[float, ...] = field(default=(), repr=False)

    @classmethod
    def find(cls, request: Request) -> list[Self]:
        """Give each smooth column the widest curve that its values in rows of any weight allow."""
        table, curves = request.table, []
        for j, most in sorted(_read_knots(request.keywords.get("smooth"), table).items()):
            if j in table.labels or j in request.labelling:
                raise ValueError(
                    f"{table.describe(j)} is categorical or labels rows, so it cannot be in "
                    "smooth. Remove it from smooth, or convert it to numbers if it is a "
                    "measurement."
                )
            x = table.column(j)
            knots = _place_knots(x[(request.weights > 0) & ~np.isnan(x)], most)
            require_memory(
                64 * len(knots) * (len(x) + 4 * len(knots)),
                f"A curve of {len(knots):,} knots on {len(x):,} rows",
                "Ask for fewer knots in smooth.",
            )
            curves.append(cls(j, max(len(knots) - 2, 0)))
        return curves

    @property
    def inputs(self) -> tuple[int]:
        """The column."""
        return (self.column,)

    def features(self, name: Callable[[int], str]) -> Features:
        """Name the features ``column[curve 1]`` and so on, in the group ``column[curve]``."""
        suffixes = [f"[curve {k + 1}]" for k in range(self.width)]
        return Features(suffixes, "[curve]", self.prior_scale)

    def learn(self, inputs: Inputs, weights: np.ndarray) -> Self:
        """Fit the curve to the values that are not missing."""
        return self.fitted(inputs.values(self.column, filled=False), weights)

    def transform(self, inputs: Inputs) -> np.ndarray:
        """Return the :meth:`basis` of the column, and at a gap its expected value."""
        x = inputs.values(self.column, filled=False)
        basis = self.basis(x)
        if inputs.doubt:
            rows, expected = inputs.doubt.expected(self.basis, self.column)
            # A caller may have set the column since it was filled.
            missing = np.isnan(x[rows])
            basis[rows[missing]] = expected[missing]
        return basis

    def fitted(self, x: np.ndarray, weights: np.ndarray) -> Self:
        """Return a curve of this width for other rows. Features that they cannot support are 0."""
        rows = (weights > 0) & ~np.isnan(x)
        knots = _place_knots(x[rows], self.width + 2)
        heights = np.zeros((len(knots), self.width))
        if len(knots) > 2:
            found = _directions(knots, x[rows], weights[rows] / weights[rows].sum())
            heights[:, : found.shape[1]] = found
        flat = (heights * self.prior_scale).ravel()
        return replace(self, knots=tuple(knots.tolist()), heights=tuple(flat.tolist()))

    @property
    def prior_scale(self) -> np.ndarray:
        """Each feature's sd over its column's. Their mean square is 1, as in any other group."""
        # More knots are for finer detail, which a steeper fall than the default's would rule out.
        decay = np.linspace(1, min(self.width, KNOTS - 2), self.width) ** -DECAY
        return decay / np.sqrt(np.mean(decay**2)) if self.width else decay

    def basis(self, x: np.ndarray) -> np.ndarray:
        """Return the features of some values. A missing value gets their training mean, 0."""
        basis, present = np.zeros((len(x), self.width)), ~np.isnan(x)
        if len(self.knots) > 2:
            knots = np.array(self.knots)
            spline = _spline(_place(knots, knots), np.reshape(self.heights, (len(knots), -1)))
            basis[present] = _continued(spline, _place(x[present], knots))
        return basis


def name_shape(line: Any, curve: Any) -> str:
    """Name a smooth column's effect, given whether it has a line and whether it has a curve."""
    return "curved" if curve else "linear" if line else "none"


def _read_knots(smooth: Any, table: Table) -> dict[int, int]:
    """Return the most knots of each smooth column, by its position."""
    if not isinstance(smooth, Mapping):
        return dict.fromkeys(np.flatnonzero(read_mask(smooth, table, "smooth")).tolist(), KNOTS)
    knots = {}
    for j, key in zip(positions_of(list(smooth), table, "smooth"), smooth, strict=True):
        if plain(smooth[key]) is True:
            knots[j] = KNOTS
        elif plain(smooth[key]) is not False:
            knots[j] = check_count(f"The number of knots smooth[{key!r}]", smooth[key], least=3)
    return knots


def _place_knots(x: np.ndarray, most: int) -> np.ndarray:
    """Return round numbers near evenly spaced ranks of the distinct values, and in their range."""
    values = np.unique(x)
    if len(values) < 2:
        return values[:0]
    # A far value or two would take a knot for themselves.
    trim = min(2, len(values) // 20)
    ranks = np.linspace(trim, len(values) - 1 - trim, min(most, len(values)))
    knots = np.interp(ranks, np.arange(len(values)), values)
    knots = knots[np.diff(knots, prepend=-np.inf) > _TINY * np.ptp(knots)]
    # A quantile is some row's own value. These steps hide it, and are too short to merge knots.
    spaces = np.diff(knots, prepend=-np.inf, append=np.inf)
    steps = power_above(np.minimum(spaces[:-1], spaces[1:])) / 4
    counts = knots / steps
    return steps * np.r_[np.ceil(counts[0]), counts[1:-1].round(), np.floor(counts[-1])]


def _directions(knots: np.ndarray, x: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the heights at the knots of uncorrelated curves with x's sd, the smoothest first."""
    places, u = _place(knots, knots), _place(x, knots)
    mean = shares @ u
    sd = np.sqrt(shares @ (u - mean) ** 2)
    # Splines that are 0 at both ends hold every curve and no line.
    heights = np.eye(len(knots))[:, 1:-1]
    basis = _continued(_spline(places, heights), u)
    line, at_knots = (np.column_stack([np.ones(len(v)), (v - mean) / sd]) for v in (u, places))
    straight = (line.T * shares) @ basis
    residual = np.sqrt(shares)[:, None] * (basis - line @ straight)
    _, sizes, axes = np.linalg.svd(residual, full_matrices=False)
    kept = sizes > _TINY * np.sqrt(shares @ basis**2).max()
    heights = (heights - at_knots @ straight) @ (axes[kept].T / sizes[kept])
    # The second derivative is linear between knots, so two points integrate its square exactly.
    lengths = np.diff(places)
    points = places[:-1, None] + np.outer(lengths, 0.5 + np.array([-1, 1]) / np.sqrt(12))
    bends = _spline(places, heights)(points.ravel(), 2) * np.sqrt(lengths).repeat(2)[:, None]
    rotation = np.linalg.svd(bends, full_matrices=False).Vh[::-1].T
    # The decomposition leaves the signs open.
    return heights @ rotation * np.copysign(sd * np.ptp(knots), bends[-1] @ rotation)


def _place(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Put the outer knots at 0 and 1, so that no unit overflows a cube."""
    return (x - knots[0]) / (knots[-1] - knots[0])


def _spline(places: np.ndarray, heights: np.ndarray) -> Any:
    # Most fits have no curve, and are spared this import.
    from scipy.interpolate import CubicSpline

    return CubicSpline(places, heights, bc_type="natural")


def _continued(spline: Any, u: np.ndarray) -> np.ndarray:
    """Evaluate a spline, which goes straight on beyond its outer knots."""
    inside = u.clip(0, 1)
    return spline(inside) + (u - inside)[:, None] * spline(inside, 1)
