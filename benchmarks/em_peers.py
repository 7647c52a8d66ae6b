"""One peer's paths, on the problems whose folders ``em_paths`` names on standard input.

This runs in the peer's own environment, so it needs only NumPy and SciPy besides the peer.
"""

import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.timing import timed

#: A call is repeated, up to five times, for this many seconds.
BUDGET = 0.3


def skglm(X: Any, y: Any, strengths: Any, family: str, size: int, concavity: float) -> np.ndarray:
    from skglm import datafits, penalties, solvers

    p, logistic = X.shape[1], family == "logistic"
    # Dense Gaussian data is centred already.
    intercept = logistic or family == "poisson" or sparse.issparse(X)
    datafit = getattr(datafits, "Quadratic" if family == "gaussian" else family.title())()
    solver = solvers.AndersonCD if family == "gaussian" else solvers.ProxNewton
    if family == "cox":
        datafit.initialize(X, y)
    y, coef, path = 2 * y - 1 if logistic else y, np.zeros(p + intercept), []
    linear = np.zeros(len(y))
    for strength in strengths:
        if concavity:
            penalty = penalties.LogSumPenalty(strength**2 / concavity, strength / concavity)
        else:
            penalty = penalties.L1(strength)
        # This updates coef and linear in place, which warm-starts the next strength.
        solver(tol=1e-4, fit_intercept=intercept).solve(X, y, datafit, penalty, coef, linear)
        path.append(np.r_[coef[-1] if intercept else 0.0, coef[:p]])
    return np.array(path)


def adelie(X: Any, y: Any, strengths: Any, family: str, size: int, concavity: float) -> np.ndarray:
    import adelie

    scale = 1.0
    if family == "multinomial":
        classes = int(y.max()) + 1
        # Its loss is a mean over the classes too. Its groups have our factor of √classes.
        glm, scale = adelie.glm.multinomial(np.eye(classes)[y.astype(int)]), 1 / classes
    elif family == "cox":
        glm = adelie.glm.cox(np.zeros(len(y)), *y.T.copy(), tie_method="breslow")
    else:
        glm = getattr(adelie.glm, "binomial" if family == "logistic" else family)(y)
    state = adelie.grpnet(
        adelie.matrix.sparse(sparse.csc_matrix(X)) if sparse.issparse(X) else X,
        glm,
        groups=np.arange(0, X.shape[1], size),
        lmda_path=scale * strengths,
        early_exit=False,
        progress_bar=False,
    )
    coef = state.betas.toarray().reshape(len(strengths), X.shape[1], -1).transpose(0, 2, 1)
    return np.concatenate([state.intercepts.reshape(len(coef), -1, 1), coef], axis=2)


def sksurv(X: Any, y: Any, strengths: Any, *_: Any) -> np.ndarray:
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    model = CoxnetSurvivalAnalysis(alphas=strengths, l1_ratio=1.0)
    coef = model.fit(X, Surv.from_arrays(y[:, 1] > 0, y[:, 0])).coef_.T
    # A path that ends early keeps its last fit.
    coef = np.pad(coef, [(0, len(strengths) - len(coef)), (0, 0)], mode="edge")
    return np.column_stack([0 * strengths, coef])


def celer(X: Any, y: Any, strengths: Any, *_: Any) -> np.ndarray:
    from celer import celer_path

    coef = celer_path(X, y, "lasso", alphas=strengths, tol=1e-4)[1]
    return np.column_stack([0 * strengths, coef.T])


def sklearn(X: Any, y: Any, strengths: Any, *_: Any) -> np.ndarray:
    from sklearn.linear_model import lasso_path

    return np.column_stack([0 * strengths, lasso_path(X, y, alphas=strengths)[1].T])


def solve(peer: Any, here: Path) -> None:
    family, size, concavity = (here / "settings").read_text().split()
    X, y, strengths = (np.fromfile(here / part) for part in ("X", "y", "strengths"))
    y = y.reshape(2, -1).T if family == "cox" else y
    if (here / "indptr").exists():
        indices, indptr = (np.fromfile(here / part, np.int32) for part in ("indices", "indptr"))
        X = sparse.csc_matrix((X, indices, indptr), shape=(len(y), len(indptr) - 1))
    else:
        X = X.reshape(-1, len(y)).T
    settings = family, int(size), float(concavity)
    peer(X[:, :100], y, strengths[[0, 20]], *settings)  # Imports and compilation are not timed.
    seconds, path = timed(partial(peer, X, y, strengths, *settings), BUDGET)
    np.r_[seconds, path.ravel()].tofile(here / "result")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        solve(globals()[sys.argv[1]], Path(line.strip()))
        print("done", flush=True)
