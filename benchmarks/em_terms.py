"""What the estimators' blocks gain and cost, and the time that random intercepts take."""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.simulations import ar1_design
from benchmarks.tables import print_table
from benchmarks.timing import timed
from pymc_epgig import EPGIGClassifier, EPGIGRegressor

N, P = 200, 2040
#: The size of the first block; how many effects lie among how many first columns; their sd; and
#: the correlation of neighbouring columns.
CASES = {
    "40 effects in a block of 40": (40, 40, 40, 0.3, 0.0),
    "the same, correlated": (40, 40, 40, 0.3, 0.6),
    "10 effects in a block of 40": (40, 10, 40, 0.5, 0.0),
    "10 effects anywhere": (40, 10, P, 0.5, 0.0),
    "the same, correlated, in equal blocks": (P // 2, 10, P, 0.5, 0.6),
    "40 effects anywhere": (40, 40, P, 0.3, 0.0),
}


def blocks(runs: int) -> Iterator[tuple]:
    yield "case", "error without", "with `blocks`", "ratio", "seconds without", "with"
    for name, (split, count, among, sd, correlation) in CASES.items():
        errors, seconds = np.zeros(2), np.zeros(2)
        for seed in range(runs):
            rng, coef = np.random.default_rng(100 + seed), np.zeros(P)
            coef[rng.choice(among, count, replace=False)] = sd * rng.standard_normal(count)
            X, new = (ar1_design(n, P, correlation, rng) for n in (N, 1000))
            y = X @ coef + rng.standard_normal(N)
            for k, given in enumerate([None, {"clinical": range(split)}]):
                model = EPGIGRegressor(blocks=given, progressbar=False)
                taken, fit = timed(partial(model.fit, X, y))
                seconds[k] += taken / runs
                errors[k] += np.mean((new @ (fit.coef_ - coef) + fit.intercept_) ** 2) / runs
        yield name, *errors, errors[1] / errors[0], *seconds


def random(_: int) -> Iterator[tuple]:
    yield "response", "levels", "seconds", "first sd", "first coefficient"
    rng, n = np.random.default_rng(0), 20_000
    for binary, counts in (False, [2000]), (False, [2000, 500]), (True, [2000]):
        X, codes = rng.standard_normal((n, 50)), [rng.integers(k, size=n) for k in counts]
        y = X[:, 0] + sum(rng.standard_normal(k)[c] for k, c in zip(counts, codes, strict=True))
        y = y + rng.logistic(size=n) > 0 if binary else y + rng.standard_normal(n)
        kind = EPGIGClassifier if binary else EPGIGRegressor
        fit = kind(random=range(50, 50 + len(counts)), progressbar=False)
        seconds = timed(partial(fit.fit, np.column_stack([X, *codes]), y))[0]
        results = seconds, fit.random_sd_["x50"], fit.coef_.flat[0]
        yield "binary" if binary else "Gaussian", " × ".join(f"{k:,}" for k in counts), *results


def main() -> None:
    studies = {study.__name__: study for study in (blocks, random)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies), help="default: all")
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    for name in args.studies or studies:
        print_table(studies[name](args.runs))


if __name__ == "__main__":
    main()
