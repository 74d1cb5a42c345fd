"""Choosing the keys that leave it to `auto` what a task needs, once for all seeds."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from qsweep.envs.probe import SILENT_SECONDS, Needs
from qsweep.envs.registry import EnvFactory
from qsweep.models import smoothing
from qsweep.models.config import not_with_rows
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import label
from qsweep.pipeline.task import needs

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


class Chooser:
    """Finds a value for each of the keys in `REASONS` that the params leave to `auto`.

    `model.torso` gets one only if the observation has a table.

    Args:
        learned: The teams that learn, which all get the same values. The first one is tested.
        is_whole_network: Whether the user's torso gives the Q-values, and so takes no other part.
    """

    def __init__(
        self, config: Config, env: EnvFactory, learned: Sequence[str], is_whole_network: bool
    ) -> None:
        self._config = config
        self._env = env
        self._tested_team = learned[0]
        self._teams = [env.spec.teams[team] for team in learned]
        self._is_whole_network = is_whole_network

    def choose(self) -> Choices:
        """The values, from random play if that could turn any key on."""
        choices = self._without_play()
        open_keys = self.keys_left_to_play()
        if not open_keys:
            return choices
        found = _needs_of(self._env, self._tested_team, open_keys)
        if "model.torso" in open_keys and found.rows:
            choices["model.torso"] = "rows"
        else:
            if "model.history" in open_keys and found.history:
                choices["model.history"] = HISTORY_STEPS
            if "model.ordered_actions" in open_keys and found.ordered_actions:
                choices["model.ordered_actions"] = True
        if "agent.novelty" in open_keys and found.novelty:
            choices["agent.novelty"] = NOVELTY
        return choices

    def keys_left_to_play(self) -> list[str]:
        """The keys that are `auto`, and that only random play could turn on.

        A run with logs may not step at all, and in a game of two sides random play says little.
        """
        if self._config.train.logs or self._env.spec.turn_based:
            return []
        could_be_on = {
            "model.history": self._can_remember(),
            "model.torso": self._can_share_rows(),
            "model.ordered_actions": self._can_smooth() and len(self._teams) == 1,
            "agent.novelty": True,
        }
        choices = self._without_play()
        return [key for key, value in choices.items() if could_be_on[key] and not is_on(value)]

    def _without_play(self) -> Choices:
        """The values that the spaces alone call for, which is mostly to leave each key off."""
        model = self._config.model
        choices: Choices = {}
        if model.history == "auto":
            choices["model.history"] = 0
        if model.torso == "auto" and all(map(needs.may_pick_rows, self._teams)):
            choices["model.torso"] = "none"
        if model.ordered_actions == "auto":
            has_declared_order = not any(map(needs.discrete_parts, self._teams))
            choices["model.ordered_actions"] = self._can_smooth() and has_declared_order
        if self._config.agent.novelty == "auto":
            choices["agent.novelty"] = 0.0
        return choices

    def _can_share_rows(self) -> bool:
        config = self._config
        return not (
            any(not_with_rows(config.model).values()) or config.env.scale_observations is True
        )

    def _can_remember(self) -> bool:
        model = self._config.model
        if model.recurrent != "none" or model.torso == "rows" or self._is_whole_network:
            return False
        return all(map(needs.can_test_history, self._teams))

    def _can_smooth(self) -> bool:
        if self._config.model.torso == "rows" or self._is_whole_network:
            return False
        return all(
            needs.has_ordered_parts(team) and team.actions.outputs <= smoothing.MAX_OUTPUTS
            for team in self._teams
        )


def is_on(value: Any) -> bool:
    """Whether a chosen value turns its part on."""
    return value not in (0, "none")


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
        reason = f" ({REASONS[key]})" if is_on(value) else ""
        texts.append(f"{key}: {label(value)}{reason}")
    return ", ".join(texts)
