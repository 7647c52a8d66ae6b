"""Run bayes-bridge, in its own environment: ``bayes_bridge.py IN.npz OUT.npz``."""

import sys

import numpy as np
from bayesbridge import BayesBridge, RegressionCoefPrior, RegressionModel
from timing import timed


def run_chain(model: RegressionModel, job: dict, seed: int) -> np.ndarray:
    sampler, tune = BayesBridge(model, RegressionCoefPrior(bridge_exponent=0.5)), int(job["tune"])
    draws, _ = sampler.gibbs(tune + int(job["draws"]), tune, seed=seed, params_to_save="all")
    noise = [] if job["logistic"] else [draws["obs_prec"]]
    return np.vstack([draws["coef"], draws["global_scale"], *noise]).T


if __name__ == "__main__":
    job = np.load(sys.argv[1])
    model = RegressionModel(job["y"], job["X"], family="logit" if job["logistic"] else "linear")
    seconds, chains = timed(lambda: [run_chain(model, job, seed) for seed in range(job["chains"])])
    np.savez(sys.argv[2], draws=chains, seconds=seconds)
