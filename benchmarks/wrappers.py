"""Time each distribution inside pm.Censored and pm.Truncated, with every parameter learned.

Run as ``python -m benchmarks.wrappers``.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_epgig as eg
from benchmarks.special import seconds
from benchmarks.tables import print_table

LAWS = {
    "ExponentialPower": {"q": 1.5, "eta": 0.6},
    "GeneralizedT": {"q": 1.5, "nu": 4.0, "lam": 1.2},
    "EPGamma": {"q": 1.5, "gamma": 1.8, "alpha": 3.0},
    "EPGIG": {"q": 1.5, "gamma": 0.3, "beta": 0.8, "alpha": 1.5},
    "GIG": {"gamma": 0.3, "beta": 0.8, "alpha": 1.5},
}
#: The share of the law that lies below the bound.
CUT = 0.2


def timings(name: str, n_rows: int) -> Iterator[tuple]:
    """Yield the microseconds of each graph, with a location that rows share and with their own."""
    usual, kind = LAWS[name], getattr(eg, name)
    parameters, location, value = pt.dvector(), pt.dvector(), pt.dvector()
    law = {key: parameters[k] for k, key in enumerate(usual)}
    # GIG has no location, so its bound moves instead.
    base = kind.dist(**law) if name == "GIG" else kind.dist(**law, mu=location)
    bound = pt.dvector()
    densities = {
        "logp": pm.logp(base, value),
        "logcdf": pm.logcdf(base, value),
        "Censored": pm.logp(pm.Censored.dist(base, lower=bound, size=value.shape), value),
        "Truncated": pm.logp(pm.Truncated.dist(base, lower=bound, size=value.shape), value),
    }
    inputs, functions = [parameters, location, bound, value], {}
    for label, density in densities.items():
        total = density.sum()
        slopes = pytensor.grad(total, [parameters, location], disconnected_inputs="ignore")
        functions[label] = pytensor.function(
            inputs, [total, *slopes], on_unused_input="ignore", trust_input=True
        )

    rng = np.random.default_rng(0)
    noise = pm.draw(kind.dist(**usual, size=n_rows), random_seed=rng, mode="FAST_COMPILE")
    for rows, spread in ("alike", 0.0), ("their own", 0.5):
        shifts = spread * rng.standard_normal(n_rows)
        y, lower = noise + shifts, np.full(n_rows, np.quantile(noise, CUT))
        if name == "GIG":
            y, lower = noise, lower * np.exp(shifts)
        point = np.array(list(usual.values())), shifts, lower, np.maximum(y, lower)
        plain, *others = (1e6 * seconds(lambda f=f, at=point: f(*at)) for f in functions.values())
        yield name, n_rows, rows, plain, *(time / plain for time in others)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--laws", nargs="+", default=list(LAWS))
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    header = "distribution", "rows", "locations", "logp, µs", "logcdf", "Censored", "Truncated"
    print_table([header, *(row for name in options.laws for row in timings(name, options.rows))])
