"""The marks by which a result tells whether its posterior is that of the model as it was built.

A result shows no trace of a potential, and its data need not be those that set the prior. PyMC
does copy a model's data variables into ``constant_data``, from every sampler and through copies
of the model, so the marks are data variables. :mod:`~pymc_epgig.hierarchy.built` writes them.
"""

import hashlib
import json

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_epgig.data.input.tables import listing

#: The one label of this variable is JSON, with the digest of each of the built model's data and
#: observed variables, and null for each of its free ones.
SEAL, SEAL_DIMENSION = "epgig_seal", "epgig_digests"
#: With the name of an added potential or observed variable: 1 if it reads the regression, or 0.
AFFECTS = "epgig_affects_"
#: About this many values are converted at a time, so that X is not copied whole.
_BLOCK = 2**20


def digest(values: ArrayLike) -> str:
    """Return a digest of an array's values, whatever their layout and dtype."""
    total, array = hashlib.sha256(), np.atleast_1d(values)
    for block in np.array_split(array, 1 + array.size // _BLOCK):
        total.update(np.ascontiguousarray(block, np.float64).data)
    return total.hexdigest()[:16]


def require_as_built(idata: xr.DataTree) -> None:
    """Raise an error that names what sets a result's model apart from the one it records."""
    constants, observed = idata["constant_data"].data_vars, idata["observed_data"].data_vars
    sealed = {"y": digest(observed["y"].to_numpy())}
    if SEAL in constants:
        sealed = json.loads(constants[SEAL][SEAL_DIMENSION].item())
    remedy = (
        "so its posterior is not that of the model that the refits would use. Sample a model as "
        "build_model returns it, or cross-validate this one with pm.sample."
    )
    given = {**constants, **observed}
    found = {name: digest(given[name].to_numpy()) for name in sealed if name in given}
    if changed := [name for name in sealed if found.get(name) != sealed[name]]:
        raise ValueError(f"idata has {listing(changed)} set or changed after build_model, {remedy}")
    # An observed variable with no mark was added to a copy, and may read anything.
    affects = {name: True for name in observed if name not in sealed} | {
        str(name).removeprefix(AFFECTS): bool(mark.item())
        for name, mark in constants.items()
        if str(name).startswith(AFFECTS)
    }
    if added := [name for name, flag in affects.items() if flag]:
        raise ValueError(f"idata is from a model with {listing(added)} added, {remedy}")
