"""Compiling on a second core. numba's lock bars a thread, so a process fills the disk cache."""

import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numba

from pymc_epgig._runtime.calls import address_of
from pymc_epgig._runtime.jit import kernel


@cache
def _folder(function: Callable[..., Any]) -> str | None:
    return kernel(function).stats.cache_path  # type: ignore[attr-defined]


def _is_new(function: Callable[..., Any]) -> bool:
    """Tell whether a function can be cached, and nothing of its module has been so far."""
    folder = None if numba.config.DISABLE_JIT else _folder(function)
    return folder is not None and not any(Path(folder).glob("*"))


def _start(functions: Sequence[Callable[..., Any]]) -> subprocess.Popen | None:
    # In a program that embeds Python, the executable is that program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if functions and is_python and joblib.cpu_count() > 1:
        names = [f"{function.__module__}:{function.__name__}" for function in functions]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        none = subprocess.DEVNULL
        with suppress(OSError):
            command = [sys.executable, "-P", "-m", __name__, *names]
            return subprocess.Popen(command, env=env, stdin=none, stdout=none, stderr=none)
    return None


@contextmanager
def compiling_elsewhere(functions: Sequence[Callable[..., Any]]) -> Iterator[None]:
    """Have a second process compile functions for ``address_of``, and wait for it on leaving.

    It only saves time: whatever it fails to cache is compiled here when it is asked for.
    """
    process = _start([function for function in functions if _is_new(function)])
    if process is None:
        yield
        return
    with process:
        try:
            yield
            process.wait()
        finally:
            process.kill()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        address_of(pkgutil.resolve_name(name))
