"""Support for libraries that look a distribution up by its name in PyMC."""

from importlib import import_module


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
    for host, ours in ("pymc", "distributions"), ("pymc.dims", "distributions.dims"):
        namespace, module = vars(import_module(host)), import_module(f"pymc_epgig.{ours}")
        for name in import_module("pymc_epgig.distributions.dims").__all__:
            namespace.setdefault(name, getattr(module, name))
