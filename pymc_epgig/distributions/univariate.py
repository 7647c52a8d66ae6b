"""The univariate PyMC distributions."""

from typing import Any

from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.distribution import Continuous
from pytensor.tensor import TensorLike, TensorVariable

from pymc_epgig.distributions.kernel_op import as_float
from pymc_epgig.distributions.random_variables import (
    EPGIGRV,
    GIGRV,
    EPGammaRV,
    ExponentialPowerRV,
    GeneralizedTRV,
)


class ExponentialPower(Continuous):
    r"""The exponential power, or generalized normal, distribution.

    .. math::

        f(x) = \frac{\exp(-|x - \mu|^q / (2\eta))}{2\,\Gamma(1 + 1/q)\,(2\eta)^{1/q}}

    ========  ==========================================================
    Support   :math:`x \in \mathbb{R}`
    Mean      :math:`\mu`
    Variance  :math:`(2\eta)^{2/q}\,\Gamma(3/q) / \Gamma(1/q)`
    ========  ==========================================================

    It is SciPy's ``gennorm(q, loc=mu, scale=(2 * eta) ** (1 / q))``.

    Parameters
    ----------
    q : tensor_like of float, default 1
        The order, > 0. 1 gives a Laplace of scale 2η, and 2 a normal of variance η.
    eta : tensor_like of float, default 1
        The scale, > 0, in units of :math:`|x|^q`.
    mu : tensor_like of float, default 0
        The location.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     x = ExponentialPower("x", q=pm.Uniform("q", 1, 2), eta=0.5, shape=3)
    """

    rv_op = ExponentialPowerRV()
    logp, logcdf, logccdf, icdf, support_point = rv_op.methods()

    @classmethod
    def dist(
        cls, *, q: TensorLike = 1.0, eta: TensorLike = 1.0, mu: TensorLike = 0.0, **kwargs: Any
    ) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([*map(as_float, (q, eta, mu))], **kwargs)


class GIG(PositiveContinuous):
    r"""The generalized inverse Gaussian distribution.

    .. math::

        f(x) = \frac{x^{\gamma - 1} e^{-(\alpha x + \beta/x)/2}}{Z(\gamma, \beta, \alpha)}, \qquad
        Z(\gamma, \beta, \alpha) = 2 (\beta/\alpha)^{\gamma/2} K_\gamma(\sqrt{\alpha\beta})

    ========  ==========================================================================
    Support   :math:`x > 0`
    Moments   :math:`E[x^k] = Z(\gamma + k, \beta, \alpha) / Z(\gamma, \beta, \alpha)`
    ========  ==========================================================================

    It is SciPy's ``geninvgauss(gamma, sqrt(alpha * beta), scale=sqrt(beta / alpha))``.

    Parameters
    ----------
    gamma : tensor_like of float
        The shape, any real number.
    beta : tensor_like of float
        The weight on 1/x, > 0. It may be 0 if ``gamma > 0``, which gives a gamma distribution.
    alpha : tensor_like of float, default 1
        The weight on x, > 0. It may be 0 if ``gamma < 0``, which gives an inverse gamma.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     x = GIG("x", gamma=pm.Normal("gamma"), beta=2, alpha=1)
    """

    rv_op = GIGRV()
    logp, logcdf, logccdf, icdf, support_point = rv_op.methods()

    @classmethod
    def dist(
        cls, *, gamma: TensorLike, beta: TensorLike, alpha: TensorLike = 1.0, **kwargs: Any
    ) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([*map(as_float, (gamma, beta, alpha))], **kwargs)


class EPGIG(Continuous):
    r"""The :class:`ExponentialPower` distribution with a :class:`GIG` scale η.

    .. math::

        f(x) = \frac{Z(\gamma - 1/q,\ \beta + |x - \mu|^q,\ \alpha)}
                    {2^{1 + 1/q}\,\Gamma(1 + 1/q)\,Z(\gamma, \beta, \alpha)}

    ========  =================================================================
    Support   :math:`x \in \mathbb{R}`
    Median    :math:`\mu`
    Variance  :math:`E[(2\eta)^{2/q}]\,\Gamma(3/q) / \Gamma(1/q)`
    ========  =================================================================

    Z is the normaliser of :class:`GIG`. With q = 2 this is the symmetric generalized hyperbolic.

    Parameters
    ----------
    q : tensor_like of float, default 1
        The order, > 0.
    gamma : tensor_like of float
        Sets the power-law part of the density, which falls like :math:`|x|^{q\gamma - 1}`.
    beta : tensor_like of float
        The width of the spike, in units of :math:`|x|^q`. It may be 0 if ``gamma > 0``.
    alpha : tensor_like of float, default 1
        1/α is the width of the slab that cuts the tail off. It may be 0 if ``gamma < 0``.
    mu : tensor_like of float, default 0
        The location.

    References
    ----------
    Zhang, Wang, Liu and Jordan (2012), EP-GIG priors and applications in Bayesian sparse
    learning, JMLR 13.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     b = EPGIG("b", q=1, gamma=0.5, beta=0.1, alpha=1, shape=10)
    """

    rv_op = EPGIGRV()
    logp, logcdf, logccdf, icdf, support_point = rv_op.methods()

    @classmethod
    def dist(
        cls,
        *,
        q: TensorLike = 1.0,
        gamma: TensorLike,
        beta: TensorLike,
        alpha: TensorLike = 1.0,
        mu: TensorLike = 0.0,
        **kwargs: Any,
    ) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([*map(as_float, (q, gamma, beta, alpha, mu))], **kwargs)


class GeneralizedT(Continuous):
    r"""The generalized t distribution: :class:`EPGIG` with γ = -ν/2, β = ν/λ and α = 0.

    .. math::

        f(x) = \frac{q\,(\lambda/\nu)^{1/q}}{2 B(1/q, \nu/2)}
               \left(1 + \frac{\lambda}{\nu} |x - \mu|^q\right)^{-\nu/2 - 1/q}

    ========  ==================================================================
    Support   :math:`x \in \mathbb{R}`
    Median    :math:`\mu`
    Moments   finite below the order :math:`q\nu/2`
    ========  ==================================================================

    Parameters
    ----------
    q : tensor_like of float, default 1
        The order, > 0. 2 gives ``pm.StudentT(nu, lam=lam)``, and 1 the generalized double Pareto.
    nu : tensor_like of float, default 1
        Degrees of freedom, > 0. The paper calls them τ.
    lam : tensor_like of float, default 1
        The precision, > 0, in units of :math:`|x|^{-q}`.
    mu : tensor_like of float, default 0
        The location.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     y = GeneralizedT("y", q=1.5, nu=4, mu=pm.Normal("mu"), observed=[0.1, -0.4, 9.0])
    """

    rv_op = GeneralizedTRV()
    logp, logcdf, logccdf, icdf, support_point = rv_op.methods()

    @classmethod
    def dist(
        cls,
        *,
        q: TensorLike = 1.0,
        nu: TensorLike = 1.0,
        lam: TensorLike = 1.0,
        mu: TensorLike = 0.0,
        **kwargs: Any,
    ) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([*map(as_float, (q, nu, lam, mu))], **kwargs)


class EPGamma(Continuous):
    r"""The exponential power distribution with a gamma scale: :class:`EPGIG` with β = 0.

    .. math::

        f(x) = \frac{(\alpha/2)^\gamma\,Z(\gamma - 1/q,\ |x - \mu|^q,\ \alpha)}
                    {2^{1 + 1/q}\,\Gamma(1 + 1/q)\,\Gamma(\gamma)}

    ========  =====================================================================================
    Support   :math:`x \in \mathbb{R}`
    Mean      :math:`\mu`
    Variance  :math:`(4/\alpha)^{2/q} \Gamma(\gamma+2/q) \Gamma(3/q) / (\Gamma(\gamma)\Gamma(1/q))`
    ========  =====================================================================================

    Parameters
    ----------
    q : tensor_like of float, default 1
        The order, > 0. 2 gives the normal-gamma, or symmetric variance-gamma, distribution.
    gamma : tensor_like of float
        The shape of the scale, > 0. If ``gamma <= 1/q`` the density has a pole at ``mu``, and
        samplers start beside it.
    alpha : tensor_like of float, default 1
        Twice the rate of the scale, > 0.
    mu : tensor_like of float, default 0
        The location.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     b = EPGamma("b", q=2, gamma=1.5, alpha=pm.Exponential("alpha", 1), shape=10)
    """

    rv_op = EPGammaRV()
    logp, logcdf, logccdf, icdf, support_point = rv_op.methods()

    @classmethod
    def dist(
        cls,
        *,
        q: TensorLike = 1.0,
        gamma: TensorLike,
        alpha: TensorLike = 1.0,
        mu: TensorLike = 0.0,
        **kwargs: Any,
    ) -> TensorVariable:
        """Create the variable outside a model."""
        return super().dist([*map(as_float, (q, gamma, alpha, mu))], **kwargs)
