"""The decorators that compile every kernel, and the digest that keeps their disk cache honest.

numba drops a cached function when its own file changes, but not when a callee in another file
does, and it reuses the names of the files that it drops. So each module's kernels are cached in a
folder named by a digest of that module and of all that it imports from the package. Machine code
from other sources is then out of reach, whatever became of the process that wrote it.
"""

import hashlib
import logging
import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, overload
from weakref import WeakSet

import numba
from numba.core import event
from numba.extending import register_jitable

#: The versions of a module whose machine code is kept: enough to go to and fro between branches.
KEPT_VERSIONS = 3

# fastmath is spelled out because a function would otherwise inherit it from its first caller.
_DEFAULTS = {"nogil": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without a Python wrapper and reference counts, a function compiles and runs much faster.
_BARE = {"_nrt": False, "no_cpython_wrapper": True}

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rf"^from ({_PACKAGE.name}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CONFIG_LOCK = threading.RLock()
_KERNELS: WeakSet[Any] = WeakSet()
_CALLBACKS: dict[Any, Any] = {}

_log = logging.getLogger(__name__)


class _Source(NamedTuple):
    path: Path
    modified: int
    text: str

    def is_current(self) -> bool:
        try:
            return self.path.stat().st_mtime_ns == self.modified
        except OSError:
            return False


def _read_sources() -> dict[str, _Source]:
    """Return the package's source files by the names of their modules."""
    sources = {}
    for folder, subfolders, names in _PACKAGE.walk():
        subfolders[:] = set(subfolders) - {"__pycache__"}
        package = ".".join(folder.relative_to(_PACKAGE.parent).parts)
        for path in (folder / name for name in names if re.fullmatch(r"\w+\.py", name)):
            module = f"{package}.{path.stem}".removesuffix(".__init__")
            sources[module] = _Source(path, path.stat().st_mtime_ns, path.read_text("utf-8"))
    return sources


# Read at once, because modules load on first use, and the files may be replaced before that.
_SOURCES = _read_sources()


@cache
def _imports(module: str) -> set[str]:
    """Return the package's modules that a module imports at its top level."""
    return {
        name
        for origin, members in _IMPORT.findall(_SOURCES[module].text)
        for name in (origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members)))
        if name in _SOURCES
    }


@cache
def _closure(module: str) -> tuple[list[_Source], str]:
    """Return the sources of a module and of all that it imports, and their digest."""
    seen, pending = set(), {module}
    while pending:
        seen.add(name := pending.pop())
        pending |= _imports(name) - seen
    sources = [_SOURCES[name] for name in sorted(seen)]
    text = "".join([numba.__version__, *(source.text for source in sources)])
    return sources, hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_current(module: str) -> bool:
    """Tell whether a module is sure to run the sources that were read at import."""
    return module in _SOURCES and all(source.is_current() for source in _closure(module)[0])


def source_digest(module: str) -> str:
    """Return a cache key, in hexadecimal, for a module and all that it imports from the package.

    Once those files change, this process may hold a mixture of versions. The key is then random.
    """
    return _closure(module)[1] if _is_current(module) else uuid.uuid4().hex


@cache
def _cache_folder(module: str) -> Path | None:
    """Make the folder for this version of a module, and remove those longest out of use."""
    try:
        # numba tries NUMBA_CACHE_DIR, the package's __pycache__ and the user's cache folder.
        root = Path(numba.njit(_read_sources, cache=True).stats.cache_path)
        folder = root / module.removeprefix(f"{_PACKAGE.name}.") / _closure(module)[1]
        folder.mkdir(parents=True, exist_ok=True)
    except (RuntimeError, OSError):
        return None
    # Another process may be tidying too, or another user may own the folders.
    with suppress(OSError):
        os.utime(folder)
        others = sorted(set(folder.parent.iterdir()) - {folder}, key=os.path.getmtime, reverse=True)
        for old in others[KEPT_VERSIONS - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
    return folder


@cache
def _report_no_cache() -> None:
    _log.warning(
        "pymc_epgig cannot write to a cache folder, so every process compiles its code anew. "
        "Set NUMBA_CACHE_DIR to a writable folder."
    )


class _CompileNotice(event.Listener):
    """Explains the first wait in a process. numba sends no event when it loads from the cache."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"] in _KERNELS:
            self.given = True
            # The lowest level that Python shows when logging is not set up.
            _log.warning("pymc_epgig is compiling code on first use, which may take a minute.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    """Set the folder, which numba reads as a function is decorated. Other libraries keep theirs."""
    with _CONFIG_LOCK:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            yield
        finally:
            numba.config.CACHE_DIR = usual


def _cached(jit: Callable[..., Any], module: str) -> Any:
    """Return a kernel that is cached in its module's folder, or None if it cannot be."""
    if not _is_current(module):
        return None
    if folder := _cache_folder(module):
        with _caching_in(folder), suppress(RuntimeError):
            compiled = jit(cache=True)
            # If it cannot write there, numba falls back on a folder that all versions share.
            if Path(compiled.stats.cache_path).is_relative_to(folder):
                return compiled
    _report_no_cache()
    return None


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with numba: cached, free of the GIL, with IEEE arithmetic.

    ``options`` go to :func:`numba.njit` and override those defaults.
    """
    if function is None:
        return partial(kernel, **options)
    options = _DEFAULTS | options
    on_disk = options.pop("cache", True)
    jit = partial(numba.njit, function, **options)
    if numba.config.DISABLE_JIT:
        return jit()
    compiled = (on_disk and _cached(jit, function.__module__)) or jit()
    _KERNELS.add(compiled)
    return compiled


@overload
def inner[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def inner[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def inner(function: Any = None, /, **options: Any) -> Any:
    """Let kernels call a function that allocates nothing. It is cached only as a part of them.

    Unlike a kernel, it is not compiled once more for each integer or boolean constant passed to it.
    """
    if function is None:
        return partial(inner, **options)
    if options.get("inline") == "always":
        # A kernel is pasted in before it is typed, whereas register_jitable would type it thrice.
        return shared(cache=False, **options)(function)
    return register_jitable(**_DEFAULTS | _BARE | options)(function)


def callback(function: Callable[..., Any], signature: Any, variant: Any = None) -> Any:
    """Return a C callback that lives as long as the process, cached where a kernel would be."""
    # Without the lock, a callback that lost a race would be freed while its address was in use.
    with _CONFIG_LOCK:
        # The variant tells a function's signatures apart. Hashing them would be slow.
        key = function if variant is None else (function, variant)
        if key not in _CALLBACKS:
            _CALLBACKS[key] = _callback(function, signature)
        return _CALLBACKS[key]


def _callback(function: Callable[..., Any], signature: Any) -> Any:
    folder = kernel(function).stats.cache_path  # type: ignore[attr-defined]
    options = {"error_model": "numpy", "fastmath": False, "_nrt": False, "cache": bool(folder)}
    with _caching_in(Path(folder or ".").parent):
        return numba.cfunc(signature, **options)(function)


#: As :func:`inner`, with a cache entry, which pays only for a large function with many callers.
shared = partial(kernel, **_BARE)
#: As :func:`inner`, for loops whose sums may be reordered to fill vector registers. Once they
#: are, LLVM finds them too long to inline, though a call may cost more than the loop.
vectorized = partial(inner, fastmath={"reassoc", "contract"}, forceinline=True)
