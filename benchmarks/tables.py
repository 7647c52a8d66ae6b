"""The Markdown tables that every benchmark prints."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from numbers import Integral, Real
from statistics import median


def _cell(value: object) -> str:
    if isinstance(value, Integral) or (isinstance(value, Real) and abs(value) >= 999.5):
        return f"{value:,.0f}"
    return f"{value:.3g}" if isinstance(value, Real) else str(value)


def medians(rows: Callable[[int], Iterable[tuple]], seeds: int = 3) -> Iterator[tuple]:
    """Yield the rows of ``rows(seed)``, with each number replaced by its median over the seeds."""
    for versions in zip(*(list(rows(seed)) for seed in range(seeds)), strict=True):
        cells = zip(*versions, strict=True)
        yield tuple(median(cell) if isinstance(cell[0], Real) else cell[0] for cell in cells)


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Print a header and then each row as it comes. Columns of numbers are right-aligned."""
    cells = (list(map(_cell, row)) for row in rows)
    header, first = next(cells), next(cells)
    rule = ["--:" if cell[:1] in "-0123456789" and " × " not in cell else "---" for cell in first]
    for row in chain([header, rule, first], cells):
        print("|", " | ".join(row), "|", flush=True)
    print()
