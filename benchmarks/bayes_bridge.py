"""Run bayes-bridge, in its own environment: ``bayes_bridge.py IN.npz OUT.npz``."""

import sys
import time

import numpy as np
from bayesbridge import BayesBridge, RegressionCoefPrior, RegressionModel

if __name__ == "__main__":
    job = np.load(sys.argv[1])
    model = RegressionModel(job["y"], job["X"], family="logit" if job["logistic"] else "linear")
    tune, chains, began = int(job["tune"]), [], time.process_time()
    for seed in range(job["chains"]):
        sampler = BayesBridge(model, RegressionCoefPrior(bridge_exponent=0.5))
        draws, _ = sampler.gibbs(tune + int(job["draws"]), tune, seed=seed, params_to_save="all")
        noise = [] if job["logistic"] else [draws["obs_prec"]]
        chains.append(np.vstack([draws["coef"], draws["global_scale"], *noise]).T)
    np.savez(sys.argv[2], draws=chains, seconds=time.process_time() - began)
