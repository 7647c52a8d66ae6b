import gc
import logging
import os

# Set before NumPy loads: the suite runs one worker per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import settings

# Whether the notice of compilation appears depends on the cache.
logging.getLogger("pymc_epgig").setLevel(logging.ERROR)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# numba and PyTensor make objects by the million. At Python's own threshold, the collector takes an
# eighth of the suite's time.
gc.set_threshold(50_000, 20, 100)


def pytest_collection_finish():
    # What was imported lives to the end, so no collection need visit it again.
    gc.collect()
    gc.freeze()


@pytest.fixture
def python_mode():
    """Evaluate graphs without compiling them, which takes seconds a graph under numba."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(params=["python", pytest.param("numba", marks=pytest.mark.slow)])
def each_mode(request):
    """Run a test in ``python_mode``, and among the slow tests with its graphs compiled."""
    if request.param == "python":
        request.getfixturevalue("python_mode")
