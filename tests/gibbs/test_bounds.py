"""The kernels check no index, so they run once in a process where numba checks them all."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gibbs", "em"])
def test_no_kernel_reads_or_writes_out_of_bounds(engine, cache):
    # numba's cache ignores these settings, so the checked code needs a folder of its own. Within
    # it the package files machine code under its sources, so the folder can outlive an edit.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache.mkdir("checked_kernels"))}
    # The least optimisation at which numba can cache the kernels.
    checked["NUMBA_OPT"] = "1"
    command = [sys.executable, Path(__file__).with_name("checked_runs.py"), engine]
    run = subprocess.run(command, env=os.environ | checked, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    # A family's kernel is a C callback, which can only print its error.
    assert "IndexError" not in run.stderr
