"""The linearized Bregman iteration, read out at any time between its steps."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.em.penalty.thresholding import soft_threshold
from pymc_epgig.potts.likelihood import Likelihood, block_norms, evaluate, null_fields

#: A relative rise of the loss that rounding cannot explain.
_RISE = 1e-10


class Settings(NamedTuple):
    """The constants of a path."""

    kappa: float
    group: bool
    fit_intercept: bool
    #: Whether to halve the step size whenever a step would raise the loss.
    adaptive: bool


class _State(NamedTuple):
    """The latest iterate, its gradient, and the iterate before it."""

    dual: np.ndarray
    fields: np.ndarray
    couplings: np.ndarray
    gradient: np.ndarray
    field_gradient: np.ndarray
    last_dual: np.ndarray
    last_fields: np.ndarray


def largest_variance(data: Likelihood) -> float:
    """Return the largest eigenvalue of the covariance matrix of the indicators."""
    d = len(data.single)
    moments = np.append(data.joint, 0.0)[data.layout.slot]
    np.fill_diagonal(moments, data.single)
    moments -= np.outer(data.single, data.single)
    # A constant variable has no slots, and no covariance with anything.
    constant = data.layout.offsets[:-1][np.diff(data.layout.offsets) == 1]
    moments[constant], moments[:, constant] = 0.0, 0.0
    if d < 200:
        return eigh(moments, eigvals_only=True, subset_by_index=(d - 1, d - 1))[0]
    start = np.random.default_rng(0).standard_normal(d)
    # The eigenvalue's error is about the square of this tolerance.
    return eigsh(moments, 1, which="LA", v0=start, tol=1e-9, return_eigenvectors=False)[0]


class Bregman:
    """The iteration on one sample. It starts at ``t0``, when the first block is about to enter.

    ``t0`` is infinite if the gradient vanishes at the start, so that nothing ever enters.
    """

    def __init__(
        self, data: Likelihood, settings: Settings, step_size: float | None, c: float
    ) -> None:
        self.data, self.settings = data, settings
        # The floor is for a training fold in which every column is constant.
        self.step_size = step_size or c / (settings.kappa * max(largest_variance(data), 1e-12))
        fields = null_fields(data) if settings.fit_intercept else np.zeros(len(data.single))
        couplings, gradient = np.zeros(len(data.joint)), np.empty(len(data.joint))
        field_gradient = np.empty_like(fields)
        self.loss = self.null_loss = evaluate(data, couplings, fields, gradient, field_gradient)
        sizes = block_norms(gradient, data.layout.bounds) if settings.group else abs(gradient)
        largest = float(sizes.max())
        self.t0 = self.time = 1 / largest if largest > 1e-12 else np.inf
        dual = -gradient / max(largest, 1e-12)
        self.state = _State(
            dual, fields, couplings, gradient, field_gradient, dual.copy(), fields.copy()
        )
        self.n_steps = self.n_rises = self.n_edges = 0

    def visit(
        self,
        times: np.ndarray,
        max_edges: float = np.inf,
        report: Callable[[float], None] = lambda elapsed: None,
    ) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Yield the time, packed couplings and fields at increasing times, or until ``max_edges``.

        The arrays are overwritten afterwards. ``report`` is told how much path time has passed.
        """
        data, state, settings = self.data, self.state, self.settings
        couplings, fields = np.zeros_like(state.couplings), state.fields.copy()
        # Short calls let the progress bar and Ctrl-C through.
        limits = 1 + 10**9 // (data.codes.size * len(fields)), float(max_edges)
        for time in times.tolist():
            while self.time < time and self.n_edges < max_edges:
                start = self.time
                self.time, self.step_size, self.loss, steps, rises, self.n_edges = _advance(
                    data, state, settings, self.time, self.step_size, self.loss, time, *limits
                )
                self.n_steps += steps
                self.n_rises += rises
                if not self.loss <= self.null_loss * (1 + _RISE):
                    raise ValueError(
                        f"The path diverged: by time {self.time:.4g} the loss was above its "
                        f"start. The step size {self.step_size:.3g} is too large. Lower step_size "
                        "or c, or give neither and the step will adapt."
                    )
                report(self.time - start)
            if time > self.t0:
                back = max(self.time - time, 0.0) / self.step_size
                _read_out(state, settings, data.layout.bounds, back, couplings, fields)
            yield min(time, self.time), couplings, fields
            if time >= self.time and self.n_edges >= max_edges:
                return


@inner(_nrt=True)
def _shrink(dual: np.ndarray, settings: Settings, bounds: np.ndarray, out: np.ndarray) -> int:
    """Set ``out``, which may be ``dual``, to κ S(dual); return the number of edges."""
    edges = 0
    for e in range(len(bounds) - 1):
        block = range(np.uint64(bounds[e]), np.uint64(bounds[e + 1]))
        size = 0.0
        if settings.group:
            for k in block:
                size += dual[k] * dual[k]
            factor = settings.kappa * (1.0 - 1.0 / sqrt(size)) if size > 1.0 else 0.0
            for k in block:
                out[k] = factor * dual[k]
        else:
            for k in block:
                size = max(size, abs(dual[k]))
                out[k] = settings.kappa * soft_threshold(dual[k], 1.0)
        edges += size > 1.0
    return edges


@kernel
def _advance(
    data: Likelihood,
    state: _State,
    settings: Settings,
    time: float,
    step: float,
    loss: float,
    until: float,
    max_steps: int,
    max_edges: float,
) -> tuple[float, float, float, int, int, int]:
    """Step until the time is ``until`` or later, a limit is reached or the loss has risen."""
    dual, fields, couplings, gradient, field_gradient, last_dual, last_fields = state
    steps = rises = edges = 0
    while time < until and steps < max_steps and edges < max_edges and rises == 0:
        for k in range(len(dual)):
            last_dual[k] = dual[k]
            dual[k] -= step * gradient[k]
        for a in range(len(fields)):
            last_fields[a] = fields[a]
            if settings.fit_intercept:
                fields[a] -= settings.kappa * step * field_gradient[a]
        while True:
            edges = _shrink(dual, settings, data.layout.bounds, couplings)
            new_loss = evaluate(data, couplings, fields, gradient, field_gradient)
            rose = not new_loss <= loss + _RISE * (1.0 + loss)
            if not (rose and settings.adaptive):
                break
            step /= 2
            _blend(dual, last_dual, 0.5, dual)
            _blend(fields, last_fields, 0.5, fields)
        time, loss = time + step, new_loss
        steps += 1
        rises += rose
    return time, step, loss, steps, rises, edges


@inner(_nrt=True)
def _blend(new: np.ndarray, old: np.ndarray, back: float, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = new[k] + back * (old[k] - new[k])


@kernel
def _read_out(
    state: _State,
    settings: Settings,
    bounds: np.ndarray,
    back: float,
    couplings: np.ndarray,
    fields: np.ndarray,
) -> None:
    """Interpolate the dual and the fields at ``back`` steps before the latest iterate."""
    _blend(state.dual, state.last_dual, back, couplings)
    _blend(state.fields, state.last_fields, back, fields)
    _shrink(couplings, settings, bounds, couplings)
