"""One fitted Potts model: its graph, its conditional probabilities and draws from it."""

from dataclasses import dataclass, field
from math import exp, log
from typing import Any, NamedTuple, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from pymc_epgig._checks import check_count, make_rng
from pymc_epgig._runtime.jit import kernel
from pymc_epgig._runtime.memory import require_memory
from pymc_epgig.data.input.tables import Label, listing
from pymc_epgig.potts.likelihood import Layout
from pymc_epgig.potts.variables import Variables


class Edge(NamedTuple):
    """Two coupled variables, by column name or else position, and their block's Frobenius norm."""

    first: Label
    second: Label
    strength: float


@dataclass(frozen=True, eq=False)
class PottsModel:
    """The distribution P(x) ∝ exp(Σ_j a_j[x_j] + Σ_{i<j} Θ_ij[x_i, x_j]).

    Take one from a path, as ``path[k]``, or from :attr:`PottsGraph.model_`.

    Attributes
    ----------
    fields : ndarray of shape (d,)
        The fields a, variable by variable, in the order of ``levels``.
    pairs : ndarray of shape (n_edges, 2)
        The positions i < j of the coupled variables.
    values : ndarray
        Their blocks Θ_ij, flattened one after another.

    Examples
    --------
    >>> from pymc_epgig import potts_path
    >>> X = [["a", "x"]] * 9 + [["b", "y"]] * 9 + [["a", "y"], ["b", "x"]]
    >>> model = potts_path(X)[-1]
    >>> model.conditional_proba([["a", "x"]], 1).round(2)
    array([[0.9, 0.1]])
    >>> model.conditional_proba([["a", "x"]], 1, as_frame=True).idxmax(axis=1).tolist()
    ['x']
    """

    variables: Variables = field(repr=False)
    fields: np.ndarray = field(repr=False)
    pairs: np.ndarray
    values: np.ndarray = field(repr=False)

    @classmethod
    def from_packed(
        cls, variables: Variables, layout: Layout, couplings: np.ndarray, fields: np.ndarray
    ) -> Self:
        """Keep the blocks of a packed vector that are not zero."""
        pairs, values = _compress(couplings, layout.bounds, layout.pairs)
        return cls(variables, fields.copy(), pairs, values)

    @property
    def names(self) -> tuple[Label, ...]:
        """The column names of the training data, or else the columns' positions."""
        return self.variables.names

    @property
    def levels(self) -> list[list[Label]]:
        """The levels of each variable, in declared or else sorted order."""
        return self.variables.levels

    @property
    def strengths(self) -> np.ndarray:
        """The Frobenius norm of the block of each of ``pairs``."""
        return np.sqrt(np.add.reduceat(self.values**2, self._bounds[:-1]))

    @property
    def _bounds(self) -> np.ndarray:
        return np.concatenate([[0], self.variables.sizes[self.pairs].prod(axis=1).cumsum()])

    def edges(self) -> list[Edge]:
        """Return the edges, strongest first. ``pandas.DataFrame`` makes a table of them."""
        names, strengths = self.names, self.strengths
        order = np.argsort(-strengths, kind="stable")
        ranked = zip(self.pairs[order].tolist(), strengths[order].tolist(), strict=True)
        return [Edge(names[i], names[j], strength) for (i, j), strength in ranked]

    def sparse_couplings(self) -> sparse.csr_array:
        """Return the symmetric d × d matrix Θ, in the order of ``levels``, as a sparse array."""
        offsets, bounds = self.variables.offsets, self._bounds
        block = np.repeat(np.arange(len(self.pairs)), np.diff(bounds))
        i, j = self.pairs[block].T
        a, b = np.divmod(np.arange(len(block)) - bounds[block], self.variables.sizes[j])
        upper = sparse.csr_array(
            (self.values, (offsets[i] + a, offsets[j] + b)), shape=(offsets[-1],) * 2
        )
        return upper + upper.T

    def couplings(self) -> np.ndarray:
        """Return the symmetric d × d matrix Θ, in the order of ``levels``."""
        return self.sparse_couplings().toarray()

    def block(self, first: Label, second: Label, *, as_frame: bool | None = None) -> Any:
        """Return the couplings between the levels of two variables.

        Parameters
        ----------
        first, second : label
            Two of ``names``.
        as_frame : bool, optional
            Label the result. By default, if the training data had column names.

        Returns
        -------
        pandas.DataFrame or ndarray
            A row for each level of ``first`` and a column for each of ``second``, in the order of
            ``levels``.
        """
        i, j = self._position(first), self._position(second)
        block, bounds = np.zeros(self.variables.sizes[sorted((i, j))]), self._bounds
        for e in np.flatnonzero((self.pairs == sorted((i, j))).all(axis=1)):
            block.flat = self.values[bounds[e] : bounds[e + 1]]
        block = block if i < j else block.T
        if not self._labelled(as_frame):
            return block

        import pandas as pd

        return pd.DataFrame(block, self.variables.index(i), self.variables.index(j))

    def conditional_proba(
        self, X: Any, variable: Label | None = None, *, as_frame: bool | None = None
    ) -> Any:
        """Return the probability of each level of a variable, given the rest of each row.

        Parameters
        ----------
        X : array-like or data frame
            Complete rows, with only levels that the fit has seen. The columns of a data frame are
            matched by name. That of ``variable`` is not read, so it may have missing values, and a
            data frame may lack it.
        variable : label, optional
            One of ``names``. By default the results for all variables stand side by side.
        as_frame : bool, optional
            Label the result. By default, if the training data had column names.

        Returns
        -------
        pandas.DataFrame or ndarray of shape (n, number of levels)
            Columns are in the order of ``levels``. A data frame has the index of ``X``, and its
            columns are the levels, or (variable, level) pairs if no ``variable`` is given.
        """
        offsets, levels = self.variables.offsets, np.arange(len(self.fields))
        j = None if variable is None else self._position(variable)
        if j is not None:
            levels = levels[offsets[j] : offsets[j + 1]]
        codes, _ = self.variables.encode(X, unread=j)
        n = codes.shape[1]
        require_memory(
            8.0 * n * len(levels),
            f"Computing probabilities for {n:,} rows",
            "Pass fewer rows at a time.",
        )
        probabilities = np.empty((n, len(levels)))
        self._conditionals(codes, levels, probabilities)
        if not self._labelled(as_frame):
            return probabilities

        import pandas as pd

        rows = X.index if is_pandas_dataframe(X) else None
        return pd.DataFrame(probabilities, rows, self.variables.index(j), copy=False)

    def score(self, X: Any, sample_weight: Any = None) -> float:
        """Return the composite log-likelihood per row, the mean of Σ_j log P(x_j | the rest)."""
        return self.score_codes(*self.variables.encode(X, sample_weight))

    def score_codes(
        self, codes: np.ndarray, weights: np.ndarray, counted: np.ndarray | None = None
    ) -> float:
        """Score rows that are already coded, over the cells whose level is ``counted``."""
        cells = self._conditionals(codes, np.arange(0), np.empty((len(weights), 0)))
        if counted is not None:
            cells *= counted[codes.T + self.variables.offsets[:-1]]
        return float(np.average(cells.sum(axis=1), weights=weights))

    def sample(self, n_samples: int = 1, *, sweeps: int = 200, random_state: Any = None) -> Any:
        """Draw independent rows, each the end of its own Gibbs chain.

        A penalized fit does not keep the data's correlations, so neither do its draws.

        Parameters
        ----------
        n_samples : int
            The number of rows.
        sweeps : int
            Passes over the variables in each chain. Very strong couplings need more.
        random_state : int, SeedSequence, Generator, RandomState or None
            The source of randomness.

        Returns
        -------
        pandas.DataFrame or ndarray
            Level labels; a data frame if the training data had column names.
        """
        n_samples, sweeps = check_count("n_samples", n_samples), check_count("sweeps", sweeps)
        require_memory(
            24.0 * n_samples * len(self.levels), f"Drawing {n_samples:,} rows", "Lower n_samples."
        )
        theta, rng = self.sparse_couplings(), make_rng(random_state)
        graph = theta.indptr.astype(np.uint64), theta.indices.astype(np.uint64), theta.data
        codes = np.empty((n_samples, len(self.levels)), np.int64)
        # Short calls let Ctrl-C through.
        for batch in np.array_split(codes, 1 + n_samples // 100):
            with rng.bit_generator.lock:
                _gibbs(*graph, self.fields, self.variables.offsets, sweeps, rng, batch)

        import pandas as pd

        columns = zip(self.names, self.levels, codes.T, strict=True)
        frame = pd.DataFrame({name: pd.Index(levels)[drawn] for name, levels, drawn in columns})
        return frame.to_numpy() if self.variables.columns is None else frame

    def _labelled(self, as_frame: bool | None) -> bool:
        return self.variables.columns is not None if as_frame is None else as_frame

    def _position(self, variable: Label) -> int:
        if variable not in self.names:
            raise ValueError(
                f"The model has no variable {variable!r}. Use one of {listing(self.names)}."
            )
        return self.names.index(variable)

    def _conditionals(self, codes: np.ndarray, levels: np.ndarray, out: np.ndarray) -> np.ndarray:
        blocks = self.variables.offsets, self.pairs, self.values
        return _conditionals(*blocks, self.fields, np.ascontiguousarray(codes.T), levels, out)


@kernel
def _conditionals(
    offsets: np.ndarray,
    pairs: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Return log P(x_j | the rest) by cell; fill ``out`` with the probabilities of ``levels``."""
    cells, logits = np.empty(rows.shape), np.empty(len(fields))
    for r in range(len(rows)):
        for a in range(len(fields)):
            logits[a] = fields[a]
        start = 0
        for e in range(len(pairs)):
            i, j = pairs[e, 0], pairs[e, 1]
            height, width = offsets[i + 1] - offsets[i], offsets[j + 1] - offsets[j]
            across, down = start + rows[r, i] * width, start + rows[r, j]
            for b in range(width):
                logits[np.uint64(offsets[j] + b)] += values[np.uint64(across + b)]
            for a in range(height):
                logits[np.uint64(offsets[i] + a)] += values[np.uint64(down + a * width)]
            start += height * width
        for j in range(rows.shape[1]):
            own = range(np.uint64(offsets[j]), np.uint64(offsets[j + 1]))
            top, total = -np.inf, 0.0
            for a in own:
                top = max(top, logits[a])
            for a in own:
                total += exp(logits[a] - top)
            normaliser = top + log(total)
            for a in own:
                logits[a] -= normaliser
            cells[r, j] = logits[offsets[j] + rows[r, j]]
        for k in range(len(levels)):
            out[r, k] = exp(logits[levels[k]])
    return cells


@kernel
def _compress(
    couplings: np.ndarray, bounds: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    active, size = np.zeros(len(pairs), np.bool_), 0
    for e in range(len(pairs)):
        for k in range(bounds[e], bounds[e + 1]):
            if couplings[k] != 0.0:
                active[e] = True
                size += bounds[e + 1] - bounds[e]
                break
    kept, values = np.empty((active.sum(), 2), np.int64), np.empty(size)
    count = size = 0
    for e in range(len(pairs)):
        if active[e]:
            kept[count, 0], kept[count, 1] = pairs[e, 0], pairs[e, 1]
            count += 1
            for k in range(bounds[e], bounds[e + 1]):
                values[size] = couplings[k]
                size += 1
    return kept, values


@kernel
def _gibbs(
    indptr: np.ndarray,
    indices: np.ndarray,
    theta: np.ndarray,
    fields: np.ndarray,
    offsets: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
    codes: np.ndarray,
) -> None:
    """Fill each row of ``codes`` from a chain that starts by drawing the variables in turn."""
    cumulative = np.empty(len(fields))
    for row in range(len(codes)):
        logits, state = fields.copy(), np.full(codes.shape[1], -1)
        for _ in range(sweeps):
            for j in range(len(state)):
                top, total = -np.inf, 0.0
                for a in range(offsets[j], offsets[j + 1]):
                    top = max(top, logits[a])
                for a in range(offsets[j], offsets[j + 1]):
                    total += exp(logits[a] - top)
                    cumulative[a] = total
                old, new, u = state[j], offsets[j], total * rng.random()
                while cumulative[new] < u:
                    new += 1
                if new != old:
                    state[j] = new
                    for k in range(indptr[new], indptr[new + 1]):
                        logits[indices[k]] += theta[k]
                    if old >= 0:
                        for k in range(indptr[old], indptr[old + 1]):
                            logits[indices[k]] -= theta[k]
        for j in range(len(state)):
            codes[row, j] = state[j] - offsets[j]
