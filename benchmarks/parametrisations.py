"""The builder's default posterior in the other forms that one might give to NUTS.

Each works on standardised data and has the variables ``coef``, ``intercept``, ``global_scale``,
``sparsity`` and the family's own.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pymc_epgig as eg
from pymc_epgig.distributions.adaptive import adaptive_member
from pymc_epgig.hierarchy.scales import uniform_r2_scale
from pymc_epgig.model.description import Description
from pymc_epgig.priors.default import knee_of


def marginal(shape: dict, p: int) -> TensorVariable:
    return eg.EPGIG("z", **shape, shape=p)


def mixture(shape: dict, p: int) -> TensorVariable:
    eta = eg.GIG("eta", gamma=shape["gamma"], beta=1, alpha=shape["alpha"], shape=p)
    return pt.sqrt(eta) * pm.Normal("u", shape=p)


def quantile(shape: dict, p: int) -> TensorVariable:
    """Map a normal to a law with the prior's spike and tail, and reweight to the prior."""
    u = pm.Normal("u", shape=p)
    z = pt.sign(u) * (pt.erfc(abs(u) / np.sqrt(2)) ** -2 - 1)
    pm.Potential("slab", pm.logp(eg.EPGIG.dist(**shape), z).sum() + 1.5 * pt.log1p(abs(z)).sum())
    return z


FORMS = {"marginal": marginal, "non-centred mixture": mixture, "quantile": quantile}


def rebuild(description: Description, form: Callable) -> pm.Model:
    X, family = description.problem.X, description.family
    with pm.Model() as model:
        parameters = [parameter.prior(pm, parameter.name, 1.0) for parameter in family.parameters]
        scale = uniform_r2_scale("global_scale", description.global_scale)
        scale *= parameters[0] if family.scaled else 1.0
        # Each form draws in units of the spike.
        member = adaptive_member(pm.Beta("sparsity", 1, 1), knee_of(X.shape[1]))
        z = form(member | {"beta": 1, "alpha": member["alpha"] * member["beta"]}, X.shape[1])
        coef = pm.Deterministic("coef", scale * pt.sqrt(member["beta"]) * z)
        mean = pm.Normal("intercept", 0, description.intercept_sd) + X @ coef
        family.observe(pm, "y", parameters, mean, observed=description.response.y)
    return model
