"""The penalty Ψ on the loadings: its value, its convex majoriser and that one's proximal map."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_epgig._checks import check_nonnegative, check_number
from pymc_epgig._runtime.jit import kernel
from pymc_epgig.data.input.tables import Label, listing, plain
from pymc_epgig.em.penalty.thresholding import soft_threshold
from pymc_epgig.fgspca.fusion import (
    Graph,
    build_graph,
    fuse_graph,
    fuse_sorted,
    gaps_graph,
    gaps_sorted,
)


@dataclass(frozen=True, eq=False)
class Penalty:
    """Checked penalty settings. Loadings have one row for each component."""

    tau: float
    #: One value for each component.
    lambda1: np.ndarray
    lambda2: float
    lambda3: float
    nonnegative: bool
    truncated: bool
    #: ``None`` stands for the complete graph.
    graph: Graph | None

    def linearize(self, B: np.ndarray, order: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """Return Ψ(B), and the slope at B of the convex function that truncation subtracts.

        ``order``, if known, sorts each row.
        """
        slope = np.empty_like(B)
        if self.graph is None:
            order = B.argsort() if order is None else order
            gaps = sum(gaps_sorted(B[k], order[k], self.tau, slope[k]) for k in range(len(B)))
        else:
            gaps = sum(gaps_graph(B[k], self.graph, self.tau, slope[k]) for k in range(len(B)))
        fusion, cap = self.lambda2 / self.tau, self.tau if self.truncated else np.inf
        sizes, squares = _separable(
            B, self.lambda1, self._unit, cap, self.nonnegative, fusion, slope
        )
        # An infinite lambda3 costs nothing where it is obeyed.
        return sizes + fusion * gaps + (self.lambda3 * squares if squares else 0.0), slope

    def prox(self, Z: np.ndarray, step: float, flows: np.ndarray) -> np.ndarray | None:
        """Apply the proximal map of Ψ without its truncation, in place; return any sort order.

        The map of the separable terms keeps order and ties, so it can follow that of the gaps.
        """
        order, weight = None, step * self.lambda2 / self.tau
        if self.graph is None:
            order = Z.argsort()
            for k in range(len(Z)):
                fuse_sorted(Z[k], order[k], weight)
        elif weight > 0:
            for k in range(len(Z)):
                fuse_graph(Z[k], self.graph, weight, flows[k])
        _shrink(Z, self.lambda1, step / self._unit, 2 * step * self.lambda3, self.nonnegative)
        return order

    @property
    def _unit(self) -> float:
        return self.tau if self.truncated else 1.0


@kernel
def _separable(
    B: np.ndarray,
    lambda1: np.ndarray,
    unit: float,
    cap: float,
    nonnegative: bool,
    fusion: float,
    slope: np.ndarray,
) -> tuple[float, float]:
    """Return Σ λ₁p₁ and Σ p₃. Scale ``slope`` by ``fusion`` and add the share of p₁."""
    sizes = squares = 0.0
    for k in range(len(B)):
        weight = lambda1[k] / unit
        for i in range(B.shape[1]):
            b = B[k, i]
            sizes += weight * min(abs(b), cap)
            squares += 0.0 if nonnegative and b > 0.0 else b * b
            slope[k, i] = fusion * slope[k, i] + weight * ((b > cap) - (b < -cap))
    return sizes, squares


@kernel
def _shrink(
    Z: np.ndarray, lambda1: np.ndarray, step: float, ridge: float, nonnegative: bool
) -> None:
    for k in range(len(Z)):
        for i in range(Z.shape[1]):
            b = soft_threshold(Z[k, i], step * lambda1[k])
            # Adding 0 turns -0 into 0.
            Z[k, i] = b if nonnegative and b > 0.0 else b / (1.0 + ridge) + 0.0


def read_setting(name: str, value: Any, n_components: int, nonnegative: bool) -> Any:
    """Check the value of ``tau`` or of a lambda; ``lambda1`` gets one entry for each component."""
    if name == "lambda3" and nonnegative and np.isscalar(value) and value == np.inf:
        return np.inf
    several = name == "lambda1" and np.ndim(value) > 0
    if several and len(value) != n_components:
        raise ValueError(
            f"lambda1 has {len(value)} values for {n_components} components. Give one number, "
            "or one for each component."
        )
    if name == "tau":
        return check_number(name, value, positive=True)
    numbers = [check_nonnegative(name, v) for v in (value if several else [value])]
    return np.resize(numbers, n_components) if name == "lambda1" else numbers[0]


def read_edges(edges: Any, p: int, columns: tuple[Label, ...] | None) -> Graph | None:
    """Return the graph of pairs of column names or positions. A repeated pair counts once."""
    if edges is None:
        return None
    pairs = np.array(edges if hasattr(edges, "shape") else list(edges), dtype=object)
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise ValueError(f"edges must be a list of pairs of features, but has shape {pairs.shape}.")
    position: dict[Label, int] = {j: j for j in range(p)}
    position |= {column: j for j, column in enumerate(columns or ())}
    ends = [plain(end) for end in pairs.ravel()]
    if unknown := [end for end in dict.fromkeys(ends) if end not in position]:
        raise ValueError(
            f"edges refers to {listing(unknown)}, but there is no such feature. Use the names "
            "of X's columns, or their positions from 0."
        )
    found = np.array([position[end] for end in ends], dtype=np.int64).reshape(-1, 2)
    if len(loops := pairs.reshape(-1, 2)[found[:, 0] == found[:, 1], 0]):
        raise ValueError(f"edges joins {listing(loops)} to itself. Remove that pair.")
    return build_graph(np.unique(np.sort(found), axis=0), p)
