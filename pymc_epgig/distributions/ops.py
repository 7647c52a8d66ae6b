"""The special functions as PyTensor ops, each with its derivatives."""

import math
from collections.abc import Sequence
from typing import Any

from pytensor.scalar import eq, switch
from pytensor.tensor import TensorLike, TensorVariable

from pymc_epgig._runtime.jit import kernel
from pymc_epgig.distributions.kernel_op import Call, Jacobian, KernelOp
from pymc_epgig.special import arrays, bessel, cdf, moments

# Second derivatives in the order are central differences of the exact first ones.
_STEP = 1e-5


class LogBesselK(KernelOp):
    """(ν, x) to log K and its derivative in x."""

    nin, nout = 2, 2
    kernel = staticmethod(bessel.log_k_and_dx)
    on_arrays = staticmethod(arrays.log_bessel_k_and_dx)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Take the curvature in x from Bessel's equation."""
        (nu, x), dx = inputs, outputs[1]
        return [
            [call(LogBesselKDnu(), nu, x), dx],
            [_mixed_derivative(call, nu, x), 1 + (nu / x - dx) * (nu / x + dx) - dx / x],
        ]


class LogBesselKDnu(KernelOp):
    """(ν, x) to the derivative of log K in ν."""

    nin = 2
    kernel = staticmethod(bessel.log_k_dnu)
    on_arrays = staticmethod(arrays.log_bessel_k_dnu)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return the second derivatives of log K."""
        nu, x = inputs
        return [[_central_difference(call, self, nu, x), _mixed_derivative(call, nu, x)]]


def _mixed_derivative(call: Call, nu: Any, x: Any) -> Any:
    """Differentiate ∂ log K / ∂x = -K_(ν-1)/K_ν - ν/x in ν."""
    ratio = -call(LogBesselK(), nu, x)[1] - nu / x
    return ratio * (call(LogBesselKDnu(), nu, x) - call(LogBesselKDnu(), nu - 1, x)) - 1 / x


def _central_difference(call: Call, op: KernelOp, order: Any, *others: Any) -> Any:
    return (call(op, order + _STEP, *others) - call(op, order - _STEP, *others)) / (2 * _STEP)


class TiltedNormalizer(KernelOp):
    """(γ, β, α, t) to log Z(γ, β + t, α) + √(αβ), E[1/η] and E[η].

    The derivatives treat √(αβ) as a constant. It cancels from every density, and its own
    derivatives are infinite at the limits.
    """

    nin, nout = 4, 3
    kernel = staticmethod(moments.tilted_normalizer)
    on_arrays = staticmethod(moments.tilted_normalizer_array)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return moments of log η, 1/η and η, and then their covariances."""
        (gamma, beta, alpha, t), (_, inverse, mean) = inputs, outputs
        log = call(LogMean(), gamma, beta + t, alpha)
        log_inverse, log_mean = _log_covariances(call, gamma, beta + t, alpha)
        inverse_variance = inverse * (call(self, gamma - 1, beta, alpha, t)[1] - inverse)
        variance = mean * (call(self, gamma + 1, beta, alpha, t)[2] - mean)
        covariance = 1 - inverse * mean
        rows = [
            (log, inverse, mean),
            (log_inverse, inverse_variance, covariance),
            (log_mean, covariance, variance),
        ]
        return [[a, -0.5 * b, -0.5 * c, -0.5 * b] for a, b, c in rows]


class LogMean(KernelOp):
    """(γ, β, α) to E[log η]."""

    nin = 3
    kernel = staticmethod(moments.log_mean)
    on_arrays = staticmethod(moments.log_mean_array)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return the covariances of log η."""
        log_inverse, log_mean = _log_covariances(call, *inputs)
        return [[_central_difference(call, self, *inputs), -0.5 * log_inverse, -0.5 * log_mean]]


def _log_covariances(call: Call, gamma: Any, beta: Any, alpha: Any) -> tuple[Any, Any]:
    """Return the covariances of log η with 1/η and with η."""
    _, inverse, mean = call(TiltedNormalizer(), gamma, 0.0, alpha, beta)
    below, at, above = (call(LogMean(), gamma + shift, beta, alpha) for shift in (-1, 0, 1))
    return inverse * (below - at), mean * (above - at)


def gig_exponent(eta: Any, beta: Any, alpha: Any) -> Any:
    """Return √(αβ) - (αη + β/η)/2, as a square, which does not cancel when αβ is large."""
    return -0.5 * (alpha**0.5 * eta**0.5 - beta**0.5 / eta**0.5) ** 2


class GIGExponent(KernelOp):
    """:func:`gig_exponent`, with √(αβ) held constant as it is in :class:`TiltedNormalizer`."""

    nin = 3
    kernel = staticmethod(kernel(gig_exponent))
    on_arrays = staticmethod(gig_exponent)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return the derivatives of -(αη + β/η)/2."""
        eta, beta, alpha = inputs
        return [[0.5 * (beta / eta / eta - alpha), -0.5 / eta, -0.5 * eta]]


class LogCDFSlope(KernelOp):
    """(argument, x, side, *form) to a derivative of :class:`LogCDF`."""

    nin = 8
    kernel = staticmethod(cdf.log_cdf_slope)
    on_arrays = staticmethod(cdf.log_cdf_slope_array)


def _cdf_slopes(call: Call, *inputs: Any) -> list[Any]:
    arguments = cdf.X, cdf.Q, cdf.GAMMA, cdf.BETA, cdf.ALPHA
    return [call(LogCDFSlope(), argument, *inputs) for argument in arguments]


class LogCDF(KernelOp):
    """(x, side, *form) to the log probability on that side of x."""

    nin = 7
    kernel = staticmethod(cdf.log_cdf)
    on_arrays = staticmethod(cdf.log_cdf_array)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Return the slopes in x and in the parameters."""
        dx, *slopes = _cdf_slopes(call, *inputs)
        return [[dx, None, None, *slopes]]

    def pullback(self, inputs: Any, outputs: Any, output_gradients: Any) -> list[Any]:
        """Move the rows that the result does not depend on to infinity, where they cost nothing."""
        x = switch(eq(output_gradients[0], 0), math.inf, inputs[0])
        return super().pullback([x, *inputs[1:]], outputs, output_gradients)


class Quantile(KernelOp):
    """(p, *form) to the quantile."""

    nin = 6
    kernel = staticmethod(cdf.quantile)
    on_arrays = staticmethod(cdf.quantile_array)

    def jacobian(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> Jacobian:
        """Differentiate log F(x) = log p implicitly."""
        p, *form = inputs
        dx, *slopes = _cdf_slopes(call, outputs[0], 1.0, *form)
        return [[1 / (p * dx), None, *(-slope / dx for slope in slopes)]]


def log_bessel_k(nu: TensorLike, x: TensorLike) -> TensorVariable:
    r"""Return :math:`\log K_\nu(x)`, for the modified Bessel function of the second kind.

    Unlike ``pt.log(pt.kv(nu, x))``, it is finite for every order and positive argument, has
    derivatives in both, and runs under JAX.

    Parameters
    ----------
    nu : tensor_like of float
        The order.
    x : tensor_like of float
        The argument. The result is +inf at 0, and NaN below.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> nu = pt.dscalar("nu")
    >>> pt.grad(log_bessel_k(nu, 2), nu).eval({nu: 1}).round(12).item()
    0.407153879382
    """
    return LogBesselK().on_tensors(nu, x)[0]


def log_gig_normalizer(gamma: TensorLike, beta: TensorLike, alpha: TensorLike) -> TensorVariable:
    r"""Return :math:`\log \int_0^\infty \eta^{\gamma-1} e^{-(\alpha\eta + \beta/\eta)/2} d\eta`.

    It has derivatives in all three parameters.

    Parameters
    ----------
    gamma, beta, alpha : tensor_like of float
        ``beta`` and ``alpha`` may be 0. The result is +inf where the integral diverges.

    Examples
    --------
    >>> log_gig_normalizer(3, 0, 2).eval().round(6).item()  # log Γ(3)
    0.693147
    """
    return TiltedNormalizer().on_tensors(gamma, 0.0, alpha, beta)[0]
