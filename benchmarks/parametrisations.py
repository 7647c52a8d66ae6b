"""The builder's default posterior in the other forms that one might give to NUTS.

Each works on standardised data and has the variables ``coef``, ``intercept``, ``global_scale`` and,
if Gaussian, ``sigma``.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pymc_epgig as eg
from pymc_epgig.gibbs.target import INTERCEPT_SD, Target


def _law(alpha: TensorVariable, groups: np.ndarray) -> TensorVariable:
    shape = {"q": 1, "gamma": -0.5, "beta": 1, "alpha": alpha}
    if groups.max() + 1 == len(groups):
        return eg.EPGIG.dist(**shape, shape=len(groups))
    return eg.GroupEPGIG.dist(**shape, groups=groups)


def marginal(alpha: TensorVariable, groups: np.ndarray) -> TensorVariable:
    return pm.modelcontext(None).register_rv(_law(alpha, groups), "z")


def mixture(alpha: TensorVariable, groups: np.ndarray) -> TensorVariable:
    eta = eg.GIG("eta", gamma=-0.5, beta=1, alpha=alpha, shape=int(groups.max()) + 1)
    u = pm.Normal("u", shape=len(groups))
    return -2 * eta[groups] * pt.sign(u) * pt.log(pt.erfc(abs(u) / np.sqrt(2)))


def quantile(alpha: TensorVariable, groups: np.ndarray) -> TensorVariable:
    """Map a normal to the prior without its slab or groups, and reweight to the prior."""
    u = pm.Normal("u", shape=len(groups))
    z = pt.sign(u) * (1 / pt.erfc(abs(u) / np.sqrt(2)) - 1)
    pm.Potential("slab", pm.logp(_law(alpha, groups), z).sum() + 2 * pt.log1p(abs(z)).sum())
    return z


FORMS = {"marginal": marginal, "non-centred mixture": mixture, "quantile": quantile}


def rebuild(target: Target, form: Callable) -> pm.Model:
    problem = target.problem
    with pm.Model() as model:
        sigma = 1.0 if target.logistic else pm.HalfNormal("sigma")
        scale = sigma * pm.HalfCauchy("global_scale", target.global_scale)
        coef = pm.Deterministic("coef", scale * form(target.prior.alpha * scale, problem.groups))
        mean = pm.Normal("intercept", 0, INTERCEPT_SD[problem.family]) + problem.X @ coef
        if target.logistic:
            pm.Bernoulli("y", logit_p=mean, observed=problem.y)
        else:
            pm.Normal("y", mean, sigma, observed=problem.y / target.y_scale)
    return model
