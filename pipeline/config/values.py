"""Kinds of value that several sections use."""

import math
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from qsweep.models.section import Whole

MOST_SEEDS = 1024
LONGEST_NAME = 100


def plain_numbers(value: Any) -> Any:
    """With `"0.5"` as 0.5 and `1e3` as 1000, in lists too. All else stays as it is."""
    if isinstance(value, list):
        return [plain_numbers(item) for item in value]
    try:
        number = float(value) if isinstance(value, str | float) else math.nan
    except ValueError:
        return value
    if not math.isfinite(number):
        return value
    return int(number) if number.is_integer() else number


def _as_list(value: Any) -> Any:
    return [value] if isinstance(plain_numbers(value), int) else value


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise ValueError(f"lists seed {seed} more than once, and it would give the same result")
    return seeds


Seeds = Annotated[
    tuple[Annotated[Whole, Field(ge=0, lt=2**63)], ...],
    Field(min_length=1, max_length=MOST_SEEDS),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
]


def _clear_names(variants: dict[str, Any]) -> dict[str, Any]:
    """A name must come back unchanged from a table of scores."""
    for name in variants:
        if not (name and name.isprintable() and name == " ".join(name.split())):
            raise ValueError(f"{name!r} must be visible text on one line, with single spaces")
        if len(name) > LONGEST_NAME:
            raise ValueError(f"{name[:40]!r} is longer than {LONGEST_NAME} characters")
    for name, count in Counter(name.casefold() for name in variants).items():
        if count > 1:
            raise ValueError(f"two names differ from {name!r} only in case")
    return variants


Keys = Annotated[dict[str, JsonValue], BeforeValidator(lambda keys: {} if keys is None else keys)]
Variants = Annotated[dict[str, Keys], AfterValidator(_clear_names)]
"""Names, each with the params keys that it changes."""
