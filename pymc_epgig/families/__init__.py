"""The likelihoods. Other code asks a :class:`Family` what it can do, and never which it is."""

from pymc_epgig.families.base import Family, Parameter
from pymc_epgig.families.counts import NegativeBinomial, Poisson
from pymc_epgig.families.cox import Cox
from pymc_epgig.families.gaussian import Gaussian
from pymc_epgig.families.logistic import Logistic
from pymc_epgig.families.multinomial import Multinomial
from pymc_epgig.families.ordinal import Ordinal
from pymc_epgig.families.response import Response
from pymc_epgig.families.student_t import StudentT

__all__ = ["FAMILIES", "Family", "Parameter", "Response", "get_family"]

#: The families by the names that ``family=`` takes.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        StudentT(),
        Logistic(),
        Poisson(),
        NegativeBinomial(),
        Multinomial(),
        Ordinal(),
        Cox(),
    )
}


def get_family(family: str | Family) -> Family:
    """Return the family of a name. A family is returned as it is."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        *others, last = map(repr, FAMILIES)
        raise ValueError(f"family must be {', '.join(others)} or {last}, got {family!r}.")
    return FAMILIES[family]
