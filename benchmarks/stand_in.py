"""A stand-in for a sweep's `TrialRunner`, whose runs are looked up or computed and not trained."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from qsweep.pipeline.sweep.points import Point
from qsweep.pipeline.sweep.pruning import Pruner
from qsweep.pipeline.sweep.scales import TaskScales
from qsweep.pipeline.sweep.time_limit import TimeLimit
from qsweep.pipeline.sweep.trials import SeedResult


class StandIn:
    """Takes every point at the cost of the start. A subclass gives the `results`."""

    floor = 0.0
    has_trained = False

    def __init__(self) -> None:
        self.time_limit = TimeLimit()

    def results(
        self, point: Point, seeds: Sequence[int], pruner: Pruner | None
    ) -> list[SeedResult]:
        raise NotImplementedError

    def start(self, point: Point, seeds: Sequence[int], pruner: Pruner | None = None) -> Any:
        return SimpleNamespace(
            result=lambda: self.results(point, seeds, pruner), withdraw=lambda: None
        )

    def cost(self, point: Point) -> float:
        return 1.0

    def refusal(self, point: Point) -> str:
        return ""

    def conditions(self, point: Point) -> dict[str, Any]:
        return {}

    def findings(self, point: Point, name: str, seeds: Sequence[int]) -> list[Any]:
        return []

    def why_no_verdict(self, point: Point) -> str:
        return ""

    def scales(self, trials: Sequence[Any]) -> TaskScales:
        return TaskScales({})
