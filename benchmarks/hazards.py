"""How often ``check_hazards`` flags a column, when hazards are proportional and when not.

python -m benchmarks.hazards [repeats]
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import pymc_epgig as eg
from benchmarks.tables import print_table
from benchmarks.workers import in_parallel

#: The log hazard ratios of the first columns, for each sd.
EFFECTS = np.array([0.8, -0.6, 0.5, -0.4, 0.3])
#: The rows, the columns, and what else sets a case apart.
CASES = [
    (200, 10, "unpenalized"),
    (200, 20, "shrunk"),
    (100, 500, "shrunk"),
    (100, 500, "correlated"),
    (100, 500, "many effects"),
    (200, 500, "rare"),
    (300, 20, "ties"),
    (300, 20, "strata and late entry"),
    (300, 20, "sampling weights"),
]


def simulate(n: int, p: int, case: str, fading: bool, seed: int) -> Any:
    """Return a model of hazards that are proportional, unless the first effect is ``fading``."""
    rng, options = np.random.default_rng([seed, n, p, len(case)]), dict[str, Any]()
    X = rng.standard_normal((n, p))
    if case == "correlated":
        X = 0.6 * X + 0.8 * rng.standard_normal((n, 20))[:, np.arange(p) % 20]
    if case == "rare":
        X[:, 1:] = rng.random((n, p - 1)) < 0.02
    linear, site = X[:, :5] @ EFFECTS, rng.integers(30, size=n)
    if case == "many effects":
        linear += X[:, 5:105] @ rng.normal(0, 0.1, 100)
    if case == "strata and late entry":
        linear += rng.normal(0, 0.7, 30)[site]
    starts = rng.uniform(0, 0.5, n) * (case == "strata and late entry")
    # A fading effect is twice the usual one up to this time, and 0 after it.
    turn, shift = np.maximum(0.3, starts), fading * EFFECTS[0] * X[:, 0]
    early, late, due = np.exp(linear + shift), np.exp(linear - shift), rng.exponential(size=n)
    passed = early * (turn - starts)
    times = np.where(due < passed, starts + due / early, turn + (due - passed) / late)
    ends = starts + rng.exponential(3, n)
    y, table = np.column_stack([np.minimum(times, ends), times < ends]), pd.DataFrame(X)
    table = table.add_prefix("x")
    if case == "ties":
        y[:, 0] = np.ceil(5 * y[:, 0])
    elif case == "unpenalized":
        options["unpenalized"] = list(table)
    elif case == "strata and late entry":
        y, table["site"], options["strata"] = np.column_stack([starts, y]), site, "site"
    elif case == "sampling weights":
        options["sample_weight"] = 1 + rng.exponential(size=n)
    return eg.build_model(table, y, family="cox", **options)


def row(repeats: int, setting: tuple[int, int, str]) -> tuple:
    n, p, case = setting
    # A wide table has many columns to count, and takes longer.
    fits = max(repeats // 4, 1) if p > n else repeats
    null = [check(simulate(n, p, case, False, seed)) for seed in range(fits)]
    shares = [
        np.mean([table.iloc[5:].query("df > 0")["flagged"].mean() for table in null]),
        np.mean([table["flagged"].iloc[:5].mean() for table in null]),
    ]
    fading = check(simulate(n, p, case, True, 0))["p_value"].iloc[0]
    return case, f"{n} × {p}", fits, *(f"{share:.1%}" for share in shares), f"{fading:.1g}"


def rows(repeats: int) -> Iterator[tuple]:
    yield "case", "size", "fits", "flagged, no effect", "flagged, constant effect", "p if fading"
    yield from in_parallel(partial(row, repeats), CASES)


def check(model: Any) -> pd.DataFrame:
    options = {"draws": 200, "tune": 200, "chains": 2, "thin": 1, "cores": 1}
    return eg.check_hazards(eg.sample(model, random_seed=0, progressbar=False, **options))


if __name__ == "__main__":
    print_table(rows(int(sys.argv[1]) if sys.argv[1:] else 12))
