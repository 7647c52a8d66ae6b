import pytensor
import pytest


@pytest.fixture
def python_mode():
    """Evaluate graphs without compiling them, which takes seconds a graph under numba."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
