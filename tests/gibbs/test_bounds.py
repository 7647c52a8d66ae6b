"""The kernels check no index, so they run once in a process where numba checks them all."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from scipy import sparse
from pymc_epgig import priors
from pymc_epgig.data import prepare
from pymc_epgig.gibbs import design, starts
from pymc_epgig.gibbs.chains import run_chains
from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.description import Description
from pymc_epgig.model.terms import Term

rng, room = np.random.default_rng(0), design.dense_room
groups = np.repeat(np.arange(30), [34, 3, 3, 2, 2] + [1] * 25)
for n, held_sparse in (12, False), (200, False), (30, True):
    X = rng.standard_normal((n, len(groups))) * (rng.random((n, len(groups))) < 0.7)
    y = X[:, [0, 35, 50]] @ [3, 3, -3] + rng.standard_normal(n)
    design.dense_room = (lambda X: 0) if held_sparse else room
    for family, response in ("gaussian", y), ("student_t", y), ("logistic", y > 0):
        data = sparse.csr_array(X) if held_sparse else X
        problem = prepare(data, response, family=family, groups=groups, unpenalized=[60])
        for prior in None, priors.bridge(q=1), priors.normal():
            target = Target(Description(problem, Term.shrunk(prior)))
            run_chains(target, rng, draws=20, tune=20, chains=1)

# The checks are on: a row that is too short is noticed.
chain = starts.start_chains(target, [rng])[0]
try:
    chain.advance(target.design, np.empty((1, 5)), 1)
except IndexError:
    print("checked")
"""


def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    # Without optimisation the kernels compile in half the time.
    checked["NUMBA_OPT"] = "0"
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=checked, text=True)
    assert output == "checked\n"
