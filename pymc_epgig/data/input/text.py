"""What a label's text looks like: a number, a date, or another spelling of a word."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_NUMBER = re.compile(
    r"[<>≤≥]?=?\s?[-+−–(]?[$€£]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[-%$€£)]?"
)
_RANGE = re.compile(r"[$€£]?\d[\d.,]*\s?([-–—]|to)\s?[$€£]?\d[\d.,]*\D*")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th)?", r"(1[89]|2[01])\d\d"
# A year must be there: date parsers would also take the band "10-20" and the name "May".
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    ( {_YEAR} [-/.年]\ ? (0?[1-9]|1[0-2]|{_MONTH}) ([-/.月]\ ? {_DAY} 日? | 月)
    | {_YEAR} [-/] (0[1-9]|1[0-2]) | (0?[1-9]|1[0-2]) / {_YEAR}
    | {_DAY} [-/.]\ ? {_DAY} [-/.]\ ? ({_YEAR}|\d\d)
    | ({_DAY} [-/.\ ]*)? {_MONTH} [-/,\ ]* ({_DAY} [-/,\ ]+)? ({_YEAR}|\d\d)
    ) ([t,\ ]+ \d\d?:\d\d.*)?""",
    re.VERBOSE,
)
_MIDNIGHT = re.compile(r"[t ]00:00:00(\.0*)?(?!\S)")
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_DECIMAL = re.compile(r"[-+]?\d+\.\d*")


def spelling(label: Any) -> str:
    """Return a label without what varies by accident between keyboards, programs and typists."""
    text = str(label)
    if not (text.isascii() and text.isprintable()):
        # Format and control characters, such as the zero-width space and NUL, are invisible.
        text = "".join(
            c for c in text if c.isspace() or unicodedata.category(c) not in ("Cf", "Cc")
        )
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    text = " ".join(text.lower().split())
    return text.removesuffix(".").removesuffix("。").rstrip()


def loose_spelling(label: Any) -> str:
    """Return a label's spelling, less what it loses when a program takes it for a number or date.

    Examples
    --------
    >>> [loose_spelling(label) for label in ("007", 7.0, "S01", "1.10", "2024-01-31 00:00:00")]
    ['7', '7', 's1', '1.1', '2024-1-31']
    """
    text = _LEADING_ZEROS.sub("", _MIDNIGHT.sub("", spelling(label)))
    if _DECIMAL.fullmatch(text):
        text = text.rstrip("0").removesuffix(".")
    return {"false": "0", "true": "1"}.get(text, text.removeprefix("+"))


def reads_as_float(value: Any) -> bool:
    """Tell whether Python can convert a label to a number."""
    try:
        float(value)
    except ValueError:
        return False
    return True


def reads_as_date(label: Any) -> bool:
    """Tell whether a label is a date, in any common form."""
    return bool(_DATE.fullmatch(spelling(label)))


def are_amounts(levels: Sequence[Any]) -> bool:
    """Tell whether the distinct labels of a column are mostly numbers, and not bands of them.

    Examples
    --------
    >>> are_amounts(["<0.1", "0.5", "ND"]), are_amounts(["<25", "25-29", ">29"])
    (True, False)
    """
    texts = {str(level).strip() for level in levels}
    numbers, bands = (set(filter(form.fullmatch, texts)) for form in (_NUMBER, _RANGE))
    # Among measurements, "<25" is a limit of detection. Otherwise it is the outermost band.
    limits = {text for text in numbers if text[0] in "<>≤≥"}
    if bands or limits == numbers:
        numbers, bands = numbers - limits, bands | limits
    with_units = len(texts) > max(10, 2 * len(bands)) and all(map(_NUMBER.match, texts))
    return with_units or 2 * len(numbers) >= len(texts)
