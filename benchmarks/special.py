"""Time the special functions, variates and densities against SciPy and PyTensor; check accuracy.

Run as ``python -m benchmarks.special``.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import stats
from scipy.special import kve
from scipy.stats import sampling

import pymc_epgig as eg
from benchmarks.tables import medians, print_table
from benchmarks.timing import timed

#: A job's name, our call, the peer's name and call, and the share of the elements the peer gets.
type Case = tuple[str, Callable[[], Any], str, Callable[[], Any], float]

# SciPy loops in Python over these jobs, so it is timed on the first elements only.
SCIPY_ELEMENTS = 300
REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


def seconds(call: Callable[[], Any]) -> float:
    """Return the best of five timings, after a call that compiles."""
    call()
    number = math.ceil(0.02 / timed(call)[0])

    def batch() -> None:
        for _ in range(number):
            call()

    return timed(batch, math.inf)[0] / number


class SharedGIG:
    """The density of ``geninvgauss(2.3, 1.5)`` up to a constant, as UNU.RAN sets up fastest."""

    def support(self) -> tuple[float, float]:
        """Return the domain."""
        return 0.0, math.inf

    def pdf(self, x: float) -> float:
        """Return the density."""
        return x**1.3 * math.exp(-0.75 * (x + 1 / x)) if 0 < x < math.inf else 0.0

    def dpdf(self, x: float) -> float:
        """Return its slope."""
        return self.pdf(x) and self.pdf(x) * (1.3 / x - 0.75 * (1 - x**-2))


def with_gradient(function: Callable[..., Any], *values: np.ndarray) -> Callable[[], Any]:
    """Compile the sum of a function, and its gradient in the last argument."""
    inputs = [pt.dvector() for _ in values]
    total = function(*inputs).sum()
    compiled = pytensor.function(inputs, [total, pt.grad(total, inputs[-1])], trust_input=True)
    return lambda: compiled(*values)


def stock_logp(gamma: float, b: Any) -> Any:
    """Return the EP-GIG log density at q = 1, beta = 0.1 and alpha = 1, up to a constant."""
    root = pt.sqrt(0.1 + abs(b))
    return (gamma - 1) * pt.log(root) + pt.log(pt.kve(gamma - 1, root)) - root


def cases(size: int, seed: int) -> Iterator[Case]:
    rng = np.random.default_rng([size, seed])
    nu, few = rng.uniform(-10, 10, size), slice(SCIPY_ELEMENTS)
    share = min(SCIPY_ELEMENTS / size, 1)
    x, even = 10 ** rng.uniform(-4, 2, size), rng.uniform(1e-4, 100, size)
    for name, order, argument in [
        ("log K, x log-uniform", nu, x),
        ("log K, x uniform", nu, even),
        ("log K, one order (3.3)", 3.3, x),
        ("log K, one order (1.5)", 1.5, x),
        ("log K, one order (0.5)", 0.5, x),
    ]:
        ours = partial(eg.special.log_bessel_k, order, argument)
        yield name, ours, "`kve`", partial(kve, order, argument), 1
    for name, argument in ("log-uniform", x), ("uniform", even):
        ours = with_gradient(eg.log_bessel_k, nu, argument)
        peer = with_gradient(lambda nu, x: pt.log(pt.kve(nu, x)) - x, nu, argument)
        yield f"log K and d/dx in a graph, x {name}", ours, "`pt.kve`", peer, 1
    b = rng.laplace(size=size)
    for gamma in -0.5, 0.3:
        ours = with_gradient(partial(pm.logp, eg.EPGIG.dist(gamma=gamma, beta=0.1)), b)
        peer = with_gradient(partial(stock_logp, gamma), b)
        yield f"`EPGIG` logp and gradient, gamma = {gamma}", ours, "`pt.kve`", peer, 1

    peer = partial(stats.geninvgauss.rvs, nu[few], x[few], random_state=rng)
    ours = partial(eg.special.gig_rvs, nu, x, x, random_state=rng)
    yield "GIG draws, own parameters", ours, "`geninvgauss`, a Python loop", peer, share
    ours = pm.compile([], eg.GIG.dist(gamma=nu, beta=x, alpha=x), random_seed=0)
    yield "the same through PyMC", ours, "`geninvgauss`, a Python loop", peer, share
    ours = partial(eg.special.gig_rvs, 2.3, 1.5, 1.5, size=size, random_state=rng)
    law = {"dist": SharedGIG(), "center": 2.0, "random_state": rng}
    rejection = partial(sampling.TransformedDensityRejection, **law)
    inversion = sampling.NumericalInversePolynomial(**law)
    for peer_name, peer in {
        "`geninvgauss`, vectorised": partial(stats.geninvgauss(2.3, 1.5).rvs, size, rng),
        "`TransformedDensityRejection`, with its set-up": lambda: rejection().rvs(size),
        "`NumericalInversePolynomial`, set up before": partial(inversion.rvs, size),
    }.items():
        yield "GIG draws, shared parameters", ours, peer_name, peer, 1

    p, value = rng.uniform(size=size), pt.dvector()
    slow = SCIPY_ELEMENTS, 20
    # Each law comes with the number of CDFs, and of quantiles, on which SciPy is timed.
    for name, variable, law, counts in [
        ("GIG", eg.GIG.dist(gamma=2.3, beta=1.5, alpha=1.5), stats.geninvgauss(2.3, 1.5), slow),
        ("ExponentialPower", eg.ExponentialPower.dist(q=1.3, eta=0.5), stats.gennorm(1.3), None),
        ("GeneralizedT", eg.GeneralizedT.dist(q=2, nu=3.3), stats.t(3.3), None),
    ]:
        jobs = (pm.logcdf, law.logcdf, law.rvs(size, rng)), (pm.icdf, law.ppf, p)
        for (function, method, values), count in zip(jobs, counts or (size, size), strict=True):
            ours = partial(pytensor.function([value], function(variable, value)), values)
            peer, share = partial(method, values[:count]), min(count / size, 1)
            yield f"`{name}` {function.__name__}", ours, f"`{law.dist.name}`", peer, share

    for prior, law in [
        (eg.priors.generalized_hyperbolic(gamma=0.3, beta=1), stats.genhyperbolic(0.3, 1, 0)),
        (eg.priors.student_t(nu=3), stats.t(3)),
    ]:
        name, peer_name = f"`priors.{prior.name}`", f"`{law.dist.name}`"
        yield f"{name} logpdf", partial(prior.logpdf, b), peer_name, partial(law.logpdf, b), 1
        ours, peer = partial(prior.rvs, size, rng), partial(law.rvs, size, rng)
        yield f"{name} draws", ours, peer_name, peer, 1


def timings(size: int, seed: int) -> Iterator[tuple[object, ...]]:
    for name, ours, peer_name, peer, share in cases(size, seed):
        own, other = 1e9 * seconds(ours) / size, 1e9 * seconds(peer) / (size * share)
        yield name, size, own, peer_name, other, other / own


def errors() -> Iterator[tuple[object, ...]]:
    def read(name: str) -> np.ndarray:
        return np.loadtxt(REFERENCE / name, delimiter=",", skiprows=1)

    nu, x, *bessel = read("log_bessel_k.csv").T
    rows, densities = read("epgig_density.csv"), []
    for q, gamma, beta, alpha, size, b, *_ in rows:
        prior = eg.priors.epgig(q=q, gamma=gamma, beta=beta, alpha=alpha)
        group = np.full(int(size), b), np.zeros(int(size))
        densities.append([*prior.logpdf(*group), *prior.weight(*group)])
    logp, weight = np.transpose(densities)
    yield "quantity", "rows", "worst error"
    for name, found, expected, floor in [
        ("log K", eg.special.log_bessel_k(nu, x), bessel[0], 1),
        ("its derivative in x", eg.special.log_bessel_k_and_dx(nu, x)[1], bessel[1], 1),
        ("its derivative in ν", eg.special.log_bessel_k_dnu(nu, x), bessel[2], 1),
        ("EP-GIG log density", logp, rows[:, -2], 1),
        ("EM weight (relative to its value)", weight, rows[:, -1], 0),
    ]:
        yield name, len(found), np.max(abs(found - expected) / np.maximum(abs(expected), floor))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 100])
    header = "job", "elements", "ns each", "peer", "peer's ns each", "speed-up"
    for size in parser.parse_args().sizes:
        print_table([header, *medians(partial(timings, size))])
    print_table(errors())


if __name__ == "__main__":
    main()
