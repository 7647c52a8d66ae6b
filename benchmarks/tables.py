"""The Markdown tables that every benchmark prints."""

from collections.abc import Iterable
from itertools import chain
from numbers import Integral, Real


def _cell(value: object) -> str:
    if isinstance(value, Integral) or (isinstance(value, Real) and abs(value) >= 999.5):
        return f"{value:,.0f}"
    return f"{value:.3g}" if isinstance(value, Real) else str(value)


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Print a header and then each row as it comes. Columns of numbers are right-aligned."""
    cells = (list(map(_cell, row)) for row in rows)
    header, first = next(cells), next(cells)
    rule = ["--:" if cell[:1] in "-0123456789" and " × " not in cell else "---" for cell in first]
    for row in chain([header, rule, first], cells):
        print("|", " | ".join(row), "|", flush=True)
    print()
