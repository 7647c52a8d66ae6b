"""What a Cox model asks of its rows: strata, subjects, and ties that are not too heavy."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_epgig._runtime.warnings import warn_at_call
from pymc_epgig.data.input.tables import Table
from pymc_epgig.data.problem import Problem
from pymc_epgig.data.terms.random_effects import FEWEST_SUBJECTS
from pymc_epgig.data.terms.row_labels import RowLabels
from pymc_epgig.families import Family, Response
from pymc_epgig.families.response import is_constant_within
from pymc_epgig.families.risk_sets import log_risks
from pymc_epgig.linalg.matrices import dense

#: Strata are matched sets if on average so few of a stratum's rows have events.
_MOST_CASES = 2
#: With several event times they must be small too, or they may be the centres of a trial.
_MOST_MEMBERS = 12
#: Ties are reported if they pull small effects towards zero by more than this share, and a
#: standardised effect of 1 by more than this many standard errors.
_TOLERABLE_BIAS, _TOLERABLE_ERRORS = 0.05, 0.5


def with_survival_options(family: Family, ties: Any, **labels: Any) -> Family:
    """Return the family with any rule for ties, or refuse the options that it has no use for."""
    given = [name for name, value in ({"ties": ties} | labels).items() if value is not None]
    if given and not family.censored:
        advice = " To allow for groups of rows, use random=." * (given != ["ties"])
        raise ValueError(f"{given[0]} is for family='cox', not for a {family.name} model.{advice}")
    return family if ties is None else replace(family, ties=ties)  # type: ignore[call-arg]


def read_row_labels(
    table: Table, response: Response, strata: Any, subject: Any
) -> tuple[tuple[RowLabels, ...], tuple[str, ...], Response]:
    """Return the terms for ``strata`` and ``subject``, the strata's labels, and the response.

    A part of a matched set says little without the rest. So matched sets take the place of
    subjects, unless some subject is in several of them.
    """
    terms: dict[str, RowLabels] = {}
    codes: dict[str, np.ndarray] = {}
    labels: tuple[str, ...] = ()
    if subject is not None:
        terms["subjects"] = RowLabels.of("subject", subject, table)
        codes["subjects"] = terms["subjects"].read(table)[1]
    if strata is not None:
        terms["strata"] = RowLabels.of("strata", strata, table)
        labels, codes["strata"] = terms["strata"].read(table)
    used = list(terms.values())
    if _are_matched_sets(response, **codes):
        used.append(replace(terms["strata"], role="subject"))
        codes["subjects"] = codes["strata"]
    return tuple(dict.fromkeys(used)), labels, response.timed(**codes) if codes else response


def _are_matched_sets(response: Response, strata: Any = None, subjects: Any = None) -> bool:
    if strata is None or (subjects is not None and not is_constant_within(strata, subjects).all()):
        return False
    counted = response.weights > 0
    count, dead = len(np.unique(strata[counted])), counted & (response.events > 0)
    if count < FEWEST_SUBJECTS or dead.sum() > _MOST_CASES * count:
        return False
    members = np.arange(len(strata)) if subjects is None else subjects
    sizes = np.bincount(np.unique([strata[counted], members[counted]], axis=1)[0])
    one_time = is_constant_within(response.y[dead], strata[dead]).all()
    return bool(one_time or np.average(sizes, weights=sizes) <= _MOST_MEMBERS)


def risk_strata(response: Response) -> np.ndarray:
    """Return the strata, each cut into periods at the times that none of its rows spans.

    Rows with different codes are never at risk together. It is empty if all would have one code.
    """
    if not len(response.starts):
        return response.strata
    # Complex numbers sort by their real part first.
    starts = response.stratum_codes + 1j * response.starts
    stops = np.where(response.weights > 0, response.stratum_codes + 1j * response.y, starts)
    order, codes = np.argsort(starts), np.zeros(len(starts), dtype=np.int64)
    codes[order[1:]] = np.cumsum(starts[order[1:]] >= np.maximum.accumulate(stops[order[:-1]]))
    return codes if codes.any() else response.strata


def absorbed_features(problem: Problem, strata: np.ndarray) -> dict[int, bool]:
    """Tell of each unpenalized feature whether it is constant within each of some strata."""
    rows, absorbed = problem.weights > 0, {}
    for feature in problem.kept[~problem.penalized] if len(strata) else ():
        values = dense(problem.raw[:, [feature]])[rows, 0]
        absorbed[feature] = bool(is_constant_within(values, strata[rows]).all())
    return absorbed


def require_contrasts_in_strata(problem: Problem, table: Table) -> None:
    """Refuse an unpenalized column that the strata's baseline hazards absorb."""
    absorbed: dict[int, bool] = {}
    for feature, constant in absorbed_features(problem, problem.response.strata).items():
        column = int(problem.schema.feature_columns[feature])
        absorbed[column] = absorbed.get(column, True) and constant
    for column in filter(absorbed.get, absorbed):
        raise ValueError(
            f"{table.describe(column)} is constant within each stratum, so the data say nothing "
            "of its effect. Leave it out of X, or stratify by something else."
        )


def tie_bias(response: Response) -> float:
    """Return the share by which Efron's rule shrinks small effects, if times were rounded up.

    Where a share q of a large risk set dies, with the hazard h = -log(1 - q), the score is about
    h² (1 - q) / q² times what the information leads one to expect. A lone event is no tie.
    """
    if not response.unit_weight:
        response = response._replace(weights=np.sign(response.weights))
    survivors, dying = np.exp(log_risks(response, -response.offset))
    survivors, dying = survivors[dying > 0], dying[dying > 0]
    share = np.minimum(dying / (survivors + dying), 1 - 1e-12)
    kept = np.log1p(-share) ** 2 * (1 - share) / share**2
    return float((dying - 1) @ (1 - kept) / dying.sum())


def warn_of_heavy_ties(response: Response) -> None:
    """Warn if so many of those at risk die together that no partial likelihood is near right."""
    bias, n_events = tie_bias(response), response.weights @ response.events
    if bias > max(_TOLERABLE_BIAS, _TOLERABLE_ERRORS / np.sqrt(n_events)):
        warn_at_call(
            "So many of the rows at risk have their events at the same time that even Efron's rule "
            f"pulls log hazard ratios towards 0, by about {bias:.0%} or more, and Breslow's does "
            "so further. Use finer times if you have them. Otherwise fit the model for grouped "
            "times, which has a row for each subject and period, and a complementary log-log link. "
            "See 'Heavy ties' in docs/methods/survival.md."
        )
