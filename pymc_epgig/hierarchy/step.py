"""The Gibbs transition as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pytensor.graph.replace import graph_replace

from pymc_epgig._checks import check_count
from pymc_epgig.gibbs.blocked import BlockedChain
from pymc_epgig.gibbs.chain import Chain
from pymc_epgig.gibbs.starts import start_at, start_chains
from pymc_epgig.hierarchy.built import gibbs_target
from pymc_epgig.model.draws import split_row

type Point = dict[str, np.ndarray]


@dataclass_state
class GibbsState(StepMethodState):
    """What PyMC saves of a :class:`GibbsStep` to resume a chain."""

    tune: bool
    _chain: Chain | BlockedChain | None
    _values: list[np.ndarray]


class GibbsStep(BlockedStep):
    """The transition of :func:`sample`, for ``pm.sample(step=...)``.

    It updates all the variables that :func:`build_model` made, together. PyMC gives any other
    variables to NUTS. They must not depend on those, since the transition would then not be exact.

    Parameters
    ----------
    vars : list of variables, optional
        All of those variables, which is the default.
    model : pymc.Model, optional
        A model made by :func:`build_model`. By default, the model in context.
    thin : int
        How many transitions make one step.
    rng : int or numpy.random.Generator, optional
        The seed, if the step is called outside ``pm.sample``.

    Examples
    --------
    >>> import pymc as pm
    >>> from sklearn.datasets import load_diabetes
    >>> from pymc_epgig import build_model
    >>> with build_model(*load_diabetes(return_X_y=True)):
    ...     idata = pm.sample(step=GibbsStep(), cores=1, progressbar=False)
    """

    name = "epgig_gibbs"
    _state_class = GibbsState
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict] = {}

    def __init__(
        self,
        vars: Any = None,
        *,
        model: pm.Model | None = None,
        thin: int = 1,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.model, self.target = model, gibbs_target(model, alone=False)
        self.thin, description = check_count("thin", thin), self.target.model
        # The chain works on a row of draws, and PyMC on transformed values.
        row = pt.dvector("row")
        parts = split_row(row, description.shapes)
        fixed: dict[str, Any] = {k: np.zeros(description.shapes[k]) for k in description.derived}
        adaptive = np.flatnonzero([part.adaptive for part in description.parts])
        if not description.parts[0].learned and not description.blocks:
            fixed["global_scale"] = description.global_scale
        if not len(adaptive):
            fixed["sparsity"] = np.full(description.shapes["sparsity"], 0.5)
        elif description.blocks:
            parts["sparsity"] = parts["sparsity"][adaptive]
        if description.family.ordered or description.family.censored:
            fixed["intercept"] = 0.0
        variables = [model[name] for name in parts if name not in fixed]
        self.vars = [model.rvs_to_values[variable] for variable in variables]
        self.var_names = tuple(value.name for value in self.vars)
        if vars is not None and set(pm.util.get_value_vars_from_user_vars(vars, model)) != set(
            self.vars
        ):
            raise ValueError(
                f"vars must be all of {variables}, which GibbsStep updates together. Leave vars "
                "out to use them all."
            )

        natural = {v: v.type.filter_variable(parts[v.name].astype(v.dtype)) for v in variables}
        forward = [model.rvs_to_transforms[v].forward(v, *v.owner.inputs) for v in variables]
        values = zip(graph_replace(forward, natural), self.vars, strict=True)
        self._to_values = pm.compile(
            [row], [v.astype(u.dtype) for v, u in values], trust_input=True
        )
        given = fixed | {variable.name: variable for variable in variables}
        if description.blocks and len(adaptive):
            given["sparsity"] = pt.full(len(description.blocks), 0.5)[adaptive].set(
                model["sparsity"]
            )
        backward = model.replace_rvs_by_values([pt.as_tensor(given[name]) for name in parts])
        self._to_row = pm.compile(self.vars, pt.concatenate([b.ravel() for b in backward]))
        self.setup_chain(rng, self.default_tune_steps, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the previous chain, and check that the model is still as it was built."""
        gibbs_target(self.model, alone=False)
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self._chain: Chain | BlockedChain | None = None
        self._values: list[np.ndarray] = []

    def step(self, point: Point) -> tuple[Point, list[dict]]:
        """Return the next point."""
        target, values = self.target, [point[name] for name in self.var_names]
        if self._chain is None or not all(map(np.array_equal, values, self._values)):
            position = target.from_user(self._to_row(*values).astype(np.float64))
            if isinstance(self._chain, BlockedChain):
                self._chain.place(target.blocks, position)
            elif self._chain is not None:
                self._chain.place(position)
            elif self.tune and len(target.model.contrast):
                [self._chain] = start_chains(target, [self.rng])
            else:
                self._chain = start_at(target, self.rng, position)
        # A restored chain has only a copy of the generator.
        self._chain.rng = self.rng
        row = np.empty((1, target.row_length))
        self._chain.advance(target.data, row, self.thin, tune=self.tune)
        self._values = self._to_values(target.to_user(self.rng, row)[0])
        # PyMC reads a point by position, and this keeps the order of its keys.
        return point | dict(zip(self.var_names, self._values, strict=True)), [{}]
