"""Columns to features. Each kind of term is one file here, and one entry in ``TERMS``."""

from pymc_epgig.data.terms.base import Features, Inputs, Request, Term
from pymc_epgig.data.terms.factors import Factor
from pymc_epgig.data.terms.interactions import Interaction
from pymc_epgig.data.terms.missing import Fill
from pymc_epgig.data.terms.numeric import Numeric
from pymc_epgig.data.terms.random_effects import Grouping
from pymc_epgig.data.terms.row_labels import RowLabels
from pymc_epgig.data.terms.splines import Curve

__all__ = ["TERMS", "Features", "Inputs", "Request", "Term", "term_keywords"]

#: The kinds of term, by the names that saved results give them. They are learned in this order,
#: which is also that of each column's features.
TERMS: dict[str, type[Term]] = {
    Numeric.kind: Numeric,
    Factor.kind: Factor,
    Grouping.kind: Grouping,
    RowLabels.kind: RowLabels,
    Fill.kind: Fill,
    Curve.kind: Curve,
    Interaction.kind: Interaction,
}


def term_keywords() -> list[str]:
    """Return the keywords by which a user asks for terms."""
    return [term.keyword for term in TERMS.values() if term.keyword]
