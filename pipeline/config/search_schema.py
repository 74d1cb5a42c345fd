"""The `sweep` and `benchmark` sections of the params, with their seeds and variants."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from qsweep.models.section import Float, Int, Section, as_choice, key

MAX_SEEDS = 1024
MAX_NAME = 100


def plain_numbers(value: Any) -> Any:
    """Convert `"0.5"` to 0.5 and `1e3` to 1000, in lists too. All else stays as it is."""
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
    tuple[Annotated[Int, Field(ge=0, lt=2**63)], ...],
    Field(min_length=1, max_length=MAX_SEEDS),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
]


def _clear_names(variants: dict[str, Any]) -> dict[str, Any]:
    """Refuse a name that would not come back unchanged from a table of scores."""
    for name in variants:
        if not (name and name.isprintable() and name == " ".join(name.split())):
            raise ValueError(f"{name!r} must be visible text on one line, with single spaces")
        if len(name) > MAX_NAME:
            raise ValueError(f"{name[:40]!r} is longer than {MAX_NAME} characters")
    for name, count in Counter(name.casefold() for name in variants).items():
        if count > 1:
            raise ValueError(f"two names differ from {name!r} only in case")
    return variants


Keys = Annotated[dict[str, JsonValue], BeforeValidator(lambda keys: {} if keys is None else keys)]
Variants = Annotated[dict[str, Keys], AfterValidator(_clear_names)]
"""Names, each with the params keys that it changes."""


AUC = "auc"
MIN_BUDGET = 24
MAX_BUDGET = 1024
DEFAULT_MAX_COST = 60
DEFAULT_TRIALS = 32
FITTED = "auto"
"""The entry of a key whose range is fitted to the starting params and the task."""
DEFAULT_SPACE: dict[str, Any] = {
    "agent.gamma": {"low": 0.5, "high": 0.999},
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.epsilon.schedule": {"choices": ["linear", "exponential", "cosine", "constant"]},
    "agent.epsilon.start": {"low": 0.1, "high": 1.0},
    "agent.epsilon.end": {"low": 0.005, "high": 0.1, "log": True},
    "agent.epsilon.fraction": {"low": 0.05, "high": 0.6},
    "agent.epsilon.max_hold": {"choices": [1, 8, 64]},
    "agent.n_step": {"choices": [None, 1, 3, 10]},
    "train.total_steps": FITTED,
    "model.hidden": FITTED,
    "agent.updates_per_step": FITTED,
    "model.history": FITTED,
    "agent.novelty": FITTED,
    "env.action_bins": FITTED,
}
Metric = Annotated[str, AfterValidator(lambda name: as_choice(name, ("return", "length", AUC)))]


SAMPLERS = ("tpe", "random", "grid")


def _sampler(name: str) -> str:
    name = as_choice(name, SAMPLERS)
    if name not in SAMPLERS and ":" not in name:
        raise ValueError("must be tpe, random, grid or a class such as optuna.samplers:QMCSampler")
    return name


Sampler = Annotated[str, AfterValidator(_sampler)]


class Limits(Section):
    """The bounds that one of `sweep.constraints` sets on a metric."""

    min: Float | None = key(None, "the lowest value that is allowed")
    max: Float | None = key(None, "the highest value that is allowed")

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs min or max, as in {max: 0.05}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"needs min ({self.min:g}) below max ({self.max:g})")
        return self


def _listed(value: Any) -> Any:
    """A single entry as a list of one, and null as an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _as_text(name: Any) -> Any:
    """A sweep's id as text, although YAML reads one without letters as a number."""
    return f"{name:04}" if type(name) is int else name


Guesses = Annotated[tuple[dict[str, JsonValue], ...], BeforeValidator(_listed)]
Sweeps = Annotated[tuple[Annotated[str, BeforeValidator(_as_text)], ...], BeforeValidator(_listed)]


class SweepConfig(Section):
    """The `sweep` section: what to search, how, and on which seeds."""

    strategy: Literal["race", "fixed"] = key(
        "race", "only promising trials get all seeds, or every trial does"
    )
    max_cost: Float | None = key(
        None,
        "a race's compute, in runs of the starting params; null: 60, if no other limit is set",
        ge=1,
    )
    budget: Int | None = key(
        None,
        "most trainings of one seed in a race; null: trials x seeds, if trials is set",
        ge=MIN_BUDGET,
        le=MAX_BUDGET,
    )
    max_minutes: Float | None = key(
        None, "for the whole command, with the winner's test; the next call goes on", gt=0
    )
    trials: Int | None = key(
        None, "the starting params are one; null: 32 in a fixed sweep", ge=1, le=10_000
    )
    generation_size: Int = key(8, "proposals that are trained at once", ge=1, le=1024)
    sampler: Sampler | None = key(
        None, "tpe, random, grid or an Optuna sampler's module:Class, in place of the race"
    )
    sampler_kwargs: dict[str, JsonValue] = key({}, "passed to that class")
    sampler_seed: Int = key(0, "another gives other proposals", ge=0, lt=2**63)
    prune: bool | None = key(None, "stop hopeless trials early; null: in any sweep but a race")
    metric: Metric = key("return", "an evaluation metric such as length, or auc: the curve's area")
    condition: str | None = key(None, "tune on the score under this one of evaluate.conditions")
    test_condition: str | None = key(
        None, "test the winner under this one; null: under the one that it was tuned on"
    )
    direction: Literal["maximize", "minimize"] = key("maximize", "of the metric")
    constraints: dict[str, Limits] = key({}, "metric: {min, max}; the winner must meet them")
    guesses: Guesses = key((), "each {params keys}; they are tried first", max_length=100)
    learn_from: Sweeps = key(
        (), "earlier sweeps, by id or folder, whose runs count as evidence", max_length=20
    )
    seeds: Seeds = key((100, 101, 102), "to tune on")
    test_seeds: Seeds = key(tuple(range(200, 210)), "to judge the winner on")
    space: dict[str, JsonValue] = key(
        DEFAULT_SPACE, "params key: {low, high, log, step}, {choices} or auto"
    )
    tasks: Variants = key(
        {}, "name: {preset, params keys}; one setting is tuned for all of them", max_length=200
    )

    @property
    def fixed_trials(self) -> int:
        """The number of trials in a fixed sweep."""
        return self.trials or DEFAULT_TRIALS

    @property
    def cost_limit(self) -> float:
        """The most that a race may cost, in runs of the starting params."""
        return self.max_cost or (math.inf if self.budget or self.trials else DEFAULT_MAX_COST)

    @property
    def scored_as(self) -> str:
        """What a trial's value is, such as `normalised return on validation`."""
        metric = f"normalised {self.metric}" if self.tasks else self.metric
        return f"{metric} on {self.condition}" if self.condition else metric

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes a higher value of the metric a better one."""
        return 1 if self.direction == "maximize" else -1


class BenchmarkConfig(Section):
    """The `benchmark` section: the agents to compare, and the tasks to compare them on."""

    agents: Variants = key(
        {}, "name: {params keys}; the first is the baseline for the others", max_length=40
    )
    tasks: Variants = key({}, "name: {preset, params keys, reference}", max_length=200)
    seeds: Seeds = key(tuple(range(10)), "every agent trains on each task with each")
    tune: bool = key(False, "first give every agent the same sweep on each task")
