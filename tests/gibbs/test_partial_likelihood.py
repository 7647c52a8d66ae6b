"""The sampler is exact on each path through the risk sets, by quadrature of the definition.

Efron's rule is the likelihood of no simulation, so Geweke's test cannot serve.
``benchmarks/planted_errors.py`` checks that an error in each path fails its case.
"""

import arviz as az
import numpy as np
import pytest
from scipy.special import logsumexp

import pymc_epgig as eg
from pymc_epgig.families import Response
from tests.families.test_risk_sets import steps

N = 30
CASES = "ties of counts", "ties of weights", "large ties", "strata", "late entry", "far rows"


def simulate(case):
    """Return X, the times with any starts, and the keywords of a case."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((N, 3))
    X[:, 2] = np.arange(N) % 6
    stops = rng.exponential(np.exp(X[:, 1] / 2 - X[:, 0]))
    times, options = [stops], {"sample_weight": np.ones(N), "offset": np.zeros(N)}
    if "ties" in case:
        times = [1 + np.argsort(np.argsort(stops)) // 6]
        weights = {"ties of counts": [3, 8, 0], "large ties": [9000, 27000]}.get(case, [0.5, 1.5])
        options["sample_weight"] = np.resize(weights, N)
    elif case == "late entry":
        times = [stops * np.where(X[:, 0] > 0, 0.95, 0.5) * (np.arange(N) % 7 > 0), stops]
    elif case == "far rows":
        options["offset"][stops > np.median(stops)] = -500.0
    if case == "strata":
        return X, times, options | {"strata": 2}
    return X[:, :2], times, options


def quadrature(X, response, draws):
    """Return points that cover the posterior under a flat prior, and the probability of each."""
    axis = np.linspace(-8, 8, 33)
    square = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    points = draws.mean(axis=0) + square @ np.linalg.cholesky(np.cov(draws.T)).T
    linear, logs = points @ X[:, :2].T + response.offset, np.zeros(len(points))
    for dying, left in steps(response, "efron"):
        peak = linear[:, left.any(axis=0)].max(axis=1, keepdims=True)
        risks = np.exp((linear - peak).clip(max=0)) @ left.T
        level = peak + np.log(risks).mean(axis=1, keepdims=True)
        logs += (linear[:, dying] - level) @ response.weights[dying]
    return points, np.exp(logs - logsumexp(logs))


@pytest.mark.filterwarnings("ignore:So many of the rows at risk")
@pytest.mark.parametrize("case", CASES)
def test_the_moments_are_those_of_the_partial_likelihood(case):
    (X, times, options), events = simulate(case), np.arange(N) % 5 > 0
    y = np.column_stack([*times, events])
    # The prior of unpenalized columns is flat to a part in 10,000 here.
    model = eg.build_model(X, y, family="cox", unpenalized=[0, 1], **options)
    # An error in the times of entry moves the posterior least.
    run = {
        "draws": 5000 if case == "late entry" else 1000,
        "chains": 1,
        "cores": 1,
        "thin": 1,
        "log_likelihood": False,
    }
    draws = eg.sample(model, random_seed=1, **run).posterior["coef"].to_numpy()

    response = Response.of(times[-1], options["sample_weight"], options["offset"])
    response = response.timed(events=events, starts=np.ravel(times[:-1]), strata=X[:, 2:].ravel())
    points, mass = quadrature(X, response, draws.reshape(-1, 2))
    mean = mass @ points
    for power in 1, 2:
        for j, exact in enumerate(mass @ (points - mean) ** power):
            values = (draws[..., j] - mean[j]) ** power
            assert abs(values.mean() - exact) < 4 * az.mcse(values)
