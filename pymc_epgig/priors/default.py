"""The default prior, whose shape and size are learned from the data."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pymc_epgig._checks import check_count, check_number
from pymc_epgig._runtime.jit import inner, kernel
from pymc_epgig.priors.prior import ShrinkagePrior
from pymc_epgig.special.bessel import k_ratio

#: Between spike and slab the density then falls as |b|^-1.5. Nearer 0 the spike is too narrow for
#: NUTS, and at -1/2 a few clear effects bring too many middling ones with them.
GAMMA = -0.25
#: The *shape* is log √(αβ). At its greatest the prior is all but normal. Below its least, which
#: leaves out less than 10⁻²⁰ of its prior, the spike would underflow.
DENSEST, LEAST_SHAPE = math.log(10.0), -150.0
#: The share of the groups that carry the signal, 1 / E[η²], is about this times (αβ)^(1/4).
SHARE = 0.32
#: The number of effects is log-uniform above this, and uniform below. It is far below 1 because
#: the tail also holds effects too small to count in the share, yet large enough to fit noise.
FEWEST = 0.03
#: How firmly a guess at the number of effects is held: the sd of the number's logarithm.
GUESS_SD = 1.0


@kernel(_nrt=False)
def unit_parameters(shape: float) -> tuple[float, float]:
    """Return β and α for which η has mean 1, at a shape."""
    concentration = math.exp(shape)
    ratio = k_ratio(GAMMA, concentration)
    return concentration / ratio, concentration * ratio


def knee_of(n_groups: int) -> float:
    """Return the shape at which ``FEWEST`` of the groups carry the signal."""
    return 2 * math.log(FEWEST / (SHARE * n_groups))


def shape_of(sparsity: Any, knee: float, arrays: Any = np) -> Any:
    """Return the shape that a sparsity stands for, with NumPy or PyTensor for ``arrays``."""
    span = math.log1p(math.exp(0.5 * (DENSEST - knee)))
    return knee + 2 * arrays.log(arrays.expm1((1 - sparsity) * span))


def fullness(shape: Any, knee: float) -> Any:
    """Return 1 less the sparsity, which keeps its digits where the sparsity is all but 1."""
    return np.log1p(np.exp(0.5 * (shape - knee))) / math.log1p(math.exp(0.5 * (DENSEST - knee)))


_fullness = inner(fullness)


@inner
def log_shape_density(shape: float, knee: float, beta_prior: tuple[float, float]) -> float:
    """Return the log prior density of the shape, up to a constant."""
    full = _fullness(shape, knee)
    if not (0.0 < full < 1.0 and shape > LEAST_SHAPE):
        return -math.inf
    density = (beta_prior[0] - 1) * math.log1p(-full) + (beta_prior[1] - 1) * math.log(full)
    return density - math.log1p(math.exp(0.5 * (knee - shape)))


def sparsity_prior(n_groups: int, share: float | None) -> tuple[float, float]:
    """Return the beta prior of the sparsity: uniform, or peaked at a guessed share of effects."""
    if share is None:
        return 1.0, 1.0
    mode = 1 - min(fullness(2 * math.log(share / SHARE), knee_of(n_groups)), 1.0)
    weight = (math.log(n_groups / FEWEST) / (2 * GUESS_SD)) ** 2
    return float(1 + weight * mode), float(1 + weight * (1 - mode))


@dataclass(frozen=True)
class AdaptivePrior:
    """The EP-GIG prior with q = 2 and γ = -1/4, whose β and α are learned.

    Make one with :func:`adaptive`. It is a prior on all the coefficients together, so it has no
    density for one of them: :meth:`at` gives the members that it chooses among.
    """

    name: ClassVar[str] = "adaptive"

    def at(self, sparsity: float, n_groups: int) -> ShrinkagePrior:
        """Return the member of variance 1 that a sparsity stands for.

        Parameters
        ----------
        sparsity : float
            From 0, where all the coefficients matter alike, towards 1, where none does.
        n_groups : int
            How many coefficients, or groups of them, the prior is for.
        """
        if not 0 <= (sparsity := check_number("sparsity", sparsity)) < 1:
            raise ValueError(f"sparsity must be at least 0 and below 1, not {sparsity}.")
        knee = knee_of(check_count("n_groups", n_groups))
        beta, alpha = unit_parameters(float(shape_of(sparsity, knee)))
        return ShrinkagePrior(q=2, gamma=GAMMA, beta=beta, alpha=alpha, name=self.name)


def adaptive() -> AdaptivePrior:
    """Return the default prior for MCMC, which learns how many effects there are and how large.

    A coefficient is normal given a variance η that is GIG with γ = -1/4. Two numbers that all the
    coefficients share set β and α:

    - The *sparsity* is uniform on (0, 1). It makes the number of effects about log-uniform, from
      less than one to all of them.
    - The *global scale* is the prior sd of a coefficient, in noise sds. The R² that it implies for
      uncorrelated columns is uniform, which leaves it the heavy tail that collinear columns need.

    Examples
    --------
    >>> dense, sparse = (adaptive().at(sparsity, 1000) for sparsity in (0.0, 0.7))
    >>> [round((abs(prior.rvs(1000, 0)) > 0.1).mean().item(), 1) for prior in (dense, sparse)]
    [0.9, 0.0]
    """
    return AdaptivePrior()


#: What the samplers take as a prior.
type Prior = ShrinkagePrior | AdaptivePrior
