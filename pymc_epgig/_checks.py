"""Checks of single numbers and seeds, whose errors name the argument."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return a finite number as a float."""
    number = np.asarray(value)[()]
    if not isinstance(number, Real):
        raise TypeError(f"{name} must be a single number, not {value!r}.")
    if not math.isfinite(number) or (positive and number <= 0):
        raise ValueError(f"{name} must be {'positive and ' * positive}finite, not {number}.")
    return float(number)


def check_nonnegative(name: str, value: object) -> float:
    """Return a finite number that may be zero as a float."""
    if (number := check_number(name, value)) < 0:
        raise ValueError(f"{name} must not be negative, but is {number}.")
    return number


def check_count(name: str, value: Any, *, least: int = 1) -> int:
    """Return an integer of at least a given size."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def make_rng(seed: Any, name: str = "random_state") -> np.random.Generator:
    """Turn any kind of seed into a generator. A ``Generator`` or ``RandomState`` is advanced."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**32, size=4, dtype=np.uint32)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be None, an integer of at least 0, a SeedSequence, a Generator or a "
            f"RandomState, not {seed!r}."
        ) from None
