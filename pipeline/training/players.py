"""Teams that do not learn while they play: random, scripted or greedy."""

from collections.abc import Callable

import numpy as np

from qsweep.envs.games import Games, View
from qsweep.models.exploration import allowed, random_actions
from qsweep.models.networks.q_network import QNetwork
from qsweep.pipeline.training.policy import load_network
from qsweep.pipeline.training.setting import RANDOM, SCRIPTED, Setting

Luck = Callable[[str], np.ndarray]
"""Gives a team [member, game, agent] numbers in [0, 1)."""
Player = Callable[[Games, View, Luck], np.ndarray]
"""Gives [slot, agent] actions."""


def greedy_player(network: QNetwork, members: int) -> Player:
    """`network` has a member for each of `members`, or one that plays in all their games."""

    def play(games: Games, view: View, luck: Luck) -> np.ndarray:
        seen = view.observation.reshape(members, -1, *view.observation.shape[1:])
        if len(network.rows) == members:
            q_values = network.q_values(seen)
        else:
            # One pass over all members' games would round differently for each size of batch.
            q_values = np.concatenate([network.q_values(own[None]) for own in seen])
        mask = view.mask if network.architecture.task.masked else None
        return allowed(q_values.reshape(-1, *q_values.shape[2:]), mask).argmax(-1)

    return play


def fixed_player(setting: Setting, team: str, kind: str, members: int) -> Player:
    if kind == SCRIPTED:
        return lambda games, view, luck: games.scripted_actions(team)
    if kind != RANDOM:
        return greedy_player(load_network(kind, setting, team), members)
    about, obeys_mask = setting.spec.teams[team], setting.config.agent.use_action_mask
    return lambda games, view, luck: random_actions(
        luck(team).reshape(-1, about.agents),
        len(about.action_names),
        view.mask if obeys_mask else None,
    )
