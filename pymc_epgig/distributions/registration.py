"""What other libraries must be told of the distributions. Each part is loaded only when needed."""

from typing import Any

import pymc as pm
from pytensor.graph.rewriting.basic import graph_rewriter

from pymc_epgig.distributions import grouped, rewrites, univariate


def register_with_pymc() -> None:
    """Add the six distributions to the namespaces ``pymc`` and ``pymc.dims``.

    pymc-extras' ``Prior`` knows no other way to find a distribution. Bambi's ``Prior`` then takes
    the bare name too. A name that PyMC already has is left alone.

    Examples
    --------
    >>> import pymc as pm
    >>> register_with_pymc()
    >>> pm.EPGIG.__module__
    'pymc_epgig.distributions.univariate'
    """
    import pymc.dims

    from pymc_epgig.distributions import dims

    plain = vars(univariate) | vars(grouped)
    for name in dims.__all__:
        vars(pm).setdefault(name, plain[name])
        vars(pymc.dims).setdefault(name, getattr(dims, name))


@graph_rewriter
def _load_jax_dispatch(fgraph: Any) -> None:
    """Teach JAX our ops when a graph is first prepared for it, since JAX is optional and slow."""
    import pymc_epgig.distributions.jax_dispatch  # noqa: F401


rewrites.register_rewrite("pymc_epgig_jax_dispatch", _load_jax_dispatch, "jax", position=100)
