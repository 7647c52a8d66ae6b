"""The modules that older pickles name, and where their classes are now.

A pickle imports a class by its module's name. A finder at the end of ``sys.meta_path`` answers for
the old names, so nothing is imported for them until such a pickle is opened.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: For each module that is gone, the module that now has each of its pickled classes.
MOVED = {
    "pymc_epgig.data.curves": {"Curve": "pymc_epgig.data.terms.splines"},
    "pymc_epgig.data.factors": {"Factor": "pymc_epgig.data.terms.factors"},
    "pymc_epgig.data.levels": {"Grouping": "pymc_epgig.data.terms.random_effects"},
    "pymc_epgig.data.schema": {
        "Schema": "pymc_epgig.data.terms.schema",
        "Factor": "pymc_epgig.data.terms.factors",
    },
    "pymc_epgig.posterior.comparison": {"KFoldResult": "pymc_epgig.posterior.validation.kfold"},
    "pymc_epgig.posterior.search": {"Ranking": "pymc_epgig.posterior.selection.search"},
}


class _MovedModules(MetaPathFinder, Loader):
    """Imports an old module as one that holds just its moved classes."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in MOVED[module.__name__].items():
            setattr(module, name, getattr(import_module(home), name))


def find_moved_modules() -> None:
    """Let the pickles of earlier releases find their classes."""
    sys.meta_path.append(_MovedModules())
