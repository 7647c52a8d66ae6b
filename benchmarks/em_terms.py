"""What the estimators' blocks gain, and what they cost where the blocks do not differ."""

import argparse
from collections.abc import Iterator
from time import process_time

import numpy as np

from benchmarks.simulations import ar1_design
from benchmarks.tables import print_table
from pymc_epgig import EPGIGRegressor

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
                start = process_time()
                fit = EPGIGRegressor(blocks=given, progressbar=False).fit(X, y)
                seconds[k] += (process_time() - start) / runs
                errors[k] += np.mean((new @ (fit.coef_ - coef) + fit.intercept_) ** 2) / runs
        yield name, *errors, errors[1] / errors[0], *seconds


def main() -> None:
    studies = {study.__name__: study for study in (blocks,)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies), help="default: all")
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    for name in args.studies or studies:
        print_table(studies[name](args.runs))


if __name__ == "__main__":
    main()
