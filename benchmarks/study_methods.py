"""The methods that the study compares. Each maps a list of training sets to their fits."""

import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import StandardScaler

import pymc_epgig as eg
from pymc_epgig.families import Response, get_family

CHAINS, TUNE, DRAWS = 2, 300, 300


class Training(NamedTuple):
    """What a method sees: standardised columns, their groups from 0 up, and each row's fold."""

    X: np.ndarray
    y: np.ndarray
    family: str
    groups: np.ndarray
    folds: np.ndarray


class Fit(NamedTuple):
    """An estimate, the coefficients that it calls zero, and a sampler's diagnostics."""

    intercept: float
    coef: np.ndarray
    zero: np.ndarray
    rhat: float = np.nan
    divergent: float = np.nan


def tuned(data: Training, prior: Any = None, **options: Any) -> Any:
    model = eg.EPGIGClassifier if data.family == "logistic" else eg.EPGIGRegressor
    folds = PredefinedSplit(data.folds)
    model = model(prior, groups=data.groups, cv=folds, progressbar=False, **options)
    return model.fit(data.X, data.y)


def em(data: Training, **options: Any) -> Fit:
    model = tuned(data, **options)
    coef = model.coef_.ravel()
    return Fit(np.ravel(model.intercept_)[0], coef, coef == 0)


def adaptive_lasso(data: Training) -> Fit:
    """Tune the strength, the pilot (ridge or lasso) and the power of its weights (1 or 2)."""
    path = partial(
        eg.em_path, concavity=0, groups=data.groups, family=data.family, progressbar=False
    )
    subsets = [data.folds >= 0, *(data.folds != k for k in np.unique(data.folds))]
    candidates = []
    for prior in eg.priors.normal(), None:
        strength = tuned(data, prior, concavity=0).strength_
        # Weights that had seen the held-out rows would make the search choose too little shrinkage.
        pilots = [path(data.X[rows], data.y[rows], prior, strengths=[strength]) for rows in subsets]
        for power in 1, 2:
            strengths, loss, fits = 101, 0.0, []
            for rows, pilot in zip(subsets, pilots, strict=True):
                norms = np.sqrt(np.bincount(data.groups, (pilot.coef[0] * pilot.scale) ** 2))
                scale = norms[data.groups] ** power / StandardScaler().fit(data.X[rows]).scale_
                X = data.X * scale
                fit = path(
                    X[rows], data.y[rows], strengths=strengths, min_ratio=1e-5, standardize=False
                )
                strengths, linear = fit.strengths, X @ fit.coef.T + fit.intercept
                held_out = Response.of(data.y, ~rows)
                loss += get_family(data.family).prediction_error(held_out, linear.T)
                fits.append((fit.intercept, fit.coef * scale))
            candidates += zip(loss, *fits[0], strict=True)
    _, intercept, coef = min(candidates, key=lambda candidate: candidate[0])
    return Fit(intercept, coef, coef == 0)


def mcp(sets: list[Training]) -> Iterator[Fit]:
    """Fit all the sets in one R process, which takes longer to start than to fit one."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, str(k)) for k in range(len(sets))]
        for file, data in zip(files, sets, strict=True):
            rows = np.column_stack([data.folds + 1, data.y, data.X])
            np.savetxt(file, np.vstack([np.r_[0, 0, data.groups + 1], rows]))
        command = ["Rscript", Path(__file__).with_name("study_mcp.R"), sets[0].family, *files]
        lines = subprocess.check_output(command, text=True).splitlines()
    for row in np.loadtxt(lines, ndmin=2):
        yield Fit(row[0], row[1:], row[1:] == 0)


def summarise(data: Training, intercept: np.ndarray, coef: np.ndarray, divergent: float) -> Fit:
    """Return the posterior mean. A coefficient is zero if its central 95% interval covers 0."""
    low, high = np.quantile(coef, [0.025, 0.975], axis=(0, 1))
    rhat = az.rhat(coef @ data.X.T + intercept[..., None], chain_axis=0, draw_axis=1).max()
    return Fit(intercept.mean(), coef.mean(axis=(0, 1)), low * high <= 0, rhat, divergent)


def posterior(data: Training) -> Fit:
    model = eg.build_model(data.X, data.y, family=data.family, groups=data.groups)
    draws = eg.sample(
        model, draws=DRAWS, chains=CHAINS, cores=1, random_seed=0, progressbar=False
    ).posterior
    return summarise(data, draws["intercept"].values, draws["coef"].values, np.nan)


@cache
def compile_horseshoe(family: str, groups: tuple[int, ...]) -> Any:
    """Compile the non-centred regularized horseshoe of Piironen and Vehtari (2017)."""
    p, count = len(groups), max(groups) + 1
    expected = min(5, count / 2)  # The guess that build_model makes.
    with pm.Model() as model:
        X, y = pm.Data("X", np.zeros((2, p))), pm.Data("y", np.zeros(2))
        # 2 is the pseudo standard deviation of a balanced binary response.
        sigma = pm.HalfNormal("sigma") if family == "gaussian" else 2.0
        tau = pm.HalfCauchy("tau", 1) * expected / (count - expected) * sigma / y.shape[0] ** 0.5
        spike = tau * pm.HalfCauchy("local", 1, shape=count)
        slab = pm.InverseGamma("slab", 2, 8)  # Student's t with 4 degrees of freedom and scale 2.
        scale = spike / pm.math.sqrt(1 + spike**2 / slab)
        coef = pm.Deterministic("coef", pm.Normal("z", shape=p) * scale[np.array(groups)])
        linear = pm.Normal("intercept", 0, 1 if family == "gaussian" else 5) + X @ coef
        if family == "gaussian":
            pm.Normal("response", linear, sigma, observed=y)
        else:
            pm.Bernoulli("response", logit_p=linear, observed=y)
    return nutpie.compile_pymc_model(model, freeze_model=False)


def horseshoe(data: Training) -> Fit:
    centre, unit = (data.y.mean(), data.y.std()) if data.family == "gaussian" else (0.0, 1.0)
    model = compile_horseshoe(data.family, tuple(data.groups.tolist()))
    trace = nutpie.sample(
        model.with_data(X=data.X, y=(data.y - centre) / unit),
        draws=DRAWS,
        tune=TUNE,
        chains=CHAINS,
        cores=1,
        seed=0,
        target_accept=0.95,
        progress_bar=False,
    )
    intercept, coef = (unit * trace.posterior[name].values for name in ("intercept", "coef"))
    return summarise(data, centre + intercept, coef, trace.sample_stats["diverging"].values.mean())


def each(method: Callable[..., Fit], **options: Any) -> Callable[[list[Training]], Iterable[Fit]]:
    return partial(map, partial(method, **options))


WORKED = {
    f"q = {q:g}, γ = {gamma:g}": eg.priors.epgig(q=q, gamma=gamma, beta=1, alpha=1)
    for q, gammas in {1: (0.5, 1.5, -0.5), 2: (0, 1, -1), 0.5: (1.5, 2.5)}.items()
    for gamma in gammas
} | {f"generalized t, q = {q}": eg.priors.generalized_t(q=q, nu=1) for q in (1, 2)}

METHODS = {
    "lasso": each(em, concavity=0),
    "adaptive lasso": each(adaptive_lasso),
    "MCP": mcp,
    "horseshoe": each(horseshoe),
    "EM default": each(em),
    "posterior default": each(posterior),
} | {name: each(em, prior=prior) for name, prior in WORKED.items()}
