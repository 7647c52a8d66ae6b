"""The order of levels for which none was declared."""

import re
from collections.abc import Collection

from pymc_epgig.data.input.tables import Label

#: A hyphen is a minus sign only at the start: elsewhere it joins a range, such as "18-24".
_NUMBER = re.compile(r"((?:^[-+])?\d+(?:\.\d+)?)")


def sort_levels(levels: Collection[Label]) -> list[Label]:
    """Sort labels of any types as text, in any case, with the numbers in them taken by value."""
    return sorted(levels, key=_key)


def _key(level: Label) -> tuple[list[str | float], str]:
    parts = _NUMBER.split(str(level).strip().casefold().replace("−", "-"))
    return [float(part) if k % 2 else part for k, part in enumerate(parts)], str(level)
