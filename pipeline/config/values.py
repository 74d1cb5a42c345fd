"""Kinds of value that several sections use."""

import math
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from qsweep.models.section import Whole

MOST_SEEDS = 1024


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
