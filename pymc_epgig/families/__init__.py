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
#: What other packages call a family, and how to ask for it here.
_ELSEWHERE = {
    "binomial": "family='logistic', with trials= if y counts the successes in several trials",
    "bernoulli": "family='logistic'",
    "normal": "family='gaussian'",
    "student": "family='student_t'",
    "negbinomial": "family='negative_binomial'",
    "categorical": "family='multinomial'",
    "cumulative": "family='ordinal'",
}


def get_family(family: str | Family) -> Family:
    """Return the family of a name. A family is returned as it is."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        *others, last = map(repr, FAMILIES)
        remedy = _ELSEWHERE.get(str(family).lower())
        advice = f" Use {remedy}." if remedy else ""
        raise ValueError(f"family must be {', '.join(others)} or {last}, got {family!r}.{advice}")
    return FAMILIES[family]
