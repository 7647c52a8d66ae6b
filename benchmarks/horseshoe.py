"""``shrinkage`` against the regularised horseshoe, in models of a user's own."""

import argparse
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pymc_epgig as eg
from benchmarks.own_models import MODELS
from benchmarks.tables import print_table
from benchmarks.timing import timed


def horseshoe(name: str, shape: int | tuple[int, ...], tau: float = 0.02) -> TensorVariable:
    """Add the regularised horseshoe of Piironen and Vehtari (2017), as users write it."""
    scale = pm.HalfCauchy(f"{name}_tau", tau) * pm.HalfCauchy(f"{name}_local", 1, shape=shape)
    slab = pm.InverseGamma(f"{name}_slab", 2, 2)
    z = pm.Normal(f"{name}_z", shape=shape)
    return pm.Deterministic(name, z * scale * pt.sqrt(slab / (slab + scale**2)))


PRIORS = {"shrinkage": eg.shrinkage, "horseshoe": horseshoe}


def gradient_cost(prior: str, p: int, calls: int = 2000) -> float:
    """Return the microseconds that the log density of p normal means takes, with its gradient."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", PRIORS[prior]("coef", shape=p), 1, observed=rng.standard_normal(p))
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.concatenate([np.ravel(value) for value in model.initial_point().values()])
    point += 0.3 * rng.standard_normal(len(point))
    function(point)
    return timed(lambda: [function(point) for _ in range(calls)], budget=5)[0] / calls * 1e6


def gradient_rows(sizes: list[int]) -> Iterator[tuple]:
    yield "p", "`shrinkage`, µs", "horseshoe, µs", "ratio"
    for p in sizes:
        ours, theirs = (gradient_cost(prior, p) for prior in PRIORS)
        yield p, ours, theirs, ours / theirs


class Run(NamedTuple):
    """The figures of four chains. Seconds are the processor's, with warm-up but not compiling."""

    speed: float
    ess: float
    rhat: float
    divergences: float
    steps: float
    seconds: float


def run(compiled: Any, seed: int, options: argparse.Namespace) -> Run:
    """Sample four chains, and judge all variables but the horseshoe's auxiliary ones."""
    settings = {"chains": 4, "cores": options.cores, "seed": seed, "progress_bar": False}
    seconds, idata = timed(partial(nutpie.sample, compiled, draws=options.draws, **settings))
    names = [name for name in idata.posterior if not name.endswith(("_z", "_local", "__"))]
    draws, stats = idata.posterior.to_dataset()[names], idata.sample_stats
    ess = min(values.min().item() for values in az.ess(draws).data_vars.values())
    rhat = max(values.max().item() for values in az.rhat(draws).data_vars.values())
    divergences, steps = stats["diverging"].sum().item(), stats["n_steps"].mean().item()
    return Run(ess / seconds, ess, rhat, divergences, steps, seconds)


def mixing_rows(options: argparse.Namespace, results: dict) -> Iterator[tuple]:
    """Yield the medians over the seeds, and keep them in ``results``."""
    yield "model", "prior", "least ESS/s", "least ESS", "R-hat", "divergences", "steps", "seconds"
    for name in options.models:
        for prior in options.priors:
            with pm.Model() as model:
                MODELS[name](PRIORS[prior])
            compiled = nutpie.compile_pymc_model(model)
            runs = [run(compiled, seed, options) for seed in options.seeds]
            usual = results[name, prior] = Run(*map(median, zip(*runs, strict=True)))
            yield name, prior, *usual[:2], f"{usual.rhat:.3f}", *usual[3:]


def ratio_rows(models: list[str], results: dict) -> Iterator[tuple]:
    yield "model", "our least ESS/s over the horseshoe's"
    ratios = [results[m, "shrinkage"].speed / results[m, "horseshoe"].speed for m in models]
    yield from zip(models, ratios, strict=True)
    yield "geometric mean", geometric_mean(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    gradient, mixing = commands.add_parser("gradient"), commands.add_parser("mixing")
    gradient.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10_000])
    mixing.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    mixing.add_argument("--priors", nargs="+", choices=PRIORS, default=list(PRIORS))
    # The transform was tuned on seeds 1 to 3.
    mixing.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    mixing.add_argument("--draws", type=int, default=1000)
    mixing.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    if options.command == "gradient":
        print_table(gradient_rows(options.sizes))
        return
    results: dict[tuple[str, str], Run] = {}
    print_table(mixing_rows(options, results))
    if set(options.priors) == set(PRIORS):
        print_table(ratio_rows(options.models, results))


if __name__ == "__main__":
    main()
