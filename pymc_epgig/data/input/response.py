"""A user's y, weights, offset and trials, read and checked against the rows of a table."""

import re
from typing import Any

import numpy as np

from pymc_epgig.data.input.frames import column_names
from pymc_epgig.data.input.labels import name_of, sort_names, text_of
from pymc_epgig.data.input.reading import read_columns, read_numbers, read_vector, require_aligned
from pymc_epgig.data.input.tables import Label, Table, listing, plain
from pymc_epgig.data.input.text import loose_spelling
from pymc_epgig.data.input.weights import read_weights
from pymc_epgig.families import Family, Response

#: The words in the name of a flag that may be 1 where there was no event. CNSR is CDISC's.
_NO_EVENT = re.compile(
    r"\b(is|was|r|right)?(cens(or(ed|ing|ship)?|ure[de]?|d)?|cnsr|alive|living|surviv(ed|or))\b"
    r"|\b(no|non) ?event\b|\bevent ?free\b"
)
#: scikit-survival's own data sets give their events these names.
_SKSURV_EVENTS = ("cens", "censor", "censor_d")
#: Times are tied if they differ by less than this share of themselves. It is R's tolerance.
_TIED = np.finfo(np.float64).eps ** 0.5


def read_response(
    family: Family,
    table: Table,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    *,
    declared_classes: bool = True,
) -> tuple[Response, tuple[Any, ...] | None]:
    """Return a checked response, and its classes as y holds them if the family has any.

    A ``y`` that is a response already is returned as it is, with the family's codes for labels.
    """
    classes: tuple[Any, ...] | None = tuple(range(family.n_classes)) or None
    if isinstance(y, Response):
        many = family.ordered or family.axes
        return y, tuple(range(max(family.n_classes, int(y.y.max()) + 1))) if many else classes
    if trials is not None and not family.has_trials:
        raise ValueError(
            f"A {family.name} model has no trials. Leave them out, or use family='logistic' if y "
            "counts successes."
        )
    require_aligned(X=table, y=y, sample_weight=sample_weight, offset=offset, trials=trials)
    weights = read_weights(sample_weight, table)
    timing: dict[str, np.ndarray] = {}
    if not family.censored:
        require_one_column(family, y, table)
    if family.censored:
        values, timing = read_survival(y, table)
    elif family.labelled and trials is None:
        values, classes = _code_classes(family, y, table, weights, declared_classes)
    else:
        vector = read_vector(y, "y", table)
        if not family.labelled and vector.labels and len(labels := set(vector.labels[0])) == 2:
            raise ValueError(
                f"y holds the two labels {listing(sorted(labels, key=str))}. Convert it to "
                "numbers, or use family='logistic' or EPGIGClassifier."
            )
        vector.require_numbers(0)
        values = vector.column(0)
    offset = read_offset(offset, table, classes if family.axes else None)
    response = Response.of(values, weights, offset, read_numbers(trials, "trials", table))
    response = response.timed(**timing) if timing else response
    family.check(response, table.describe_row)
    return response, classes


def require_one_column(family: Family, y: Any, table: Table) -> None:
    """Refuse a y that was probably meant for another family, and say which."""
    width = len(getattr(getattr(y, "dtype", None), "names", None) or ())
    if _is_tuple_of_columns(y, table):
        width = len(y)
    elif len(getattr(y, "shape", ())) == 2:
        width = y.shape[1]
    elif isinstance(y, list) and y and isinstance(y[0], tuple | list):
        width = len(y[0])
    if width in (2, 3):
        raise ValueError(
            f"y must be one-dimensional in a {family.name} model, but has {width} columns. For "
            "times and events, use family='cox' or EPGIGSurvival. For successes and failures, use "
            "family='logistic' or EPGIGClassifier, with the successes as y and their sum as "
            "trials=. For several outcomes, fit each in turn."
        )


def _is_tuple_of_columns(y: Any, table: Table) -> bool:
    return isinstance(y, tuple) and len(y) in (2, 3) and len(y) != table.shape[0]


def read_survival(y: Any, table: Table) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the times, and the ``events`` and any ``starts`` by name.

    y has the columns time and event, or start, stop and event. It may be a structured array, such
    as scikit-survival's.
    """
    flagged, names = False, column_names(y)
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        flagged, names = y.dtype[0].kind == "b", list(fields)
        y = np.column_stack([y[name] for name in fields])
    elif _is_tuple_of_columns(y, table):
        parts = [read_vector(part, "y", table) for part in y]
        for part in parts:
            part.require_numbers(0)
        names = [part.columns[0] if part.columns else None for part in parts]
        y = np.column_stack([part.column(0) for part in parts])
    given = read_columns(y, "y", table)
    if given.shape[1] not in (2, 3):
        raise ValueError(
            "y must have two columns, time and event, or three: start, stop and event. It has "
            f"shape {given.shape}."
        )
    for j in range(given.shape[1]):
        given.require_numbers(j)
    columns = [given.column(j) for j in range(given.shape[1])]
    # Two times beside many kinds of event are the columns the other way round.
    few, many = (len(np.unique(column)) for column in columns[:2])
    # So are the cases of matched sets beside their one time.
    swapped = few <= 2 < many or (many == 1 and np.array_equal(np.unique(columns[0]), [0, 1]))
    flag = 0 if flagged or (len(columns) == 2 and swapped) else -1
    if names and not (flagged and names[0] in _SKSURV_EVENTS):
        _require_event_flag(names[flag])
    events = columns.pop(flag)
    *starts, times = _tie_near_times(np.array(columns))
    return times, {"events": events} | ({"starts": starts[0]} if starts else {})


def _tie_near_times(times: np.ndarray) -> np.ndarray:
    """Replace each run of times that differ only by rounding error with the earliest of them.

    Examples
    --------
    >>> _tie_near_times(np.array([0.1 + 0.2, 0.3, 1.7e9, 1.7e9 + 1])).tolist()
    [0.3, 0.3, 1700000000.0, 1700000001.0]
    """
    distinct, codes = np.unique(times, return_inverse=True)
    # Whole numbers are exact, however large: seconds since 1970, say.
    whole = distinct == distinct.round()
    near = (np.diff(distinct) <= _TIED * distinct[1:]) & ~(whole[1:] & whole[:-1])
    begins = np.append(True, ~near)
    return distinct[begins][begins.cumsum() - 1][codes]


def _require_event_flag(name: Any) -> None:
    """Raise an error if the name of a survival flag suggests that it runs the other way."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))).lower()
    if _NO_EVENT.search(words) and not re.search(r"\b(not|non|un) cens", words):
        raise ValueError(
            f"The flag in y is named {name!r}, but it must be 1 where the event happened and 0 "
            f"where the row was censored. If {name!r} is 1 for censored rows, pass 1 minus it, "
            "under the name 'event'. If it is 1 for events already, just rename it to 'event'."
        )


def read_offset(offset: Any, table: Table, classes: tuple[Any, ...] | None) -> np.ndarray | None:
    """Return the offset: with ``classes``, a row of it for each.

    The columns of a data frame are matched to the classes by name.
    """
    if classes is None:
        return read_numbers(offset, "offset", table)
    if offset is None or np.isscalar(offset):
        return np.zeros((len(classes), table.shape[0]))
    # Most libraries name columns by text only, so "1" names the class 1.
    named = {text_of(name_of(column)): plain(column) for column in column_names(offset) or ()}
    wanted = [named.get(text_of(name_of(label)), plain(label)) for label in classes]
    if named and (lacking := [label for label in wanted if label not in named.values()]):
        raise ValueError(
            f"offset lacks columns for the classes {listing(lacking)}. Name a column after each."
        )
    columns = read_columns(offset, "offset", table, wanted)
    if columns.shape[1] != len(classes):
        raise ValueError(
            f"offset must have a column for each of the classes {listing(classes)}, but has shape "
            f"{columns.shape}. An offset that is the same for every class has no effect, and can "
            "be left out."
        )
    for j in columns.labels:
        columns.require_numbers(j)
    return np.array([columns.column(j) for j in range(len(classes))])


def match_classes(y: Any, table: Table, classes: tuple[Label, ...]) -> np.ndarray:
    """Return the position of each label among a fit's classes, or -1 for a class that it lacks.

    A label that cannot be meant as another class is refused: a respelt one, or one of another type.
    """
    vector = read_vector(y, "y", table, known=[0])
    labels = vector.read_labels(0)
    codes = labels.find(classes)
    spellings, kinds = set(map(loose_spelling, classes)), set(map(_kind_of, classes))
    for name in labels.seen(codes < 0):
        respelt = loose_spelling(name) in {*spellings, ""} and not (
            set(classes) <= set(vector.declared.get(0, ()))
        )
        if respelt or _kind_of(name) not in kinds:
            i = int(np.argmax(labels.codes == labels.names.index(name)))
            raise ValueError(vector.unseen(i, 0, name, classes))
    return codes


def _kind_of(name: Label) -> str:
    if isinstance(name, str):
        return "text"
    return "fraction" if name % 1 else "whole number"


def _code_classes(
    family: Family, y: Any, table: Table, weights: np.ndarray, declared: bool
) -> tuple[np.ndarray, tuple[Any, ...]]:
    vector = read_vector(y, "y", table)
    labels = vector.read_labels(0)
    given = labels.seen(weights > 0)
    classes = sort_names(given)
    if vector.labels:
        vector.require_distinct(0, classes)
    ranked = family.ordered and 0 in vector.ordered
    if vector.declared and (ranked or (declared and not family.ordered)):
        classes = [level for level in vector.declared[0] if level in given]
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes[0]!r}. A {family.name} model needs two. Check that y "
            "is the right column, and that no filter has removed the other classes."
        )
    if family.ordered and not ranked and not _have_order(list(given.values())):
        raise ValueError(
            f"y holds the labels {listing(classes)}, which have no order. Pass numbers, or "
            "pd.Categorical(y, categories=[lowest, ..., highest], ordered=True)."
        )
    fractional = not vector.declared and any(_kind_of(name) == "fraction" for name in classes)
    # Ratings in half points are ordered classes, and a few exact decimals are codes.
    may_be_classes = family.ordered or not any(
        isinstance(k, float | np.floating) for k in given.values()
    )
    if fractional and len(classes) > max(2, np.sqrt(len(weights)) if may_be_classes else 0):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(classes)} values: {listing(classes)}. "
            "Use a family for numbers, or give y a categorical dtype if these are classes."
        )
    if len(classes) > 2 and not (family.ordered or family.axes):
        raise ValueError(
            f"Only binary classification is supported by a {family.name} model, but y has "
            f"{len(classes)} values: {listing(classes)}. Use family='multinomial' or 'ordinal'."
        )
    # A label that only rows of no weight have is no class, and any code serves for it.
    codes = labels.find(classes).clip(min=0).astype(np.float64)
    return codes, tuple(given[name] for name in classes)


def _have_order(labels: list[Any]) -> bool:
    """Tell whether labels rank themselves, as numbers, dates and intervals do and words do not."""
    try:
        sorted(labels)
    except TypeError:
        return False
    return not isinstance(labels[0], str | bytes)
