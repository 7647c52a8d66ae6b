"""The prior object that EM, Gibbs and NUTS share."""

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from pymc_epgig.priors.kernels import Parameters


def check_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return a parameter as a float, or raise an error that names it."""
    number = np.asarray(value)[()]
    if not isinstance(number, Real):
        raise TypeError(f"{name} must be a single number, not {value!r}.")
    if not math.isfinite(number) or (positive and number <= 0):
        raise ValueError(f"{name} must be {'positive and ' * positive}finite, not {number}.")
    return float(number)


@dataclass(frozen=True, kw_only=True, repr=False)
class ShrinkagePrior:
    """An exponential power prior whose scale η is GIG, or fixed."""

    q: float
    gamma: float = 0.0
    beta: float = 0.0
    alpha: float = 0.0
    eta: float | None = None
    name: str = field(default="epgig", compare=False)

    def __post_init__(self) -> None:
        for key in ("q", "gamma", "beta", "alpha") + ("eta",) * (self.eta is not None):
            number = check_number(key, getattr(self, key), positive=key in ("q", "eta"))
            if key in ("beta", "alpha") and number < 0:
                raise ValueError(f"{key} must not be negative, but is {number}.")
            object.__setattr__(self, key, number)
        if not (self.gamma or self.beta or self.alpha):
            return
        if self.eta is not None:
            raise ValueError("Give either a fixed eta, or gamma, beta and alpha to mix over it.")
        if self.beta == 0 and self.gamma <= 0:
            raise ValueError(f"beta = 0 needs gamma > 0, but gamma is {self.gamma}.")
        if self.alpha == 0 and self.gamma >= 0:
            raise ValueError(f"alpha = 0 needs gamma < 0, but gamma is {self.gamma}.")

    def __repr__(self) -> str:
        keys = ("q", "gamma", "beta", "alpha") if self.eta is None else ("q", "eta")
        values = ", ".join(f"{key}={getattr(self, key)!r}" for key in keys)
        return f"ShrinkagePrior({values}, name={self.name!r})"

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1. Only Jeffreys' prior does not."""
        return bool(self.eta or self.beta or self.alpha)

    @property
    def parameters(self) -> Parameters:
        """``(q, gamma, beta, alpha, eta)`` for compiled kernels; eta is 0 if it is mixed over."""
        return self.q, self.gamma, self.beta, self.alpha, self.eta or 0.0
