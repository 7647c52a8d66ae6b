"""The decorator that compiles every kernel, and the stamp that keeps its disk cache honest.

numba drops a cached function when its own file changes, but not when a callee in another file
does. Kernels here are stamped with a digest of their module and of all that it imports from
the package, so neither an edit nor an upgrade can leave stale machine code in use.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rf"^from ({_PACKAGE.name}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _files(module: str) -> Iterator[Path]:
    """Yield the source file of a dotted name, if the name is a module's."""
    stem = _PACKAGE.parent.joinpath(*module.split("."))
    yield from (path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file())


@cache
def _imports(path: Path) -> list[Path]:
    """Return the package's files that a source file imports at its top level."""
    return [
        file
        for module, names in _IMPORT.findall(path.read_text(encoding="utf-8"))
        for name in (module, *(f"{module}.{member}" for member in re.findall(r"\w+", names)))
        for file in _files(name)
    ]


@cache
def source_digest(module: str) -> str:
    """Return a digest of a module's source and of all that it imports from the package."""
    seen: set[Path] = set()
    pending = list(_files(module))
    while pending:
        path = pending.pop()
        if path not in seen:
            seen.add(path)
            pending += _imports(path)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(seen))).hexdigest()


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
    # fastmath is spelled out because a kernel would otherwise inherit it from PyTensor's callers.
    defaults = {"cache": True, "nogil": True, "fastmath": False, "error_model": "numpy"}
    compiled = numba.njit(**defaults | options, no_cfunc_wrapper=True)(function)
    if numba.config.DISABLE_JIT:
        return compiled
    if options.get("cache", True):
        compiled._cache._cache_file._source_stamp = source_digest(function.__module__)
    # numba would compile a kernel once more for each constant that a caller passes it.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(
        tuple(map(numba.types.unliteral, args)), kws
    )
    return compiled


class _LinkedOnly(JITCodeLibrary):
    """Code that is optimised and assembled only as part of the kernel that calls it.

    numba would otherwise do both again at every level of a chain of calls.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()
        # Callers link the copy that was just made. With this linkage the original emits nothing.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _InnerCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


#: Compiles a function that only kernels call and that allocates nothing. Without a Python wrapper
#: and reference counts, it compiles and runs much faster.
shared = partial(kernel, _nrt=False, no_cpython_wrapper=True)
#: The same without a cache entry, which pays only for a large function with many callers.
inner = partial(shared, cache=False, pipeline_class=_InnerCompiler)
#: The same for loops whose sums may be reordered to fill vector registers.
vectorized = partial(inner, fastmath={"reassoc", "contract"})
