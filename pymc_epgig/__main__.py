"""``python -m pymc_epgig compile`` fills the cache of machine code, as for a container image."""

import argparse
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

import pymc_epgig as eg
from pymc_epgig.em.estimators import estimator_for
from pymc_epgig.families import FAMILIES, Family
from pymc_epgig.gibbs.moves.table import CALLED_FOR_BY, compile_moves


def _simulate(family: Family, n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Return data that suit a family. The last column of X holds a few levels."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((n, p - 1)), np.arange(n) % 5])
    y = X[:, 0] + rng.standard_normal(n)
    if family.censored:
        return X, np.column_stack([np.exp(y), np.arange(n) % 4 > 0])
    if family.scaled:
        return X, y
    return X, np.digitize(y, [0.0] if family.has_trials else [-0.6, 0.6])


def compile_family(family: Family) -> None:
    """Run each path of both engines on a small table."""
    X, y = _simulate(family, 60, 6)
    wide, wide_y = _simulate(family, 30, 50)
    fixed = {"strength": 0.05, "concavity": 0.1}
    fits: list[tuple[dict[str, Any], tuple]] = [
        ({}, (X, y)),
        (fixed, (sparse.csr_array(wide), wide_y)),
        (fixed | {"random": [5]}, (X, y)),
        ({"strength": 0.05, "prior": eg.priors.cauchy()}, (X, y)),
        ({"strength": 0.05, "prior": eg.priors.normal()}, (np.asfortranarray(wide), wide_y)),
    ]
    for options, data in fits:
        estimator = estimator_for(family)(progressbar=False, **options)
        estimator.family = family.name
        estimator.fit(*data)
    for model in (
        eg.build_model(wide, wide_y, family=family.name),
        eg.build_model(X, y, family=family.name, prior=eg.priors.normal(), random=[5]),
    ):
        eg.sample(model, draws=4, tune=4, chains=1, random_seed=0, progressbar=False)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="python -m pymc_epgig")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("compile", help="compile EM and the Gibbs sampler into the cache")
    command.add_argument(
        "--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES), help="default: all"
    )
    families = parser.parse_args(arguments).families
    print("Compiling the sampler's moves.", flush=True)
    compile_moves(list(CALLED_FOR_BY))
    for name in families:
        print(f"Compiling for the {name} family.", flush=True)
        # The fits are thrown away, so their quality does not matter.
        with warnings.catch_warnings(action="ignore"):
            compile_family(FAMILIES[name])


if __name__ == "__main__":
    # The runs are too short to converge, which is all that this logger would say.
    logging.getLogger("pymc").disabled = True
    main()
