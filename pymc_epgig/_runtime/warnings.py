"""Warnings that point at the user's call."""

import warnings
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1])


def warn_at_call(message: str) -> None:
    """Issue a warning that points at the user's call, however deep in the package this is."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE,))
