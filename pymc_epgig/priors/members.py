"""The named members of the EP-GIG family."""

from dataclasses import replace

from pymc_epgig._checks import check_number
from pymc_epgig.priors.prior import ShrinkagePrior


def epgig(*, q: float = 1.0, gamma: float, beta: float, alpha: float = 1.0) -> ShrinkagePrior:
    r"""Return the general EP-GIG prior: exponential power with η ~ GIG(γ, β, α).

    Parameters
    ----------
    q : float
        The order, > 0. 1 mixes Laplace densities and 2 mixes normal ones.
    gamma : float
        Sets the power-law part of the density, which falls like :math:`|b|^{q\gamma - 1}`.
    beta : float
        The width of the spike at zero, in units of :math:`|b|^q`. It may be 0 if ``gamma > 0``.
    alpha : float
        1/α is the width of the slab that cuts the tail off. It may be 0 if ``gamma < 0``.

    Examples
    --------
    >>> epgig(q=1, gamma=0.5, beta=1, alpha=1).weight(3.0).item()
    0.75
    """
    prior = ShrinkagePrior(q=q, gamma=gamma, beta=beta, alpha=alpha)
    return prior if prior.proper else jeffreys(q=q)


def exponential_power(*, q: float = 1.0, eta: float = 1.0) -> ShrinkagePrior:
    r"""Return the prior :math:`p(b) \propto \exp(-|b|^q / (2\eta))`, with η fixed.

    Parameters
    ----------
    q : float
        The order, > 0. 1 gives the lasso and 2 gives ridge regression.
    eta : float
        The scale, > 0, in units of :math:`|b|^q`.

    Examples
    --------
    >>> exponential_power(q=2, eta=0.5).penalty(3.0).item()
    9.0
    """
    return ShrinkagePrior(q=q, eta=check_number("eta", eta), name="exponential_power")


def generalized_t(*, q: float = 1.0, nu: float = 1.0, lam: float = 1.0) -> ShrinkagePrior:
    r"""Return the prior :math:`p(b) \propto (1 + \lambda |b|^q / \nu)^{-\nu/2 - 1/q}`.

    It is EP-GIG with γ = -ν/2, β = ν/λ and α = 0.

    Parameters
    ----------
    q : float
        The order, > 0. 2 gives Student's t and 1 the generalized double Pareto.
    nu : float
        Degrees of freedom, > 0. The paper calls them τ.
    lam : float
        The precision, > 0, in units of :math:`|b|^{-q}`.

    Examples
    --------
    >>> generalized_t(q=1, nu=2, lam=1).weight(2.0).item()
    1.0
    """
    nu, lam = check_number("nu", nu, positive=True), check_number("lam", lam, positive=True)
    return ShrinkagePrior(q=q, gamma=-nu / 2, beta=nu / lam, name="generalized_t")


def ep_gamma(*, q: float = 1.0, gamma: float, alpha: float = 1.0) -> ShrinkagePrior:
    """Return the exponential power prior with η ~ Gamma(γ, rate α/2), that is with β = 0.

    Parameters
    ----------
    q : float
        The order, > 0.
    gamma : float
        The shape, > 0. The density has a pole at zero if ``gamma <= 1/q``.
    alpha : float
        Twice the rate, > 0.

    Examples
    --------
    >>> ep_gamma(q=1, gamma=3, alpha=1).weight(0.0).item()
    0.5
    """
    gamma = check_number("gamma", gamma, positive=True)
    alpha = check_number("alpha", alpha, positive=True)
    return ShrinkagePrior(q=q, gamma=gamma, alpha=alpha, name="ep_gamma")


def bridge(*, q: float = 1.0, alpha: float = 1.0) -> ShrinkagePrior:
    r"""Return the bridge prior :math:`p(b) \propto \exp(-\sqrt{\alpha} |b|^{q/2})`.

    It is EP-gamma with γ = 1/2 + 1/q, so EM fits the penalty of order q/2 by solving problems
    of order q.

    Parameters
    ----------
    q : float
        The order of the mixed densities, > 0: *twice* the exponent of the penalty.
    alpha : float
        The square of the penalty's multiplier, > 0.

    Examples
    --------
    >>> round(bridge(q=1, alpha=4).penalty(9.0).item(), 12)
    6.0
    """
    gamma = 0.5 + 1 / check_number("q", q, positive=True)
    return replace(ep_gamma(q=q, gamma=gamma, alpha=alpha), name="bridge")


def jeffreys(*, q: float = 1.0) -> ShrinkagePrior:
    r"""Return the improper prior :math:`p(b) \propto 1/|b|`, from p(η) ∝ 1/η. For EM only.

    Parameters
    ----------
    q : float
        The order, > 0. With q = 1, EM is the iterated adaptive lasso.

    Examples
    --------
    >>> jeffreys().weight(4.0).item()
    0.5
    """
    return ShrinkagePrior(q=q, name="jeffreys")


def laplace(*, scale: float = 1.0) -> ShrinkagePrior:
    r"""Return the lasso's prior, :math:`p(b) \propto \exp(-|b| / \text{scale})`.

    Examples
    --------
    >>> laplace(scale=2) == exponential_power(q=1, eta=1)
    True
    """
    return ShrinkagePrior(q=1, eta=check_number("scale", scale, positive=True) / 2, name="laplace")


def normal(*, sigma: float = 1.0) -> ShrinkagePrior:
    """Return the prior of ridge regression, a normal with standard deviation ``sigma``.

    Examples
    --------
    >>> normal(sigma=3) == exponential_power(q=2, eta=9)
    True
    """
    return ShrinkagePrior(q=2, eta=check_number("sigma", sigma, positive=True) ** 2, name="normal")


def student_t(*, nu: float, lam: float = 1.0) -> ShrinkagePrior:
    """Return Student's t with ``nu`` degrees of freedom and precision ``lam``, as in PyMC.

    Examples
    --------
    >>> student_t(nu=3) == generalized_t(q=2, nu=3)
    True
    """
    return replace(generalized_t(q=2, nu=nu, lam=lam), name="student_t")


def cauchy(*, lam: float = 1.0) -> ShrinkagePrior:
    """Return the Cauchy prior of scale 1/√``lam``.

    Examples
    --------
    >>> cauchy() == student_t(nu=1)
    True
    """
    return replace(student_t(nu=1, lam=lam), name="cauchy")


def generalized_double_pareto(*, nu: float = 1.0, lam: float = 1.0) -> ShrinkagePrior:
    """Return the prior of the log penalty: :func:`generalized_t` with q = 1.

    Examples
    --------
    >>> generalized_double_pareto(nu=2) == generalized_t(q=1, nu=2)
    True
    """
    return replace(generalized_t(q=1, nu=nu, lam=lam), name="generalized_double_pareto")


def normal_gamma(*, gamma: float, alpha: float = 1.0) -> ShrinkagePrior:
    """Return a normal with a gamma variance: :func:`ep_gamma` with q = 2.

    Examples
    --------
    >>> normal_gamma(gamma=1) == bridge(q=2)
    True
    """
    return replace(ep_gamma(q=2, gamma=gamma, alpha=alpha), name="normal_gamma")


def group_lasso(*, size: int, alpha: float = 1.0) -> ShrinkagePrior:
    r"""Return the prior whose penalty on a group of ``size`` is :math:`\sqrt{\alpha} \|b\|_2`.

    It is :func:`normal_gamma` with γ = (size + 1)/2. Groups of other sizes get other penalties.

    Examples
    --------
    >>> group_lasso(size=2).penalty([3.0, 4.0], groups=["a", "a"]).round(12)
    array([5.])
    """
    gamma = (check_number("size", size, positive=True) + 1) / 2
    return replace(normal_gamma(gamma=gamma, alpha=alpha), name="group_lasso")


def generalized_hyperbolic(*, gamma: float, beta: float, alpha: float = 1.0) -> ShrinkagePrior:
    """Return a normal with a GIG variance: :func:`epgig` with q = 2.

    Examples
    --------
    >>> generalized_hyperbolic(gamma=0, beta=1) == epgig(q=2, gamma=0, beta=1)
    True
    """
    return replace(epgig(q=2, gamma=gamma, beta=beta, alpha=alpha), name="generalized_hyperbolic")


def normal_inverse_gaussian(*, beta: float, alpha: float = 1.0) -> ShrinkagePrior:
    """Return a normal with an inverse Gaussian variance: :func:`epgig` with q = 2, γ = -1/2.

    Examples
    --------
    >>> normal_inverse_gaussian(beta=1, alpha=0) == cauchy()
    True
    """
    return ShrinkagePrior(q=2, gamma=-0.5, beta=beta, alpha=alpha, name="normal_inverse_gaussian")
