"""The `sweep` section of the params."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, JsonValue

from qsweep.models.section import Section, Whole, as_choice, key
from qsweep.pipeline.config.values import Seeds

DEFAULT_SPACE: dict[str, Any] = {
    "agent.gamma": {"low": 0.9, "high": 0.999},
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.epsilon.schedule": {"choices": ["linear", "exponential", "cosine", "constant"]},
    "agent.epsilon.start": {"low": 0.1, "high": 1.0},
    "agent.epsilon.end": {"low": 0.005, "high": 0.1, "log": True},
    "agent.epsilon.fraction": {"low": 0.05, "high": 0.6},
}
Figure = Annotated[str, AfterValidator(lambda name: as_choice(name, ("return", "length")))]


class SweepConfig(Section):
    trials: Whole = key(32, "in all, the starting params included", ge=1, le=10_000)
    generation_size: Whole = key(8, "trials proposed and trained together", ge=1, le=1024)
    sampler: Literal["tpe", "random", "grid"] = key("tpe", "proposes the trials")
    sampler_seed: Whole = key(0, "another gives other proposals", ge=0, lt=2**63)
    prune: bool = key(True, "stop hopeless trials in the second half of their budget")
    metric: Figure = key("return", "an evaluation figure, such as return or length")
    direction: Literal["maximize", "minimize"] = key("maximize", "of the metric")
    seeds: Seeds = key((100, 101, 102), "to tune on")
    test_seeds: Seeds = key(tuple(range(200, 210)), "to judge the winner on")
    space: dict[str, JsonValue] = key(
        DEFAULT_SPACE, "params key: {low, high, log, step} or {choices}"
    )

    @property
    def sign(self) -> int:
        """The metric times this is better when higher."""
        return 1 if self.direction == "maximize" else -1
