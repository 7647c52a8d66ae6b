"""Awkward tall tables, and their classical fits: an oracle for every engine.

Each table comes with a well-conditioned design of the same span, so the oracle needs no care with
rounding and shares no code with the package.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from numpy.polynomial import Polynomial
from scipy.linalg import block_diag
from scipy.special import expit


@dataclass(frozen=True, eq=False)
class Table:
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    family: str
    #: The columns that make the table hard. The others are ``z``, which matters, and noise.
    awkward: list[str]
    #: With a constant, it spans what X does.
    design: np.ndarray
    #: The coefficient of each numeric column (a row) for one unit of each column of ``design``.
    slopes: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Classical:
    """Least squares or maximum likelihood. ``coef`` and ``se`` cover the numeric columns."""

    coef: pd.Series
    se: pd.Series
    linear: np.ndarray
    sigma: float
    #: The information in each row about its linear predictor.
    information: np.ndarray

    def distance(self, linear):
        """The Wald statistic of another fit. For the truth it is about the number of columns."""
        return self.information @ (linear - self.linear) ** 2


def classical(table):
    A = np.c_[np.ones(len(table.y)), table.design]
    weights = np.ones(len(A)) if table.weights is None else table.weights
    coef, logistic = np.zeros(A.shape[1]), table.family == "logistic"
    for _ in range(25 if logistic else 1):
        mean = expit(A @ coef) if logistic else A @ coef
        information = weights * (mean * (1 - mean) if logistic else 1.0)
        coef += np.linalg.solve(A.T * information @ A, A.T @ (weights * (table.y - mean)))
    variance = (
        1.0 if logistic else weights @ (table.y - A @ coef) ** 2 / (weights.sum() - len(coef))
    )
    covariance = variance * np.linalg.inv(A.T * information @ A)[1:, 1:]
    se = np.sqrt((table.slopes @ covariance * table.slopes.to_numpy()).sum(axis=1))
    return Classical(table.slopes @ coef[1:], se, A @ coef, variance**0.5, information / variance)


# Each kind gives its columns, a design for them, their slopes on it, and the true effects.


def polynomial(rng, n, degree):
    year = rng.uniform(2010, 2020, n)
    powers = np.arange(1, degree + 1)
    u = Polynomial([-2015 / 5, 1 / 5])
    slopes = [np.pad((u**k).coef[1:], (0, degree - k)) for k in powers]
    columns = {f"year{k}": year**k for k in powers}
    design = ((year - 2015) / 5)[:, None] ** powers
    return columns, design, np.transpose(slopes), Polynomial.fromroots(ROOTS[degree]).coef[1:]


#: Polynomials with these roots owe the most to their highest power.
ROOTS = {degree: np.polynomial.legendre.leggauss(degree)[0] for degree in (2, 3, 4)}


def difference(rng, n):
    start, minutes = rng.uniform(0, 3e7, n), rng.exponential(30, n)
    columns = {"start": start, "end": start + 60 * minutes}
    return columns, np.c_[start / 1e7, minutes / 30], [[1e-7, -1 / 1800], [0, 1 / 1800]], [0, 1]


def total(rng, n):
    """A total beside its parts, but for a small one that has the effect."""
    parts = rng.normal(size=(n, 4))
    a, b, c, rest = (parts * [3e3, 1e3, 5e2, 1] + [2e4, 1e4, 5e3, 10]).T
    slopes = np.diag(1 / np.array([3e3, 1e3, 5e2, 1]))
    slopes[:3, 3] = -1
    return {"a": a, "b": b, "c": c, "total": a + b + c + rest}, parts, slopes, [0.5, 0, 0, 1]


def rare_level(rng, n):
    codes = np.r_[np.zeros(12, int), rng.integers(1, 4, n - 12)]
    levels = rng.permutation(["a", "b", "c", "d"])
    return {"level": levels[codes]}, np.eye(4)[codes, :3], np.empty((0, 3)), [0.5, 1.5, -1]


def scales(rng, n):
    values = rng.normal(size=(n, 3))
    columns = {"tiny": 1e-12 * values[:, 0], "huge": 1e12 * values[:, 1], "far": 1e9 + values[:, 2]}
    return columns, values, np.diag([1e12, 1e-12, 1]), [1, -1, 1]


def counts(rng, n):
    values = rng.integers(2, size=(n, 2)).astype(float)
    return {"a": values[:, 0], "b": values[:, 1]}, values, np.eye(2), [1.5, -1]


KINDS = {
    "quadratic": lambda rng, n: polynomial(rng, n, 2),
    "cubic": lambda rng, n: polynomial(rng, n, 3),
    "quartic": lambda rng, n: polynomial(rng, n, 4),
    "difference": difference,
    "total": total,
    "rare level": rare_level,
    "scales": scales,
    "counts": counts,
}


def make_table(kind, family="gaussian", *, n=1000, noise_columns=1, seed=0):
    """Draw a table. That of ``"counts"`` has a weight for each distinct row, and is small."""
    rng = np.random.default_rng(seed)
    columns, design, slopes, effects = KINDS[kind](rng, n)
    coarse = kind == "counts"
    others = rng.normal(size=(n, 1 + (min(noise_columns, 2) if coarse else noise_columns)))
    others = np.sign(others) if coarse else others
    signal = design @ effects
    linear = 1.5 * (signal - signal.mean()) / signal.std() + 0.7 * others[:, 0]
    y = linear + rng.normal(size=n) if family == "gaussian" else rng.random(n) < expit(linear)
    names = ["z", *(f"noise{j}" for j in range(1, others.shape[1]))]
    X = pd.DataFrame(columns | dict(zip(names, others.T, strict=True)))
    slopes = pd.DataFrame(block_diag(slopes, np.eye(len(names))), X.select_dtypes("number").columns)
    y, design, weights = y.astype(float), np.c_[design, others], None
    if coarse:
        y = y.round()
        _, rows, weights = np.unique(
            np.c_[design, y], axis=0, return_index=True, return_counts=True
        )
        X, y, design = X.iloc[rows].reset_index(drop=True), y[rows], design[rows]
    return Table(X, y, weights, family, list(columns), design, slopes)


def tables(kind, family):
    """A Hypothesis strategy for tables of one kind."""
    return st.builds(
        make_table,
        st.just(kind),
        st.just(family),
        n=st.sampled_from([600, 1500]),
        noise_columns=st.sampled_from([0, 2, 25]),
        seed=st.integers(0, 10_000),
    )
