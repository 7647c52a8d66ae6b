import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pymc_epgig as eg
from pymc_epgig.distributions import dims, register_with_pymc

with warnings.catch_warnings():
    # pymc-extras 0.12 uses deprecated parts of PyTensor and better-optimize at import.
    warnings.simplefilter("ignore", DeprecationWarning)
    import bambi as bmb
    from pymc_extras.prior import Prior

pytestmark = pytest.mark.usefixtures("python_mode")

COORDS = {"feature": list("abc"), "outcome": [0, 1]}
VARYING = np.array([0.7, 0.7, 1.6])
CASES = {
    "ExponentialPower": ("eta", {"q": 3}),
    "GIG": ("beta", {"gamma": -1}),
    "EPGIG": ("beta", {"q": 3, "gamma": 0.5}),
    "GeneralizedT": ("lam", {"nu": 3}),
    "EPGamma": ("gamma", {"alpha": 2}),
    "GroupEPGIG": ("beta", {"gamma": 0.5, "groups": [0, 0, 1]}),
}


def logp_near_start(model):
    return model.compile_logp()({name: x + 0.3 for name, x in model.initial_point().items()})


@pytest.fixture
def registered():
    register_with_pymc()
    yield
    for name in dims.__all__:
        delattr(pm, name)
        delattr(pmd, name)


@pytest.mark.parametrize("name", CASES)
def test_pymc_dims(name):
    key, parameters = CASES[name]
    options = {"dims": ("outcome", "feature"), **parameters}
    core = {"core_dims": "feature"} if name == "GroupEPGIG" else {}
    with pm.Model(coords=COORDS) as plain:
        getattr(eg, name)("x", **options, **{key: VARYING})
    with pm.Model(coords=COORDS) as named:
        varying = pmd.as_xtensor(VARYING, dims=["feature"])
        x = getattr(dims, name)("x", **options, **core, **{key: varying})
    assert_allclose(logp_near_start(named), logp_near_start(plain), rtol=1e-13)
    assert_allclose(pm.draw(x, random_seed=0), pm.draw(plain["x"], random_seed=0))


def test_a_grouped_dimension_is_checked():
    with pm.Model(coords=COORDS):
        with pytest.raises(ValueError, match="core_dims must name"):
            dims.GroupEPGIG("x", gamma=1, beta=1, groups=[0, 0, 1], dims="feature")
        with pytest.raises(ValueError, match="dimension 'outcome' has length 2"):
            dims.GroupEPGIG(
                "x", gamma=1, beta=1, groups=[0, 0, 1], dims="outcome", core_dims="outcome"
            )


@pytest.mark.usefixtures("registered")
@pytest.mark.parametrize("xdist", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_pymc_extras_prior(name, xdist):
    key, parameters = CASES[name]
    core = {"core_dims": "feature"} if name == "GroupEPGIG" else {}
    if core and xdist:
        parameters = parameters | {"groups": xr.DataArray(parameters["groups"], dims="feature")}
    prior = Prior(name, **parameters, **core, **{key: Prior("HalfNormal")}, dims="feature")
    with pm.Model(coords=COORDS) as built:
        prior.create_variable("x", xdist=xdist)
    with pm.Model(coords=COORDS) as plain:
        getattr(eg, name)("x", **parameters, **{key: pm.HalfNormal("h")}, dims="feature")
    assert_allclose(logp_near_start(built), logp_near_start(plain))


@pytest.mark.usefixtures("registered")
@pytest.mark.filterwarnings("ignore:For backward compatibility, 'str' dtypes")
def test_bambi_priors():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=12),
            "site": pd.Categorical(list("abcd") * 3),
            "y": rng.normal(size=12),
        }
    )

    def build(x, site, sigma):
        priors = {"x": x, "site": site, "sigma": sigma, "Intercept": bmb.Prior("Flat")}
        model = bmb.Model("y ~ x + site", data, priors=priors, center_predictors=False)
        model.build()
        return model.backend.model

    built = build(
        bmb.Prior("EPGIG", dist=eg.EPGIG, gamma=-0.5, beta=0.1),
        bmb.Prior("GroupEPGIG", dist=eg.GroupEPGIG, gamma=-0.5, beta=0.1, groups=[0, 0, 0]),
        bmb.Prior("GIG", gamma=2, beta=0, alpha=6),
    )
    flat = build(bmb.Prior("Flat"), bmb.Prior("Flat"), bmb.Prior("Gamma", alpha=2, beta=3))
    prior = eg.priors.epgig(gamma=-0.5, beta=0.1).logpdf([0.3] * 4, groups=[0, 1, 1, 1]).sum()
    assert_allclose(logp_near_start(built), logp_near_start(flat) + prior)
