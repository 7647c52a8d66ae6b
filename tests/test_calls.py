import os
import subprocess
import sys
from typing import Annotated, NamedTuple

import numba
import numpy as np
import pytest

from pymc_epgig._runtime import second_core
from pymc_epgig._runtime.calls import Address, address_of, by_reference, call
from pymc_epgig._runtime.jit import kernel


@by_reference
class Line(NamedTuple):
    slope: float
    values: np.ndarray


def stretch(line: Line, shift: float) -> bool:
    for i in range(len(line.values)):
        line.values[i] = line.slope * line.values[i] + shift
    return shift > 0


@by_reference
class Functions(NamedTuple):
    stretch: Annotated[int, Address(stretch)]


@kernel(_nrt=False, cache=False)
def apply(functions, line):
    return call(functions.stretch, line, 1)


def test_a_call_by_address_converts_numbers_and_writes_to_the_callers_arrays():
    line = Line(2, np.arange(3.0))
    assert apply(Functions(address_of(stretch)), line) is True
    assert line.values.tolist() == [1.0, 3.0, 5.0]


def test_a_function_that_was_not_compiled_is_named():
    with pytest.raises(RuntimeError, match="No address of stretch"):
        apply(Functions(0), Line(2.0, np.ones(3)))


@pytest.mark.parametrize("values", [np.arange(3), np.ones(6)[::2], np.ones((2, 2))])
def test_an_array_of_another_type_is_refused(values):
    with pytest.raises(TypeError, match=r"Line\.values must be"):
        numba.typeof(Line(2.0, values))


def test_a_program_that_embeds_python_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nowhere/host")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert second_core._start([stretch]) is None


def test_a_second_process_fills_the_cache(tmp_path):
    script = """
import joblib
from pymc_epgig._runtime import jit
from pymc_epgig._runtime.calls import address_of
from pymc_epgig._runtime.second_core import compiling_elsewhere
from pymc_epgig.gibbs.likelihood import draw_rows
joblib.cpu_count = lambda: 2
with compiling_elsewhere([draw_rows]):
    pass
assert address_of(draw_rows)
print(jit._CALLBACKS[draw_rows].cache_hits)
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    hits = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert int(hits) == 1
