import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("chosen", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_every_sampler_and_backend(chosen):
    # Once JAX has started, no other test in the process could fork safely.
    checks = Path(__file__).with_name("sampler_checks.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", chosen, checks], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_jax_is_not_imported_until_it_is_used():
    code = (
        "import sys, pymc as pm, pymc_epgig as eg;"
        "pm.logp(eg.EPGIG.dist(gamma=1, beta=1), 0.0);"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_modules_that_register_rewrites_can_be_reloaded():
    code = (
        "import importlib, pymc_epgig.distributions as d;"
        "from pytensor.compile import optdb;"
        "names = lambda: [r.name for r in optdb.query('+fast_run', '+numba', '+jax')];"
        "before = names(); importlib.reload(d.rewrites); importlib.reload(d.registration);"
        "assert sorted(names()) == sorted(before) and 'pymc_epgig_share_law' in before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
