"""What earlier releases saved or pickled, brought up to date. Every migration is here.

They act on plain data, so this module imports nothing from the package.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: The version of the JSON in which a result keeps its ``ModelSpec``.
FORMAT = 3


def upgrade_spec(entries: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the JSON of a result in today's format. Its schema upgrades itself."""
    steps = {1: _from_format_1, 2: _from_format_2}
    for old in range(version, FORMAT):
        entries = steps[old](entries)
    if "events" in entries["response_parts"]:
        # Before there was a choice, tied events followed Breslow's rule.
        entries["family"]["options"].setdefault("ties", "breslow")
    return entries


def _from_format_1(entries: dict[str, Any]) -> dict[str, Any]:
    shrunk = {key: entries[key] for key in ("prior", "expected_nonzero", "global_scale")}
    free = {"kind": "unpenalized", "features": entries["unpenalized"]}
    return entries | {"terms": [{"kind": "shrunk"} | shrunk, free], "given": []}


def _from_format_2(entries: dict[str, Any]) -> dict[str, Any]:
    """Sort out what format 2 called terms: the priors, and the unpenalized features."""
    priors: dict[str, list] = {"shrunk": [], "block": []}
    unpenalized = []
    for term in entries["terms"]:
        if term["kind"] == "unpenalized":
            unpenalized += term["features"]
        else:
            prior = {key: term[key] for key in ("prior", "expected_nonzero", "global_scale")}
            priors[term["kind"]].append(prior)
    return {
        "family": {"name": entries["family"], "options": entries.get("family_facts", {})},
        "schema": entries["schema"],
        "shrunk": priors["shrunk"][0],
        "blocks": priors["block"],
        "unpenalized": unpenalized,
        "response_parts": entries["given"],
        "feature_sd": entries["feature_sd"],
        "response_sd": entries["response_sd"],
    }


def upgrade_schema(entries: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a schema's JSON or pickled state with a list of terms, which 0.1 and 0.2 lacked."""
    if "terms" in entries:
        return entries

    def tagged(kind: str, name: str) -> list[dict[str, Any]]:
        # A pickle has objects where JSON has dictionaries.
        parts = (part if isinstance(part, dict) else vars(part) for part in entries.get(name, ()))
        return [{"kind": kind} | part for part in parts]

    factors = tagged("factor", "factors")
    numeric = sorted(set(range(entries["n_columns"])) - {factor["column"] for factor in factors})
    terms = [{"kind": "numeric", "columns": numeric}, *factors, *tagged("grouping", "random")]
    if entries.get("fills"):
        terms.append({"kind": "fill", "gaps": entries["gaps"], "values": entries["fills"]})
    terms += tagged("curve", "curves")
    # A pickle also holds what was cached, which is left behind.
    kept = {"n_columns", "columns", "column_groups", "column_blocks", "lower", "upper"}
    kept |= {"classes", "class_dtype", "given_classes"}
    return {name: entries[name] for name in kept & entries.keys()} | {"terms": terms}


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
    """Imports an old module as one that holds just its moved classes.

    A pickle imports a class by its module's name. This finder is the last in ``sys.meta_path``, so
    nothing is imported for the old names until such a pickle is opened.
    """

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in MOVED[module.__name__].items():
            setattr(module, name, getattr(import_module(home), name))


def find_moved_modules() -> None:
    """Let the pickles of earlier releases find their classes."""
    sys.meta_path.append(_MovedModules())
