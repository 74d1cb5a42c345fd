"""The `sweep` section of the params."""

from typing import Literal

from pydantic import JsonValue

from qsweep.models.section import Section, Whole, setting
from qsweep.pipeline.config.values import Seeds


class SweepSettings(Section):
    trials: Whole = setting(32, "in all, the starting params included", ge=1, le=10_000)
    generation_size: Whole = setting(8, "trials proposed and trained together", ge=1, le=1024)
    metric: str = setting("return", "an evaluation figure, such as return or length")
    direction: Literal["maximize", "minimize"] = setting("maximize", "of the metric")
    seeds: Seeds = setting((100, 101, 102), "to tune on")
    test_seeds: Seeds = setting(tuple(range(200, 210)), "to judge the winner on")
    space: dict[str, JsonValue] = setting({}, "what to search")
