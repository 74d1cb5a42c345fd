"""The `sweep` section of the params."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, JsonValue

from qsweep.models.section import Real, Section, Whole, as_choice, key
from qsweep.pipeline.config.values import Seeds, Variants

AUC = "auc"
SMALLEST_BUDGET, LARGEST_BUDGET = 24, 1024
DEFAULT_SPACE: dict[str, Any] = {
    "agent.gamma": {"low": 0.9, "high": 0.999},
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.epsilon.schedule": {"choices": ["linear", "exponential", "cosine", "constant"]},
    "agent.epsilon.start": {"low": 0.1, "high": 1.0},
    "agent.epsilon.end": {"low": 0.005, "high": 0.1, "log": True},
    "agent.epsilon.fraction": {"low": 0.05, "high": 0.6},
    "agent.epsilon.max_hold": {"choices": [1, 8, 64]},
    "agent.n_step": {"choices": [None, 1, 3, 10]},
}
Figure = Annotated[str, AfterValidator(lambda name: as_choice(name, ("return", "length", AUC)))]


SAMPLERS = ("tpe", "random", "grid")


def _sampler(name: str) -> str:
    if (name := as_choice(name, SAMPLERS)) not in SAMPLERS and ":" not in name:
        raise ValueError("must be tpe, random, grid or a class such as optuna.samplers:QMCSampler")
    return name


Sampler = Annotated[str, AfterValidator(_sampler)]


class SweepConfig(Section):
    strategy: Literal["race", "fixed"] = key(
        "race", "only promising trials get all seeds, or every trial does"
    )
    budget: Whole | None = key(
        None,
        "a race's trainings of one seed, the re-test aside; null: trials x seeds",
        ge=SMALLEST_BUDGET,
        le=LARGEST_BUDGET,
    )
    max_minutes: Real | None = key(
        None, "then end the search and judge its winner; the next call goes on", gt=0
    )
    trials: Whole = key(32, "the starting params are one; a race tries more", ge=1, le=10_000)
    generation_size: Whole = key(8, "proposals that are trained at once", ge=1, le=1024)
    sampler: Sampler | None = key(
        None, "tpe, random, grid or an Optuna sampler's module:Class, in place of the race"
    )
    sampler_kwargs: dict[str, JsonValue] = key({}, "passed to that class")
    sampler_seed: Whole = key(0, "another gives other proposals", ge=0, lt=2**63)
    prune: bool | None = key(None, "stop hopeless trials early; null: in any sweep but a race")
    metric: Figure = key("return", "an evaluation figure such as length, or auc: the curve's area")
    direction: Literal["maximize", "minimize"] = key("maximize", "of the metric")
    seeds: Seeds = key((100, 101, 102), "to tune on")
    test_seeds: Seeds = key(tuple(range(200, 210)), "to judge the winner on")
    space: dict[str, JsonValue] = key(
        DEFAULT_SPACE, "params key: {low, high, log, step} or {choices}"
    )
    tasks: Variants = key(
        {}, "name: {preset, params keys}; one setting is tuned for all of them", max_length=200
    )

    @property
    def sign(self) -> int:
        """The metric times this is better when higher."""
        return 1 if self.direction == "maximize" else -1
