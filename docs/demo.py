"""Sparse regression on scikit-learn's diabetes data, by EM and by MCMC."""

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures

import pymc_epgig as eg

X, y = load_diabetes(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std()
# Sex takes two values, so its square adds nothing.
terms = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
X = terms.fit_transform(X).drop(columns="sex^2")
print(f"Disease progression in {len(X)} patients, from {X.shape[1]} terms.")
print("The first run compiles the solver and the sampler, which takes about a minute.\n")

fit = eg.EPGIGRegressor().fit(X, y)
idata = eg.sample(eg.build_model(X, y), random_seed=1)

table = eg.summary(idata, em=fit)
with pd.option_context("display.width", 120, "display.max_columns", None):
    print(table.head(12).round(2))
print(f"\nEM keeps {(fit.coef_ != 0).sum()} terms.")
r2, effects = (idata.posterior[name].median().item() for name in ("r2", "n_effects"))
print(f"The posterior explains {r2:.0%} of the variance, with about {effects:.0f} effects.")
print(f"Worst R-hat {table['r_hat'].max():.3f}, least bulk ESS {table['ess_bulk'].min():.0f}.")

axes = eg.plots.plot_forest(idata, em=fit, n_top=12)
axes.figure.savefig("demo.png", dpi=120, bbox_inches="tight")
print("The figure is in demo.png.")
