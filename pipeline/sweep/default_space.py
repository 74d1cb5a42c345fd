"""The entries of the default space that are `auto`, fitted to the starting params and the task."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qsweep.errors import UserError
from qsweep.models.exploration import MAX_HOLD
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import AUTO, Config
from qsweep.pipeline.config.search_schema import FITTED
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.config.variants import dotted, naming
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.sweep.points import (
    BINS,
    HIDDEN,
    HISTORY,
    MAX_HOLD_KEY,
    NOVELTY,
    STEPS,
    UPDATES,
    Points,
    place_of,
    task_configs,
    trial_config,
)
from qsweep.pipeline.sweep.strategy import race_length, why_no_race
from qsweep.pipeline.task.task import Task

Entry = dict[str, Any] | None
"""An entry of `sweep.space`, or None if the task cannot use the key."""


def with_fitted_space(config: Config, experiment: Experiment) -> Config:
    """The params with a range for each `auto` in the space, and `with_guessed_keys`.

    A race also gets the value that each searched `auto` or null stands for, to measure its moves
    from. Only a race knows what a trial costs, so a fixed sweep leaves the `auto` entries out. So
    does a sweep over several tasks, each of which has a budget and a network of its own.
    """
    search = config.sweep
    space = dict(search.space)
    is_race = not why_no_race(with_guessed_keys(config))
    tasks = []
    for name, params in task_configs(config).items() if is_race else ():
        with naming(place_of(name)):
            tasks.append(experiment.check(trial_config(params, {}, config.sweep.seeds)))
    for key in [key for key, entry in space.items() if entry == FITTED]:
        space[key] = _RANGES[key](tasks[0]) if is_race and not config.sweep.tasks else None
        if space[key] is None:
            del space[key]
    changed: dict[str, Any] = {"sweep.space": space}
    # A limit on runs must not come to more compute than it would without the `auto` keys.
    if math.isinf(search.cost_limit) and any(search.space[key] == FITTED for key in space):
        changed["sweep.max_cost"] = race_length(search)
    config = with_guessed_keys(with_values(config, changed))
    searched = read_space(config.sweep.space)
    values = {}
    for key, value_of in _MEANINGS.items():
        meanings = {value_of(task) for task in tasks} if key in searched else ()
        if len(meanings) == 1:
            (values[key],) = meanings
    return with_values(config, values)


def with_guessed_keys(config: Config) -> Config:
    """The params with each key that only guesses name in the space, with the user's own values."""
    points = Points(config)
    values: dict[str, list[Any]] = {}
    for guess in config.sweep.guesses:
        for key, value in dotted(guess).items():
            if config.sweep.space.get(key) is None:
                choices = values.setdefault(key, list(points.start_values([key]).values()))
                if not choices:
                    read_space({key: {"choices": [value]}}, "sweep.guesses")
                    raise UserError(
                        f"sweep.guesses: {key} is not searched, and the params have no value to "
                        "set the guess against. Write its usual value into them."
                    )
                if value not in choices:
                    choices.append(value)
    entries = {key: {"choices": choices} for key, choices in values.items()}
    read_space(entries, "sweep.guesses")
    return with_values(config, {"sweep.space": config.sweep.space | entries}) if entries else config


def _steps(task: Task) -> Entry:
    config = task.config
    steps = config.train.total_steps
    # The area under a curve grows with the curve's length, whatever the other keys are.
    if not steps or config.train.total_episodes or config.tunes_area:
        return None
    return {"low": max(steps // 8, 1), "high": 16 * steps, "log": True}


def _hidden(task: Task) -> Entry:
    hidden = task.model.hidden
    if not (hidden and task.architectures[task.learned[0]].has_dense_layers):
        return None
    scaled = ([max(int(factor * width), 1) for width in hidden] for factor in (0.5, 1, 2, 4))
    return _choices(task, HIDDEN, list(scaled))


def _updates(task: Task) -> Entry:
    if task.agent.learner != "replay" or task.config.train.is_offline:
        return None
    updates = task.agent.updates_per_step
    return {"low": updates / 4, "high": 8 * updates, "log": True}


def _history(task: Task) -> Entry:
    networks = task.architectures.values()
    # Each row of a table would get the same history, which cannot tell the rows apart.
    if task.model.torso == "rows" or not all(network.has_dense_layers for network in networks):
        return None
    return _choices(task, HISTORY, sorted({0, 4, 12, task.model.history_steps}))


def _novelty(task: Task) -> Entry:
    if task.config.train.is_offline:
        return None
    return _choices(task, NOVELTY, sorted({0.0, 0.3, 1.0, 3.0, task.agent.novelty_weight}))


def _bins(task: Task) -> Entry:
    if "bins" not in task.features or task.config.train.logs:
        return None
    gaps = _bins_in_use(task) - 1
    return _choices(task, BINS, [max(gaps // 2, 1) + 1, gaps + 1, 2 * gaps + 1, 4 * gaps + 1])


def _choices(task: Task, key: str, values: list[Any]) -> Entry:
    """An entry with those of the values that the task takes, unless that leaves no choice."""
    taken = []
    for value in values:
        with suppress(UserError):
            task.with_config(with_values(task.config, {key: value})).architectures  # noqa: B018
            if value not in taken:
                taken.append(value)
    # A policy to start from has a shape, which these keys would change.
    keeps_shape = task.config.train.warm_start and key != NOVELTY
    return {"choices": taken} if len(taken) > 1 and not keeps_shape else None


def _bins_in_use(task: Task) -> Any:
    bins = task.config.env.action_bins
    if bins != AUTO or "bins" not in task.features:
        return bins
    return max(team.actions.bins for team in task.spec.teams.values())


_RANGES: dict[str, Callable[[Task], Entry]] = {
    STEPS: _steps,
    HIDDEN: _hidden,
    UPDATES: _updates,
    HISTORY: _history,
    NOVELTY: _novelty,
    BINS: _bins,
}
_MEANINGS: dict[str, Callable[[Task], Any]] = {
    HISTORY: lambda task: task.model.history_steps,
    NOVELTY: lambda task: task.agent.novelty_weight,
    BINS: _bins_in_use,
    MAX_HOLD_KEY: lambda task: task.agent.epsilon.max_hold or MAX_HOLD,
}
"""The value in force of each key that may be `auto` or null."""
