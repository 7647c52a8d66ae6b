"""The unit of a user's coefficients, read from the likelihood that is added after them."""

import logging
import math
import statistics
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Op, ancestors, graph_replace
from pytensor.tensor import TensorVariable

_log = logging.getLogger("pymc_epgig")

#: A unit within this factor of 1 counts as 1. The global scale's prior is wide enough for that,
#: and the prior of a standardised model then owes nothing to its data.
NEAR = 5.0
#: The name of the data variable that records the unit that was read.
UNIT_RECORD = "{}_unit"
#: Coefficients of this size swamp the other terms of a mean, and saturate or overflow any link.
_HUGE = 1e18
_DIRECTIONS = 8
#: The typical column is the median of so many at most.
_COLUMNS = 31


class LikelihoodUnit(Op):
    """The size at which one coefficient would explain the spread of the observations.

    The likelihood does not exist yet when the prior is made. This op has no inputs, so PyTensor
    replaces it by its value when it compiles a graph, on any backend. The first value that is read
    from observations is kept, so that new data never change the prior. Copies of the model share
    the op, and so the unit.

    Parameters
    ----------
    model : pymc.Model
    name : str
        The coefficients' name in that model.
    guess : float or None
        The unit if the observations do not tell. Without one it is 1, and a warning is logged.
    """

    def __init__(self, model: pm.Model, name: str, guess: float | None) -> None:
        self.model, self.variable, self.guess = model, model.name_for(name), guess
        self.value: float | None = None
        self.reported: set[float] = set()

    def make_node(self) -> Apply:
        """Return a node with one scalar output."""
        return Apply(self, [], [pt.dscalar()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Store the unit."""
        unit = self.value or self._read()
        self._record(self.model, unit)
        if (copy := self._copy_in_context()) is not None:
            self._record(copy, unit)
            self._compare(copy, unit)
        outputs[0][0] = np.array(unit)

    def _read(self) -> float:
        shown = _unit_shown(self.model.root, self.variable)
        if shown is None and self.guess is None:
            _log.warning(
                f"The model's observed variables do not show the unit of {self.variable!r}, so it "
                "is taken to be 1. If an effect of 1 is far from typical, give shrinkage a unit."
            )
            self.guess = 1.0
        unit = _rounded(shown or self.guess or 1.0)
        if _observations(self.model.root, self.model.root[self.variable]):
            self.value = unit
            if unit != 1:
                _log.info(f"The unit of {self.variable!r} is taken to be {unit:.3g}.")
        return unit

    def _record(self, model: pm.Model, unit: float) -> None:
        """Put the unit in the model's data, which every sampler copies into its result."""
        record = model.root.named_vars.get(UNIT_RECORD.format(self.variable))
        if isinstance(record, SharedVariable):
            record.set_value(np.array(unit, record.dtype))

    def _copy_in_context(self) -> pm.Model | None:
        """Return the model in context, if it is a copy of the one that the unit is read from."""
        model = pm.Model.get_context(error_if_none=False)
        if model is None or model.root is self.model.root:
            return None
        coef = model.root.named_vars.get(self.variable)
        sources = ancestors([] if coef is None else [coef])
        return model.root if any(v.owner and v.owner.op is self for v in sources) else None

    def _compare(self, copy: pm.Model, unit: float) -> None:
        """Warn once if a copy's own observations are in other units."""
        own = _unit_shown(copy, self.variable)
        if own and not 1 / NEAR < _rounded(own) / unit < NEAR and own not in self.reported:
            self.reported.add(own)
            _log.warning(
                f"This copy of a model keeps the unit {unit:.3g} that {self.variable!r} has in the "
                f"original, but its own data suggest {own:.3g}. To fit these data, give shrinkage "
                "a unit, or build the model again with them."
            )


def _rounded(unit: float) -> float:
    return 1.0 if 1 / NEAR < unit < NEAR else unit


def _observations(model: pm.Model, coef: TensorVariable) -> list[TensorVariable]:
    return [y for y in model.observed_RVs if coef in ancestors([y])]


def _unit_shown(model: pm.Model, name: str) -> float | None:
    """Return the median of the units that the observed variables imply, or None if none does."""
    coef = model[name]
    units = [unit for y in _observations(model, coef) if (unit := _unit_in(model, y, coef))]
    return float(np.median(units)) if units else None


def _unit_in(model: pm.Model, y: TensorVariable, coef: TensorVariable) -> float | None:
    """Return the unit that one observed variable implies, or None if it does not tell."""
    probe, share = coef.type(), pt.dscalar()
    try:
        outputs = [_centre_given(model, y, coef, probe, share), model.rvs_to_values[y]]
    except NotImplementedError:
        return None
    evaluate = pytensor.function(
        [probe, share], outputs, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    rng, count = np.random.default_rng(0), math.prod(coef.type.shape)
    dense = _HUGE * rng.standard_normal((_DIRECTIONS, count)) / np.sqrt(count)

    def movement(points: np.ndarray, others: float = 1.0) -> float:
        """Return the sd of the change in y's centre, over some values of the coefficients."""
        points = points.reshape(-1, *coef.type.shape).astype(coef.dtype)
        centres = [evaluate(point, others)[0] for point in points]
        changes = np.array(centres, dtype=float).reshape(-1, *origin.shape) - origin
        sd, length = np.sqrt(changes.var(axis=1).mean()), np.sqrt(np.mean(changes**2))
        # Replicates all move together, and their sd is only rounding.
        return sd if sd > 1e-5 * length else length

    with np.errstate(all="ignore"):
        origin, data = np.atleast_1d(*evaluate(np.zeros(coef.type.shape, coef.dtype), 1.0))
        single, double, halved = movement(dense), movement(2 * dense), movement(dense, 0.5)
    deviations = abs(data.astype(float) - np.median(data.astype(float), axis=0))
    # The median resists outliers, but is 0 if most of y is one value.
    spread = 1.4826 * np.median(deviations) or np.sqrt(np.mean(deviations**2))
    is_standard = 1 / NEAR < spread < NEAR
    if single == 0:
        # The coefficients act on something other than the centre, or the centre is unknown.
        return 1.0 if is_standard else None
    if not (np.isfinite(double) and np.isclose(double, 2 * single, rtol=0.01)):
        # A log or a logit has no unit.
        return 1.0
    if is_standard and not np.isclose(halved, single, rtol=0.01):
        # Another variable multiplies the coefficients, and its prior's centre may be far off.
        return 1.0
    # One column in large units would rule a mean, and leave the others' effects no room.
    with np.errstate(all="ignore"):
        sizes = [movement(_HUGE * np.eye(1, count, k)) for k in rng.permutation(count)[:_COLUMNS]]
    typical = statistics.median_low([size for size in sizes if size > 0] or [single])
    return spread * _HUGE / typical


def _centre_given(
    model: pm.Model,
    y: TensorVariable,
    coef: TensorVariable,
    probe: TensorVariable,
    share: TensorVariable,
) -> TensorVariable:
    """Return y's centre as a function of the coefficients, with all else at its own centre.

    The centres of continuous variables that do not depend on them are multiplied by ``share``.
    """
    values, needed = {coef: probe}, set(ancestors([y], blockers=[coef]))
    for variable in model.observed_RVs:
        if variable in needed and variable is not y:
            values[variable] = model.rvs_to_values[variable]
    for variable in model.free_RVs:
        if variable in needed and variable is not coef:
            value = _centre(variable)
            if variable.dtype.startswith("float") and coef not in ancestors([variable]):
                value = share * value
            values[variable] = graph_replace(value.astype(variable.dtype), values, strict=False)
    centre = graph_replace(_centre(y), values, strict=False)
    # The units of other coefficients may be waiting for this one.
    units = [v for v in ancestors([centre]) if v.owner and isinstance(v.owner.op, LikelihoodUnit)]
    return graph_replace(centre, dict.fromkeys(units, pt.constant(1.0, dtype="float64")))


def _centre(variable: TensorVariable) -> TensorVariable:
    # A censored variable's own support point depends on its bounds alone.
    if isinstance(variable.owner.op, pm.Censored.rv_type):
        variable = variable.owner.inputs[0]
    return support_point(variable)
