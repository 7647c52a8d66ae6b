"""The prior object that EM, Gibbs and NUTS share."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from pymc_epgig._checks import check_nonnegative, check_number
from pymc_epgig._runtime.jit import kernel
from pymc_epgig.priors.density import Backend, Terms, fixed_terms, mixed_terms, power_law_terms
from pymc_epgig.priors.groups import group_codes, group_sums
from pymc_epgig.priors.kernels import Parameters, em_weight
from pymc_epgig.special.broadcasting import Floats, broadcast
from pymc_epgig.special.canonical import FIXED, POSITIVE, Size, draw_array
from pymc_epgig.special.moments import tilted_normalizer_array

_NUMPY = Backend(np.log, np.log1p, gammaln, tilted_normalizer_array)


@kernel
def _weight_loop(parameters: Parameters, v: Floats) -> None:
    for i in range(v.shape[1]):
        v[2, i] = em_weight(v[0, i], v[1, i], parameters)


@dataclass(frozen=True, kw_only=True, repr=False)
class ShrinkagePrior:
    r"""An exponential power prior whose scale η is GIG, or fixed.

    .. math::

        p(b \mid \eta) \propto \eta^{-1/q} e^{-|b|^q / (2\eta)}, \qquad
        p(\eta) \propto \eta^{\gamma - 1} e^{-(\alpha\eta + \beta/\eta)/2}

    Make one with a function of :mod:`pymc_epgig.priors`. It is immutable and hashable, and two
    priors with the same parameters are equal whatever their names.

    Attributes
    ----------
    q : float
        The order.
    gamma, beta, alpha : float
        The parameters of η. All are 0 for Jeffreys' prior, and if η is fixed.
    eta : float or None
        The scale, if it is fixed.
    name : str
        The function that made the prior.

    References
    ----------
    Zhang, Wang, Liu and Jordan (2012), EP-GIG priors and applications in Bayesian sparse
    learning, JMLR 13.

    Examples
    --------
    >>> prior = ShrinkagePrior(q=1, gamma=0.5, beta=1, alpha=1)
    >>> prior.weight([0.0, 3.0])
    array([2.  , 0.75])
    >>> prior.weight([0.0, 1.0, 2.0], groups=["a", "b", "b"]).shape
    (2,)
    """

    q: float
    gamma: float = 0.0
    beta: float = 0.0
    alpha: float = 0.0
    eta: float | None = None
    name: str = field(default="epgig", compare=False)

    def __post_init__(self) -> None:
        keys = ["q", "gamma", "beta", "alpha"]
        if self.eta is not None:
            keys.append("eta")
        for key in keys:
            number = check_number(key, getattr(self, key), positive=key in ("q", "eta"))
            if key in ("beta", "alpha"):
                check_nonnegative(key, number)
            object.__setattr__(self, key, number)
        if not (self.gamma or self.beta or self.alpha):
            return
        if self.eta is not None:
            raise ValueError("Give either a fixed eta, or gamma, beta and alpha to mix over it.")
        if self.beta == 0 and self.gamma <= 0:
            raise ValueError(
                f"beta = 0 needs gamma > 0, but gamma is {self.gamma}. Make beta or gamma "
                "positive, so that the prior is proper."
            )
        if self.alpha == 0 and self.gamma >= 0:
            raise ValueError(
                f"alpha = 0 needs gamma < 0, but gamma is {self.gamma}. Make alpha positive or "
                "gamma negative, so that the prior is proper."
            )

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

    def logpdf(self, b: ArrayLike, groups: ArrayLike | None = None) -> Floats:
        """Return the log density, which for Jeffreys' prior is not normalised.

        Parameters
        ----------
        b : array_like
            Coefficients.
        groups : array_like, optional
            A label for each element of the last axis of ``b``. A group shares one η.

        Returns
        -------
        ndarray
            A value per coefficient or, given ``groups``, per group in sorted order of label.
        """
        constant, rest = self._terms(*self._powers(b, groups))
        return constant + rest

    def penalty(self, b: ArrayLike, groups: ArrayLike | None = None) -> Floats:
        """Return log p(0) - log p(b), or -log p(b) if the density has a pole at zero.

        The parameters and the shape of the result are those of :meth:`logpdf`.
        """
        t, m = self._powers(b, groups)
        constant, peak = self._terms(np.zeros(()), m)
        return np.where(peak < math.inf, peak, -constant) - self._terms(t, m)[1]

    def weight(self, b: ArrayLike, groups: ArrayLike | None = None) -> Floats:
        """Return the EM weight E[1/η | b], twice the slope of the penalty in Σ|b|^q.

        It may be +inf at zero if ``beta`` is 0. The parameters and the shape of the result are
        those of :meth:`logpdf`.
        """
        return broadcast(partial(_weight_loop, self.parameters), *self._powers(b, groups))

    def rvs(
        self, size: Size = None, random_state: Any = None, *, groups: ArrayLike | None = None
    ) -> Floats:
        """Draw coefficients.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result. By default one draw, or one for each label of ``groups``.
        random_state : int or numpy.random.Generator, optional
            The source of randomness.
        groups : array_like, optional
            A label for each element of the last axis. A group shares one η.
        """
        if not self.proper:
            raise ValueError(
                "Jeffreys' prior is improper, so it has no draws. Draw from a proper prior, such "
                "as generalized_t."
            )
        rng = np.random.default_rng(random_state)
        index: Any = ...
        scales = size
        if groups is not None:
            shape = None if size is None else np.broadcast_shapes(size)
            codes = group_codes(groups, shape)
            size = shape or codes.shape
            index, scales = (..., codes), (*size[:-1], int(codes.max()) + 1)
        mixing = self.gamma, self.beta, self.alpha
        eta = self.eta or draw_array(rng, POSITIVE, 1.0, *mixing, size=scales)[index]
        return draw_array(rng, FIXED, self.q, 1 / self.q, 0.0, 1 / eta, size=size)

    def _powers(self, b: ArrayLike, groups: ArrayLike | None) -> tuple[Floats, Any]:
        """Return Σ|b|^q and the number of coefficients, for each group."""
        if np.iscomplexobj(b):
            raise TypeError("b must be real, not complex.")
        with np.errstate(over="ignore"):
            t = np.abs(np.asarray(b, dtype=float)) ** self.q
        if groups is None:
            return t, 1.0
        codes = group_codes(groups, t.shape)
        return group_sums(t, codes), np.bincount(codes)

    def _terms(self, t: Floats, m: Any) -> Terms:
        with np.errstate(divide="ignore", over="ignore"):
            if self.eta:
                return fixed_terms(_NUMPY, t, m, self.q, self.eta)
            if self.alpha:
                return mixed_terms(_NUMPY, t, m, self.q, self.gamma, self.beta, self.alpha)
            if self.beta:
                return power_law_terms(_NUMPY, t, m, self.q, self.gamma, self.beta)
            return 0.0, -m / self.q * np.log(t)
