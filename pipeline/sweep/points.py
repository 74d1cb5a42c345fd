"""Points of the search space: the keys that one uses, and its params on each of the tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

from qsweep.errors import UserError
from qsweep.models.section import When
from qsweep.pipeline.config.explain import in_words
from qsweep.pipeline.config.keys import traits_of
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import CONDITION_KEYS, Config
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED
from qsweep.pipeline.config.space import Choices, Range, Space, read_space
from qsweep.pipeline.config.variants import dotted, is_under, naming, under_condition, variant
from qsweep.pipeline.config.write import label

Point = dict[str, Any]
"""A value for each swept key that has an effect there."""

LEARNING_RATE = "agent.learning_rate"
N_STEP = "agent.n_step"
MAX_HOLD_KEY = "agent.epsilon.max_hold"
UPDATES = "agent.updates_per_step"
NOVELTY = "agent.novelty"
HIDDEN = "model.hidden"
HISTORY = "model.history"
BINS = "env.action_bins"
STEPS = "train.total_steps"

_ABSENT = object()


def _conditions(key: str) -> tuple[When, ...]:
    return traits_of(key).read_when


def _depth(key: str) -> int:
    """How many switches, one behind another, decide whether the key is read."""
    return max((1 + _depth(when.key) for when in _conditions(key)), default=0)


def _replacements(keys: Iterable[str]) -> dict[str, str]:
    """The key that is read in place of each of these, where there is one."""
    return {key: other for key in keys if (other := traits_of(key).replaced_by)}


def trial_config(config: Config, point: Point, seeds: Sequence[int] | None = None) -> Config:
    """The params with a point's values, and with null for any key that would replace one of them.

    Args:
        seeds: The new `train.seeds`. By default they stay as they are.
    """
    cleared = dict.fromkeys(_replacements(point).values())
    return with_values(config, cleared | point | {"train.seeds": seeds or config.train.seeds})


def name_of(point: Point) -> str:
    """A text that is equal for equal points, by which one can be looked up."""
    return repr(sorted(point.items()))


def changes(point: Point, start: Point) -> Point:
    """The values in which a point differs from the starting params."""
    return {key: value for key, value in point.items() if start.get(key, _ABSENT) != value}


def describe(point: Point) -> str:
    """A point as text for messages, such as `gamma 0.99, batch_size 64`."""
    return ", ".join(f"{key.removeprefix('agent.')} {label(value)}" for key, value in point.items())


class Points:
    """The points of `sweep.space`.

    A switch is a key whose value decides whether other keys are read. A point holds only the keys
    that are read under its switches.
    """

    def __init__(self, config: Config) -> None:
        self._params = config.to_dict()
        self._entries = config.sweep.space
        self._guesses = config.sweep.guesses
        self.space = read_space(config.sweep.space)
        # Switches come before the keys that they govern, however the file orders them.
        self._order = sorted(self.space, key=lambda key: (_depth(key), key))
        self._searched_switches = {
            key: [when for when in _conditions(key) if when.key in self.space] for key in self.space
        }
        self._switched_off = {
            key
            for key in self.space
            for when in _conditions(key)
            if when.key not in self.space and not when.holds(self._start_value(when.key))
        }
        """The keys that are not read under a switch that is not searched."""

    def check(self, sampler: str | None) -> None:
        """Refuse a space that cannot be searched, which matters only once a sweep is run."""
        for key, other in _replacements(self.space).items():
            if other in self.space:
                raise UserError(f"sweep.space: {other} replaces {key}, so search only one of them.")
        for key in self.idle_keys():
            # What the default space holds for other agents is left out without a word.
            if self._entries[key] != DEFAULT_SPACE.get(key) or not self.searched():
                needed = " and ".join(map(in_words, _conditions(key)))
                raise UserError(
                    f"sweep.space: {key} has no effect here. It is read only when {needed}."
                )
        if not self.space and FITTED not in self._entries.values():
            raise UserError("sweep.space has no key to search.")
        for key, dimension in self.space.items():
            if sampler == "grid" and isinstance(dimension, Range) and dimension.step is None:
                raise UserError(f"sweep.space: {key} needs choices or a step for the grid sampler.")

    def idle_keys(self) -> list[str]:
        """Swept keys that no point uses."""

        def values_of(switch: str) -> list[Any]:
            dimension = self.space.get(switch)
            if isinstance(dimension, Range):
                return [dimension.low, dimension.high]
            return dimension.values if dimension else [self._start_value(switch)]

        return [
            key
            for key in self.space
            if not all(any(map(when.holds, values_of(when.key))) for when in _conditions(key))
        ]

    def searched(self) -> Space:
        """The space without the keys that no point uses."""
        idle = self.idle_keys()
        return {key: dimension for key, dimension in self.space.items() if key not in idle}

    def start_values(self, keys: Iterable[str]) -> dict[str, Any]:
        """The starting params' value of each of these keys that they have, used or not."""
        values = {key: self._start_value(key) for key in keys}
        return {key: value for key, value in values.items() if value is not _ABSENT}

    def _start_value(self, key: str) -> Any:
        """The key's value in the starting params, or `_ABSENT`."""

        def inside(section: Any, name: str) -> Any:
            if isinstance(section, list):
                section = {str(index): entry for index, entry in enumerate(section)}
            return section.get(name, _ABSENT) if isinstance(section, Mapping) else _ABSENT

        return reduce(inside, key.split("."), self._params)

    def _uses(self, key: str, point: Point) -> bool:
        for when in self._searched_switches[key]:
            if not when.holds(
                point[when.key] if when.key in point else self._start_value(when.key)
            ):
                return False
        return key not in self._switched_off

    def start(self) -> Point:
        """The starting params' own values, which may lie outside the space."""
        replaced = [
            key
            for key, other in _replacements(self.space).items()
            if self._start_value(other) is not None
        ]
        return {
            key: self._start_value(key)
            for key in self._order
            if self._start_value(key) is not _ABSENT and self._uses(key, {}) and key not in replaced
        }

    def point_of(self, values: Mapping[str, Any]) -> Point:
        """The point of those of these values that are searched and used, in or out of range."""
        used = [key for key in self._order if key in values and self._uses(key, dict(values))]
        return {key: values[key] for key in used}

    def guesses(self) -> list[Point]:
        """The starting params with the values of each of `sweep.guesses`."""
        start = self.start()
        points = []
        for number, guess in enumerate(self._guesses):
            place = f"sweep.guesses.{number}"
            given = {key: {"choices": [value]} for key, value in dotted(guess).items()}
            own = {
                key: next(iter(_grid_values(one))) for key, one in read_space(given, place).items()
            }
            unreplaced = self.space.keys() - _replacements(self.space).keys()
            point = self.point_of(self.start_values(unreplaced) | start | own)
            if idle := own.keys() - point.keys():
                needed = " and ".join(map(in_words, _conditions(min(idle))))
                raise UserError(
                    f"{place}: {min(idle)} has no effect. It is read only when {needed}."
                )
            points.append(point)
        return points

    def draw(self, choose: Callable[[str], Any]) -> Point:
        """Build a point, switches first.

        Args:
            choose: Gives the value for a key. It is called only for keys that the point uses.
        """
        point: Point = {}
        for key in self._order:
            if self._uses(key, point):
                point[key] = choose(key)
        return point

    def grid(self) -> Iterator[Point]:
        """The starting params, then every other point."""
        start = self.start()
        yield start
        yield from (point for point in self._completions({}, self._order) if point != start)

    def grid_exceeds(self, count: int) -> bool:
        """Whether the grid has more than `count` points. It does not list them all to find out."""
        return any(True for _ in islice(self.grid(), count, None))

    @property
    def is_finite(self) -> bool:
        """Whether every searched key has choices or a step."""
        used = self.searched().values()
        return all(
            isinstance(dimension, Choices) or dimension.step is not None for dimension in used
        )

    def _completions(self, point: Point, keys: list[str]) -> Iterator[Point]:
        """Every point that adds grid values for `keys` to this partial one."""
        if not keys:
            yield point
        elif not self._uses(keys[0], point):
            yield from self._completions(point, keys[1:])
        else:
            for value in _grid_values(self.space[keys[0]]):
                yield from self._completions(point | {keys[0]: value}, keys[1:])


def _grid_values(dimension: Choices | Range) -> Iterable[Any]:
    if isinstance(dimension, Choices):
        return dimension.values
    low = dimension.low
    step = dimension.step or 1
    count = round((dimension.high - low) / step) + 1
    return (round(low + step * i, 12) for i in range(count))


OWN_TASK = ""
"""The name of the params' own task, which is the only one without `sweep.tasks`."""


def task_configs(config: Config) -> dict[str, Config]:
    """The starting params on each of the sweep's tasks, by the task's name."""
    tasks = {}
    sweep_keys = ("sweep", *read_space(config.sweep.space))
    for name, keys in config.sweep.tasks.items():
        with naming(place_of(name)):
            if misplaced := [key for key in dotted(keys) if is_under(key, sweep_keys)]:
                raise UserError(f"{misplaced[0]} is the sweep's to set, for all tasks alike.")
            tasks[name] = variant(config, keys, {})
    return tasks or {OWN_TASK: variant(config, {}, {})}


def place_of(task: str) -> str:
    """The params key that describes a task, or an empty string for the params' own task."""
    return f"sweep.tasks.{task}" if task else ""


def variants(config: Config, seeds: tuple[int, ...]) -> Iterator[Config]:
    """Params that between them name all the code and files that any trial may use."""
    for task in task_configs(config).values():
        yield trial_config(task, {}, seeds)
        for condition in filter(None, (config.sweep.condition, config.sweep.test_condition)):
            yield under_condition(trial_config(task, {}, seeds), condition)
        for key, dimension in sorted(read_space(config.sweep.space).items()):
            if traits_of(key).names and isinstance(dimension, Choices):
                for choice in dimension.values:
                    with suppress(UserError):
                        yield trial_config(task, {key: choice}, seeds)


def cases_under(config: Config, condition: str | None) -> Sequence[Any]:
    """The `evaluate.reset_options_each` that is played under a condition, or under none."""
    scored = under_condition(config, condition) if condition else config
    return scored.evaluate.reset_options_each


def as_tested(config: Config) -> Config:
    """The params with `sweep.condition` as the one that the winner is tested under.

    A condition with a list of cases cannot test what was tuned on it, so the params' own
    evaluation does.
    """
    search = config.sweep
    tasks = task_configs(config).values()
    has_cases = any(cases_under(task, search.condition) for task in tasks)
    condition = search.test_condition or (None if has_cases else search.condition)
    return with_values(config, {"sweep.condition": condition})


def keys_of_the_environment(config: Config) -> list[str]:
    """The searched keys that may change the task, as those of a `train_only` wrapper cannot."""
    space = read_space(config.sweep.space)
    train_only = tuple(
        f"env.wrappers.{index}.kwargs"
        for index, wrapper in enumerate(config.env.wrappers)
        if wrapper.train_only
    )
    return [key for key in space if is_under(key, CONDITION_KEYS) and not is_under(key, train_only)]


def has_curves_of_the_score(config: Config) -> bool:
    """Whether each trial's periodic evaluations play the task that it is scored on."""
    has_cases = bool(config.evaluate.reset_options_each)
    return not (config.sweep.condition or has_cases or keys_of_the_environment(config))
