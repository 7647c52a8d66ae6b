"""A model that remembers how it was built, so that later changes are noticed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_epgig.gibbs.target import Target
from pymc_epgig.model.provenance import AFFECTS, SEAL, SEAL_DIMENSION, digest
from pymc_epgig.model.spec import VARIABLE


@dataclass(frozen=True, eq=False)
class Built:
    """What :func:`build_model` put in a model, by which later changes are noticed."""

    target: Target
    variables: tuple[TensorVariable, ...]
    data: dict[TensorVariable, str]


class BuiltModel(pm.Model):
    """A PyMC model that leaves the marks of :mod:`~pymc_epgig.model.provenance` in results."""

    _epgig: Built | None = None

    def seal(self, target: Target) -> None:
        """Take what the model now holds as the model of ``target``."""
        data = _digests(self.data_vars)
        # The format's version is no part of the model, and a migration may raise it.
        sealed = (
            {v.name: None for v in self.free_RVs}
            | {v.name: value for v, value in data.items() if v.name != VARIABLE}
            | {v.name: digest(self.rvs_to_values[v].data) for v in self.observed_RVs}
        )
        self.add_coord(SEAL_DIMENSION, [json.dumps(sealed)])
        pm.Data(SEAL, [1], dims=SEAL_DIMENSION, model=self)
        self._epgig = Built(target, (*self.basic_RVs, *self.potentials), data)

    def add_named_variable(self, *args: Any, **kwargs: Any) -> None:
        """Add a variable as PyMC does, and mark it if it enters the likelihood."""
        super().add_named_variable(*args, **kwargs)
        self._mark_additions()

    def logp(self, *args: Any, **kwargs: Any) -> Any:
        """Return the log probability as PyMC does, first marking what nested models have added."""
        self._mark_additions()
        return super().logp(*args, **kwargs)

    def _mark_additions(self) -> None:
        if self._epgig is None:
            return
        # A free variable integrates out, unless one of these reads it.
        for factor in self.observed_RVs + self.potentials:
            if factor not in self._epgig.variables and AFFECTS + factor.name not in self.named_vars:
                affects = _reads_regression(factor, self, self._epgig)
                pm.Data(AFFECTS + factor.name, int(affects), model=self)


def _digests(data: Iterable[TensorVariable]) -> dict[TensorVariable, str]:
    return {variable: digest(variable.get_value(borrow=True)) for variable in data}


def _reads_regression(variable: TensorVariable, model: pm.Model, built: Built) -> bool:
    """Tell whether a variable depends on the built free ones, other than through observed data."""
    data = [observed for observed in model.observed_RVs if observed is not variable]
    latent = set(built.variables) & set(model.free_RVs)
    return not latent.isdisjoint(ancestors([variable], blockers=data))


def gibbs_target(model: pm.Model, *, alone: bool) -> Target:
    """Return the :func:`built_target`, if the Gibbs sampler can take it."""
    remedy = "Use pm.sample, which samples any model."
    target = built_target(model, "The Gibbs sampler", remedy, alone=alone)
    target.model.require_few_classes()
    return target


def built_target(model: pm.Model, user: str, remedy: str, *, alone: bool) -> Target:
    """Return the target that a model still describes, or raise an error that says what differs.

    Other variables are allowed unless the ``user`` runs ``alone``, if they leave its target as is.
    """
    if not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(f"model must be the result of build_model, not {type(model).__name__}.")
    built = getattr(model, "_epgig", None)
    if built is None:
        raise ValueError(
            f"{user} needs the model that build_model returned: pass that, not a copy "
            f"or a model around it. {remedy}"
        )
    if changed := [v.name for v, now in _digests(built.data).items() if now != built.data[v]]:
        raise ValueError(
            f"The data {changed} changed after build_model, which sets the prior from them. {user} "
            f"needs a model that is built from the new data. {remedy}"
        )
    added = [v for v in model.basic_RVs + model.potentials if v not in built.variables]
    if names := [v.name for v in added if alone or _reads_regression(v, model, built)]:
        raise ValueError(f"{user} does not cover {names}, which you added to the model. {remedy}")
    return built.target
