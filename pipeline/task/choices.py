"""Choosing the keys that leave it to `auto` what a task needs, once for all seeds."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from qsweep.envs.images import has_image
from qsweep.envs.probe import SILENT_SECONDS, Needs
from qsweep.envs.registry import EnvFactory
from qsweep.envs.vector import TeamSpec
from qsweep.models import smoothing
from qsweep.models.config import not_with_rows
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.task import markov, needs

HISTORY_STEPS = 4
NOVELTY = 1.0

Choices = dict[str, Any]
"""The value that was chosen for each of some dotted keys."""

REASONS = {
    "model.history": "earlier steps predict what the observation does not",
    "model.torso": "each action picks a row",
    "model.ordered_actions": "neighbouring actions act alike",
    "agent.novelty": "random play is hardly ever paid",
}

logger = logging.getLogger("qsweep")


def choose(config: Config, env: EnvFactory, learned: Sequence[str]) -> Choices:
    """A value for each of `REASONS` that is `auto`, which plays at random if that could matter.

    `model.torso` gets one only if the observation has a table. The first learned team is tested.
    """
    teams = [env.spec.teams[team] for team in learned]
    choices = _without_play(config, teams)
    open_keys = keys_left_to_play(config, env, learned)
    if not open_keys:
        return choices
    found = _needs_of(env, learned[0], open_keys)
    if "model.torso" in open_keys and found.rows:
        choices["model.torso"] = "rows"
    if choices.get("model.torso", config.model.torso) != "rows":
        if "model.history" in open_keys and found.history:
            choices["model.history"] = HISTORY_STEPS
        if "model.ordered_actions" in open_keys and found.ordered_actions:
            choices["model.ordered_actions"] = True
    if "agent.novelty" in open_keys and found.novelty:
        choices["agent.novelty"] = NOVELTY
    return choices


def _without_play(config: Config, teams: Sequence[TeamSpec]) -> Choices:
    """The values that the spaces alone call for, which is mostly to leave each key off."""
    model = config.model
    choices: Choices = {}
    if model.history == "auto":
        choices["model.history"] = 0
    if model.torso == "auto" and all(map(_may_pick_rows, teams)):
        choices["model.torso"] = "none"
    if model.ordered_actions == "auto":
        has_declared_order = not any(map(needs.discrete_parts, teams))
        choices["model.ordered_actions"] = _can_smooth(config, teams) and has_declared_order
    if config.agent.novelty == "auto":
        choices["agent.novelty"] = 0.0
    return choices


def keys_left_to_play(config: Config, env: EnvFactory, learned: Sequence[str]) -> list[str]:
    """The keys that are `auto`, and that random play could turn on.

    A log stands in for exploration, and in a game of two sides random play says little.
    """
    if config.train.logs or env.spec.turn_based:
        return []
    model = config.model
    teams = [env.spec.teams[team] for team in learned]
    choices = _without_play(config, teams)
    is_small = all(
        not team.encoder.pixels and team.encoder.shape[0] <= markov.MAX_VALUES for team in teams
    )
    # A user's torso, objective or plugin may count on what a batch's observations hold.
    has_plain_inputs = not (":" in model.torso or config.agent.objective or config.agent.plugins)
    could_be_on = {
        "model.history": is_small and model.recurrent == "none" and model.torso != "rows",
        "model.torso": not any(not_with_rows(model).values()),
        "model.ordered_actions": _can_smooth(config, teams) and len(teams) == 1,
        "agent.novelty": True,
    }
    could_be_on["model.history"] &= has_plain_inputs
    is_off = (0, "none")
    return [key for key, value in choices.items() if could_be_on[key] and value in is_off]


def _may_pick_rows(team: TeamSpec) -> bool:
    return needs.may_pick_rows(team) and not has_image(team.observation_space)


def _can_smooth(config: Config, teams: Sequence[TeamSpec]) -> bool:
    torso = config.model.torso
    return (torso != "rows" and ":" not in torso) and all(
        needs.has_ordered_parts(team) and team.actions.outputs <= smoothing.MAX_OUTPUTS
        for team in teams
    )


def _needs_of(env: EnvFactory, team: str, keys: Sequence[str]) -> Needs:
    known = env.probe_cache.needs
    key = f"{team} of {env!r}"
    if key not in known:
        seconds = env.spec.seconds_per_step * needs.STEPS
        if seconds > SILENT_SECONDS:
            logger.info(
                "Playing %d random steps of %s, or %.0f s, to choose %s. Set those to skip this.",
                needs.STEPS,
                env.id,
                seconds,
                ", ".join(keys),
            )
        known[key] = env.run(partial(needs.find_needs, team))
    return known[key]


def describe_choices(choices: Choices) -> str:
    """Each choice as it could be written by hand, with the reason for any that is on."""
    texts = []
    for key, value in choices.items():
        reason = "" if value in (0, "none") else f" ({REASONS[key]})"
        texts.append(f"{key}: {label(value)}{reason}")
    return ", ".join(texts)
